"""The operators of ai.onnx.ml, with the options that the exports in tests/onnx/fixtures/machine-learning do not use."""

from case_builder import *
from onnx import numpy_helper

ML = "ai.onnx.ml."
X = make_floats(5, 3)
NAN = float("nan")
INFINITY = float("inf")
EDGE_VALUES = make_input([[value] for value in (-INFINITY, -1, -0.0, 0, 1e-40, 1, 2, INFINITY, NAN)], "float32")
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def make_weights(count):
    return np.random.default_rng(count).uniform(-1, 1, count).round(2).tolist()


def describe_stumps(modes, thresholds, nan_directions, prefix, target_ids, weights):
    """Returns the attributes of trees that each test feature 0 once. Each leaf has one of `target_ids` and `weights`."""
    count = len(modes)
    return {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": [name for mode in modes for name in (mode, "LEAF", "LEAF")],
        "nodes_values": np.repeat(np.array(thresholds, float), 3).tolist(),
        "nodes_missing_value_tracks_true": np.repeat(nan_directions, 3).tolist(),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        f"{prefix}_treeids": np.repeat(range(count), 2).tolist(),
        f"{prefix}_nodeids": [1, 2] * count,
        f"{prefix}_ids": target_ids,
        f"{prefix}_weights": weights,
    }


def make_conditions(threshold, is_nan_true):
    """Returns an ensemble whose target `i` is 1 where `MODES[i]` is satisfied."""
    targets = np.repeat(range(6), 2).tolist()
    attributes = describe_stumps(MODES, [threshold] * 6, [is_nan_true] * 6, "target", targets, [1.0, 0.0] * 6)
    return make_node(ML + "TreeEnsembleRegressor", EDGE_VALUES, n_targets=6, **attributes)


def make_regressor(**options):
    attributes = describe_stumps(MODES[:3], [-1, 0, 1], [0] * 3, "target", [0, 0, 1, 1, 1, 0], make_weights(6))
    return make_node(ML + "TreeEnsembleRegressor", X, **{"n_targets": 3, **attributes, **options})


def make_binary_classifier(weights, **options):
    attributes = describe_stumps(MODES[:2], [-1, 1], [0] * 2, "class", [0] * 4, weights)
    return make_node(ML + "TreeEnsembleClassifier", X, classlabels_int64s=[0, 1], output_count=2, **attributes, **options)


def make_tree_ensemble(dtype, **options):
    """The first tree tests membership twice, and the second has one threshold."""
    return make_node(
        ML + "TreeEnsemble",
        make_input([[1, 0], [2, 4], [3, 5], [7, NAN], [NAN, -1]], dtype),
        n_targets=2,
        tree_roots=[0, 2],
        nodes_featureids=[0, 1, 1],
        nodes_modes=numpy_helper.from_array(np.array([6, 6, 0], np.uint8)),
        nodes_splits=numpy_helper.from_array(np.array([0, 0, 4], dtype)),
        nodes_missing_value_tracks_true=[0, 0, 1],
        membership_values=numpy_helper.from_array(np.array([2, 3, 7, NAN, 5, NAN], dtype)),
        nodes_truenodeids=[1, 1, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[0, 2, 4],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 0],
        leaf_weights=numpy_helper.from_array(np.array(make_weights(5), dtype)),
        **options,
    )


def make_svm(op_type, kernel_type, **options):
    attributes = {"kernel_type": kernel_type, "kernel_params": [0.5, 0.25, 3.0], "support_vectors": make_weights(12)}
    return make_node(ML + op_type, X, **attributes, **options)


