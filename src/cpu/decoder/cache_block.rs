//! The CPU's layout of a KV cache.
//!
//! Wasm cannot convert float16, so a head is stored as int16 with one float32 scale, and attention multiplies with
//! `i32x4.dot_i16x8_s`. [`KvCacheType::Q8_0`] stores each int16 as an int8 quant times a multiplier that
//! [`QUANT_GROUP_SIZE`] elements share. A head that is not finite has a NaN scale.
//!
//! A block holds [`BLOCK_SLOTS`] slots of one head: the keys and then the values. Each half has the scales, the
//! multipliers as `[group][slot]`, and the elements in panels of `[k / 2][PANEL_WIDTH][2]`. `k` is the axis that attention
//! sums over: the head's elements for keys, and the slots for values.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};
use wide::{f32x4, i8x16, i16x8, i32x4};

use crate::cpu::codegen::unroll;
use crate::cpu::vector_ops::sum_by;
use crate::graph::{KvCacheLayout, KvCacheType, TOKEN_CAPACITY_STEP};
use crate::tensor::simd::{F32x4Ext, interleave, narrow_to_i16, widen_to_i16};

pub const BLOCK_SLOTS: usize = TOKEN_CAPACITY_STEP;
pub const PANEL_WIDTH: usize = 8;
const QUANT_GROUP_SIZE: usize = 32;
/// The largest magnitude of an int16 element. It is a multiple of 127, so a quant times its multiplier is in range too.
pub const MAX_ELEMENT: f32 = 32_766.0;
/// The largest Euclidean norm of an int16 query or key. By the Cauchy-Schwarz inequality their dot product fits in
/// int32, even after rounding to int8 has lengthened the key by 3%.
const MAX_NORM: f32 = 45_000.0;

/// One float for each column of a panel.
pub type PanelFloats = [f32x4; 2];
/// Eight consecutive `k` of a panel, as four pairs of int16 for each column.
pub type PanelStep = [[i32x4; 2]; 4];

/// One half of a block.
#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    Keys,
    Values,
}

/// Returns the byte range of the block that holds the token at `position`, in a cache of `capacity` slots.
pub fn get_block_range(layout: KvCacheLayout, capacity: usize, head_index: usize, position: usize) -> Range<usize> {
    let index = position % capacity / BLOCK_SLOTS * layout.head_count + head_index;
    let block_bytes = 2 * BLOCK_SLOTS * layout.head_bytes();
    index * block_bytes..(index + 1) * block_bytes
}

/// Returns the byte ranges of the scales, the multipliers and the elements of `half` within a block.
fn get_section_ranges(layout: KvCacheLayout, half: Half) -> [Range<usize>; 3] {
    let (multiplier_bytes, element_bytes) = match layout.cache_type {
        KvCacheType::F16 => (0, 2 * layout.head_size),
        KvCacheType::Q8_0 => (2 * layout.head_size.div_ceil(QUANT_GROUP_SIZE), layout.head_size),
    };
    let mut end = half as usize * BLOCK_SLOTS * layout.head_bytes();
    [size_of::<f32>(), multiplier_bytes, element_bytes].map(|slot_bytes| {
        let start = end;
        end += BLOCK_SLOTS * slot_bytes;
        start..end
    })
}

/// Rounds eight `values` times `factor` to int16.
#[inline(always)]
pub fn round_to_i16(values: &[f32; 8], factor: f32x4) -> i16x8 {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low mantissa bits.
    let bias = f32x4::load_constant(&12_582_912.0);
    let round = |values: &[f32]| cast::<_, i32x4>(f32x4::load(values).madd(factor, bias)) - cast::<_, i32x4>(bias);
    narrow_to_i16(round(&values[..4]), round(&values[4..]))
}

/// Rounds `head` to int16 and returns the scale. If `limits_norm`, the result can be an operand of `q·k`.
pub fn quantize_head(head: &[f32], limits_norm: bool, output: &mut [i16]) -> f32 {
    // The bits of magnitudes have the order of their values, with NaN above infinity.
    let max_bits = head.iter().map(|value| value.to_bits() & 0x7fff_ffff).max().unwrap_or(0);
    let max = f32::from_bits(max_bits);
    if !max.is_finite() {
        return f32::NAN;
    }
    // The lower bound keeps the scale and its reciprocal normal.
    let mut scale = max.max(1e-30) / MAX_ELEMENT;
    if limits_norm {
        let factor = scale.recip();
        scale *= (sum_by(head, |x| (x * factor) * (x * factor)).sqrt() / MAX_NORM).max(1.0);
    }
    let factor = f32x4::splat(scale.recip());
    for (values, output) in head.as_chunks().0.iter().zip(output.as_chunks_mut::<8>().0) {
        *output = cast(round_to_i16(values, factor));
    }
    scale
}

