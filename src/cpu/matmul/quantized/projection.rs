//! The `MatMulQuantized` kernel. It encodes the activations once, and then divides the panels among tasks.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use super::activations::ActivationFormat;
use super::integer_kernels::TILE_ROWS;
use super::integer_panels::{ByteDot, LhsRows};
use super::matrix::{Matrix, MatrixBuffers, PackedOperands};
use super::repack::PANEL_COLUMNS;
use super::row_groups::{ExpertRouting, MAX_GROUP_ROWS, RowGroup, RowGroups};
use super::scales::{STREAM_COUNT, StreamFloats};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::epilogue::EpilogueRunner;
use crate::cpu::math::VectorMath;
use crate::cpu::scratch::{Scratch, scratch_size_of};
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::{TaskRunner, get_chunk, get_even_chunk_size};
use crate::cpu::vector_ops::sum_by;
use crate::graph::{ActivationPrecision, GateActivation, MAX_PROJECTION_MATRICES, Projection, WeightFormat};
use crate::tensor::simd::create_array;

/// The bytes of weights that a task reads for a single row. Each task restarts the prefetcher, so tasks are large.
const MAX_BYTES_PER_TASK: usize = 1 << 20;
/// The number of elements that a task normalizes and quantizes.
const ACTIVATIONS_PER_TASK: usize = 8 << 10;

/// The float32 activations of a call.
struct Activations<'a> {
    values: &'a [f32],
    k: usize,
    /// The number of consecutive output rows that read the same row of `values`.
    repeat_count: usize,
    /// The weight and the epsilon of the RMS norm.
    norm: Option<(&'a [f32], f32)>,
}

#[inline]
fn get_row_words(format: Option<ActivationFormat>, k: usize) -> usize {
    format.map_or(k, |format| format.get_row_words(k))
}

#[inline(never)]
fn contains_infinity(values: &[f32]) -> bool {
    values.iter().fold(0_u32, |matches, value| matches | u32::from(value.abs() == f32::INFINITY)) != 0
}

#[inline(never)]
fn normalize_row(row: &[f32], weight: &[f32], epsilon: f32, normalized: &mut [f32]) {
    let scale = (sum_by(row, |x| x * x) / row.len() as f32 + epsilon).sqrt().recip();
    normalized.iter_mut().zip(row).zip(weight).for_each(|((result, x), weight)| *result = x * scale * weight);
}

impl Activations<'_> {
    /// Writes the rows to `words` in their sorted order, encoded in `format`.
    fn encode(
        &self,
        format: Option<ActivationFormat>,
        rows: RowGroups<'_>,
        words: &mut [i32],
        tasks: &mut TaskRunner,
    ) -> Result<()> {
        let k = self.k;
        let row_count = rows.output_rows.len();
        let row_words = get_row_words(format, k);
        let rows_per_task = ACTIVATIONS_PER_TASK.div_ceil(k.max(1)).next_multiple_of(TILE_ROWS);
        let words = SharedSlice::new(words);
        tasks.run(row_count.div_ceil(rows_per_task), scratch_size_of::<f32>(k as u64), &|task_index, mut scratch| {
            let normalized = scratch.take::<f32>(k);
            let task_rows = get_chunk(task_index, rows_per_task, row_count);
            for tile in task_rows.filter_map(|row| Some(rows.find_tile(row)).filter(|tile| tile.start == row)) {
                // SAFETY: only the task that has the first row of a tile writes the tile.
                let tile_words = unsafe { words.slice_mut(tile.start * row_words..tile.end * row_words) };
                for (lane, output_row) in rows.output_rows[tile.clone()].iter().enumerate() {
                    let mut row = &self.values[output_row / self.repeat_count * k..][..k];
                    if let Some((weight, epsilon)) = self.norm {
                        normalize_row(row, weight, epsilon, normalized);
                        row = normalized;
                    }
                    match format {
                        Some(format) => format.quantize_row(row, tile_words, lane, tile.len()),
                        None => tile_words[lane * k..][..k].copy_from_slice(bytemuck::cast_slice(row)),
                    }
                }
            }
        })
    }
}

/// The state that the tasks of a call share.
struct ProjectionCall<'a> {
    matrices: &'a [Matrix<'a>],
    /// The encoded activations of each matrix.
    lhs: [LhsRows<'a>; MAX_PROJECTION_MATRICES],
    gate: Option<GateActivation>,
    rows: RowGroups<'a>,
    /// The number of panels of each expert.
    expert_panels: Option<usize>,
    output: SharedSlice<'a, f32>,
    output_width: usize,
}

