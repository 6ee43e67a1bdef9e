"""The operators that ONNX Runtime's optimizers and quantizers write."""

from case_builder import *

IMAGE = make_floats(1, 3, 5, 4)
FILTERS = Weight(make_floats(2, 3, 3, 3, low=-0.5, high=0.5))
CHANNELS_LAST_IMAGE = make_floats(2, 3, 2, 6)
NORM_PARAMETERS = (Weight(make_floats(6)), Weight(make_floats(6)))


def make_parameters(scale, zero_point, dtype="uint8"):
    return np.float32(scale), np.array(zero_point, dtype)


def transpose(x, *permutation):
    return make_node("Transpose", x, perm=permutation)


def make_group_norm(x, has_silu):
    """Returns a channels-last norm of three groups."""
    y = transpose(make_node("GroupNormalization", transpose(x, 0, 3, 1, 2), *NORM_PARAMETERS, num_groups=3), 0, 2, 3, 1)
    return make_node("Mul", y, make_node("Sigmoid", y)) if has_silu else y


def make_softmax(dtype, zero_point, **attributes):
    """ONNX Runtime uses a lookup table, whose results may differ by one quant."""
    inputs = make_quants(2, 3, 4, dtype=dtype), *make_parameters(0.02, 3, dtype), *make_parameters(1 / 256, zero_point, dtype)
    return make_node("Cast", Node(MS + "QLinearSoftmax", inputs, attributes), to=1, tolerance=1)