/// Stores `head` in `slot` of `block`. `rounded` is scratch memory of the head's size.
pub fn store_head(layout: KvCacheLayout, block: &mut [u8], half: Half, slot: usize, head: &[f32], rounded: &mut [i16]) {
    let [scales, multipliers, elements] = get_section_ranges(layout, half);
    cast_slice_mut(&mut block[scales])[slot] = quantize_head(head, half == Half::Keys, rounded);
    let get_index = |index: usize| {
        let (column, k, k_count) = match half {
            Half::Keys => (slot, index, layout.head_size),
            Half::Values => (index, slot, BLOCK_SLOTS),
        };
        (column / PANEL_WIDTH * k_count + k / 2 * 2) * PANEL_WIDTH + column % PANEL_WIDTH * 2 + k % 2
    };
    if layout.cache_type == KvCacheType::F16 {
        let elements: &mut [i16] = cast_slice_mut(&mut block[elements]);
        return rounded.iter().enumerate().for_each(|(index, &value)| elements[get_index(index)] = value);
    }
    for (group_index, group) in rounded.chunks(QUANT_GROUP_SIZE).enumerate() {
        let max = group.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0);
        let multiplier = max.div_ceil(127).max(1);
        cast_slice_mut(&mut block[multipliers.clone()])[group_index * BLOCK_SLOTS + slot] = multiplier;
        for (index, &value) in group.iter().enumerate() {
            let quant = (f32::from(value) / f32::from(multiplier)).round_ties_even() as i8;
            block[elements.start + get_index(group_index * QUANT_GROUP_SIZE + index)] = quant as u8;
        }
    }
}

/// The keys or the values of a block, as int16.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    /// The scale of each slot.
    pub scales: &'a [PanelFloats; BLOCK_SLOTS / PANEL_WIDTH],
    pub steps: &'a [PanelStep],
}

/// Returns the range of `slot / PANEL_WIDTH` over `slots`.
pub fn get_panel_range(slots: Range<usize>) -> Range<usize> {
    slots.start / PANEL_WIDTH..slots.end.div_ceil(PANEL_WIDTH)
}

/// The length of the `buffer` that [`load_panels`] needs.
pub fn get_buffer_len(layout: KvCacheLayout) -> usize {
    match layout.cache_type {
        KvCacheType::F16 => 0,
        KvCacheType::Q8_0 => BLOCK_SLOTS * layout.head_size * size_of::<i16>() / size_of::<PanelStep>(),
    }
}

/// Returns `half` of `block`. Int16 elements are read in place. Int8 quants are expanded into `buffer`, but only for
/// the slots in `slot_panels`, which is a result of [`get_panel_range`].
pub fn load_panels<'a>(
    layout: KvCacheLayout,
    block: &'a [u8],
    half: Half,
    slot_panels: Range<usize>,
    buffer: &'a mut [PanelStep],
) -> Panels<'a> {
    const SLOT_PANEL_COUNT: usize = BLOCK_SLOTS / PANEL_WIDTH;
    const PANELS_PER_GROUP: usize = QUANT_GROUP_SIZE / PANEL_WIDTH;
    let [scales, multipliers, elements] = get_section_ranges(layout, half).map(|range| &block[range]);
    let scales = bytemuck::from_bytes(scales);
    if layout.cache_type == KvCacheType::F16 {
        return Panels { scales, steps: cast_slice(elements) };
    }
    let quants: &[[i8x16; 4]] = cast_slice(elements);
    let multipliers: &[[i16x8; SLOT_PANEL_COUNT]] = cast_slice(multipliers);
    let expand = |quants: i8x16, multipliers: [i16x8; 2]| -> [i32x4; 2] {
        let [low, high] = widen_to_i16(quants);
        cast([low * multipliers[0], high * multipliers[1]])
    };
    let head_panel_count = layout.head_size / PANEL_WIDTH;
    if half == Half::Keys {
        let panels = buffer.chunks_mut(head_panel_count).zip(quants.chunks(head_panel_count));
        for (slot_panel, (outputs, quants)) in slot_panels.clone().zip(panels.skip(slot_panels.start)) {
            for (head_panel, (output, quants)) in outputs.iter_mut().zip(quants).enumerate() {
                let multipliers = multipliers[head_panel / PANELS_PER_GROUP][slot_panel];
                let multipliers = interleave::<2, i16x8>(multipliers, multipliers);
                unroll!(pair in [0, 1, 2, 3] {
                    output[pair] = expand(quants[pair], multipliers);
                });
            }
        }
    } else {
        let panels = buffer.chunks_mut(SLOT_PANEL_COUNT).zip(quants.chunks(SLOT_PANEL_COUNT));
        for (head_panel, (outputs, quants)) in panels.enumerate() {
            let multipliers: &[[i32; 4]] = cast_slice(&multipliers[head_panel / PANELS_PER_GROUP][slot_panels.clone()]);
            let steps = outputs[slot_panels.clone()].iter_mut().zip(&quants[slot_panels.clone()]);
            for ((output, quants), multipliers) in steps.zip(multipliers) {
                unroll!(pair in [0, 1, 2, 3] {
                    output[pair] = expand(quants[pair], [cast(i32x4::splat(multipliers[pair])); 2]);
                });
            }
        }
    }
    Panels { scales, steps: buffer }
}