#[inline(never)]
pub fn run_matmul(context: KernelContext<'_>, projection: &Projection, packed: PackedOperands) -> Result<()> {
    let k = context.input_width(0);
    let row_count = context.output_row_count();
    let output_width = context.output_width();
    let matrix_count = projection.formats.len();
    let values = context.input::<f32>(0);
    // An infinity quantizes to NaN, whereas ONNX defines the result as that of the dequantized weights. After a norm it
    // is NaN in either case.
    let must_keep_infinity =
        matches!(projection.formats[0], WeightFormat::Affine(_)) && projection.norm_epsilon.is_none();
    let byte_dot = match projection.precision {
        _ if must_keep_infinity && contains_infinity(values) => None,
        ActivationPrecision::Int8 => Some(ByteDot::detect()),
        ActivationPrecision::Int16 => Some(ByteDot::Unavailable),
    };
    let matrices: [_; MAX_PROJECTION_MATRICES] = create_array(|index| {
        let index = index.min(matrix_count - 1);
        Matrix::from_operand(&context, index, projection.formats[index], k, packed, byte_dot)
    });
    let matrices = &matrices[..matrix_count];
    let expert_rows = projection.expert_rows;
    let routing = expert_rows.map(|expert_rows| ExpertRouting {
        ids: context.input(context.call.inputs.len() - 1),
        first_id: context.call.params[0],
        expert_count: matrices[0].layout.column_count / expert_rows,
    });
    let activations = Activations {
        values,
        k,
        repeat_count: (row_count * k).checked_div(values.len()).unwrap_or(1),
        norm: projection.norm_epsilon.map(|epsilon| (context.input(1 + matrix_count), epsilon.get())),
    };
    let KernelContext { output, epilogue, tasks, staging, .. } = context;

    // Matrices that need the same encoding share it.
    let find_first_user = |index: usize| {
        let format = matrices[index].get_activation_format();
        matrices.iter().position(|matrix| matrix.get_activation_format() == format).unwrap_or(index)
    };
    let get_word_count =
        |index: usize| row_count as u64 * get_row_words(matrices[index].get_activation_format(), k) as u64;
    let encoded_size: u64 = (0..matrix_count)
        .filter(|&index| find_first_user(index) == index)
        .map(|index| scratch_size_of::<i32>(get_word_count(index)))
        .sum();
    let mut staging = staging.reserve(encoded_size + RowGroups::get_scratch_size(row_count, routing))?;
    let rows = RowGroups::new(row_count, routing, &mut staging);
    let mut lhs = [LhsRows { words: &[], row_words: 0 }; MAX_PROJECTION_MATRICES];
    for (index, matrix) in matrices.iter().enumerate() {
        lhs[index] = lhs[find_first_user(index)];
        if find_first_user(index) == index {
            let words = staging.take(get_word_count(index) as usize);
            activations.encode(matrix.get_activation_format(), rows, words, tasks)?;
            lhs[index] = LhsRows { words, row_words: get_row_words(matrix.get_activation_format(), k) };
        }
    }

    let call = ProjectionCall {
        matrices,
        lhs,
        gate: projection.gate,
        rows,
        expert_panels: expert_rows.map(|expert_rows| expert_rows / PANEL_COLUMNS),
        output: SharedSlice::new(bytemuck::cast_slice_mut(output)),
        output_width,
    };
    let panel_count = call.get_concatenated_matrices().iter().map(|matrix| call.get_panel_count(matrix)).sum();
    let panels_per_task = call.choose_task_panels(panel_count, tasks.thread_pool.thread_count);
    let tasks_per_group = panel_count.div_ceil(panels_per_task);
    let scratch_size = MatrixBuffers::get_scratch_size() + 2 * scratch_size_of::<StreamFloats>(MAX_GROUP_ROWS as u64);
    epilogue.run_tasks(tasks, rows.groups.len() * tasks_per_group, scratch_size, &|task_index, scratch, epilogue| {
        let panels = get_chunk(task_index % tasks_per_group, panels_per_task, panel_count);
        // SAFETY: no two tasks have the same group and a common panel.
        unsafe { call.run_task(rows.groups[task_index / tasks_per_group], panels, scratch, epilogue) };
    })
}

