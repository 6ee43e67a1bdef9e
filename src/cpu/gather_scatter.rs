//! Gather and scatter.

use super::buffers::BufferTable;
use super::context::KernelContext;
use super::number::{Number, dispatch_dtype};
use super::strides::MergedAxes;
use crate::graph::plan::Operand;
use crate::graph::{Binary, MAX_RANK};
use crate::tensor::DType;
use crate::{Error, Result, error};

/// The table, the values, and at most one index operand for each axis of the table.
const MAX_OPERANDS: usize = 2 + MAX_RANK;

#[derive(Clone, Copy)]
enum Indices<'a> {
    Int32(&'a [i32]),
    Int64(&'a [i64]),
}

/// An index operand, and the axis of the table that it indexes.
#[derive(Clone, Copy)]
struct IndexedAxis<'a> {
    indices: Indices<'a>,
    size: i64,
    stride: isize,
}

impl IndexedAxis<'_> {
    /// Returns the offset in the table that the index at `index_offset` selects.
    #[inline(always)]
    fn get_table_offset(self, index_offset: isize) -> Result<isize> {
        let IndexedAxis { indices, size, stride } = self;
        let index = match indices {
            Indices::Int32(indices) => indices[index_offset as usize].into(),
            Indices::Int64(indices) => indices[index_offset as usize],
        };
        if !(-size..size).contains(&index) {
            return Err(create_range_error(index, size));
        }
        Ok((if index < 0 { index + size } else { index }) as isize * stride)
    }
}

#[cold]
#[inline(never)]
fn create_range_error(index: i64, size: i64) -> Error {
    error!(InvalidArgument, "index {index} is out of range for an axis of size {size}")
}

/// Traverses `values` in row-major order, and calls `visit(table_offset, values_offset, len)` for each span of
/// elements that is contiguous in both `table` and `values`.
fn for_each_span(
    buffers: BufferTable<'_>,
    table: &Operand,
    values: &Operand,
    index_operands: &[Operand],
    mut visit: impl FnMut(usize, usize, usize),
) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    let operands = [table, values].into_iter().chain(index_operands);
    let operand_count = 2 + index_operands.len();
    let axes = MergedAxes::new(&values.shape, operands.clone().map(|operand| &operand.strides[..]));
    let (&last_dim, outer_shape) = axes.shape().split_last().expect("a merged shape has at least one axis");
    // The last axis is one span if it is contiguous in the table and the values, and the indices are constant along it.
    let last_axis_is_span = (operands.clone().enumerate())
        .all(|(number, operand)| axes.get_stride(&operand.strides, outer_shape.len()) == isize::from(number < 2));
    let (span_len, shape) = match outer_shape {
        _ if !last_axis_is_span => (1, axes.shape()),
        [] => (last_dim, &[1][..]),
        _ => (last_dim, outer_shape),
    };
    let inner_axis = shape.len() - 1;

    let mut row_offsets = [0; MAX_OPERANDS];
    let mut inner_strides = [0; MAX_OPERANDS];
    let mut row_strides = [0; MAX_OPERANDS];
    for (number, operand) in operands.clone().enumerate() {
        row_offsets[number] = operand.offset as isize;
        inner_strides[number] = axes.get_stride(&operand.strides, inner_axis);
        row_strides[number] = axes.get_stride(&operand.strides, inner_axis.saturating_sub(1));
    }
    let mut indexed_axes = [IndexedAxis { indices: Indices::Int32(&[]), size: 0, stride: 0 }; MAX_RANK];
    for (number, operand) in index_operands.iter().enumerate() {
        let indices = match operand.dtype {
            DType::I32 => Indices::Int32(buffers.elements(operand)),
            _ => Indices::Int64(buffers.elements(operand)),
        };
        let axis = values.shape.len() + number;
        indexed_axes[number] = IndexedAxis { indices, size: table.shape[axis] as i64, stride: table.strides[axis] };
    }

    let indexed_axes = &indexed_axes[..index_operands.len()];
    let mut row_index = [0; MAX_RANK];
    let offsets = &mut [0; MAX_OPERANDS][..operand_count];
    loop {
        if let [axis] = indexed_axes {
            // One index operand is by far the most common, and its three offsets stay in registers.
            let [mut table_offset, mut values_offset, mut index_offset, ..] = row_offsets;
            for _ in 0..shape[inner_axis] {
                visit((table_offset + axis.get_table_offset(index_offset)?) as usize, values_offset as usize, span_len);
                table_offset += inner_strides[0];
                values_offset += inner_strides[1];
                index_offset += inner_strides[2];
            }
        } else {
            offsets.iter_mut().zip(&row_offsets).for_each(|(offset, row_offset)| *offset = *row_offset);
            for _ in 0..shape[inner_axis] {
                let mut table_offset = offsets[0];
                for (axis, &offset) in indexed_axes.iter().zip(&offsets[2..]) {
                    table_offset += axis.get_table_offset(offset)?;
                }
                visit(table_offset as usize, offsets[1] as usize, span_len);
                offsets.iter_mut().zip(&inner_strides).for_each(|(offset, stride)| *offset += stride);
            }
        }
        if inner_axis > 0 && row_index[inner_axis - 1] + 1 < shape[inner_axis - 1] {
            row_index[inner_axis - 1] += 1;
            row_offsets[..operand_count].iter_mut().zip(&row_strides).for_each(|(offset, stride)| *offset += stride);
            continue;
        }
        // Carry in `row_index`: one outer axis advances, and the axes inside it return to 0.
        let Some(advancing_axis) = (0..inner_axis).rfind(|&axis| row_index[axis] + 1 < shape[axis]) else {
            return Ok(());
        };
        for (axis, index) in row_index[..inner_axis].iter_mut().enumerate().skip(advancing_axis) {
            let delta = if axis == advancing_axis { 1 } else { -(*index as isize) };
            for (offset, operand) in row_offsets.iter_mut().zip(operands.clone()) {
                *offset += delta * axes.get_stride(&operand.strides, axis);
            }
            *index = index.wrapping_add_signed(delta);
        }
    }
}

