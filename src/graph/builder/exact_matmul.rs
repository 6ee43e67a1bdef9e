//! Matmuls of float64 and of integers, for which no executor has a kernel.

use bytemuck::Pod;

use super::state::Value;
use crate::Result;
use crate::graph::fake::{FakeTensor, Shape};
use crate::graph::host_kernel::HostTensor;
use crate::tensor::{DType, DTypeKind};

/// A matmul with at most this many scalar products becomes a broadcast multiplication and a sum, which fold, fuse and
/// run on any device. A larger one runs as a host kernel, so that the products are not materialized.
const MAX_MATERIALIZED_PRODUCTS: u64 = 1 << 16;

impl<'g> Value<'g> {
    /// Multiplies `[..., M, K]` by `rhs` of shape `[..., K, N]` in their own precision. Integer arithmetic wraps.
    pub(super) fn matmul_exact(self, rhs: Value<'g>) -> Result<Value<'g>> {
        let builder = self.builder;
        let dtype = self.dtype();
        let lhs_factors = self.unsqueeze(-1)?;
        let rhs_factors = rhs.unsqueeze(-3)?;
        let products = FakeTensor::new(dtype, builder.broadcast_shape(&[lhs_factors.shape(), rhs_factors.shape()]));
        let is_integer = matches!(dtype.kind(), DTypeKind::Signed | DTypeKind::Unsigned);
        let is_small = products.static_numel().is_some_and(|count| count <= MAX_MATERIALIZED_PRODUCTS);
        if is_small || !(is_integer || dtype == DType::F64) {
            return lhs_factors.mul(rhs_factors)?.sum(&[-2])?.squeeze(-2);
        }
        let batch_shape = &products.shape[..products.shape.len() - 3];
        for matrix in [self, rhs] {
            builder.require_broadcast(&matrix.shape()[..matrix.rank() - 2], batch_shape)?;
        }
        let shape: Shape = [batch_shape, &[self.dim(-2)?, rhs.dim(-1)?]].concat().into();
        let accumulator_dtype = if is_integer { DType::I64 } else { DType::F64 };
        let prepare_operand = |matrix: Value<'g>| matrix.cast(accumulator_dtype)?.expand_rank(shape.len(), false);
        let operands = [prepare_operand(self)?, prepare_operand(rhs)?];
        let result =
            builder.add_host_kernel(&operands, FakeTensor::new(accumulator_dtype, shape), move |inputs, output| {
                if is_integer {
                    multiply_matrices(inputs, output, |sum: i64, lhs, rhs| sum.wrapping_add(lhs.wrapping_mul(rhs)));
                } else {
                    multiply_matrices(inputs, output, |sum: f64, lhs, rhs| sum + lhs * rhs);
                }
                Ok(())
            })?;
        result.cast(dtype)
    }
}

/// The two `inputs` must have the same rank and broadcastable batch axes. `multiply_add` takes `(sum, lhs, rhs)`.
fn multiply_matrices<T: Pod>(inputs: &[HostTensor<'_>], output: &mut [u8], multiply_add: impl Fn(T, T, T) -> T) {
    let lhs = &inputs[0];
    let rhs = &inputs[1];
    let batch_rank = lhs.shape.len() - 2;
    let row_count = lhs.shape[batch_rank];
    let k = lhs.shape[batch_rank + 1];
    let column_count = rhs.shape[batch_rank + 1];
    let get_matrix_index = |operand: &HostTensor<'_>, mut batch_index: usize| {
        let mut matrix_index = 0;
        let mut stride = 1;
        for axis in (0..batch_rank).rev() {
            let output_size = lhs.shape[axis].max(rhs.shape[axis]);
            matrix_index += batch_index % output_size % operand.shape[axis] * stride;
            stride *= operand.shape[axis];
            batch_index /= output_size;
        }
        matrix_index
    };
    output.fill(0);
    for (output_row, sums) in bytemuck::cast_slice_mut::<u8, T>(output).chunks_exact_mut(column_count).enumerate() {
        let batch_index = output_row / row_count;
        let lhs_row_index = get_matrix_index(lhs, batch_index) * row_count + output_row % row_count;
        let lhs_row = &lhs.elements::<T>()[lhs_row_index * k..][..k];
        let rhs_matrix = &rhs.elements::<T>()[get_matrix_index(rhs, batch_index) * k * column_count..];
        for (&lhs_value, rhs_row) in lhs_row.iter().zip(rhs_matrix.chunks_exact(column_count)) {
            sums.iter_mut().zip(rhs_row).for_each(|(sum, &rhs_value)| *sum = multiply_add(*sum, lhs_value, rhs_value));
        }
    }
}
