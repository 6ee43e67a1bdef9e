//! Rotary position embeddings.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::RopeLayout;
use crate::graph::nn::apply_rope;
use crate::graph::{SymInt, Value};
use crate::tensor::DType;
use crate::{Result, bail};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("RotaryEmbedding", |op| lower_rotary_embedding(op, op.input(1)?, op.input(2)?, op.optional_input(3))),
    define_op("RotaryEmbedding", lower_contrib_rotary_embedding).in_microsoft_domain(),
    define_op("MRotaryEmbedding", lower_multimodal_rotary_embedding).in_microsoft_domain(),
];

/// Bounds the table that `mrope_section` describes.
const MAX_SECTION: i64 = 1 << 12;

/// Reads the layout from the integer attribute `name`, which is non-zero for interleaved pairs.
pub(super) fn parse_rope_layout(op: &OpContext<'_>, name: &str) -> Result<RopeLayout> {
    Ok(if op.get_bool_or(name, false)? { RopeLayout::Interleaved } else { RopeLayout::SplitHalves })
}

fn lower_contrib_rotary_embedding<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    op.ignore_attributes(&["scale"]);
    op.require_int("is_packed_batching", 0)?;
    let mut position_ids = op.input(1)?;
    // A single element is the position of the first token.
    if position_ids.rank() < 2 || position_ids.has_one_element() {
        let sequence_length = op.input(0)?.dim(-2)?;
        position_ids = op.graph.iota(sequence_length)?.add(position_ids.cast(DType::I64)?.reshape(&[])?)?;
    }
    lower_rotary_embedding(op, op.input(2)?, op.input(3)?, Some(position_ids))
}

/// Each token has three positions, and `mrope_section` assigns each rotated pair to one of them.
fn lower_multimodal_rotary_embedding<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    op.require_int("is_packed_batching", 0)?;
    let sections = op.get_required("mrope_section", OpContext::get_ints)?;
    let layout = op.get_int_or("mrope_layout", 0)?;
    let (&[time_count @ 0..=MAX_SECTION, height_count @ 0..=MAX_SECTION, width_count @ 0..=MAX_SECTION], 0 | 1) =
        (&sections[..], layout)
    else {
        bail!(
            InvalidArgument,
            "expected 3 sizes in \"mrope_section\" and a layout of 0 or 1, got {sections:?}, {layout}"
        );
    };
    let pair_count = time_count + height_count + width_count;
    let get_stream = |pair: i64| match layout {
        0 => i64::from(pair >= time_count) + i64::from(pair >= time_count + height_count),
        _ => pair % 3 * i64::from(pair < 3 * sections[pair as usize % 3]),
    };
    let streams = op.graph.add_vector(DType::I64, &(0..pair_count).map(get_stream).collect::<Vec<_>>())?;
    let positions = op.input(1)?.take(0, streams)?.move_axis(0, -1)?;
    let scale = op.get_float_or("scale", 1.0)?;
    let gather_rows = |cache: Value<'g>| {
        let rows = cache.narrow(1, 0, pair_count)?.take_along_axis(0, positions.flatten(0..2)?)?;
        rows.mul(scale)?.reshape(&positions.shape())
    };
    lower_rotary_embedding(op, gather_rows(op.input(2)?)?, gather_rows(op.input(3)?)?, None)
}

/// Without `position_ids`, the caches already have one row per token.
fn lower_rotary_embedding<'g>(
    op: &OpContext<'g>,
    cos_cache: Value<'g>,
    sin_cache: Value<'g>,
    position_ids: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let head_count = op.get_int_or("num_heads", 0)?;
    let rotary_size = op.get_int_or("rotary_embedding_dim", 0)?;
    let heads = match (x.rank(), head_count) {
        (4, _) => x.move_axis(1, 2)?,
        (_, 0) => x.split_axis(2, x.dim(2)?.div_floor(cos_cache.dim(-1)? * 2))?,
        _ => x.split_axis(2, head_count)?,
    };
    let [.., head_size] = heads.dims::<4>()?;
    let pair_count = if rotary_size > 0 { SymInt::from(rotary_size) } else { head_size }.div_floor(2);
    let gather_rows =
        |cache: Value<'g>| position_ids.map_or(Ok(cache), |ids| cache.take(0, ids))?.narrow(-1, 0, &pair_count);
    let layout = parse_rope_layout(op, "interleaved")?;
    let rotated = apply_rope(heads, gather_rows(cos_cache)?, gather_rows(sin_cache)?, layout)?;
    if x.rank() == 4 { rotated.move_axis(1, 2) } else { rotated.reshape(&x.shape()) }
}
