"""Arithmetic, activations and casts."""

from case_builder import *

X = make_floats(2, 5)
UNRESTRICTED_UNARY_OPS = (
    "Abs Atan Asinh Ceil Cos Cosh Erf Exp Floor Neg Round Sigmoid Sign Sin Sinh Tan Tanh Reciprocal Identity"
)
ACTIVATIONS = "Relu LeakyRelu Elu Selu Celu ThresholdedRelu HardSigmoid HardSwish Softplus Mish Softsign Shrink Gelu"
SPECIAL_FLOATS = make_input([0, 1, "inf", "-inf", "nan"], "float32")

CASES = [
    *(make_node(op_type, X) for op_type in UNRESTRICTED_UNARY_OPS.split() + ACTIVATIONS.split()),
    *(make_node(op_type, make_positive_floats(6)) for op_type in "Acos Asin Atanh Log Sqrt".split()),
    make_node("Acosh", make_floats(6, low=1, high=9)),
    *(
        make_node(op_type, make_positive_floats(6), opset=29, use_reference=True)
        for op_type in ["Expm1", "Log1p", "Swish"]
    ),
    *(make_node(op_type, X, make_floats(5), opset=7) for op_type in "Add Sub Mul Div Less Greater PRelu".split()),
    *(make_node(op_type, X, make_floats(2, 1), make_floats(5), opset=8) for op_type in "Sum Min Max Mean".split()),
    *(
        make_node(op_type, make_ints(2, 4, high=3), make_ints(4, high=3))
        for op_type in "Equal LessOrEqual GreaterOrEqual".split()
    ),
    *(make_node(op_type, make_bools(2, 4), make_bools(4), opset=7) for op_type in "And Or Xor".split()),
    *(
        make_node(op_type, make_quants(6, dtype="int16"), make_quants(6, dtype="int16"))
        for op_type in "BitwiseAnd BitwiseOr BitwiseXor".split()
    ),
    *(
        make_node(op_type, make_input([2**53 + 1, -(2**40) - 3]), make_input([3, 7]))
        for op_type in "Add Mul Div Mod Max".split()
    ),
    *(
        make_node(op_type, make_floats(6, dtype="float64"), tolerance=1e-13)
        for op_type in "Exp Sin Tanh Sigmoid".split()
    ),
    make_node("Add", make_floats(6, dtype="float16"), make_floats(6, dtype="float16")),
    make_node("Not", make_bools(6)),
    make_node("BitwiseNot", make_quants(6)),
    make_node("BitShift", make_quants(6), make_ints(6, high=8, dtype="uint8"), direction="LEFT"),
    make_node("Mod", X, make_floats(5), fmod=1),
    make_node("Pow", make_positive_floats(2, 3), make_floats(3), opset=7),
    make_node("Pow", make_ints(6, low=-4, high=5), make_ints(6, high=5, dtype="int32")),
    make_node("Where", make_bools(2, 1), X, make_floats(5), opset=9),
    make_node("IsNaN", SPECIAL_FLOATS),
    make_node("IsInf", SPECIAL_FLOATS, detect_negative=0, opset=10),
    make_node("Clip", X, min=-1.0, max=0.5, opset=7),
    make_node("Clip", X, None, make_input(0.5, "float32"), opset=11),
    make_node("Clip", make_quants(8, dtype="int8"), np.int8(-9), np.int8(50)),
    make_node("Shrink", X, bias=0.25, lambd=1.0, opset=9),
    make_node("Gelu", X, approximate="tanh"),
    make_node("GeGLU", X, make_floats(2, 5), opset=29, use_reference=True),
    make_node("SwiGLU", X, make_floats(2, 5), alpha=0.5, opset=29, use_reference=True),
    *(make_node(MS + op_type, make_floats(1, 2, 4)) for op_type in ["Gelu", "FastGelu", "QuickGelu"]),
    *(make_node(MS + op_type, make_floats(1, 2, 4), Weight(make_floats(4))) for op_type in ["FastGelu", "BiasGelu"]),
    *(
        make_node(op_type, make_floats(2, 3, 2), opset=opset)
        for op_type in ["Softmax", "LogSoftmax", "Hardmax"]
        for opset in [7, 13]
    ),
    make_node("Softmax", make_floats(2, 3, 2), axis=0),
    *(make_node("Cast", make_floats(6, low=0, high=99), to=to, opset=9) for to in [2, 6, 7, 9, 10, 11]),
    make_node("CastLike", make_ints(6, low=-9, high=9), make_floats(1)),
    *(
        make_node(
            "Cast",
            make_node("Cast", make_positive_floats(6), to=24, round_mode=mode),
            to=1,
            opset=24,
            use_reference=True,
        )
        for mode in ["up", "down", "nearest"]
    ),
    make_node("BitCast", X, to=6, opset=26, use_reference=True),
    make_node("Dropout", X, ratio=0.3, opset=7),
    make_node("Dropout", X, 0.3, np.array(False), output_count=2),
]
