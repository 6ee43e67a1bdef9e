//! Reductions, prefix scans and argsort.

use std::cmp::Ordering;
use std::ops::Range;

use wide::f32x4;

use super::context::KernelContext;
use super::number::{Number, dispatch_dtype};
use super::scratch::scratch_size_of;
use super::vector_ops::sum_by;
use crate::graph::{Binary, Reduction};
use crate::sorting::sort_indices;
use crate::tensor::DType;
use crate::tensor::simd::F32x4Ext;
use crate::{Result, ensure};

/// The input, viewed as `[outer, reduced, inner]`.
#[derive(Clone, Copy)]
struct Extents {
    reduced: usize,
    inner: usize,
}

impl Extents {
    fn new(context: &KernelContext<'_>, axes: &Range<usize>) -> Extents {
        let shape = &context.call.inputs[0].shape;
        Extents { reduced: shape[axes.clone()].iter().product(), inner: shape[axes.end..].iter().product() }
    }
}

#[inline(never)]
pub fn run_reduce(context: KernelContext<'_>, reduction: Reduction, axes: &Range<usize>) -> Result<()> {
    let extents = Extents::new(&context, axes);
    let dtype = context.call.inputs[0].dtype;
    match reduction {
        Reduction::ArgMin | Reduction::ArgMax => {
            dispatch_dtype!(dtype, find_extremum_indices(context, reduction, extents))
        }
        _ if dtype == DType::F32 && extents.inner == 1 && reduction != Reduction::Product => {
            let input = context.input::<f32>(0);
            context.tasks.run_rows(
                bytemuck::cast_slice_mut(context.output),
                1,
                0,
                &|first_row, output: &mut [f32], _| {
                    for (row, result) in (first_row..).zip(output) {
                        *result = reduce_row(&input[row * extents.reduced..][..extents.reduced], reduction);
                    }
                },
            )
        }
        _ => dispatch_dtype!(dtype, reduce_columns(context, reduction, extents)),
    }
}

/// Sums blocks in float32 and the block sums in float64, so that the error does not grow with the length of `row`.
#[inline(never)]
fn reduce_row(row: &[f32], reduction: Reduction) -> f32 {
    let compute_sum =
        || row.chunks(1024).map(|block| f64::from(sum_by(block, |x| x))).fold(0.0, |total, sum| total + sum);
    match reduction {
        Reduction::Min => find_extremum(row, Binary::Min, f32::INFINITY, f32x4::pmin),
        Reduction::Max => find_extremum(row, Binary::Max, f32::NEG_INFINITY, f32x4::pmax),
        Reduction::Mean => (compute_sum() / row.len() as f64) as f32,
        _ => compute_sum() as f32,
    }
}

/// `vector_op` is `pmin` or `pmax`. They propagate only the NaN of their first operand, but on x86 they are several
/// times cheaper than the instructions that propagate both.
#[inline(always)]
fn find_extremum(row: &[f32], op: Binary, identity: f32, vector_op: impl Fn(f32x4, f32x4) -> f32x4) -> f32 {
    let (groups, remainder) = row.as_chunks::<16>();
    let mut extrema = [f32x4::splat(identity); 4];
    for group in groups {
        for (index, extremum) in extrema.iter_mut().enumerate() {
            let values = f32x4::load(&group[4 * index..]);
            // The all-ones mask of a NaN lane is itself a NaN.
            *extremum = vector_op(*extremum, values) | values.is_nan();
        }
    }
    let lanes: [f32; 16] = bytemuck::cast(extrema);
    lanes.iter().chain(remainder).fold(identity, |extremum, &value| extremum.combine(op, value))
}

#[inline(never)]
fn accumulate_row<T: Number>(totals: &mut [T], row: &[T], op: Binary) {
    let pairs = totals.iter_mut().zip(row);
    match op {
        Binary::Add => pairs.for_each(|(total, &value)| *total = total.add(value)),
        _ => pairs.for_each(|(total, &value)| *total = total.combine(op, value)),
    }
}