CASES = [
    *(make_conditions(threshold, is_nan_true) for threshold in (0, 1, -INFINITY, INFINITY) for is_nan_true in (0, 1)),
    *(make_regressor(aggregate_function=name, n_targets=2, base_values=[1.0, 2.0]) for name in ("AVERAGE", "MIN", "MAX")),
    *(make_regressor(post_transform=name) for name in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")),
    make_regressor(n_targets=1, target_ids=[0] * 6, target_weights=[0.1, 0.3, 0.05, 0.2, 0.25, 0.3], post_transform="PROBIT", tolerance=1e-4),
    make_regressor(nodes_featureids=[3] * 9, expected_error="expected at least 4 features, got 3"),
    make_regressor(target_ids=[3] * 6, expected_error="expected a target below 3, got 3"),
    make_regressor(nodes_truenodeids=[5, 0, 0] * 3, expected_error="tree 0 has no node 5"),
    make_regressor(nodes_falsenodeids=[2], expected_error='"nodes_falsenodeids" must have 9 elements, got 1'),
    make_regressor(nodes_modes=["BRANCH_LT", "BRANCH_LT", "LEAF"] * 3, expected_error="form a cycle"),
    make_binary_classifier([0.1, 0.4, 0.3, 0.05]),
    make_binary_classifier([0.1, -0.4, 0.3, 0.05]),
    make_binary_classifier([0.1, -0.4, 0.3, 0.05], base_values=[0.2], post_transform="LOGISTIC"),
    make_tree_ensemble("float32"),
    make_tree_ensemble("float64", aggregate_function=0),
    make_node(ML + "LinearRegressor", X, coefficients=make_weights(6), intercepts=[1.0, 2.0], targets=2),
    make_node(
        ML + "LinearClassifier",
        make_ints(4, 3, high=5),
        coefficients=make_weights(9),
        intercepts=make_weights(3),
        classlabels_ints=[4, 6, 9],
        post_transform="SOFTMAX",
        output_count=2,
    ),
    *(
        make_svm("SVMRegressor", kernel_type, n_supports=4, coefficients=make_weights(4), rho=[0.1])
        for kernel_type in ("LINEAR", "POLY", "RBF", "SIGMOID")
    ),
    make_node(ML + "SVMRegressor", X, coefficients=make_weights(3), rho=[0.1], one_class=1, kernel_params=[0.0] * 3),
    make_svm(
        "SVMClassifier",
        "RBF",
        vectors_per_class=[1, 2, 1],
        coefficients=make_weights(8),
        rho=make_weights(3),
        classlabels_ints=[4, 6, 9],
        output_count=2,
    ),
    make_node(ML + "ArrayFeatureExtractor", make_floats(2, 2, 4), [[3], [0]]),
    make_node(ML + "ArrayFeatureExtractor", make_ints(4, high=9), [3, 0]),
    make_node(ML + "Binarizer", X, threshold=0.5),
    make_node(ML + "Scaler", make_ints(2, 3, high=9), offset=[1.0], scale=[0.5]),
    *(make_node(ML + "Normalizer", make_input([[1, -3, 2], [0, 0, 0]], "float32"), norm=norm) for norm in ("MAX", "L1", "L2")),
    make_node(ML + "Imputer", make_input([[NAN, 1], [0, NAN]], "float32"), imputed_value_floats=[5.0, 6.0], replaced_value_float=NAN),
    make_node(ML + "Imputer", make_ints(3, 4), imputed_value_int64s=[7], replaced_value_int64=1),
    make_node(ML + "FeatureVectorizer", make_floats(2, 3), make_floats(2, 1), inputdimensions=[2, 3]),
    make_node(ML + "OneHotEncoder", make_ints(3, 2, high=5), cats_int64s=[3, 0, 1]),
    make_node(ML + "OneHotEncoder", make_input([3, 0], "float32"), cats_int64s=[3, 0, 1], zeros=0),
    make_node(ML + "OneHotEncoder", make_input([3, 2]), cats_int64s=[3], zeros=0, expected_error="unknown category, got 1"),
    make_node(ML + "LabelEncoder", make_ints(2, 4, high=5), keys_int64s=[3, 1], values_floats=[0.5, 1.5], default_float=9.0),
    make_node(ML + "LabelEncoder", make_input([NAN, 2, 3], "float32"), keys_floats=[2.0, NAN], values_int64s=[7, 8]),
    make_node(
        ML + "CategoryMapper",
        make_node(ML + "CategoryMapper", make_input([1, 2, 3, 4]), cats_int64s=[1, 2, 3], cats_strings=["a", "b", "c"]),
        cats_int64s=[30, 10],
        cats_strings=["c", "a"],
        default_int64=-5,
    ),
    make_node(
        "Cast",
        make_node(ML + "LabelEncoder", make_input([1]), keys_int64s=[1], values_strings=["7"]),
        to=1,
        expected_error="does not support string tensors",
    ),
    make_node(ML + "ZipMap", X, classlabels_int64s=[0, 1], expected_error="expected 2 scores, got 3"),
]
