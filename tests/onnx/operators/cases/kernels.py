"""Cases for the code in which the wasm variants differ: register tiles, int8 dot products and threads."""

from case_builder import *

BYTE_DTYPES = ["uint8", "int8"]


def make_extreme_quants(*shape, dtype):
    """Returns mostly the limits of `dtype`, which an inexact dot product instruction saturates or misreads."""
    limits = np.iinfo(dtype)
    choices = [limits.min, limits.min, limits.max, limits.max, limits.min + 127, limits.min + 128]
    return Input(f"extreme {dtype}{list(shape)}", lambda rng: rng.choice(choices, shape).astype(dtype))


def make_integer_matmul(row_count, lhs_dtype, rhs_dtype, *zero_points):
    """K is 37 and N is 19, so that both end inside a tile."""
    lhs = make_extreme_quants(row_count, 37, dtype=lhs_dtype)
    rhs = Weight(make_extreme_quants(37, 19, dtype=rhs_dtype))
    return make_node("MatMulInteger", lhs, rhs, *zero_points, use_reference=True, step_counts={"matmul": 1})


def make_tiled(operand, *repeats):
    """Enlarges `operand` in the graph, so that a kernel uses several threads while the fixture stays small."""
    return make_node("Tile", operand, list(repeats))


def make_checksums(matrix, **options):
    """Returns the sum of each row of `matrix`."""
    return make_node("ReduceSum", matrix, [-1], keepdims=0, use_reference=True, **options)


CASES = [
    *(make_integer_matmul(rows, lhs, rhs) for rows in [1, 7] for lhs in BYTE_DTYPES for rhs in BYTE_DTYPES),
    make_integer_matmul(6, "uint8", "int8", np.uint8(255), Weight(make_extreme_quants(19, dtype="int8"))),
    make_integer_matmul(6, "int8", "uint8", np.int8(-128), np.uint8(255)),
    make_node(
        "ConvInteger",
        make_extreme_quants(1, 18, 3, 4, dtype="uint8"),
        Weight(make_extreme_quants(9, 18, 2, 2, dtype="int8")),
        np.uint8(3),
        use_reference=True,
    ),
    *(make_node("MatMul", make_floats(rows, 13), Weight(make_floats(13, 19))) for rows in [1, 2, 7]),
    make_checksums(
        make_node(
            "MatMulInteger",
            make_tiled(make_extreme_quants(7, 11, dtype="uint8"), 19, 13),
            make_tiled(Weight(make_extreme_quants(13, 5, dtype="int8")), 11, 41),
        )
    ),
    make_checksums(
        make_node("MatMul", make_tiled(make_floats(7, 11), 19, 13), make_tiled(Weight(make_floats(13, 5)), 11, 41)),
        tolerance=1e-2,
    ),
]