def make_bnb4(quant_type, row_count, k, block_size):
    count = row_count * k
    weights = Weight(make_quants(-(-count // 2))), Weight(make_positive_floats(-(-count // block_size)))
    attributes = {"N": row_count, "K": k, "block_size": block_size, "quant_type": quant_type}
    return make_node(MS + "MatMulBnb4", make_floats(2, 3, k), *weights, **attributes)


def make_quantized_attention(mask, weight_scale, weight_zero_point, past=None, **options):
    weights = Weight(make_ints(4, 12, low=-60, high=60, dtype="int8")), Weight(make_floats(12))
    operands = np.float32(0.01), weight_scale, mask, np.uint8(120), weight_zero_point, past
    return make_node(MS + "QAttention", make_quants(2, 3, 4), *weights, *operands, num_heads=2, **options)


def make_quantized_embedding(has_segments):
    def optional(operand):
        return operand if has_segments else None

    tables = Weight(make_quants(7, 4)), Weight(make_quants(5, 4)), optional(Weight(make_quants(2, 4)))
    return make_node(
        MS + "QEmbedLayerNormalization",
        make_ints(2, 3, high=7, dtype="int32"),
        optional(make_ints(2, 3, dtype="int32")),
        *tables,
        Weight(make_quants(4)),
        Weight(make_quants(4)),
        make_input([[1, 1, 0], [1, 1, 1]], "int32"),
        *(np.float32(0.01), np.float32(0.02), optional(np.float32(0.03)), np.float32(0.004), np.float32(0.005)),
        *(np.uint8(100), np.uint8(110), optional(np.uint8(120)), np.uint8(10), np.uint8(140)),
        output_count=2,
    )


def make_equivalent(op_type, *inputs, equivalent, **options):
    """Returns a case of an operator that ONNX Runtime lacks on the CPU. `equivalent` builds it from its inputs."""
    return make_node(MS + op_type, *inputs, equivalent=equivalent(*inputs), **options)


def make_split_gelu(x, bias):
    biased = make_node("Add", x, bias)
    return make_node("Mul", make_node("Slice", biased, [0], [3], [2]), make_node("Gelu", make_node("Slice", biased, [3], [6], [2])))


CASES = [
    make_node(MS + "FusedConv", IMAGE, FILTERS, Weight(make_floats(2)), activation="Relu", step_counts={"convolution": 1}),
    make_node(MS + "FusedConv", IMAGE, FILTERS, None, make_floats(1, 2, 5, 4), pads=[1] * 4, activation="Tanh"),
    *(
        make_node(MS + "FusedConv", IMAGE, FILTERS, activation=activation, activation_params=parameters)
        for activation, parameters in {"Clip": [-0.5, 1.0], "LeakyRelu": [0.2], "HardSigmoid": [0.3, 0.4]}.items()
    ),
    make_node(MS + "FusedConv", IMAGE, FILTERS, activation="Cos", expected_error='activation "Cos" is not supported'),
    *(
        make_node(MS + "FusedGemm", make_floats(2, 3), make_floats(4, 3), make_floats(4), transB=1, beta=0.5, **attributes)
        for attributes in [
            {"activation": "Sigmoid"},
            {"activation": "Softplus"},
            {"activation": "Softsign"},
            {"activation": "Elu", "activation_alpha": 0.7},
            {"activation": "ThresholdedRelu", "activation_alpha": 0.7},
            {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.2},
            {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        ]
    ),
    make_node(MS + "TransposeMatMul", make_floats(2, 3, 4), make_floats(3, 5), transA=1, alpha=0.5),
    make_node(MS + "NhwcMaxPool", make_quants(1, 5, 4, 3), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
    make_node(
        MS + "QLinearConv",
        make_quants(1, 5, 4, 3),
        *make_parameters(0.02, 120),
        Weight(make_quants(2, 3, 3, 3)),
        *make_parameters(0.01, 130),
        *make_parameters(0.1, 128),
        channels_last=1,
    ),
    make_softmax("uint8", 0, opset=13),
    make_softmax("int8", -128, opset=13, axis=1),
    make_softmax("uint8", 0, opset=11, axis=1),
    make_node(
        MS + "QLinearWhere",
        make_bools(2, 3),
        *(make_quants(2, 3), *make_parameters(0.021, 100)),
        *(make_quants(3), *make_parameters(0.033, 140)),
        *make_parameters(0.0307, 128),
    ),
    make_bnb4(1, 4, 32, 16),
    make_bnb4(0, 5, 21, 32),
    make_quantized_attention(make_input([3, 2], "int32"), np.float32(0.01), np.int8(0)),
    make_quantized_attention(
        None,
        Weight(make_floats(12, low=0.005, high=0.02)),
        Weight(make_ints(12, low=-3, high=3, dtype="int8")),
        make_floats(2, 2, 2, 1, 2),
        unidirectional=1,
        output_count=2,
    ),
    make_quantized_embedding(True),
    make_quantized_embedding(False),
    make_equivalent(
        "NhwcConv",
        CHANNELS_LAST_IMAGE,
        Weight(make_floats(4, 2, 1, 6)),
        equivalent=lambda *operands: transpose(make_node("Conv", *(transpose(x, 0, 3, 1, 2) for x in operands)), 0, 2, 3, 1),
    ),
    make_equivalent(
        "GemmFastGelu",
        *(make_floats(2, 3), make_floats(3, 4), make_floats(4)),
        equivalent=lambda *operands: make_node("Gelu", make_node("Gemm", *operands), approximate="tanh"),
    ),
    make_equivalent(
        "BiasAdd",
        *(make_floats(2, 3, 4), make_floats(4), make_floats(2, 3, 4)),
        equivalent=lambda *operands: make_node("Sum", *operands),
    ),
    make_equivalent("BiasSplitGelu", make_floats(2, 3, 6), make_floats(6), equivalent=make_split_gelu),
    make_equivalent(
        "GroupNorm",
        *(CHANNELS_LAST_IMAGE, *NORM_PARAMETERS),
        equivalent=lambda x, *_: make_group_norm(x, True),
        groups=3,
        activation=1,
    ),
    make_equivalent(
        "SkipGroupNorm",
        *(CHANNELS_LAST_IMAGE, *NORM_PARAMETERS, make_floats(2, 6), make_floats(6)),
        equivalent=lambda x, _, __, skip, bias: make_group_norm(
            make_node("Sum", x, make_node("Unsqueeze", skip, [1, 2]), bias), False
        ),
        groups=3,
        activation=0,
    ),
]
