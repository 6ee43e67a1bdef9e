//! Splits a weight that exceeds a stage of a streamed model, such as an embedding table, into chunks of rows.

use crate::Result;
use crate::graph::{SymInt, Value};
use crate::onnx::document::Document;
use crate::onnx::document::canonical_domain;
use crate::onnx::ops::ONNX_DOMAIN;
use crate::onnx::proto::NodeProto;
use crate::runtime::get_stage_bytes;
use crate::tensor::DType;

/// The overhead of additional steps outweighs the memory that smaller chunks would save.
const MIN_CHUNK_BYTES: u64 = 1 << 20;

/// Returns the maximum size of a weight chunk, if the model's weights exceed `budget` bytes.
pub(super) fn get_max_chunk_bytes(document: &Document, budget: Option<u64>) -> Option<u64> {
    let sizes = document.graph.initializer.iter().filter_map(|tensor| tensor.ty().ok()?.static_byte_size());
    let budget = budget.filter(|&budget| budget < sizes.fold(0, u64::saturating_add))?;
    Some(get_stage_bytes(budget).max(MIN_CHUNK_BYTES))
}

/// Lowers `node` chunk by chunk if it is a `Gather` or `MatMul` of a stored weight larger than `max_chunk_bytes`.
pub(super) fn lower_node<'g>(
    node: &NodeProto,
    inputs: &[Option<Value<'g>>],
    max_chunk_bytes: u64,
) -> Result<Option<Value<'g>>> {
    let &[Some(lhs), Some(rhs)] = inputs else { return Ok(None) };
    let has_default_attributes = node
        .attribute
        .iter()
        .all(|attribute| (attribute.name(), attribute.i(), attribute.ref_attr_name()) == ("axis", 0, ""));
    match (canonical_domain(node.domain()), node.op_type()) {
        (ONNX_DOMAIN, "Gather") if has_default_attributes && matches!(rhs.dtype(), DType::I32 | DType::I64) => {
            lhs.split_stored_rows(max_chunk_bytes)?.map(|chunks| lower_gather(&chunks, lhs.dim(0)?, rhs)).transpose()
        }
        (ONNX_DOMAIN, "MatMul") if has_default_attributes && rhs.rank() == 2 && lhs.dtype() == rhs.dtype() => {
            lower_matmul(lhs, rhs, max_chunk_bytes)
        }
        _ => Ok(None),
    }
}

fn lower_gather<'g>(chunks: &[(i64, Value<'g>)], row_count: SymInt, indices: Value<'g>) -> Result<Value<'g>> {
    let wrapped = indices.less(0)?.select(indices.add(&row_count)?, indices)?;
    // Every out-of-range index is routed to the last chunk, whose gather rejects it.
    let indices = wrapped.greater_or_equal(0)?.select(wrapped, &row_count)?;
    let gather_chunk = |index: usize| {
        let (start, chunk) = chunks[index];
        let chunk_indices = indices.sub(start)?.max(0)?;
        chunk.take(0, if index + 1 == chunks.len() { chunk_indices } else { chunk_indices.min(chunk.dim(0)? - 1)? })
    };
    (1..chunks.len()).try_fold(gather_chunk(0)?, |result, index| {
        indices
            .greater_or_equal(chunks[index].0)?
            .expand_rank(result.rank(), true)?
            .select(gather_chunk(index)?, result)
    })
}

fn lower_matmul<'g>(x: Value<'g>, weight: Value<'g>, max_chunk_bytes: u64) -> Result<Option<Value<'g>>> {
    if let Some((transposed, _)) = weight.match_permute() {
        let Some(chunks) = transposed.split_stored_rows(max_chunk_bytes)? else { return Ok(None) };
        let columns = chunks.iter().map(|(_, chunk)| x.matmul(chunk.transpose()?)).collect::<Result<Vec<_>>>()?;
        return x.builder().concat(&columns, -1).map(Some);
    }
    let Some(chunks) = weight.split_stored_rows(max_chunk_bytes)? else { return Ok(None) };
    x.builder().require_equal(&x.dim(-1)?, &weight.dim(0)?, "cannot multiply {} columns by {} rows")?;
    let multiply_chunk = |&(start, chunk): &(i64, Value<'g>)| {
        x.narrow(-1, start, chunk.dim(0)?)?.upcast_to_f32()?.matmul(chunk.upcast_to_f32()?)
    };
    let sum = chunks[1..].iter().try_fold(multiply_chunk(&chunks[0])?, |sum, chunk| sum.add(multiply_chunk(chunk)?))?;
    sum.cast(x.dtype()).map(Some)
}
