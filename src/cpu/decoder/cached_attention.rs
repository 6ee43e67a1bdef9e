//! Flash attention over a KV cache.
//!
//! The rows of a KV head are its `(token, query head)` pairs, so the query heads of a group share each load of a key. A
//! task takes a chunk of rows through the blocks of the cache. When there are few rows, as in decoding, the blocks are
//! split among tasks too. Either way a row's blocks are computed independently and merged in order, so its result has
//! the same bits for every thread count and every number of tokens in the step.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use wide::i16x8;

use super::attention_tile::{Block, PartialSoftmax, QueryInfo, TILE_ROWS, TileElements, TileScratch, get_slot_hull};
use super::cache_block::{
    BLOCK_SLOTS, Half, PANEL_WIDTH, PanelFloats, PanelStep, get_block_range, get_buffer_len, get_panel_range,
    load_panels, quantize_head,
};
use super::heads::HeadReader;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::scratch::{Scratch, scratch_size_of};
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::get_chunk;
use crate::graph::{CachedAttentionOptions, KeyMask};

const MAX_ROWS_PER_TASK: usize = 128;
/// The blocks are split among threads if a KV head has at most this many rows.
const MAX_ROWS_TO_SPLIT: usize = 32;

/// Receives the index of a row, the index of a block, and the row's softmax and sums over that block.
type BlockConsumer<'a> = dyn FnMut(usize, usize, PartialSoftmax, &[PanelFloats]) + 'a;

/// The operands of one call.
struct Attention<'a> {
    options: CachedAttentionOptions,
    queries: HeadReader<'a>,
    cache: &'a [u8],
    capacity: usize,
    /// The `key_ranges` operand, if the mask has one.
    key_ranges: &'a [[i32; 2]],
    /// The positions of the queries.
    positions: Range<usize>,
    /// The number of query heads for each KV head.
    group_size: usize,
}