fn reduce_columns<T: Number>(context: KernelContext<'_>, reduction: Reduction, extents: Extents) -> Result<()> {
    /// Each block of this many rows has its own subtotal, which keeps a long float sum accurate.
    const BLOCK_ROWS: usize = 256;
    let Extents { reduced, inner } = extents;
    let (op, identity) = match reduction {
        Reduction::Product => (Binary::Mul, T::ONE),
        Reduction::Min if context.call.inputs[0].dtype == DType::Bool => (Binary::Min, T::ONE),
        Reduction::Min => (Binary::Min, T::HIGHEST),
        Reduction::Max => (Binary::Max, T::LOWEST),
        _ => (Binary::Add, T::ZERO),
    };
    let input = context.input::<T>(0);
    let output = bytemuck::cast_slice_mut(context.output);
    context.tasks.run_rows(
        output,
        inner,
        scratch_size_of::<T>(inner as u64),
        &|first_row, output: &mut [T], mut scratch| {
            let subtotals = scratch.take::<T>(inner);
            for (outer, totals) in (first_row..).zip(output.chunks_mut(inner)) {
                totals.fill(identity);
                for block in
                    input[outer * reduced * inner..][..reduced * inner].chunks(inner.saturating_mul(BLOCK_ROWS))
                {
                    subtotals.fill(identity);
                    block.chunks(inner).for_each(|row| accumulate_row(subtotals, row, op));
                    accumulate_row(totals, subtotals, op);
                }
                if reduction == Reduction::Mean {
                    totals.iter_mut().for_each(|total| *total = total.div_by_count(reduced));
                }
            }
        },
    )
}

/// Computes `ArgMin` or `ArgMax`. The first NaN takes precedence, as in NumPy.
fn find_extremum_indices<T: Number>(context: KernelContext<'_>, reduction: Reduction, extents: Extents) -> Result<()> {
    let Extents { reduced, inner } = extents;
    ensure!(reduced > 0, InvalidArgument, "{reduction:?} requires an axis of size 1 or more, got an empty axis");
    let input = context.input::<T>(0);
    let preferred_order = Some(if reduction == Reduction::ArgMin { Ordering::Less } else { Ordering::Greater });
    let is_better =
        |value: T, best: T| !best.is_nan() && (value.is_nan() || value.partial_cmp(&best) == preferred_order);
    context.tasks.run_rows(bytemuck::cast_slice_mut(context.output), 1, 0, &|first_index, output: &mut [i64], _| {
        for (output_index, result) in (first_index..).zip(output) {
            let offset = output_index / inner * reduced * inner + output_index % inner;
            let candidates = input[offset..].iter().step_by(inner).take(reduced).enumerate();
            let best = candidates.reduce(|best, next| if is_better(*next.1, *best.1) { next } else { best });
            *result = best.map_or(0, |(index, _)| index as i64);
        }
    })
}

/// Computes the inclusive prefix sum or product along `axis`.
#[inline(never)]
pub fn run_scan(context: KernelContext<'_>, op: Binary, axis: usize) -> Result<()> {
    fn scan_in_place<T: Number>(bytes: &mut [u8], op: Binary, Extents { reduced, inner }: Extents) {
        for totals in bytemuck::cast_slice_mut::<u8, T>(bytes).chunks_mut(reduced * inner) {
            (inner..totals.len()).for_each(|index| totals[index] = totals[index - inner].combine(op, totals[index]));
        }
    }
    let extents = Extents::new(&context, &(axis..axis + 1));
    context.output.copy_from_slice(context.input(0));
    dispatch_dtype!(context.call.inputs[0].dtype, scan_in_place(context.output, op, extents));
    Ok(())
}

/// Computes the indices that stably sort the last axis. NaN is greater than every number.
#[inline(never)]
pub fn run_argsort(context: KernelContext<'_>, descending: bool) -> Result<()> {
    // A function pointer, so that the sort is compiled once instead of once for each type.
    fn get_comparator<T: Number>() -> fn(&[u8], usize, usize) -> Ordering {
        |bytes, a, b| {
            let values: &[T] = bytemuck::cast_slice(bytes);
            values[a].partial_cmp(&values[b]).unwrap_or_else(|| values[a].is_nan().cmp(&values[b].is_nan()))
        }
    }
    let input = context.input::<u8>(0);
    let width = context.output_width();
    let compare = dispatch_dtype!(context.call.inputs[0].dtype, get_comparator());
    context.tasks.run_rows(bytemuck::cast_slice_mut(context.output), width, 0, &|first_row, output: &mut [i64], _| {
        for (row, indices) in (first_row..).zip(output.chunks_mut(width)) {
            (0..).zip(indices.iter_mut()).for_each(|(index, element)| *element = index);
            sort_indices(indices, &|a, b| {
                let ascending = compare(input, row * width + a, row * width + b);
                if descending { ascending.reverse() } else { ascending }
            });
        }
    })
}
