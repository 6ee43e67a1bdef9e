//! Runs an LSTM or a GRU over a whole sequence. Each direction is a task, so two threads never wait for each other.
//!
//! Every time step reads all recurrent weights, which often exceed the L2 cache by a little. An LRU cache would then
//! never hit, so consecutive steps read them in opposite orders, and each starts with those that are still cached.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::math::VectorMath;
use crate::cpu::matmul::gemm::{self, LhsRows};
use crate::cpu::matmul::packing::{PANEL_WIDTH, PackedRhs};
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};
use crate::graph::{GATED_CELL_PANEL_WIDTH, GatedCell, GatedCellOptions};
use crate::source::Limits;
use crate::tensor::simd::F32x4Ext;

const _: () = assert!(GATED_CELL_PANEL_WIDTH == PANEL_WIDTH);

/// The one-row kernel multiplies this many columns at once, and is several times slower on fewer.
const TILE_COLUMNS: usize = 4 * PANEL_WIDTH;
/// The columns that are read in forward order.
const BLOCK_COLUMNS: usize = 4 * TILE_COLUMNS;
/// The rows of a batch whose gates stay in the cache.
const MAX_ROWS_PER_TASK: usize = 32;
const MULTIPLY_ADDS_PER_CALL: usize = 1 << 27;
/// The fixed cost of one time step of one sequence, in multiply-adds.
const STEP_COST: usize = 4096;

/// Writes `columns` of the product of `hidden` and `weights` to `gates`, whose rows are as wide as `weights`.
#[inline(never)]
fn project(hidden: LhsRows<'_>, weights: PackedRhs<'_>, columns: Range<usize>, is_reversed: bool, gates: &mut [f32x4]) {
    let gates: &mut [f32] = bytemuck::cast_slice_mut(gates);
    let block_count = columns.len().div_ceil(BLOCK_COLUMNS);
    for index in 0..block_count {
        let block = get_chunk(if is_reversed { block_count - 1 - index } else { index }, BLOCK_COLUMNS, columns.len());
        // The last block overlaps the one before it, to end with a whole tile.
        let start = block.end.saturating_sub(block.len().next_multiple_of(TILE_COLUMNS));
        let block = columns.start + start..columns.start + block.end;
        gemm::multiply_into(
            hidden,
            weights.slice_columns(block.clone()),
            &mut gates[block.start..],
            weights.column_count,
        );
    }
}

#[inline(never)]
fn add_in_place(target: &mut [f32x4], source: &[f32]) {
    target.iter_mut().zip(source.as_chunks::<4>().0).for_each(|(target, source)| *target += f32x4::load(source));
}

#[inline(never)]
fn apply_sigmoid(values: &mut [f32x4]) {
    let math = VectorMath::new();
    for value in values {
        *value = math.sigmoid(*value);
    }
}

#[inline(never)]
fn apply_tanh(values: &mut [f32x4]) {
    let math = VectorMath::new();
    for value in values {
        *value = math.tanh(*value);
    }
}

#[inline(never)]
fn multiply_in_place(target: &mut [f32x4], factors: &[f32x4]) {
    target.iter_mut().zip(factors).for_each(|(target, &factor)| *target *= factor);
}

/// `gates` holds the input, output, forget and cell gates before their activations.
fn update_lstm(gates: &mut [f32x4], hidden: &mut [f32x4], cell: &mut [f32x4]) {
    let width = hidden.len();
    let (gates, candidates) = gates.split_at_mut(3 * width);
    apply_sigmoid(gates);
    apply_tanh(candidates);
    multiply_in_place(candidates, gates);
    multiply_in_place(cell, &gates[2 * width..]);
    add_in_place(cell, bytemuck::cast_slice(candidates));
    hidden.copy_from_slice(cell);
    apply_tanh(hidden);
    multiply_in_place(hidden, &gates[width..]);
}

/// `gates` holds the update and reset gates, and then the recurrent term of the candidate. `input` is its other term.
fn update_gru(gates: &mut [f32x4], input: &[f32], hidden: &mut [f32x4]) {
    let (gates, candidates) = gates.split_at_mut(2 * hidden.len());
    add_in_place(candidates, input);
    apply_tanh(candidates);
    for ((hidden, &update), &candidate) in hidden.iter_mut().zip(&*gates).zip(&*candidates) {
        *hidden = (f32x4::ONE - update) * candidate + update * *hidden;
    }
}