#[inline(never)]
pub fn run(context: KernelContext<'_>, options: CachedAttentionOptions) -> Result<()> {
    let call = context.call;
    let &[token_count, head_count, head_size] = &call.inputs[0].shape[..] else { unreachable!("queries have rank 3") };
    let kv_head_count = options.layout.head_count;
    let first_position = call.params[0] as usize;
    let attention = Attention {
        options,
        queries: HeadReader::new(&context, 0, options.transform),
        cache: context.input(1),
        capacity: call.inputs[1].shape[0],
        key_ranges: if options.mask == KeyMask::Ranges { context.input(call.inputs.len() - 1) } else { &[] },
        positions: first_position..first_position + token_count,
        group_size: head_count / kv_head_count,
    };
    let row_count = token_count * attention.group_size;
    let blocks = attention.get_block_indices(0..row_count);
    let panel_count = head_size / PANEL_WIDTH;
    let output: &mut [PanelFloats] = cast_slice_mut(context.output);
    bytemuck::fill_zeroes(output);

    if context.tasks.thread_pool.thread_count == 1 || row_count > MAX_ROWS_TO_SPLIT || blocks.len() <= 1 {
        let chunk_size = context.tasks.choose_chunk_size(row_count, MAX_ROWS_PER_TASK, TILE_ROWS, kv_head_count);
        let chunk_count = row_count.div_ceil(chunk_size);
        let output = SharedSlice::new(output);
        let scratch_size =
            scratch_size_of::<PartialSoftmax>(chunk_size as u64) + attention.get_scratch_size(chunk_size);
        return context.tasks.run(kv_head_count * chunk_count, scratch_size, &|task_index, mut scratch| {
            let kv_head = task_index / chunk_count;
            // Later rows have more keys, and starting with them balances the threads.
            let rows = get_chunk(chunk_count - 1 - task_index % chunk_count, chunk_size, row_count);
            let totals = scratch.take::<PartialSoftmax>(rows.len());
            totals.fill(PartialSoftmax::EMPTY);
            let get_sums = |row: usize| {
                let start = attention.get_output_row(kv_head, row) * panel_count;
                // SAFETY: no other task has this row, and each result is dropped before the next call.
                unsafe { output.slice_mut(start..start + panel_count) }
            };
            let blocks = attention.get_block_indices(rows.clone());
            attention.attend(kv_head, rows.clone(), blocks, scratch, &mut |row, _, softmax, sums| {
                totals[row - rows.start].merge(get_sums(row), softmax, sums);
            });
            rows.zip(totals).for_each(|(row, total)| normalize_sums(get_sums(row), *total));
        });
    }

    // The size depends on the capacity and not on `blocks`, so that a decode step allocates only when the cache grows.
    let max_block_count = attention.capacity / BLOCK_SLOTS + 1;
    let partial_count = (token_count * head_count * max_block_count) as u64;
    let sum_count = partial_count * panel_count as u64;
    let staging_size = scratch_size_of::<PartialSoftmax>(partial_count) + scratch_size_of::<PanelFloats>(sum_count);
    let mut staging = context.staging.reserve(staging_size)?;
    let softmaxes = staging.take::<PartialSoftmax>(partial_count as usize);
    let partial_sums = staging.take::<PanelFloats>(sum_count as usize);
    let shared_softmaxes = SharedSlice::new(softmaxes);
    let shared_sums = SharedSlice::new(partial_sums);
    let split_size = context.tasks.choose_chunk_size(blocks.len(), blocks.len(), 1, kv_head_count);
    let task_count = kv_head_count * blocks.len().div_ceil(split_size);
    context.tasks.run(task_count, attention.get_scratch_size(row_count), &|task_index, scratch| {
        let kv_head = task_index % kv_head_count;
        let split = get_chunk(task_index / kv_head_count, split_size, blocks.len());
        let split = blocks.start + split.start..blocks.start + split.end;
        attention.attend(kv_head, 0..row_count, split, scratch, &mut |row, block_index, softmax, sums| {
            let index = attention.get_output_row(kv_head, row) * blocks.len() + block_index - blocks.start;
            // SAFETY: no other task has this row and block.
            unsafe {
                shared_softmaxes.slice_mut(index..index + 1)[0] = softmax;
                shared_sums.slice_mut(index * panel_count..(index + 1) * panel_count).copy_from_slice(sums);
            }
        });
    })?;
    let mut partials = softmaxes.iter().zip(partial_sums.chunks(panel_count));
    for sums in output.chunks_mut(panel_count) {
        let mut total = PartialSoftmax::EMPTY;
        partials.by_ref().take(blocks.len()).for_each(|(&softmax, block_sums)| total.merge(sums, softmax, block_sums));
        normalize_sums(sums, total);
    }
    Ok(())
}

/// Divides a row's merged `sums` by its total weight. A query with no keys gives zeros.
fn normalize_sums(sums: &mut [PanelFloats], total: PartialSoftmax) {
    let factor = if total.weight_sum == 0.0 { 0.0 } else { total.weight_sum.recip() };
    sums.as_flattened_mut().iter_mut().for_each(|sum| *sum *= factor);
}

