//! The operators whose operands are not only tensors: those on sequences and optionals, and control flow.

use super::control::{lower_if, lower_loop, lower_scan, lower_sequence_map};
use super::flex_attention::{PREVIEW_DOMAIN, lower_flex_attention};
use super::invocation::{Invocation, SubgraphImporter};
use super::scope::Item;
use crate::graph::{SymInt, resolve_index};
use crate::onnx::ops::{ONNX_DOMAIN, OpContext};
use crate::source::Limits;
use crate::tensor::DType;
use crate::{Result, ensure, error};

type Lower = for<'d, 'g> fn(&mut dyn SubgraphImporter<'d, 'g>, &Invocation<'d, 'g>) -> Result<Vec<Item<'g>>>;

/// The lowering of each operator, by its name in the standard domain.
const OPERATORS: &[(&str, Lower)] = &[
    ("If", lower_if),
    ("Loop", lower_loop),
    ("Scan", lower_scan),
    ("SequenceMap", lower_sequence_map),
    ("Identity", |_, node| Ok(vec![node.get_input(0)?.clone()])),
    ("Optional", |_, node| {
        node.op.ignore_attributes(&["type"]);
        Ok(vec![node.get_input(0).map_or(Item::EmptyOptional, Item::clone)])
    }),
    ("OptionalHasElement", |_, node| {
        let has_element = !matches!(node.get_input(0), Ok(Item::EmptyOptional) | Err(_));
        Ok(vec![Item::Tensor(node.op.graph.full(&[], i64::from(has_element), DType::Bool)?)])
    }),
    ("OptionalGetElement", |_, node| {
        ensure!(!matches!(node.get_input(0)?, Item::EmptyOptional), InvalidArgument, "the optional is empty");
        Ok(vec![node.get_input(0)?.clone()])
    }),
    ("SequenceEmpty", |_, node| node.op.get_dtype("dtype").map(|_| vec![Item::Sequence([].into())])),
    ("SequenceConstruct", |_, node| Ok(vec![Item::Sequence(node.op.variadic_inputs()?.into())])),
    ("SequenceLength", |_, node| {
        Ok(vec![Item::Tensor(node.op.graph.full(&[], node.get_input(0)?.sequence()?.len() as i64, DType::I64)?)])
    }),
    ("SequenceAt", |_, node| {
        let values = node.get_input(0)?.sequence()?;
        Ok(vec![Item::Tensor(values[resolve_position(node.op.input(1)?.specialize_int()?, values.len())?])])
    }),
    ("SequenceInsert", |_, node| {
        let mut values = node.get_input(0)?.sequence()?.to_vec();
        let end = values.len();
        let position = node.op.optional_input(2).map_or(Ok(end as i64), |position| position.specialize_int())?;
        values.insert(if position == end as i64 { end } else { resolve_position(position, end)? }, node.op.input(1)?);
        Ok(vec![Item::Sequence(values.into())])
    }),
    ("SequenceErase", |_, node| {
        let mut values = node.get_input(0)?.sequence()?.to_vec();
        values.remove(resolve_position(
            node.op.optional_input(1).map_or(Ok(-1), |position| position.specialize_int())?,
            values.len(),
        )?);
        Ok(vec![Item::Sequence(values.into())])
    }),
    ("ConcatFromSequence", |_, node| {
        let op = &node.op;
        let values = node.get_input(0)?.sequence()?;
        let axis = op.get_required("axis", OpContext::get_int)?;
        let result = if op.get_bool_or("new_axis", false)? {
            op.graph.stack(values, axis)
        } else {
            op.graph.concat(values, axis)
        };
        Ok(vec![Item::Tensor(result?)])
    }),
    ("SplitToSequence", |_, node| lower_split_to_sequence(&node.op)),
];

pub(super) fn find_lowering(domain: &str, name: &str) -> Option<Lower> {
    match (domain, name) {
        (ONNX_DOMAIN, _) => OPERATORS.iter().find(|(op_type, _)| *op_type == name).map(|(_, lower)| *lower),
        (PREVIEW_DOMAIN, "FlexAttention") => Some(lower_flex_attention),
        _ => None,
    }
}

fn resolve_position(position: i64, length: usize) -> Result<usize> {
    resolve_index(position, length)
        .ok_or_else(|| error!(InvalidArgument, "position {position} is out of range for a sequence of length {length}"))
}

fn lower_split_to_sequence<'g>(op: &OpContext<'g>) -> Result<Vec<Item<'g>>> {
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", 0)?;
    let split = op.optional_input(1);
    let axis_size = x.dim(axis)?;
    let should_squeeze = !op.get_bool_or("keepdims", true)? && split.is_none();
    let sizes = match split {
        Some(sizes) if sizes.rank() > 0 => sizes.read_bounded_sizes((0, SymInt::MAX_DIM))?,
        _ => {
            let chunk_size = split.map_or(Ok(1), |chunk_size| chunk_size.specialize_int())?.min(SymInt::MAX_DIM);
            ensure!(chunk_size > 0, InvalidArgument, "split must be positive, got {chunk_size}");
            let count = op.graph.specialize_size(&axis_size.div_ceil(chunk_size))?;
            Limits::check(count.max(0) as u64, "parts", op.graph.limits.unrolled, "unrolled")?;
            (1..=count)
                .map(|ordinal| {
                    if ordinal < count || chunk_size == 1 {
                        chunk_size.into()
                    } else {
                        &axis_size - chunk_size * (count - 1)
                    }
                })
                .collect()
        }
    };
    let mut parts = Vec::new();
    let mut start = SymInt::from(0);
    for size in sizes {
        let part = x.narrow(axis, &start, &size)?;
        parts.push(if should_squeeze { part.squeeze(axis)? } else { part });
        start = op.graph.abbreviate_size(&(start + size));
    }
    op.graph.require_equal(&start, &axis_size, "the sizes in split sum to {}, but the axis has size {}")?;
    Ok(vec![Item::Sequence(parts.into())])
}
