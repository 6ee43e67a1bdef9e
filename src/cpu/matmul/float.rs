//! Batched float32 matmul.
#![allow(unsafe_code)]

use super::gemm::{self, LhsRows, MAX_ROWS_PER_TASK, OutputRegion, TASK_COLUMN_ALIGNMENT, TILE_ROWS};
use super::k_blocks::KBlocks;
use super::packing::{StridedMatrix, get_packed_len};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::copy::ContiguousRows;
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::strides::{MergedAxes, get_strided_offset};
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};
use crate::graph::plan::{Operand, View};
use crate::tensor::AlignedBytes;

/// Returns the single matrix that `rhs` broadcasts over its batch axes, if there is one and its sizes are constant.
pub fn get_broadcast_matrix(rhs: &View) -> Option<Operand> {
    let batch_rank = rhs.shape.len() - 2;
    let is_broadcast =
        (0..batch_rank).all(|axis| rhs.strides[axis].equals_constant(0) || rhs.shape[axis].equals_constant(1));
    let matrix =
        View { shape: rhs.shape[batch_rank..].to_vec(), strides: rhs.strides[batch_rank..].to_vec(), ..rhs.clone() };
    matrix.to_constant_operand().filter(|_| is_broadcast)
}

pub fn pack_weight(data: &[f32], rhs: &Operand) -> Result<AlignedBytes> {
    let k = rhs.shape[0];
    let column_count = rhs.shape[1];
    let mut packed = AlignedBytes::zeroed(get_packed_len(k, column_count).saturating_mul(4))?;
    let source = StridedMatrix::from_operand(data, rhs, 0);
    KBlocks::new(1, k, column_count).pack_rhs(source, 0..k, 0..column_count, packed.elements_mut());
    Ok(packed)
}

/// `packed_weight` is `rhs` from [`pack_weight`]. Without it, each task packs the columns that it uses.
#[inline(never)]
pub fn run(context: KernelContext<'_>, packed_weight: Option<&AlignedBytes>) -> Result<()> {
    let KernelContext { call, buffers, output, epilogue, tasks, staging } = context;
    let [lhs, rhs] = &call.inputs[..] else { unreachable!("a matmul has two inputs") };
    let batch_rank = lhs.shape.len() - 2;
    let k = rhs.shape[batch_rank];
    let column_count = rhs.shape[batch_rank + 1];
    let lhs_rows = ContiguousRows::new(buffers, lhs, staging)?;
    // If `rhs` is broadcast and the rows of the whole batch are evenly spaced, the batch is a single matmul.
    let is_rhs_broadcast = rhs.strides[..batch_rank].iter().all(|&stride| stride == 0);
    let row_axes = MergedAxes::new(&lhs.shape[..=batch_rank], std::iter::once(&lhs_rows.strides[..]));
    let (batch_shape, row_count, row_stride) = match *row_axes.shape() {
        [row_count] if is_rhs_broadcast => (&[][..], row_count, row_axes.get_stride(&lhs_rows.strides, 0)),
        _ => (&lhs.shape[..batch_rank], lhs.shape[batch_rank], lhs_rows.strides[batch_rank]),
    };

    let batch_size = batch_shape.iter().product::<usize>();
    let k_blocks = KBlocks::new(1, k, column_count);
    let row_chunk_size = get_even_chunk_size(row_count, MAX_ROWS_PER_TASK, TILE_ROWS);
    let row_chunk_count = row_count.div_ceil(row_chunk_size);
    let column_chunk_size = tasks.choose_chunk_size(
        column_count,
        k_blocks.block_width(),
        TASK_COLUMN_ALIGNMENT,
        batch_size * row_chunk_count,
    );
    let column_chunk_count = column_count.div_ceil(column_chunk_size);
    let task_count = batch_size * row_chunk_count * column_chunk_count;
    let packed_len = if packed_weight.is_some() { 0 } else { get_packed_len(k, column_chunk_size) };
    let output = SharedSlice::new(bytemuck::cast_slice_mut(output));
    epilogue.run_tasks(tasks, task_count, scratch_size_of::<f32>(packed_len), &|task_index, mut scratch, epilogue| {
        let batch = task_index / column_chunk_count / row_chunk_count;
        let rows = get_chunk(task_index / column_chunk_count % row_chunk_count, row_chunk_size, row_count);
        let columns = get_chunk(task_index % column_chunk_count, column_chunk_size, column_count);
        let (k_blocks, packed, packed_columns) = if let Some(packed) = packed_weight {
            (k_blocks, packed.elements(), columns.clone())
        } else {
            let source = StridedMatrix::from_operand(
                buffers.elements(rhs),
                rhs,
                get_strided_offset(batch, batch_shape, &rhs.strides),
            );
            let k_blocks = KBlocks::new(1, k, columns.len());
            let packed = scratch.take(packed_len as usize);
            k_blocks.pack_rhs(source.offset_by(0, columns.start), 0..k, 0..columns.len(), packed);
            (k_blocks, &*packed, 0..columns.len())
        };
        let offset = get_strided_offset(batch, batch_shape, &lhs_rows.strides) + rows.start as isize * row_stride;
        let lhs =
            LhsRows { data: &lhs_rows.data[offset as usize..], stride: row_stride as usize, row_count: rows.len(), k };
        let region = OutputRegion::new(output, column_count, batch * row_count + rows.start, columns.start);
        // SAFETY: the regions of different tasks are disjoint.
        unsafe {
            k_blocks.for_each_block(packed, packed_columns, region, epilogue, |k_range, rhs, region, epilogue| {
                gemm::multiply(lhs.slice_k(k_range), rhs, region, epilogue);
            });
            epilogue.apply_interpreted(output, region.row..region.row + rows.len(), columns);
        }
    })
}
