//! Stores a run's keys and values in a KV cache.
#![allow(unsafe_code)]

use super::cache_block::{BLOCK_SLOTS, Half, get_block_range, store_head};
use super::heads::HeadReader;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::get_chunk;
use crate::graph::{HeadTransform, KvCacheLayout};

/// With fewer tokens, waking other threads costs more than it saves.
const MIN_PARALLEL_TOKENS: usize = 16;

#[inline(never)]
pub fn run(context: KernelContext<'_>, layout: KvCacheLayout, transform: HeadTransform) -> Result<()> {
    let KvCacheLayout { head_count, head_size, .. } = layout;
    let keys = HeadReader::new(&context, 0, transform);
    let values = HeadReader::new(&context, 1, HeadTransform::default());
    let token_count = context.call.inputs[0].shape[0];
    let first_position = context.call.params[0] as usize;
    let capacity = context.output_row_count();
    let cache = SharedSlice::new(context.output);
    let heads_per_task = if token_count < MIN_PARALLEL_TOKENS { head_count } else { 1 };
    let scratch_size = scratch_size_of::<f32>(head_size as u64) + scratch_size_of::<i16>(head_size as u64);
    context.tasks.run(head_count / heads_per_task, scratch_size, &|task_index, mut scratch| {
        let head = scratch.take::<f32>(head_size);
        let rounded = scratch.take::<i16>(head_size);
        for head_index in get_chunk(task_index, heads_per_task, head_count) {
            for token_index in 0..token_count {
                let position = first_position + token_index;
                // SAFETY: a block belongs to one head, and no other task has this head.
                let block = unsafe { cache.slice_mut(get_block_range(layout, capacity, head_index, position)) };
                for (reader, half) in [(&keys, Half::Keys), (&values, Half::Values)] {
                    reader.load_head(token_index, head_index, head);
                    store_head(layout, block, half, position % BLOCK_SLOTS, head, rounded);
                }
            }
        }
    })
}
