//! Host-side checks for the errors that CPU kernels report and that a shader cannot.

use crate::graph::plan::{BufferId, Call, Operand};
use crate::graph::{Kernel, Reduction};
use crate::tensor::DType;
use crate::{Result, ensure};

/// Returns the error that the CPU implementation of `kernel` would return for `call`. `get_host_bytes` must provide
/// the buffers of the call's index operands.
pub fn validate_call<'a>(kernel: &Kernel, call: &Call, get_host_bytes: impl Fn(BufferId) -> &'a [u8]) -> Result<()> {
    let table = match kernel {
        Kernel::Gather => &call.inputs[0],
        Kernel::Scatter(_) => &call.outputs[0],
        Kernel::Reduce(reduction @ (Reduction::ArgMin | Reduction::ArgMax), _) => {
            let has_elements = call.outputs[0].is_empty() || !call.inputs[0].is_empty();
            ensure!(
                has_elements,
                InvalidArgument,
                "{reduction:?} requires an axis of size 1 or more, got an empty axis"
            );
            return Ok(());
        }
        _ => return Ok(()),
    };
    let index_operands = &call.inputs[1..];
    let indexed_dims = &table.shape[table.shape.len() - index_operands.len()..];
    for (indices, &dim) in index_operands.iter().zip(indexed_dims).filter(|(indices, _)| !indices.is_empty()) {
        validate_indices(get_host_bytes(indices.buffer), indices, 0, indices.offset as isize, dim as i64)?;
    }
    Ok(())
}

/// Checks that the elements of `indices` at `offset`, over the axes from `axis`, are in `-dim..dim`. A broadcast
/// element is checked once.
fn validate_indices(bytes: &[u8], indices: &Operand, axis: usize, offset: isize, dim: i64) -> Result<()> {
    if let Some(&stride) = indices.strides.get(axis) {
        let count = if stride == 0 { 1 } else { indices.shape[axis] as isize };
        return (0..count)
            .try_for_each(|index| validate_indices(bytes, indices, axis + 1, offset + index * stride, dim));
    }
    let index = match indices.dtype {
        DType::I32 => bytemuck::cast_slice::<u8, i32>(bytes)[offset as usize].into(),
        _ => bytemuck::cast_slice::<u8, i64>(bytes)[offset as usize],
    };
    ensure!((-dim..dim).contains(&index), InvalidArgument, "index {index} is out of range for an axis of size {dim}");
    Ok(())
}
