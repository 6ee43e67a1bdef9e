//! Floating-point matmuls, and the determinant.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::Result;
use crate::graph::nn::add_bias;
use crate::graph::{FakeTensor, Indexing, Value};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Operator] = &[
    define_op("MatMul", |op| op.input(0)?.matmul(op.input(1)?)),
    define_op("Gemm", lower_gemm),
    define_op("GroupedMatMul", lower_grouped_matmul),
    define_op("Det", lower_det),
    define_op("FusedMatMul", lower_fused_matmul).in_microsoft_domain(),
];

/// Returns `x * factor` in the dtype of `x`, which may be an integer.
fn apply_factor(x: Value<'_>, factor: f64) -> Result<Value<'_>> {
    match factor {
        1.0 => Ok(x),
        _ if x.is_float() => x.mul(factor),
        _ => x.cast(DType::F64)?.mul(factor)?.cast(x.dtype()),
    }
}

/// Swaps the last two axes of `x` if the attribute `flag_name` is set. A vector is unchanged.
fn transpose_if_set<'g>(op: &OpContext<'g>, x: Value<'g>, flag_name: &str) -> Result<Value<'g>> {
    if op.get_bool_or(flag_name, false)? && x.rank() > 1 { x.transpose() } else { Ok(x) }
}

pub(super) fn lower_gemm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let lhs = transpose_if_set(op, op.input(0)?.upcast_to_f32()?, "transA")?;
    let rhs = transpose_if_set(op, op.input(1)?.upcast_to_f32()?, "transB")?;
    rhs.dims::<2>()?;
    let mut result = apply_factor(lhs.matmul(rhs)?, op.get_float_or("alpha", 1.0)?)?;
    let beta = op.get_float_or("beta", 1.0)?;
    if let Some(bias) = op.optional_input(2).filter(|_| beta != 0.0) {
        result = result.add(apply_factor(bias.upcast_to_f32()?, beta)?)?;
    }
    result.cast(op.input(0)?.dtype())
}

pub(super) fn lower_fused_matmul<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let get_operand = |index: usize, batch_flag_name: &str, matrix_flag_name: &str| {
        let x = op.input(index)?;
        transpose_if_set(
            op,
            if op.get_bool_or(batch_flag_name, false)? { x.move_axis(0, -2)? } else { x },
            matrix_flag_name,
        )
    };
    let result = get_operand(0, "transBatchA", "transA")?.matmul(get_operand(1, "transBatchB", "transB")?)?;
    apply_factor(result, op.get_float_or("alpha", 1.0)?)
}

/// Multiplies every token by the weights of every group in one matmul, and gathers the selected groups.
fn lower_grouped_matmul<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let tokens = op.input(0)?.upcast_to_f32()?;
    let weights = op.input(1)?.upcast_to_f32()?;
    let group_indices = op.input(2)?;
    let weight_rows = if op.get_bool_or("transB", false)? { weights } else { weights.transpose()? };
    let [group_count, column_count, _] = weight_rows.dims()?;
    let [token_count, selected_count] = group_indices.dims()?;
    let all_groups = tokens.matmul(weight_rows.flatten(0..2)?.transpose()?)?;
    let all_groups = all_groups.reshape(&[token_count.clone(), group_count, column_count.clone()])?;
    let biased = add_bias(all_groups, op.optional_input(3))?;
    let indexing = Indexing { data_axes: vec![Some(0), None, Some(2)], indexed_axes: vec![1] };
    let output_shape = [token_count, selected_count, column_count];
    biased.gather(indexing, &[group_indices.unsqueeze(-1)?], &output_shape)?.cast(op.input(0)?.dtype())
}

fn lower_det<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    op.graph.require_equal(&x.dim(-2)?, &x.dim(-1)?, "the matrices must be square, got {} rows and {} columns")?;
    let ty = FakeTensor::new(DType::F64, &x.shape()[..x.rank() - 2]);
    let determinants = op.graph.add_host_kernel(&[x.cast(DType::F64)?], ty, |inputs, output| {
        let size = inputs[0].shape[inputs[0].shape.len() - 1];
        for (index, determinant) in bytemuck::cast_slice_mut::<u8, f64>(output).iter_mut().enumerate() {
            *determinant = compute_determinant(&inputs[0].elements()[index * size * size..][..size * size], size);
        }
        Ok(())
    })?;
    determinants.cast(x.dtype())
}

/// Uses Gaussian elimination with partial pivoting on the row-major `matrix`, which is `size` by `size`.
fn compute_determinant(matrix: &[f64], size: usize) -> f64 {
    let mut rows: Vec<Vec<f64>> = matrix.chunks(size.max(1)).map(<[f64]>::to_vec).collect();
    let mut determinant = 1.0;
    for column in (0..size).rev() {
        let pivot_index =
            (0..=column).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs())).unwrap_or(column);
        let pivot_row = rows.swap_remove(pivot_index);
        determinant *= if pivot_index == column { pivot_row[column] } else { -pivot_row[column] };
        for row in rows.iter_mut().filter(|row| row[column] != 0.0) {
            let factor = row[column] / pivot_row[column];
            row.iter_mut().zip(&pivot_row[..column]).for_each(|(element, pivot)| *element -= factor * pivot);
        }
    }
    determinant
}