/// Avoids the cost of `memory.copy` for the common single elements.
#[inline(always)]
fn copy_span(target: &mut [u8], source: &[u8], byte_count: usize) {
    match byte_count {
        1 => target[0] = source[0],
        4 => target[..4].copy_from_slice(&source[..4]),
        _ => target[..byte_count].copy_from_slice(&source[..byte_count]),
    }
}

#[inline(never)]
pub fn run_gather(context: KernelContext<'_>) -> Result<()> {
    let KernelContext { call, buffers, output, .. } = context;
    let table = &call.inputs[0];
    let table_bytes = buffers.bytes(table.buffer);
    let element_size = table.dtype.bits() / 8;
    for_each_span(
        buffers,
        table,
        &call.outputs[0],
        &call.inputs[1..],
        #[inline(always)]
        |table_offset, output_offset, len| {
            copy_span(
                &mut output[output_offset * element_size..],
                &table_bytes[table_offset * element_size..],
                len * element_size,
            );
        },
    )
}

/// Each update replaces its target element, or is combined with it by `op`.
#[inline(never)]
pub fn run_scatter(context: KernelContext<'_>, op: Option<Binary>) -> Result<()> {
    fn combine_span<T: Number>(op: Binary, target: &mut [u8], source: &[u8]) {
        let pairs = bytemuck::cast_slice_mut::<u8, T>(target).iter_mut().zip(bytemuck::cast_slice(source));
        pairs.for_each(|(element, &update)| *element = element.combine(op, update));
    }
    let KernelContext { call, buffers, output, .. } = context;
    let updates = &call.inputs[0];
    let update_bytes = buffers.bytes(updates.buffer);
    let element_size = updates.dtype.bits() / 8;
    for_each_span(buffers, &call.outputs[0], updates, &call.inputs[1..], |table_offset, update_offset, len| {
        let target = &mut output[table_offset * element_size..][..len * element_size];
        let source = &update_bytes[update_offset * element_size..][..len * element_size];
        match op {
            None => copy_span(target, source, len * element_size),
            Some(op) => dispatch_dtype!(updates.dtype, combine_span(op, target, source)),
        }
    })
}