impl Attention<'_> {
    /// Returns the positions of the keys of query `token_index`.
    fn get_key_range(&self, token_index: usize) -> Range<usize> {
        let causal_end = self.positions.start + token_index + 1;
        let [start, end] = match self.options.mask {
            KeyMask::Causal => [0, causal_end],
            KeyMask::SlidingWindow(size) => [causal_end.saturating_sub(size), causal_end],
            KeyMask::Ranges => self.key_ranges[token_index].map(|position| position.max(0) as usize),
        };
        start.max(self.positions.end.saturating_sub(self.capacity))..end.min(self.positions.end)
    }

    /// Returns the range of `position / BLOCK_SLOTS` over the keys of `rows`.
    fn get_block_indices(&self, rows: Range<usize>) -> Range<usize> {
        let tokens = rows.start / self.group_size..rows.end.div_ceil(self.group_size);
        let ranges = tokens.map(|token_index| self.get_key_range(token_index)).filter(|range| !range.is_empty());
        let keys = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);
        keys.start / BLOCK_SLOTS..keys.end.div_ceil(BLOCK_SLOTS)
    }

    /// Returns the index of `row` of `kv_head` in the `[token_count * head_count, head_size]` output.
    fn get_output_row(&self, kv_head: usize, row: usize) -> usize {
        (row / self.group_size * self.options.layout.head_count + kv_head) * self.group_size + row % self.group_size
    }

    /// Returns the scratch memory that [`Self::attend`] takes for `row_count` rows.
    fn get_scratch_size(&self, row_count: usize) -> u64 {
        let head_size = self.options.layout.head_size as u64;
        scratch_size_of::<TileScratch>(1)
            + scratch_size_of::<QueryInfo>(row_count as u64)
            + scratch_size_of::<i16>(row_count.next_multiple_of(TILE_ROWS) as u64 * head_size)
            + scratch_size_of::<f32>(TILE_ROWS as u64 * head_size)
            + scratch_size_of::<i16>(head_size)
            + 2 * scratch_size_of::<PanelStep>(get_buffer_len(self.options.layout) as u64)
    }

    /// Attends `rows` of `kv_head` to their keys in each of `blocks`, and passes the results to `consume` in block order.
    fn attend(
        &self,
        kv_head: usize,
        rows: Range<usize>,
        blocks: Range<usize>,
        mut scratch: Scratch<'_>,
        consume: &mut BlockConsumer<'_>,
    ) {
        let CachedAttentionOptions { layout, scale, softcap, .. } = self.options;
        let panel_count = layout.head_size / PANEL_WIDTH;
        let tile_scratch = &mut scratch.take::<TileScratch>(1)[0];
        let queries = scratch.take::<QueryInfo>(rows.len());
        let elements = scratch.take::<TileElements>(rows.len().div_ceil(TILE_ROWS) * panel_count);
        let sums = scratch.take::<PanelFloats>(TILE_ROWS * panel_count);
        let rounded = scratch.take::<i16>(layout.head_size);
        let key_buffer = scratch.take(get_buffer_len(layout));
        let value_buffer = scratch.take(get_buffer_len(layout));

        let score_scale = scale.get() * softcap.map_or(LOG2_E, |softcap| softcap.get().recip());
        let head = cast_slice_mut(&mut sums[..panel_count]);
        for (index, row) in rows.clone().enumerate() {
            let token_index = row / self.group_size;
            self.queries.load_head(token_index, kv_head * self.group_size + row % self.group_size, head);
            let key_range = self.get_key_range(token_index);
            queries[index] = QueryInfo {
                scale: quantize_head(head, true, rounded) * score_scale,
                key_range: [key_range.start as u32, key_range.end as u32],
            };
            let steps = elements[index / TILE_ROWS * panel_count..].iter_mut().zip(cast_slice::<_, i16x8>(rounded));
            steps.for_each(|(step, &row_elements)| step[index % TILE_ROWS] = row_elements);
        }

        let softcap = softcap.map(|softcap| softcap.get() * LOG2_E);
        for block_index in blocks {
            let first_position = block_index * BLOCK_SLOTS;
            let bytes = &self.cache[get_block_range(layout, self.capacity, kv_head, first_position)];
            let slot_panels = get_panel_range(get_slot_hull(queries, first_position));
            let keys = load_panels(layout, bytes, Half::Keys, slot_panels.clone(), key_buffer);
            let values = load_panels(layout, bytes, Half::Values, slot_panels, value_buffer);
            let block = Block { first_position, keys, values, softcap };
            let mut tile_rows = rows.clone();
            for (queries, elements) in queries.chunks(TILE_ROWS).zip(elements.chunks(panel_count)) {
                let softmaxes = block.attend(queries, elements, sums, tile_scratch);
                for ((&softmax, sums), row) in softmaxes.iter().zip(sums.chunks(panel_count)).zip(&mut tile_rows) {
                    consume(row, block_index, softmax, sums);
                }
            }
        }
    }
}
