"""Recurrent layers, and layers that carry a state."""

from case_builder import *

GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}
make_weight = lambda *shape: Weight(make_floats(*shape, low=-1, high=1))


def make_layer(op_type, *optional_inputs, direction="forward", **options):
    """Returns a layer over four time steps of two sequences, with a hidden size of 3."""
    direction_count = 2 if direction == "bidirectional" else 1
    row_count = 3 * GATE_COUNTS[op_type]
    weights = (
        make_weight(direction_count, row_count, 2),
        make_weight(direction_count, row_count, 3),
        make_weight(direction_count, 2 * row_count),
    )
    output_count = 3 if op_type == "LSTM" else 2
    return make_node(
        op_type,
        make_floats(4, 2, 2),
        *weights,
        *optional_inputs,
        hidden_size=3,
        direction=direction,
        output_count=output_count,
        **options,
    )


def make_linear_attention(rule, *optional_inputs, head_counts=(4, 2, 2), **options):
    operands = (make_floats(1, 3, 2 * count, low=-1, high=1) for count in head_counts)
    return make_node(
        "LinearAttention",
        *operands,
        *optional_inputs,
        q_num_heads=head_counts[0],
        kv_num_heads=head_counts[1],
        update_rule=rule,
        opset=29,
        use_reference=True,
        **options,
    )


def make_contrib_linear_attention(rule, *optional_inputs, head_counts, **options):
    """Returns a layer over three tokens of two sequences, with a key size of 3 and a value size of 2."""
    operands = (make_floats(2, 3, size * count, low=-1, high=1) for size, count in zip((3, 3, 2), head_counts))
    counts = {"q_num_heads": head_counts[0], "kv_num_heads": head_counts[2]}
    return make_node(
        MS + "LinearAttention", *operands, *optional_inputs, **counts, update_rule=rule, output_count=2, **options
    )


def make_contrib_conv(x, *optional_inputs, **options):
    return make_node(MS + "CausalConvWithState", x, make_weight(4, 1, 3), *optional_inputs, output_count=2, **options)


CASES = [
    *(make_layer(op_type, opset=7) for op_type in GATE_COUNTS),
    *(
        make_layer(op_type, make_input([4, 2], "int32"), make_floats(2, 2, 3), direction="bidirectional")
        for op_type in GATE_COUNTS
    ),
    *(make_layer(op_type, direction="reverse", clip=0.5) for op_type in GATE_COUNTS),
    *(make_layer(op_type, layout=1, use_reference=True) for op_type in GATE_COUNTS),
    make_layer(
        "RNN",
        direction="bidirectional",
        activations=["LeakyRelu", "ScaledTanh"],
        activation_alpha=[0.1, 0.7],
        activation_beta=[0.4, 0.4],
    ),
    make_layer(
        "GRU",
        linear_before_reset=1,
        activations=["HardSigmoid", "Softsign"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    make_layer("LSTM", None, make_floats(1, 2, 3), make_floats(1, 2, 3), make_weight(1, 9)),
    make_layer("LSTM", input_forget=1),
    make_node(
        MS + "DynamicQuantizeLSTM",
        make_floats(3, 1, 2),
        Weight(make_quants(1, 2, 12)),
        Weight(make_quants(1, 3, 12)),
        make_weight(1, 24),
        None,
        None,
        None,
        None,
        [0.005],
        np.uint8([128]),
        [0.004],
        np.uint8([120]),
        hidden_size=3,
        output_count=3,
        tolerance=0.02,
    ),
    make_linear_attention("linear", output_count=2),
    make_linear_attention("gated", make_floats(1, 2, 2, 2), make_floats(1, 3, 4, high=0), output_count=3),
    make_linear_attention(
        "gated_delta",
        None,
        make_floats(1, 3, 4, high=0),
        make_positive_floats(1, 3, 1),
        head_counts=(2, 2, 4),
        v_num_heads=4,
        output_count=2,
    ),
    make_node(
        "CausalConvWithState",
        make_floats(1, 2, 4),
        make_weight(2, 1, 3),
        make_weight(2),
        activation="silu",
        output_count=2,
        opset=27,
        use_reference=True,
    ),
    make_node(
        "CausalConvWithState",
        make_floats(1, 2, 1),
        make_weight(2, 1, 3),
        None,
        make_floats(1, 2, 4),
        dilation=2,
        output_count=2,
        opset=29,
        use_reference=True,
    ),
    make_contrib_linear_attention(
        "gated_delta",
        make_floats(2, 4, 3, 2),
        make_floats(2, 3, 4, high=0),
        make_positive_floats(2, 3, 4),
        head_counts=(2, 2, 4),
        scale=1.0,
        state_window=0,
        step_counts={"attention": 1, "loop": 0},
    ),
    make_contrib_linear_attention("delta", None, None, make_positive_floats(2, 3, 1), head_counts=(2, 1, 2)),
    make_contrib_linear_attention(
        "gated_delta", None, make_floats(2, 3, 6, high=0), make_positive_floats(2, 3, 2), head_counts=(4, 2, 2)
    ),
    make_contrib_linear_attention("gated", make_floats(2, 2, 3, 2), make_floats(2, 3, 2, high=0), head_counts=(1, 1, 2)),
    make_contrib_linear_attention("linear", head_counts=(2, 2, 2)),
    make_contrib_linear_attention(
        "linear", head_counts=(2, 2, 2), state_window=2, expected_error='"state_window" must be 0'
    ),
    make_node(
        MS + "LinearAttentionGate",
        make_floats(1, 2, 3, low=-30, high=30),
        make_weight(3),
        make_weight(3),
        make_floats(1, 2, 3),
        output_count=2,
    ),
    make_node(MS + "GatedRMSNorm", make_floats(2, 2, 12), make_weight(4), make_floats(2, 2, 12)),
    make_node(MS + "GatedRMSNorm", make_floats(3, 5), make_weight(5), make_floats(3, 5), activation="sigmoid", epsilon=0.1),
    make_node(
        MS + "GatedRMSNorm",
        make_floats(2, 8, dtype="float16"),
        Weight(make_floats(4, dtype="float16")),
        make_floats(2, 8, dtype="float16"),
    ),
    make_contrib_conv(make_floats(2, 4, 5), make_weight(4), make_floats(2, 4, 2), activation="silu", ndim=1),
    make_contrib_conv(make_floats(1, 4, 1), dilation=2),
    make_contrib_conv(make_floats(1, 3, 2, 2), None, make_floats(1, 2, 2, 2), channels_last=1, activation="swish"),
    make_contrib_conv(make_floats(1, 4, 2, 3), ndim=2, expected_error='"ndim" must be 1'),
]
