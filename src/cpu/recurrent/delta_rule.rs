//! The recurrence of a gated delta net. The columns of a head's state are independent, so a block of them stays in the
//! first-level cache while every token updates it.
#![allow(unsafe_code)]

use wide::f32x4;

use super::rows::Rows;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::math::VectorMath;
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::vector_ops::dot;
use crate::graph::DeltaRuleOptions;
use crate::tensor::simd::{F32x4Ext, create_array};

const BLOCK_VECTORS: usize = 4;
const BLOCK_COLUMNS: usize = 4 * BLOCK_VECTORS;

/// The columns of one block in one row.
type BlockRow = [f32x4; BLOCK_VECTORS];

/// The scalars of one token and head: the decay, `beta`, and the factors that normalize the key and scale the query.
type TokenFactors = [f32; 4];

/// Returns the first block of `row`, padded with zeros.
#[inline(always)]
fn load_block_row(row: &[f32]) -> BlockRow {
    bytemuck::cast(row.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0.0; BLOCK_COLUMNS];
        padded[..row.len()].copy_from_slice(row);
        padded
    }))
}

#[inline(always)]
fn store_block_row(values: BlockRow, row: &mut [f32]) {
    let values: [f32; BLOCK_COLUMNS] = bytemuck::cast(values);
    match row.first_chunk_mut() {
        Some(block) => *block = values,
        None => row.copy_from_slice(&values[..row.len()]),
    }
}

/// Applies one token to `block`, and returns its results.
fn update_block(
    block: &mut [BlockRow],
    query: &[f32],
    key: &[f32],
    value: BlockRow,
    factors: TokenFactors,
) -> BlockRow {
    let [decay, beta, key_factor, query_factor] = factors;
    let mut predictions = [f32x4::ZERO; BLOCK_VECTORS];
    for (row, &key) in block.iter().zip(key) {
        predictions = create_array(|index| row[index].madd(key.into(), predictions[index]));
    }
    let deltas: BlockRow =
        create_array(|index| (value[index] - predictions[index] * (decay * key_factor)) * (beta * key_factor));
    let mut results = [f32x4::ZERO; BLOCK_VECTORS];
    for ((row, &key), &query) in block.iter_mut().zip(key).zip(query) {
        *row = create_array(|index| deltas[index].madd(key.into(), row[index] * decay));
        results = create_array(|index| row[index].madd(query.into(), results[index]));
    }
    results.map(|sums| sums * query_factor)
}

#[inline(never)]
pub fn run(context: KernelContext<'_>, options: DeltaRuleOptions) -> Result<()> {
    let [queries, keys, values, log_decay, beta, state] = create_array(|index| Rows::new(&context, index));
    let &[batch_size, token_count, head_count, value_size] = values.shape() else { unreachable!("values have rank 4") };
    let key_size = keys.shape()[3];
    let output = bytemuck::cast_slice_mut::<u8, f32>(context.output);
    let (next_state, results) = output.split_at_mut(batch_size * head_count * key_size * value_size);
    let next_state = SharedSlice::new(next_state);
    let results = SharedSlice::new(results);
    let get_norm_factor =
        |head: &[f32]| options.norm_epsilon.map_or(1.0, |epsilon| (dot(head, head) + epsilon.get()).sqrt().recip());
    let scratch_size =
        scratch_size_of::<BlockRow>(key_size as u64) + scratch_size_of::<TokenFactors>(token_count as u64);
    context.tasks.run(batch_size * head_count, scratch_size, &|task_index, mut scratch| {
        let batch = task_index / head_count;
        let head = task_index % head_count;
        let [query_head, key_head] = [queries, keys].map(|heads| match options.tiles_heads {
            true => head % heads.shape()[2],
            false => head / (head_count / heads.shape()[2]),
        });
        let get_query = |token: usize| queries.get_row(&[batch, token, query_head]);
        let get_key = |token: usize| keys.get_row(&[batch, token, key_head]);
        let block = scratch.take::<BlockRow>(key_size);
        let token_factors = scratch.take::<TokenFactors>(token_count);
        for (token, factors) in token_factors.iter_mut().enumerate() {
            *factors = [
                VectorMath::new().exp(log_decay.get_row(&[batch, token])[head].into()).first_lane(),
                beta.get_row(&[batch, token])[head],
                get_norm_factor(get_key(token)),
                get_norm_factor(get_query(token)) * options.scale.get(),
            ];
        }
        for column in (0..value_size).step_by(BLOCK_COLUMNS) {
            let get_range = |row: usize| row * value_size + column..(row + 1) * value_size;
            for (index, row) in block.iter_mut().enumerate() {
                *row = load_block_row(&state.get_row(&[batch, head, index])[column..]);
            }
            for (token, &factors) in token_factors.iter().enumerate() {
                let value = load_block_row(&values.get_row(&[batch, token, head])[column..]);
                // SAFETY: the row belongs to this batch and head, which no other task has.
                let target = unsafe { results.slice_mut(get_range((batch * token_count + token) * head_count + head)) };
                store_block_row(update_block(block, get_query(token), get_key(token), value, factors), target);
            }
            for (index, &row) in block.iter().enumerate() {
                // SAFETY: as above.
                store_block_row(row, unsafe { next_state.slice_mut(get_range(task_index * key_size + index)) });
            }
        }
    })
}
