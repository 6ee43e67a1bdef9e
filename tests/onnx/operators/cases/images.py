"""Convolution, pooling, resizing, sampling and detection."""

from case_builder import *

X = make_floats(1, 2, 4, 5)
PLANE = make_floats(1, 1, 4, 5)
make_weight = lambda *shape: Weight(make_floats(*shape))
make_pointwise_conv = lambda x, **options: make_node("Conv", x, make_weight(2, 2, 1, 1), **options)
TRANSFORMS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric".split()
ROIS = make_input([[0, 0, 4, 3], [-3, 1.5, 2.2, 9], [2, 2, 2.1, 2.1]], "float32")

CASES = [
    make_node(
        "Conv",
        make_floats(2, 4, 4, 5),
        make_weight(6, 2, 2, 3),
        make_weight(6),
        group=2,
        strides=[2, 1],
        pads=[1, 0, 0, 2],
        opset=7,
    ),
    make_node("Conv", X, make_weight(4, 1, 3, 3), group=2, dilations=[1, 2], pads=[1, 1, 1, 1]),
    make_node("Conv", make_floats(1, 2, 7), make_floats(3, 2, 4), auto_pad="SAME_LOWER", strides=[2]),
    make_node(
        "Conv",
        make_floats(1, 4, 6, dtype="float64"),
        make_floats(2, 2, 3, dtype="float64"),
        group=2,
        pads=[1, 2],
        use_reference=True,
        tolerance=1e-13,
    ),
    make_node("Conv", make_floats(1, 1, 2, 3, 2, 3), make_weight(2, 1, 2, 2, 1, 2)),
    make_node(
        "ConvTranspose", make_floats(2, 2, 4), make_weight(2, 3, 4), make_weight(3), strides=[2], pads=[1, 2], opset=7
    ),
    make_node(
        "ConvTranspose",
        make_floats(1, 4, 2, 3),
        make_weight(4, 3, 2, 2),
        group=2,
        strides=[2, 3],
        output_padding=[1, 1],
    ),
    make_node("ConvTranspose", make_floats(1, 3, 4), make_weight(3, 1, 3), group=3, dilations=[2]),
    *(
        make_node("ConvTranspose", make_floats(1, 1, 4), make_weight(1, 2, 3), strides=[2], auto_pad=pad)
        for pad in ["SAME_UPPER", "SAME_LOWER", "VALID"]
    ),
    make_node("ConvTranspose", make_floats(1, 1, 4), make_weight(1, 2, 3), strides=[2], output_shape=[8]),
    make_node("Col2Im", make_floats(1, 8, 6), [4, 3], [2, 2], strides=[2, 1], pads=[1, 0, 1, 0]),
    make_node("MaxPool", X, kernel_shape=[2, 2], auto_pad="SAME_UPPER", opset=7),
    *(
        make_node(
            "MaxPool",
            make_floats(2, 2, 4, 5),
            kernel_shape=[3, 2],
            strides=[2, 2],
            pads=[1, 1, 0, 0],
            ceil_mode=1,
            storage_order=order,
            output_count=2,
        )
        for order in [0, 1]
    ),
    make_node("MaxPool", make_quants(1, 2, 7, dtype="int8"), kernel_shape=[2], dilations=[2], pads=[1, 1]),
    make_node("MaxPool", make_floats(1, 2, 7, dtype="float64"), kernel_shape=[3], pads=[1, 1], tolerance=1e-13),
    *(
        make_node(
            "AveragePool",
            X,
            kernel_shape=[3, 2],
            strides=[2, 2],
            pads=[1, 1, 1, 0],
            count_include_pad=include_pad,
            opset=7,
        )
        for include_pad in [0, 1]
    ),
    *(
        make_node(
            "AveragePool",
            X,
            kernel_shape=[3, 2],
            strides=[2, 2],
            pads=[1, 0, 1, 0],
            count_include_pad=include_pad,
            ceil_mode=1,
        )
        for include_pad in [0, 1]
    ),
    make_node(
        "AveragePool",
        make_floats(1, 2, 6),
        kernel_shape=[2],
        strides=[2],
        dilations=[2],
        count_include_pad=1,
        ceil_mode=1,
        use_reference=True,
    ),
    *(make_node("LpPool", X, kernel_shape=[2, 2], p=p, pads=[1, 0, 0, 1], opset=7) for p in [1, 2, 3]),
    *(make_node(op_type, X, opset=7) for op_type in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]),
    make_node(
        "MaxUnpool", make_floats(1, 2, 2), make_input([[[1, 2], [4, 7]]]), kernel_shape=[2], strides=[2], opset=9
    ),
    *(make_node("Upsample", PLANE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7) for mode in ["nearest", "linear"]),
    make_node("Upsample", PLANE, make_input([1, 1, 3, 1], "float32"), opset=9),
    *(make_node("Resize", PLANE, [1, 1, 0.6, 1.7], mode=mode, opset=10) for mode in ["nearest", "linear"]),
    *(
        make_node("Resize", PLANE, None, [1, 1, 0.7, 1.5], mode=mode, coordinate_transformation_mode=transform)
        for mode in ["nearest", "linear", "cubic"]
        for transform in TRANSFORMS
    ),
    *(
        make_node("Resize", PLANE, None, None, make_input([1, 1, 6, 2]), nearest_mode=mode)
        for mode in ["round_prefer_ceil", "floor", "ceil"]
    ),
    make_node(
        "Resize",
        PLANE,
        np.float32([]),
        np.float32([]),
        [1, 1, 3, 2],
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        opset=11,
    ),
    make_node("Resize", PLANE, None, None, [1, 1, 1, 7], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    *(
        make_node(
            "Resize", make_floats(1, 1, 3, 11), None, None, [1, 1, 4, 3], mode=mode, antialias=1, use_reference=True
        )
        for mode in ["linear", "cubic"]
    ),
    *(
        make_node("Resize", PLANE, None, None, [7, 3], axes=[3, 2], keep_aspect_ratio_policy=policy)
        for policy in ["not_larger", "not_smaller"]
    ),
    make_node(
        "Resize",
        PLANE,
        [0, 0, 0.2, -0.3, 1, 1, 1.2, 0.8],
        None,
        [1, 1, 3, 4],
        mode="linear",
        extrapolation_value=9.0,
        coordinate_transformation_mode="tf_crop_and_resize",
    ),
    make_node("Resize", make_quants(1, 1, 2, 3), None, [1.0, 1, 2, 2], mode="linear", use_reference=True),
    # The image is transposed only at the input and at the output.
    make_pointwise_conv(
        make_node("Resize", make_pointwise_conv(X), None, [1.0, 1, 2, 2], mode="linear"), step_counts={"copy": 2}
    ),
    make_pointwise_conv(
        make_node("Pad", make_pointwise_conv(X), [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), step_counts={"copy": 2}
    ),
    make_node(
        "Conv",
        make_node("Pad", X, [0, 0, 0, 2, 0, 0, 1, 1]),
        make_weight(2, 2, 3, 3),
        pads=[1, 0, 0, 0],
        step_counts={"copy": 2},
    ),
    make_node("Conv", make_node("Pad", X, make_input([0, 0, -1, 2, 0, 0, 1, -1])), make_weight(2, 2, 3, 3)),
    make_node("Conv", make_node("Pad", X, [0, 1, 1, 0, 0, 0, 0, 0], 1.0), make_weight(2, 3, 2, 2)),
    *(
        make_node(
            "GridSample",
            X,
            make_floats(1, 2, 4, 2, low=-3 if padding == "reflection" else -1.4, high=1.4),
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
        )
        for mode in ["linear", "nearest", "cubic"]
        for padding in ["zeros", "border", "reflection"]
        for aligned in [0, 1]
    ),
    make_node("GridSample", make_floats(2, 1, 2, 3, 2), make_floats(2, 1, 2, 2, 3, low=-1, high=1)),
    make_node("GridSample", X, make_floats(1, 2, 2, 2, low=-1, high=1), mode="bicubic", opset=16),
    make_node(MS + "GridSample", X, make_floats(1, 2, 2, 2, low=-1, high=1)),
    make_node("AffineGrid", make_floats(2, 2, 3), make_input([2, 1, 2, 3])),
    make_node("AffineGrid", make_floats(1, 3, 4), [1, 1, 2, 3, 2], align_corners=1),
    make_node(
        "DeformConv",
        make_floats(2, 4, 3, 3),
        make_weight(2, 2, 2, 2),
        make_floats(2, 16, 2, 3),
        make_weight(2),
        make_positive_floats(2, 8, 2, 3),
        group=2,
        offset_group=2,
        pads=[0, 1, 0, 0],
        use_reference=True,
    ),
    make_node(
        "RoiAlign", make_floats(2, 2, 4, 5), ROIS, make_input([1, 0, 1]), output_height=2, output_width=2, opset=10
    ),
    *(
        make_node(
            "RoiAlign", X, ROIS, make_input([0, 0, 0]), output_width=3, sampling_ratio=2, spatial_scale=0.8, mode=mode
        )
        for mode in ["avg", "max"]
    ),
    make_node(
        "MaxRoiPool",
        make_floats(2, 2, 4, 5),
        make_input([[1, 0, 0, 4, 3], [0, 1.4, 2, 9, 9]], "float32"),
        pooled_shape=[2, 3],
        opset=7,
    ),
    *(
        make_node(
            "NonMaxSuppression",
            make_positive_floats(2, 9, 4),
            make_positive_floats(2, 2, 9),
            make_input([4]),
            [0.2],
            [0.4],
            center_point_box=centered,
        )
        for centered in [0, 1]
    ),
    make_node(
        "NonMaxSuppression", make_positive_floats(1, 9, 4), make_positive_floats(1, 1, 9), [2**63 - 1], [0.1], opset=10
    ),
]
