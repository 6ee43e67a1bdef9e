"""Shapes, constants, indexing and selection."""

from case_builder import *

X = make_floats(2, 3, 4)
IMAGE = make_floats(1, 2, 3, 4)

CASES = [
    make_node("Shape", X, opset=7),
    make_node("Shape", X, start=-2),
    make_node("Size", X),
    make_node("Reshape", X, [0, -1], opset=7),
    make_node("Reshape", X, make_input([4, 0, -1])),
    make_node("Reshape", make_floats(0, 3), [3, 0], allowzero=1),
    *(make_node("Flatten", X, axis=axis) for axis in [0, -1, 3]),
    make_node("Squeeze", make_floats(1, 3, 1), opset=7),
    make_node("Squeeze", make_floats(1, 3, 1), axes=[-1], opset=11),
    make_node("Unsqueeze", X, axes=[0, 4], opset=7),
    make_node("Unsqueeze", X, [-1, 1]),
    make_node("Transpose", X),
    make_node("Concat", X, make_floats(2, 0, 4), make_floats(2, 1, 4), axis=-2),
    make_node("Split", X, split=[1, 3], axis=2, output_count=2, opset=7),
    make_node("Split", X, make_input([2, 1]), axis=1, output_count=2, opset=13),
    make_node("Split", make_floats(7), num_outputs=3, output_count=3),
    make_node("Slice", X, starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=7),
    make_node("Slice", X, make_input([-1, 0]), make_input([-99, 99]), [2, 1], [-2, 2], opset=10),
    make_node("Expand", make_floats(3, 1), make_input([2, 1, 4]), opset=8),
    make_node("Tile", make_floats(2, 2), make_input([2, 3]), opset=7),
    make_node("Add", X, make_node("Constant", value_floats=[1.0, 2.0, 3.0, 4.0])),
    make_node("ConstantOfShape", make_input([2, 3]), opset=9),
    make_node("Range", make_input(7), make_input(-3), make_input(-3), opset=11),
    make_node("Range", make_input(0.5, "float32"), 3.0, 0.75),
    make_node("EyeLike", make_floats(3, 4), k=1, dtype=7, opset=9),
    make_node("Gather", X, make_ints(2, 2, low=-3, high=3), axis=1),
    make_node("GatherElements", X, make_ints(2, 2, 3, low=-4, high=4), axis=2),
    make_node("GatherND", X, make_ints(2, 2, 1, high=3), batch_dims=1),
    make_node("Scatter", make_floats(3, 2), make_input([[2, 0]]), make_floats(1, 2), opset=9),
    *(
        make_node(
            "ScatterElements",
            make_floats(2, 3),
            make_ints(2, 3, high=3),
            make_floats(2, 3),
            axis=1,
            reduction=reduction,
        )
        for reduction in ["add", "max"]
    ),
    make_node(
        "ScatterElements",
        make_input([2**63 - 1, -7, 5]),
        make_input([0, 1, 0]),
        make_input([2**63 - 4, 2, 2**62]),
        reduction="mean",
        opset=29,
        use_reference=True,
    ),
    make_node(
        "ScatterND",
        make_floats(3, 2),
        make_input([[1], [1]]),
        make_floats(2, 2),
        reduction="mean",
        opset=29,
        use_reference=True,
    ),
    make_node("Pad", make_floats(3), make_input([-4, 3]), 5.0, use_reference=True),
    make_node("ScatterND", X, make_input([[1, 2], [0, -1]]), make_floats(2, 4), opset=11),
    *(
        make_node("Pad", IMAGE, pads=[0, 0, 2, 1, 0, 0, 1, 3], mode=mode, opset=7)
        for mode in ["constant", "reflect", "edge"]
    ),
    make_node("Pad", make_floats(2, 3), pads=[1, 0, 0, 1], value=1.5, opset=7),
    *(
        make_node("Pad", make_floats(3, 5), make_input([1, -1, -1, 2]), mode=mode)
        for mode in ["constant", "reflect", "edge"]
    ),
    make_node("Pad", make_floats(2, 3), [7, 5], None, [-1], mode="wrap", use_reference=True),
    make_node("Pad", make_ints(2, 2, high=9), [0, 1, 1, 0], make_input(7), opset=11),
    make_node("CenterCropPad", X, make_input([6, 1]), axes=[1, 2]),
    make_node("Trilu", X, make_input(-1)),
    make_node("Trilu", make_bools(3, 3), upper=0),
    make_node(MS + "Trilu", X, 1, upper=0),
    make_node("DepthToSpace", make_floats(1, 8, 2, 3), blocksize=2, opset=7),
    make_node("DepthToSpace", make_floats(1, 8, 2, 3), blocksize=2, mode="CRD"),
    make_node("SpaceToDepth", make_floats(1, 2, 2, 4), blocksize=2, opset=7),
    make_node("SpaceToDepth", make_floats(1, 2, 2, 4), blocksize=2, mode="CRD", opset=28, use_reference=True),
    make_node("ReverseSequence", X, make_input([2, 3]), batch_axis=0, time_axis=1, opset=10),
    make_node("NonZero", make_ints(2, 3, 2), opset=9),
    make_node("NonZero", make_input([0, 0])),
    make_node("Compress", X, make_input([1, 0, 1], "bool"), axis=2),
    make_node("Compress", X, make_bools(9), opset=9),
    make_node("TopK", X, k=2, axis=1, output_count=2, opset=7),
    make_node("TopK", make_ints(2, 7, high=3), make_input([4]), largest=0, output_count=2),
    make_node("TopK", make_ints(2, 7, high=3), [1], output_count=2),
    *(make_node("Unique", make_ints(9, low=-2, high=3), sorted=order, output_count=4) for order in [0, 1]),
    *(make_node("Unique", make_ints(2, 7, dtype="float32"), axis=1, sorted=order, output_count=4) for order in [0, 1]),
    make_node("OneHot", make_ints(2, 3, low=-5, high=6), make_input(4), [0.5, 2.0], axis=1),
    make_node(
        "TfIdfVectorizer",
        make_ints(2, 9, high=3),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=2,
        pool_int64s=[0, 2, 0, 1, 2, 2],
        ngram_counts=[0, 2],
        ngram_indexes=[0, 1, 2, 3],
        weights=[0.5, 1.0, 2.0, 3.0],
    ),
    make_node("ConcatFromSequence", make_node("SplitToSequence", X, 3, axis=2), axis=2),
]