/// Runs the time steps from `next_step` on, and advances it, until `should_yield` returns true. Returns whether the
/// sequence has ended. Between calls, the states are in the output.
pub fn run(
    mut context: KernelContext<'_>,
    options: GatedCellOptions,
    next_step: &mut usize,
    should_yield: &mut dyn FnMut() -> bool,
) -> Result<bool> {
    while !run_steps(&mut context, options, next_step)? {
        if should_yield() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Like [`run`], for about 10 ms of time steps.
#[inline(never)]
fn run_steps(context: &mut KernelContext<'_>, options: GatedCellOptions, next_step: &mut usize) -> Result<bool> {
    let GatedCellOptions { cell, starts_reversed, max_step_count } = options;
    let inputs = context.input::<f32>(0);
    let weights = context.input::<f32>(1);
    let biases = context.input::<f32>(2);
    let initial_states = context.input::<f32>(3);
    let lengths = context.input::<i64>(4);
    let [step_count, batch_size, direction_count, gates_width] = context.call.inputs[0].shape[..] else {
        unreachable!("the projected input has rank 4")
    };
    Limits::check(step_count as u64, "iterations", max_step_count, "iterations")?;
    let hidden_size = context.call.inputs[1].shape[2];
    let steps_per_call =
        MULTIPLY_ADDS_PER_CALL / (gates_width * hidden_size + STEP_COST) / direction_count / batch_size;
    let steps = *next_step..step_count.min(*next_step + steps_per_call.max(1));
    *next_step = steps.end;
    let width = context.input_width(3);
    let vector_count = width / 4;
    let chunks_per_direction = context.tasks.thread_pool.thread_count.div_ceil(direction_count);
    let chunk_size =
        get_even_chunk_size(batch_size, batch_size.div_ceil(chunks_per_direction).min(MAX_ROWS_PER_TASK), 1);
    let state_size = scratch_size_of::<f32>((chunk_size * width) as u64);
    let scratch_size = scratch_size_of::<f32>((chunk_size * gates_width) as u64) + 2 * state_size;
    let output = SharedSlice::new(bytemuck::cast_slice_mut::<u8, f32>(context.output));
    context.tasks.run(
        direction_count * batch_size.div_ceil(chunk_size),
        scratch_size,
        &|task_index, mut scratch| {
            let direction = task_index % direction_count;
            let rows = get_chunk(task_index / direction_count, chunk_size, batch_size);
            let weights = &weights[direction * gates_width * hidden_size..][..gates_width * hidden_size];
            let weights = PackedRhs { data: weights, k: hidden_size, column_count: gates_width };
            let bias = &biases[direction * gates_width..][..gates_width];
            let state_len = rows.len() * width;
            let get_state_range = |index: usize| {
                let start = ((index * direction_count + direction) * batch_size + rows.start) * width;
                start..start + state_len
            };
            // SAFETY: the range belongs to this direction and these rows, which no other task has.
            let get_output = |index: usize| unsafe { output.slice_mut(get_state_range(index)) };
            let gates = scratch.take::<f32x4>(rows.len() * gates_width / 4);
            // The second state is an LSTM's cell, or a GRU's product of the hidden state and the reset gate.
            let mut states = [scratch.take::<f32x4>(state_len / 4), scratch.take::<f32x4>(state_len / 4)];
            for (index, state) in states[..cell.state_count()].iter_mut().enumerate() {
                let source = if steps.start == 0 { &initial_states[get_state_range(index)] } else { get_output(index) };
                bytemuck::cast_slice_mut(state).copy_from_slice(source);
            }
            for step in steps.clone() {
                let time = if starts_reversed || direction == 1 { step_count - 1 - step } else { step };
                let project_state = |state: &[f32x4], columns: Range<usize>, gates: &mut [f32x4]| {
                    let data = bytemuck::cast_slice(state);
                    let lhs = LhsRows { data, stride: width, row_count: rows.len(), k: hidden_size };
                    project(lhs, weights, columns, step % 2 == 1, gates);
                };
                let get_input = |row: usize| {
                    &inputs[((time * batch_size + row) * direction_count + direction) * gates_width..][..gates_width]
                };
                let [hidden, second_state] = &mut states;
                let resets_first = cell == GatedCell::Gru { is_linear_before_reset: false };
                project_state(hidden, 0..if resets_first { 2 * width } else { gates_width }, gates);
                if cell != GatedCell::Lstm {
                    second_state.copy_from_slice(hidden);
                    for (index, row) in rows.clone().enumerate() {
                        let gates = &mut gates[index * gates_width / 4..][..2 * vector_count];
                        add_in_place(gates, bias);
                        add_in_place(gates, get_input(row));
                        apply_sigmoid(gates);
                        multiply_in_place(&mut second_state[index * vector_count..], &gates[vector_count..]);
                    }
                }
                if resets_first {
                    project_state(second_state, 2 * width..gates_width, gates);
                }
                for (index, result) in get_output(cell.state_count() + time).chunks_mut(width).enumerate() {
                    let row = rows.start + index;
                    if time as i64 >= lengths[row] {
                        result.fill(0.0);
                        continue;
                    }
                    let gates = &mut gates[index * gates_width / 4..][..gates_width / 4];
                    let hidden = &mut hidden[index * vector_count..][..vector_count];
                    if cell == GatedCell::Lstm {
                        add_in_place(gates, bias);
                        add_in_place(gates, get_input(row));
                        update_lstm(gates, hidden, &mut second_state[index * vector_count..][..vector_count]);
                    } else {
                        let (gate_values, candidates) = gates.split_at_mut(2 * vector_count);
                        add_in_place(candidates, &bias[2 * width..]);
                        if !resets_first {
                            multiply_in_place(candidates, &gate_values[vector_count..]);
                        }
                        update_gru(gates, &get_input(row)[2 * width..], hidden);
                    }
                    result.copy_from_slice(bytemuck::cast_slice(hidden));
                }
            }
            for (index, state) in states[..cell.state_count()].iter().enumerate() {
                get_output(index).copy_from_slice(bytemuck::cast_slice(state));
            }
        },
    )?;
    Ok(steps.end == step_count)
}