impl ProjectionCall<'_> {
    /// The matrices that each have their own output columns.
    fn get_concatenated_matrices(&self) -> &[Matrix<'_>] {
        if self.gate.is_some() { &self.matrices[..1] } else { self.matrices }
    }

    /// The number of panels of `matrix` that each row multiplies.
    fn get_panel_count(&self, matrix: &Matrix<'_>) -> usize {
        self.expert_panels.unwrap_or(matrix.layout.get_panel_count())
    }

    fn choose_task_panels(&self, panel_count: usize, thread_count: usize) -> usize {
        let group_count = self.rows.groups.len();
        let tile_count = self.rows.output_rows.len().div_ceil(group_count * TILE_ROWS);
        let max_panels = MAX_BYTES_PER_TASK / (self.matrices[0].get_panel_bytes().max(1) * tile_count);
        let task_count =
            (panel_count.div_ceil(max_panels.max(STREAM_COUNT)) * group_count).next_multiple_of(thread_count);
        get_even_chunk_size(panel_count, panel_count.div_ceil(task_count.div_ceil(group_count)), STREAM_COUNT)
    }

    /// Computes the output of the rows of `group` for `panels`, which count across the concatenated matrices.
    ///
    /// # Safety
    /// The caller must have exclusive access to that region of the output.
    unsafe fn run_task(
        &self,
        group: RowGroup,
        panels: Range<usize>,
        mut scratch: Scratch<'_>,
        epilogue: &mut EpilogueRunner<'_>,
    ) {
        let output_rows = &self.rows.output_rows[group.get_rows()];
        let mut buffers = MatrixBuffers::new(&mut scratch);
        let totals = scratch.take::<StreamFloats>(output_rows.len());
        let up_totals = scratch.take::<StreamFloats>(output_rows.len());
        let lhs = self.lhs.map(|lhs| LhsRows { words: &lhs.words[group.get_rows().start * lhs.row_words..], ..lhs });
        let mut first_panel = 0;
        let mut first_column = 0;
        for (matrix_index, matrix) in self.get_concatenated_matrices().iter().enumerate() {
            let panel_count = self.get_panel_count(matrix);
            let column_count = matrix.layout.column_count.min(panel_count * PANEL_COLUMNS);
            let [start, end] =
                [panels.start, panels.end].map(|panel| panel.saturating_sub(first_panel).min(panel_count));
            let get_column = |panel: usize| first_column + column_count.min(panel * PANEL_COLUMNS);
            let expert_offset = group.expert_index * panel_count;
            let pass_count = (end - start).div_ceil(STREAM_COUNT);
            // With many rows, adjacent panels fill whole cache lines of the output, and bandwidth is not the limit.
            let (pass_stride, stream_stride) =
                if output_rows.len() > 4 * TILE_ROWS { (STREAM_COUNT, 1) } else { (1, pass_count) };
            for pass in 0..pass_count {
                let pass_start = start + pass * pass_stride;
                let panel_indices: [_; STREAM_COUNT] =
                    create_array(|stream| expert_offset + pass_start + stream * stream_stride);
                let panel_indices = &panel_indices[..(end - pass_start).div_ceil(stream_stride).min(STREAM_COUNT)];
                let mut multiply = |index: usize, totals: &mut [StreamFloats]| {
                    let matrix = &self.matrices[index];
                    if expert_offset >= matrix.layout.get_panel_count() {
                        return bytemuck::fill_zeroes(totals);
                    }
                    matrix.multiply_panels(panel_indices, lhs[index], &mut buffers, totals);
                };
                multiply(matrix_index, totals);
                if let Some(activation) = self.gate {
                    multiply(1, up_totals);
                    apply_gate(activation, bytemuck::cast_slice_mut(totals), bytemuck::cast_slice(up_totals));
                }
                for (stream, panel_index) in panel_indices.iter().enumerate() {
                    let columns = get_column(panel_index - expert_offset)..get_column(panel_index - expert_offset + 1);
                    // SAFETY: the region is part of the caller's.
                    unsafe { self.store_panel(totals, stream, output_rows, columns) };
                }
            }
            let columns = get_column(start)..get_column(end);
            for rows in output_rows.chunk_by(|row, next_row| row + 1 == *next_row).filter(|_| start < end) {
                let rows = rows[0]..rows[0] + rows.len();
                // SAFETY: the region is part of the caller's.
                unsafe {
                    epilogue.apply_inline(self.output, rows.clone(), columns.clone());
                    epilogue.apply_interpreted(self.output, rows, columns.clone());
                }
            }
            first_panel += panel_count;
            first_column += column_count;
        }
    }

    /// # Safety
    /// The caller must have exclusive access to `columns` of `output_rows`.
    #[inline(always)]
    unsafe fn store_panel(&self, totals: &[StreamFloats], stream: usize, output_rows: &[usize], columns: Range<usize>) {
        for (totals, row) in totals.iter().zip(output_rows) {
            let values: &[f32; PANEL_COLUMNS] = bytemuck::cast_ref(&totals[stream]);
            let row_start = row * self.output_width;
            // SAFETY: guaranteed by the caller.
            let results = unsafe { self.output.slice_mut(row_start + columns.start..row_start + columns.end) };
            match results.first_chunk_mut() {
                Some(results) => *results = *values,
                None => results.copy_from_slice(&values[..columns.len()]),
            }
        }
    }
}

/// Replaces each element of `gates` by `activation(gate) * up`.
#[inline(never)]
fn apply_gate(activation: GateActivation, gates: &mut [f32x4], ups: &[f32x4]) {
    let math = VectorMath::new();
    for (gate, &up) in gates.iter_mut().zip(ups) {
        *gate = up
            * match activation {
                GateActivation::Silu => *gate * math.sigmoid(*gate),
                GateActivation::GeluTanh => math.gelu_tanh(*gate),
            };
    }
}
