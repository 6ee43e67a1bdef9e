"""Quantization, integer matmuls and block-quantized weights."""

from case_builder import *

make_scales = lambda *shape: Weight(make_floats(*shape, low=0.01, high=0.05))
make_weights = lambda *shape, dtype="uint8": Weight(make_quants(*shape, dtype=dtype))
make_quantized_operand = lambda *shape: (make_quants(*shape), 0.03, np.uint8(120))
ONE_MATMUL = {"matmul": 1}


def make_qdq(x):
    return make_node("DequantizeLinear", make_node("QuantizeLinear", x, 0.02, np.uint8(125)), 0.02, np.uint8(125))


def make_matmul_nbits(bits, zero_points):
    """K is 40, so the third block is partial."""
    operands = make_floats(2, 3, 40), make_weights(5, 3, 2 * bits), make_scales(5, 3), zero_points, None, make_scales(5)
    return make_node(
        MS + "MatMulNBits", *operands, K=40, N=5, bits=bits, block_size=16, step_counts=ONE_MATMUL, tolerance=1e-3
    )


CASES = [
    make_node("QuantizeLinear", make_floats(9), 0.01, opset=10),
    make_node("QuantizeLinear", make_floats(2, 3, 2), make_scales(3), make_weights(3, dtype="int8"), opset=13),
    make_node("QuantizeLinear", make_floats(2, 5), make_scales(2, 3), block_size=2, output_dtype=5),
    *(
        make_node(
            "DequantizeLinear",
            make_node("QuantizeLinear", make_floats(7), 0.2, zero_point),
            0.2,
            zero_point,
            opset=25,
            use_reference=True,
        )
        for zero_point in (np.zeros((), dtype) for dtype in ["int4", "uint2", "float8_e4m3fn", "float4_e2m1fn"])
    ),
    make_node("DequantizeLinear", make_quants(9), 0.1, np.uint8(7), opset=10),
    make_node("DequantizeLinear", make_ints(2, 3, high=99999, dtype="int32"), make_scales(2), axis=0),
    make_node(
        "DequantizeLinear",
        make_weights(5, 2, dtype="int4"),
        make_scales(3, 2),
        make_weights(3, 2, dtype="int4"),
        axis=0,
        block_size=2,
    ),
    make_node(
        MS + "DequantizeLinear",
        make_node(MS + "QuantizeLinear", make_floats(7), 1e-4, np.uint16(30000)),
        1e-4,
        np.uint16(30000),
    ),
    make_node("DynamicQuantizeLinear", make_floats(3, 4), output_count=3, opset=11),
    make_node("DynamicQuantizeLinear", make_input([0, 0], "float32"), output_count=3),
    make_node(
        "MatMulInteger",
        make_quants(2, 3, 9),
        make_weights(9, 5, dtype="int8"),
        make_input(3, "uint8"),
        make_weights(5, dtype="int8"),
        opset=10,
        use_reference=True,
    ),
    make_node("MatMulInteger", make_quants(2, 2, 5), make_quants(2, 5, 3), np.uint8(9), np.uint8(200)),
    make_node(
        "MatMulInteger",
        make_ints(2, 1, 300, low=250, high=256, dtype="uint8"),
        make_ints(1, 300, 1, low=250, high=256, dtype="uint8"),
    ),
    make_node(
        "QLinearMatMul",
        *make_quantized_operand(3, 6),
        make_weights(6, 4),
        make_scales(4),
        make_weights(4),
        0.2,
        np.uint8(128),
        opset=10,
    ),
    make_node(
        "ConvInteger",
        make_quants(2, 3, 4, 4),
        make_weights(2, 3, 3, 2),
        np.uint8(5),
        np.uint8(99),
        pads=[1, 0, 1, 1],
        strides=[2, 1],
        opset=10,
    ),
    make_node(
        "ConvInteger", make_quants(1, 4, 5), make_weights(4, 2, 3), np.uint8(5), group=2, dilations=[2], pads=[2, 2]
    ),
    make_node("ConvInteger", make_quants(1, 180, 3), make_weights(2, 90, 3), np.uint8(5), np.uint8(1), group=2),
    *(
        make_node(
            "QLinearConv",
            *make_quantized_operand(1, 4, 3, 3),
            make_weights(4, 4 // group, size, size, dtype="int8"),
            make_scales(4),
            np.zeros(4, np.int8),
            0.2,
            np.uint8(128),
            Weight(make_ints(4, high=999, dtype="int32")),
            group=group,
            use_reference=True,
        )
        for group, size in [(1, 1), (1, 2), (4, 2)]
    ),
    make_node(
        "ConvInteger",
        make_quants(1, 17, 3, 3),
        make_weights(2, 17, 2, 2),
        np.uint8(5),
        np.uint8(200),
        pads=[1, 0, 0, 1],
        step_counts=ONE_MATMUL,
    ),
    *(
        make_node(
            "Conv",
            make_qdq(make_floats(1, 16, 3, 3)),
            make_node("DequantizeLinear", make_weights(3, 16, size, size, dtype="int8"), *parameters, axis=0),
            make_scales(3),
            pads=[size - 1] * 4,
            strides=[2, 1],
            step_counts=ONE_MATMUL,
            tolerance=1e-3,
        )
        for size, parameters in [(1, [0.01]), (2, [make_scales(3), make_weights(3, dtype="int8")])]
    ),
    make_node(
        "MatMul",
        make_qdq(make_floats(2, 3, 8)),
        make_node("DequantizeLinear", make_weights(8, 5, dtype="int8"), make_scales(5)),
        step_counts={"matmul": 1, "elementwise": 1},
    ),
    make_node(
        "Gemm",
        make_qdq(make_floats(3, 8)),
        make_node("DequantizeLinear", make_weights(5, 8), make_scales(5), make_weights(5), axis=0),
        make_scales(5),
        transB=1,
        step_counts={"matmul": 1, "elementwise": 1},
    ),
    *(
        make_node(
            "MatMul",
            make_floats(2, 32),
            make_node(
                "DequantizeLinear",
                make_weights(32, 3, dtype=dtype),
                make_scales(2, 3),
                *zero_point,
                axis=0,
                block_size=16,
            ),
            tolerance=1e-3,
        )
        for dtype, zero_point in [
            ("int4", []),
            ("uint4", [make_weights(2, 3, dtype="uint4")]),
            ("int8", [make_weights(2, 3, dtype="int8")]),
        ]
    ),
    make_node(
        MS + "MatMulIntegerToFloat",
        make_quants(3, 6),
        make_weights(6, 4),
        0.01,
        make_scales(4),
        np.uint8(9),
        None,
        make_scales(4),
    ),
    make_node(
        MS + "DynamicQuantizeMatMul",
        make_floats(3, 6),
        make_weights(6, 4),
        make_scales(4),
        make_weights(4),
        make_scales(4),
    ),
    *(
        make_node(MS + op_type, *make_quantized_operand(2, 4), *make_quantized_operand(4), 0.07, np.uint8(128))
        for op_type in ["QLinearAdd", "QLinearMul"]
    ),
    make_node(MS + "QLinearSigmoid", *make_quantized_operand(9), 1 / 256, np.uint8(0)),
    make_node(MS + "QLinearLeakyRelu", *make_quantized_operand(9), 0.021, np.uint8(30), alpha=0.1),
    *(
        make_node(
            MS + "QLinearGlobalAveragePool",
            *make_quantized_operand(1, 3, 3, 3),
            0.023,
            np.uint8(99),
            channels_last=last,
        )
        for last in [0, 1]
    ),
    make_node(MS + "QLinearAveragePool", *make_quantized_operand(1, 2, 3, 3), 0.023, np.uint8(99), kernel_shape=[2, 2]),
    make_node(
        MS + "QLinearConcat", 0.041, np.uint8(99), *make_quantized_operand(2, 2), *make_quantized_operand(2, 3), axis=1
    ),
    make_node(
        MS + "QGemm",
        *make_quantized_operand(3, 6),
        make_weights(4, 6),
        make_scales(4),
        make_weights(4),
        Weight(make_ints(4, high=999, dtype="int32")),
        0.2,
        np.uint8(128),
        transB=1,
    ),
    *(make_matmul_nbits(bits, None) for bits in [2, 4, 8]),
    *(make_matmul_nbits(bits, make_weights(5, (3 * bits + 7) // 8)) for bits in [2, 4, 8]),
    make_matmul_nbits(4, Weight(make_floats(5, 3, low=0, high=15))),
    *(
        make_node(
            MS + "GatherBlockQuantized",
            make_weights(4, 6 * bits),
            make_ints(2, 2, low=-4, high=4),
            make_scales(4, 3),
            *zero_points,
            bits=bits,
            block_size=16,
        )
        for bits in [4, 8]
        for zero_points in [[], [make_weights(4, (3 * bits + 7) // 8)]]
    ),
    *(
        make_node(
            MS + "GatherBlockQuantized",
            make_weights(3, 20, dtype="int4"),
            make_ints(3, high=3),
            make_scales(3, 2),
            make_weights(3, 2, dtype="int4"),
            gather_axis=axis,
            block_size=16,
        )
        for axis in [0, 1]
    ),
    make_node(
        "DequantizePacked",
        make_input([0, 0x38, *range(7, 250, 16)], "uint8"),
        format="gguf:q4_0",
        shape=[1, 32],
        opset=29,
        use_reference=True,
    ),
    make_node("Pack", make_ints(2, 7, high=8, dtype="uint8"), bits=3, opset=29, use_reference=True),
    make_node(
        "Pack",
        make_ints(11, 2, high=3, dtype="uint8"),
        radix=3,
        group_size=5,
        axis=0,
        output_type=12,
        opset=29,
        use_reference=True,
    ),
    make_node("Unpack", make_quants(2, 4), make_input(6), bits=5, opset=29, use_reference=True),
]
