"""Attention and position embeddings."""

from case_builder import *

FUSED_STEP_COUNTS = {"attention": 1, "matmul": 0}
make_rope_cache = lambda size: Weight(make_floats(7, size, low=-1, high=1))
make_lengths = lambda *values: make_input(list(values), "int32")


def make_attention(*optional_inputs, **options):
    return make_node(
        "Attention",
        make_floats(2, 2, 3, 2),
        make_floats(2, 1, 4, 2),
        make_floats(2, 1, 4, 3),
        *optional_inputs,
        opset=25,
        use_reference=True,
        **options,
    )


def make_group_query_attention(new_length, past_length, *optional_inputs, packed=False, total_lengths=None, **options):
    """Two query heads share one key head. `total_lengths` has each sequence's number of past and new tokens."""
    total_lengths = total_lengths or [past_length + new_length]
    batch_size = len(total_lengths)
    operands = (
        [make_floats(batch_size, new_length, 64), None, None]
        if packed
        else [make_floats(batch_size, new_length, size) for size in [32, 16, 16]]
    )
    caches = [make_floats(batch_size, 1, past_length, 16), make_floats(batch_size, 1, past_length, 16)]
    length_inputs = (
        make_lengths(*(length - 1 for length in total_lengths)),
        make_input(past_length + new_length, "int32"),
    )
    return make_node(
        MS + "GroupQueryAttention",
        *operands,
        *caches,
        *length_inputs,
        *optional_inputs,
        num_heads=2,
        kv_num_heads=1,
        output_count=3,
        **options,
    )


def make_positioned_attention(new_length, past_length, position_ids, **options):
    """Returns a GroupQueryAttention that applies RoPE at `position_ids`."""
    rope_inputs = make_rope_cache(8), make_rope_cache(8), make_input(position_ids)
    total_lengths = [past_length + new_length] * len(position_ids)
    return make_group_query_attention(
        new_length, past_length, *rope_inputs, total_lengths=total_lengths, do_rotary=1, **options
    )


def make_multi_head_attention(*optional_inputs, **options):
    return make_node(
        MS + "MultiHeadAttention",
        make_floats(2, 3, 4),
        make_floats(2, 3, 4),
        make_floats(2, 3, 4),
        *optional_inputs,
        num_heads=2,
        **options,
    )


def make_projected_attention(*optional_inputs, **options):
    return make_node(
        MS + "Attention",
        make_floats(2, 3, 3),
        Weight(make_floats(3, 12)),
        Weight(make_floats(12)),
        *optional_inputs,
        num_heads=2,
        **options,
    )


def make_decomposed_attention(key, value, mask):
    """Returns attention as exporters write it, with the keys transposed as a flat batch of matrices."""
    transposed_key = make_node(
        "Reshape", make_node("Transpose", make_node("Reshape", key, [-1, 4, 2]), perm=[0, 2, 1]), [-1, 4, 2, 4]
    )
    scores = make_node("MatMul", make_node("Mul", make_floats(1, 4, 3, 2), 0.7), make_node("Mul", transposed_key, 0.7))
    return make_node(
        "MatMul",
        make_node("Softmax", make_node("Add", scores, mask)),
        value,
        step_counts=FUSED_STEP_COUNTS | {"copy": 1},
    )


def make_repeated_heads():
    """Returns two KV heads, each repeated twice."""
    return make_node(
        "Reshape",
        make_node("Expand", make_node("Unsqueeze", make_floats(1, 2, 4, 2), [2]), [1, 2, 2, 4, 2]),
        [1, 4, 4, 2],
    )


