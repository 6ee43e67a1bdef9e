"""Mixtures of experts."""

from case_builder import *

EXPERT_COUNT = 3
TOKEN_COUNT = 4
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
# The parameters of gpt-oss, with a limit that these small values reach.
CLAMPED_SWIGLU = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def make_weight(*shape, dtype="float32"):
    return Weight(make_floats(EXPERT_COUNT, *shape, low=-0.5, high=0.5, dtype=dtype))


def make_moe(*, has_bias=False, token_shape=(TOKEN_COUNT,), **options):
    """Returns a layer with a width of 6 and a hidden size of 5."""
    row_count = 10 if options.get("activation_type", "").endswith("glu") else 5
    return make_node(
        MS + "MoE",
        make_floats(*token_shape, 6),
        make_floats(TOKEN_COUNT, EXPERT_COUNT),
        make_weight(row_count, 6),
        make_weight(row_count) if has_bias else None,
        make_weight(6, 5),
        make_weight(6) if has_bias else None,
        **options,
    )


def make_quantized_moe(bits, block_size=None, has_zero_points=False, router_weights=None, **options):
    """Returns a SwiGLU layer with a width of 32 and a hidden size of 16, or of 32 if a block needs that."""
    hidden_size = max(block_size or 0, 16)
    shapes = [(2 * hidden_size, 32), (32, hidden_size)]
    layers = []
    zero_points = []
    for row_count, column_count in shapes:
        scale_shape = [row_count, column_count // block_size] if block_size else [row_count]
        scales = make_floats(EXPERT_COUNT, *scale_shape, low=0.25 / 2**bits, high=1 / 2**bits)
        quants = make_quants(EXPERT_COUNT, row_count, column_count * bits // 8)
        layers += [Weight(quants), Weight(scales), make_weight(row_count)]
        packed_shape = [*scale_shape[:-1], -(-scale_shape[-1] * bits // 8)]
        zero_points.append(Weight(make_quants(EXPERT_COUNT, *packed_shape)) if has_zero_points else None)
    inputs = [make_floats(TOKEN_COUNT, 32), make_floats(TOKEN_COUNT, EXPERT_COUNT), *layers, None, None, None]
    attributes = {"k": 2, "expert_weight_bits": bits} | ({"block_size": block_size} if block_size else {})
    # ONNX Runtime rounds the activations of 8-bit blocks to 8 bits.
    tolerance = 0.06 if bits == 8 and block_size else 1e-3
    return make_node(
        MS + "QMoE", *inputs, *zero_points, None, router_weights, **attributes, **options, tolerance=tolerance
    )


CASES = [
    make_moe(),
    make_moe(k=2, activation_type="gelu", has_bias=True),
    make_moe(k=3, activation_type="silu", normalize_routing_weights=1, token_shape=(2, 2)),
    make_moe(k=2, activation_type="identity", normalize_routing_weights=1),
    make_moe(k=2, normalize_routing_weights=1, **SWIGLU),
    make_moe(k=2, has_bias=True, **CLAMPED_SWIGLU),
    make_moe(k=4, expected_error="got 4 of 3"),
    make_moe(k=2, use_sparse_mixer=1, expected_error='"use_sparse_mixer" must be 0'),
    make_quantized_moe(4, normalize_routing_weights=1, **SWIGLU),
    make_quantized_moe(8, normalize_routing_weights=1, **CLAMPED_SWIGLU),
    make_quantized_moe(4, 16, True, normalize_routing_weights=1, **CLAMPED_SWIGLU),
    make_quantized_moe(8, 16, True, normalize_routing_weights=1, **CLAMPED_SWIGLU),
    make_quantized_moe(4, None, True, normalize_routing_weights=1, **SWIGLU),
    make_quantized_moe(4, 32, True, normalize_routing_weights=1, **SWIGLU),
    make_quantized_moe(8, 32, normalize_routing_weights=1, **SWIGLU),
    make_quantized_moe(4, 16, False, make_positive_floats(TOKEN_COUNT, EXPERT_COUNT), **SWIGLU),
    make_quantized_moe(
        4, 16, False, make_positive_floats(TOKEN_COUNT, EXPERT_COUNT), normalize_routing_weights=1, **SWIGLU
    ),
    make_quantized_moe(4, 16, quant_type="fp4", expected_error='"quant_type" must be one of', **SWIGLU),
    make_node(MS + "GatedAdd", make_floats(2, 3, 4), make_floats(2, 3, 4), make_floats(2, 3, 1)),
]
