"""Reductions, matmuls, normalization, losses and Fourier transforms."""

from case_builder import *

X = make_floats(2, 3, 4)
REDUCTIONS = ["Reduce" + name for name in "Sum Mean Prod Min Max L1 L2 SumSquare LogSum LogSumExp".split()]
make_vector = lambda size: Weight(make_positive_floats(size))
CHANNELS_LAST = make_node("Transpose", make_floats(2, 2, 3, 4, low=3, high=5), perm=[0, 3, 1, 2])
EQUATIONS = {
    "ij,jk": [(2, 3), (3, 4)],
    "ba": [(2, 3)],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "i,j->ji": [(2,), (3,)],
    "bhqd,bkhd->bhqk": [(2, 2, 3, 2), (2, 4, 2, 2)],
    "...ij,...jk->...ik": [(2, 1, 2, 3), (1, 3, 3, 2)],
    "ab, bc, cd -> a": [(2, 3), (3, 2), (2, 4)],
    "ij,ij->": [(2, 3), (2, 3)],
}

CASES = [
    *(make_node(op_type, make_positive_floats(2, 3, 4), axes=[0, 2], keepdims=0, opset=7) for op_type in REDUCTIONS),
    *(make_node(op_type, make_positive_floats(2, 3, 4), [-2]) for op_type in REDUCTIONS),
    make_node("ReduceSum", X, make_input([1]), opset=13),
    make_node("ReduceSum", X, noop_with_empty_axes=1),
    make_node("ReduceSum", make_ints(9, high=2**58), keepdims=0, use_reference=True),
    make_node("ReduceMax", make_floats(2, 0), [1]),
    make_node("ArgMin", X, opset=7),
    make_node("ArgMax", make_ints(3, 6, dtype="int32"), axis=-1, select_last_index=1, keepdims=0),
    *(make_node("CumSum", X, 1, exclusive=exclusive, reverse=reverse) for exclusive in [0, 1] for reverse in [0, 1]),
    make_node("CumProd", X, make_input(-1), exclusive=1, opset=26, use_reference=True),
    make_node("LogCumSumExp", make_floats(2, 5, low=-200, high=200), axis=1, opset=29, use_reference=True),
    make_node("MatMul", make_floats(2, 1, 2, 3), make_floats(2, 3, 2), opset=7),
    make_node("MatMul", make_floats(3), make_floats(2, 3, 2)),
    make_node("MatMul", make_ints(2, 3, high=2**30), make_ints(3, 2, high=2**30)),
    make_node("MatMul", make_floats(2, 3, dtype="float64"), make_floats(3, 2, dtype="float64"), tolerance=1e-13),
    make_node(
        "Gemm",
        make_floats(3, 2),
        Weight(make_floats(4, 3)),
        make_vector(4),
        transA=1,
        transB=1,
        alpha=0.5,
        beta=2.0,
        opset=7,
    ),
    make_node("Gemm", make_floats(2, 3, 2), make_floats(3, 4), make_vector(4), transA=1, opset=29, use_reference=True),
    make_node(
        "Relu",
        make_node(
            "Add",
            make_node("MatMul", make_floats(2, 3, dtype="float16"), Weight(make_floats(3, 4, dtype="float16"))),
            Weight(make_floats(4, dtype="float16")),
        ),
    ),
    make_node("Cast", make_node("Cast", make_node("MatMul", make_floats(2, 3), make_floats(3, 4)), to=10), to=1),
    make_node(MS + "FusedMatMul", make_floats(3, 2, 4), make_floats(2, 5, 4), transBatchA=1, transB=1, alpha=0.5),
    *(
        make_node("Einsum", *(make_floats(*shape) for shape in shapes), equation=equation)
        for equation, shapes in EQUATIONS.items()
    ),
    make_node("Det", make_floats(3, 4, 4)),
    make_node("Det", make_input([[0, 1, 2], [0, 2, 4], [0, 5, 1]], "float32")),
    make_node(
        "GroupedMatMul",
        make_floats(3, 2),
        make_floats(3, 2, 4),
        make_ints(3, 2, high=3),
        make_floats(3, 4),
        opset=29,
        use_reference=True,
    ),
    make_node("LayerNormalization", X, make_positive_floats(3, 4), make_floats(3, 4), axis=1, output_count=3),
    make_node("RMSNormalization", X, make_vector(4), opset=23),
    make_node("SimplifiedLayerNormalization", X, make_vector(4), axis=-1),
    make_node(
        MS + "SkipLayerNormalization",
        X,
        make_floats(3, 4),
        make_vector(4),
        make_vector(4),
        make_vector(4),
        output_count=4,
        omitted_outputs=(1, 2),
    ),
    make_node(
        MS + "SkipSimplifiedLayerNormalization",
        X,
        make_floats(2, 3, 4),
        make_vector(4),
        output_count=4,
        omitted_outputs=(1, 2),
        step_counts={"normalize": 1},
    ),
    make_node(
        MS + "EmbedLayerNormalization",
        make_ints(2, 3, high=5, dtype="int32"),
        make_ints(2, 3, dtype="int32"),
        Weight(make_floats(5, 4)),
        Weight(make_floats(6, 4)),
        Weight(make_floats(2, 4)),
        make_vector(4),
        make_vector(4),
        make_input([[1, 1, 0], [1, 1, 1]], "int32"),
        output_count=3,
    ),
    make_node("InstanceNormalization", X, make_vector(3), make_vector(3), opset=7),
    make_node("InstanceNormalization", CHANNELS_LAST, make_vector(4), make_vector(4)),
    make_node("InstanceNormalization", make_node("Reshape", CHANNELS_LAST, [0, 2, -1]), make_vector(2), make_vector(2)),
    make_node("InstanceNormalization", make_node("Reshape", CHANNELS_LAST, [0, 3, -1]), make_vector(3), make_vector(3)),
    make_node("GroupNormalization", CHANNELS_LAST, make_vector(2), make_vector(2), num_groups=2, opset=18),
    make_node("GroupNormalization", CHANNELS_LAST, make_vector(4), make_vector(4), num_groups=2, use_reference=True),
    make_node("GroupNormalization", make_floats(2, 4, 3), make_vector(2), make_vector(2), num_groups=2, opset=18),
    make_node(
        "GroupNormalization", make_floats(2, 4, 3), make_vector(4), make_vector(4), num_groups=2, use_reference=True
    ),
    make_node("BatchNormalization", X, *(make_vector(3) for _ in range(4)), opset=9),
    make_node("BatchNormalization", X, *(make_positive_floats(3, 4) for _ in range(4)), spatial=0, opset=7),
    make_node(
        "BatchNormalization",
        X,
        *(make_vector(3) for _ in range(4)),
        training_mode=1,
        output_count=3,
        use_reference=True,
    ),
    make_node("MeanVarianceNormalization", make_floats(2, 2, 2, 3), opset=9),
    *(make_node("LpNormalization", X, p=p, axis=1, opset=7) for p in [1, 2]),
    make_node("LRN", make_floats(1, 6, 2, 2), size=3, alpha=0.5, opset=7),
    make_node("LRN", make_floats(1, 6, 2, 2), size=4, alpha=0.5, use_reference=True),
    *(
        make_node(
            "NegativeLogLikelihoodLoss",
            X,
            make_ints(2, 4, low=-1, high=3),
            make_vector(3),
            ignore_index=-1,
            reduction=reduction,
        )
        for reduction in ["none", "sum", "mean"]
    ),
    make_node("SoftmaxCrossEntropyLoss", make_floats(4, 3), make_ints(4, high=3), output_count=2),
    make_node("DFT", make_floats(2, 6, 1), onesided=1, opset=17),
    make_node("DFT", make_floats(5, 2, 2), make_input(8), 0, inverse=1),
    *(
        make_node("DFT", make_floats(2, 4, 2), length, inverse=1, onesided=1, use_reference=True)
        for length in [None, 7]
    ),
    make_node("STFT", make_floats(2, 14, 1), 3, make_vector(5)),
    make_node("STFT", make_floats(1, 9, 2), make_input(2), None, 4, onesided=0),
    *(
        make_node(op_type, make_input(7), periodic=periodic)
        for op_type in ["HannWindow", "HammingWindow", "BlackmanWindow"]
        for periodic in [0, 1]
    ),
    make_node("HammingWindow", make_input(7), opset=29, use_reference=True),
    make_node("MelWeightMatrix", make_input(6), 32, 8000, 50.0, 3900.0),
]