CASES = [
    make_decomposed_attention(make_floats(1, 4, 4, 2), make_floats(1, 4, 4, 2), make_floats(2, 1, 3, 4)),
    make_decomposed_attention(make_floats(1, 4, 4, 2), make_floats(2, 1, 4, 2), make_floats(4)),
    make_decomposed_attention(make_repeated_heads(), make_repeated_heads(), make_floats(3, 4)),
    make_attention(is_causal=1, step_counts=FUSED_STEP_COUNTS),
    make_attention(make_bools(3, 4), scale=0.3),
    make_attention(make_floats(2, 1, 3, 3), softcap=1.5),
    make_attention(
        None,
        make_floats(2, 1, 2, 2),
        make_floats(2, 1, 2, 3),
        is_causal=1,
        output_count=3,
        step_counts=FUSED_STEP_COUNTS,
    ),
    make_attention(None, None, None, make_input([2, 4]), is_causal=1),
    make_attention(left_window_size=1, right_window_size=0),
    *(
        make_attention(
            make_floats(3, 4), is_causal=1, qk_matmul_output_mode=mode, output_count=4, omitted_outputs=(1, 2)
        )
        for mode in [0, 2, 3]
    ),
    make_node(
        "Attention",
        make_floats(1, 3, 8),
        make_floats(1, 2, 4),
        make_floats(1, 2, 6),
        q_num_heads=4,
        kv_num_heads=2,
        opset=23,
    ),
    make_node(
        "TensorScatter", make_floats(2, 1, 4, 2), make_floats(2, 1, 2, 2), make_input([3, 1]), mode="circular", opset=24
    ),
    *(
        make_node(
            "RotaryEmbedding",
            make_floats(2, 2, 3, 4),
            make_rope_cache(2),
            make_rope_cache(2),
            make_ints(2, 3, high=7),
            interleaved=is_interleaved,
            opset=23,
        )
        for is_interleaved in [0, 1]
    ),
    make_node(
        "RotaryEmbedding",
        make_floats(1, 2, 12),
        make_floats(1, 2, 2),
        make_floats(1, 2, 2),
        num_heads=2,
        rotary_embedding_dim=4,
        opset=23,
    ),
    make_node(MS + "RotaryEmbedding", make_floats(2, 3, 8), make_input([2]), make_rope_cache(2), make_rope_cache(2)),
    make_node(
        MS + "RotaryEmbedding",
        make_floats(2, 2, 3, 6),
        make_ints(2, 3, high=7),
        make_rope_cache(2),
        make_rope_cache(2),
        rotary_embedding_dim=4,
        num_heads=2,
        interleaved=1,
    ),
    make_group_query_attention(3, 0, step_counts=FUSED_STEP_COUNTS),
    make_group_query_attention(1, 3, total_lengths=[4, 4], scale=0.1),
    make_group_query_attention(
        2, 2, make_rope_cache(8), make_rope_cache(8), packed=True, do_rotary=1, step_counts=FUSED_STEP_COUNTS
    ),
    make_group_query_attention(
        2, 1, make_rope_cache(8), make_rope_cache(8), make_input([[5, 2]]), do_rotary=1, rotary_interleaved=1
    ),
    # A first prompt counts up from position_ids[0, 0]. Later steps use every element.
    make_positioned_attention(3, 0, [[4, 1, 6]]),
    make_positioned_attention(2, 0, [[3, 0], [1, 5]], packed=True),
    make_positioned_attention(1, 0, [[5], [2]]),
    make_positioned_attention(2, 0, [[1, -1, 99]]),
    make_positioned_attention(1, 2, [[6], [1]]),
    make_positioned_attention(2, 1, [[5]], expected_error="position_ids must have shape"),
    make_positioned_attention(2, 1, [[-1, 0]], expected_error="position_ids must not be negative, got .*-1"),
    make_group_query_attention(4, 0, local_window_size=2),
    make_group_query_attention(2, 1, softcap=2.0),
    make_group_query_attention(2, 1, smooth_softmax=1),
    make_group_query_attention(2, 1, None, None, None, make_floats(1, 2, 2, 3), make_floats(2)),
    make_group_query_attention(1, 3, total_lengths=[4, 2], expected_error="2 tokens of padding"),
    make_multi_head_attention(step_counts=FUSED_STEP_COUNTS),
    make_multi_head_attention(make_floats(12), make_lengths(2, 3), make_floats(1, 2, 3, 3)),
    make_multi_head_attention(
        None,
        make_input([[0, 1, 1, 1, 1], [1, 1, 1, 1, 1]], "int32"),
        None,
        make_floats(2, 2, 2, 2),
        make_floats(2, 2, 2, 2),
        unidirectional=1,
        output_count=3,
    ),
    make_node(
        MS + "MultiHeadAttention", make_floats(1, 2, 4), make_floats(1, 2, 3, 2), make_floats(1, 2, 3, 2), num_heads=2
    ),
    make_projected_attention(make_lengths(2, 3)),
    make_projected_attention(make_lengths(3, 2, 1, 0), scale=0.2),
    make_projected_attention(make_ints(2, 3, 3, low=1, dtype="int32"), None, make_floats(2, 2, 3, 3)),
    make_projected_attention(None, make_floats(2, 2, 2, 1, 2), unidirectional=1, output_count=2),
    make_projected_attention(qkv_hidden_sizes=[2, 2, 8]),
    *(
        make_node(
            MS + "MRotaryEmbedding",
            x,
            make_ints(3, 2, 3, high=5),
            Weight(make_floats(5, 6)),
            Weight(make_floats(5, 6)),
            mrope_section=[3, 2, 1],
            **options,
        )
        for x, options in [
            (make_floats(2, 3, 24), {"scale": 0.5, "num_heads": 2}),
            (make_floats(2, 3, 32), {"mrope_layout": 1, "num_heads": 2, "rotary_embedding_dim": 12}),
            (make_floats(2, 2, 3, 12), {"mrope_layout": 1, "interleaved": 1}),
        ]
    ),
]
