//! Rotary position embeddings (RoPE).

use crate::Result;
use crate::graph::{RopeLayout, Value};
use crate::tensor::DType;

/// Rotates the first `2 * pair_count` elements of each head of `x: [batch, sequence, heads, head_size]`, and leaves the
/// rest unchanged. `cos` and `sin` are `[sequence, pair_count]` or `[batch, sequence, pair_count]`.
pub fn apply_rope<'g>(x: Value<'g>, cos: Value<'g>, sin: Value<'g>, layout: RopeLayout) -> Result<Value<'g>> {
    let graph = x.builder();
    let pair_count = cos.dim(-1)?;
    let rotary_size = &pair_count * 2;
    let input = x.narrow(-1, 0, &rotary_size)?.upcast_to_f32()?;
    let cos = cos.cast(input.dtype())?.unsqueeze(-2)?;
    let sin = sin.cast(input.dtype())?.unsqueeze(-2)?;
    let rotated = match layout {
        RopeLayout::Interleaved => {
            let even = input.slice(3, &0.into(), &2.into(), &pair_count)?;
            let odd = input.slice(3, &1.into(), &2.into(), &pair_count)?;
            graph.stack(&[even.mul(cos)?.sub(odd.mul(sin)?)?, odd.mul(cos)?.add(even.mul(sin)?)?], -1)?
        }
        RopeLayout::SplitHalves => {
            let halves = input.split_axis(-1, 2)?;
            let signs = graph.add_vector(DType::F32, &[-1f32, 1.0])?.cast(input.dtype())?.unsqueeze(1)?;
            let sine_terms = halves.flip(-2)?.mul(sin.unsqueeze(-2)?)?.mul(signs)?;
            halves.mul(cos.unsqueeze(-2)?)?.add(sine_terms)?
        }
    };
    let rotated = rotated.cast(x.dtype())?.reshape(&input.shape())?;
    let unrotated_size = x.dim(-1)? - &rotary_size;
    if unrotated_size.equals_constant(0) {
        return Ok(rotated);
    }
    graph.concat(&[rotated, x.narrow(-1, rotary_size, unrotated_size)?], -1)
}
