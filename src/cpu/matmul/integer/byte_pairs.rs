//! Exact 8-bit matmul on x86 without VNNI, whose byte product adds pairs into 16 bits and saturates.
//!
//! Each activation is split into a center, an offset of at most [`MAX_OFFSET`], and a residual. Offsets cannot saturate
//! the product. Residuals are rare, because activations cluster around their zero point, so they form a sparse list.
//!
//! Widening each product to 32 bits would take as long as the product. The weights are therefore split into runs of
//! steps whose sum fits in 16 bits for any offsets, and each run is widened once. The instruction reads the weights as
//! uint8, which adds 128 times the sum of the offsets. The accumulators start at its negative, and may wrap in between.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::slice::ChunksExact;

use bytemuck::cast;
use wide::{i8x16, i16x8, i32x4, u8x16, u16x8};

use super::tile::PanelRow;
use crate::cpu::codegen::unroll;
use crate::tensor::simd::{I32x4Ext, OpaqueZero, create_array, interleave};

/// The number of rows in a strip, which is the number of words in a vector.
pub const STRIP_ROWS: usize = 4;
pub const SIGN_BITS: i32 = 0x8080_8080_u32 as i32;
/// The largest magnitude of an offset: `2 * 64 * 255` fits in int16.
const MAX_OFFSET: u8 = 64;
/// The largest sum of the magnitudes of the weights that one 16-bit lane accumulates in a run.
const MAX_RUN_MAGNITUDE: u16 = i16::MAX as u16 / MAX_OFFSET as u16;
/// The vectors before the steps of a strip: the end of each row's residuals, and the initial sum of each row.
const HEADER_LEN: usize = 2;
/// The activations that are searched for residuals at once.
const CHUNK_LEN: usize = 64;

/// A step holds a word for each row with 128 times the sums of its earlier offsets modulo 2¹⁶, and then a word for each
/// row with four offsets.
const STEP_WORDS: usize = 2 * STRIP_ROWS;

/// The index of a step, and a word that holds one residual as int8 at its position in that step.
type Residual = [i32; 2];

/// Returns the center for uint8 activations. Every residual from it fits in int8.
pub fn choose_center(zero_point: u8) -> u8 {
    zero_point.clamp(MAX_OFFSET, u8::MAX - MAX_OFFSET)
}

/// Converts the int8 `steps` to uint8, and writes the number of steps in each run to `run_lengths`.
#[inline(never)]
pub fn convert_panel(steps: &mut [PanelRow], run_lengths: &mut [u8]) {
    let sum_magnitudes = |words: i32x4| {
        let magnitudes: u16x8 = cast(cast::<_, i8x16>(words).abs());
        (magnitudes & u16x8::splat(0xff)) + (magnitudes >> 8)
    };
    let mut run_index = 0;
    let mut run_length = 0;
    let mut totals = [u16x8::ZERO; 2];
    for step in steps {
        let magnitudes = [sum_magnitudes(step[0]), sum_magnitudes(step[1])];
        totals = [totals[0] + magnitudes[0], totals[1] + magnitudes[1]];
        let largest: i16x8 = cast(totals[0].max(totals[1]));
        if run_length == u8::MAX || largest.simd_gt(i16x8::splat(MAX_RUN_MAGNITUDE as i16)).any() {
            run_index += 1;
            run_length = 0;
            totals = magnitudes;
        }
        run_length += 1;
        run_lengths[run_index] = run_length;
        *step = [step[0] ^ SIGN_BITS, step[1] ^ SIGN_BITS];
    }
}

/// The number of vectors that hold the steps of a strip. They are packed four at a time, and one more ends the last run.
fn get_steps_len(step_count: usize) -> usize {
    2 * (step_count.next_multiple_of(4) + 1)
}

/// The number of vectors in a strip. It has room for one residual per step; with more, 16-bit arithmetic is faster.
pub fn get_strip_len(step_count: usize) -> usize {
    HEADER_LEN + get_steps_len(step_count) + step_count.div_ceil(2)
}

/// Splits activations of either dtype around a center.
#[derive(Clone, Copy)]
pub struct Splitter {
    /// The XOR mask that converts an activation to uint8.
    pub sign_flip: u8,
    /// From [`choose_center`].
    pub center: u8,
}

/// Returns `N` bytes from `start` on. Those past the end of `bytes` are 0.
#[inline(always)]
fn load_padded<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    let remainder = &bytes[start..];
    remainder.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; N];
        padded[..remainder.len()].copy_from_slice(remainder);
        padded
    })
}

impl Splitter {
    /// Writes the first `row_count` rows of `lhs`, which have `k` elements, to `strip`. Returns false, and leaves it
    /// unspecified, if they have too many residuals. The offsets past the end of a row are arbitrary, since the weights
    /// that they multiply are 0.
    #[inline(never)]
    pub fn pack_strip(self, lhs: &[u8], row_count: usize, k: usize, strip: &mut [i32x4]) -> bool {
        let rows: [&[u8]; STRIP_ROWS] = create_array(|index| &lhs[index.min(row_count - 1) * k..]);
        let (header, body) = strip.split_at_mut(HEADER_LEN);
        let (steps, residuals) = body.split_at_mut(get_steps_len(k.div_ceil(4)));
        let header: &mut [[i32; STRIP_ROWS]] = bytemuck::cast_slice_mut(header);
        let residuals: &mut [Residual] = bytemuck::cast_slice_mut(residuals);
        let sign_flip = u8x16::splat(self.sign_flip);
        let center = u8x16::splat(self.center);
        let min = u8x16::splat(self.center - MAX_OFFSET);
        let max = u8x16::splat(self.center + MAX_OFFSET);
        let mut residual_count = 0;
        for (row_index, row) in rows[..row_count].iter().enumerate() {
            let mut residual_sum = 0i32;
            for start in (0..k).step_by(CHUNK_LEN) {
                let vectors: [u8x16; CHUNK_LEN / 16] = cast(load_padded::<CHUNK_LEN>(row, start));
                let mut mask = u64::MAX;
                unroll!(index in [0, 1, 2, 3] {
                    let values = vectors[index] ^ sign_flip;
                    mask ^= u64::from(values.max(min).min(max).simd_eq(values).to_bitmask()) << (16 * index);
                });
                mask &= u64::MAX >> CHUNK_LEN.saturating_sub(k - start);
                while mask != 0 {
                    let index = start + mask.trailing_zeros() as usize;
                    let difference = i32::from(row[index] ^ self.sign_flip) - i32::from(self.center);
                    let value = difference - difference.clamp(-i32::from(MAX_OFFSET), MAX_OFFSET.into());
                    let Some(residual) = residuals.get_mut(residual_count) else { return false };
                    *residual = [(index / 4) as i32, (value & 0xff) << (index % 4 * 8)];
                    residual_count += 1;
                    residual_sum = residual_sum.wrapping_add(value);
                    mask &= mask - 1;
                }
            }
            header[0][row_index] = residual_count as i32;
            header[1][row_index] = residual_sum.wrapping_mul(-128);
        }

        let sign_bits = i32x4::splat(black_box(SIGN_BITS));
        let (groups, last_step) = steps.as_chunks_mut::<8>();
        let mut prefix_sums = i32x4::ZERO;
        for (group_index, group) in groups.iter_mut().enumerate() {
            let offsets: [u8x16; STRIP_ROWS] = create_array(
                #[inline(always)]
                |row| {
                    let values: u8x16 = cast(load_padded::<16>(rows[row], 16 * group_index));
                    (values ^ sign_flip).max(min).min(max) - center
                },
            );
            let upper = interleave::<4, i32x4>(cast(offsets[0]), cast(offsets[1]));
            let lower = interleave::<4, i32x4>(cast(offsets[2]), cast(offsets[3]));
            unroll!(step in [0, 1, 2, 3] {
                let words = interleave::<8, i32x4>(upper[step / 2], lower[step / 2])[step % 2];
                group[2 * step] = prefix_sums;
                group[2 * step + 1] = words;
                prefix_sums = prefix_sums.add_i16(words.relaxed_dot_i8_pairs(sign_bits));
            });
        }
        last_step[0] = prefix_sums;
        true
    }
}

/// Multiplies `ROWS` rows of `strip`, from `first_row` on and minus the center, with each panel of `panels`.
///
/// A panel has `step_count` steps from [`convert_panel`], one row that is not read here, and then its run lengths.
#[inline(never)]
pub fn compute_tiles<const ROWS: usize>(
    strip: &[i32x4],
    first_row: usize,
    panels: ChunksExact<'_, PanelRow>,
    step_count: usize,
    tiles: &mut [[PanelRow; ROWS]],
) {
    assert!(first_row + ROWS <= STRIP_ROWS);
    let (header, body) = strip.split_at(HEADER_LEN);
    let (steps, residuals) = body.split_at(get_steps_len(step_count));
    let header: &[[i32; STRIP_ROWS]] = bytemuck::cast_slice(header);
    let residuals: &[Residual] = bytemuck::cast_slice(residuals);
    let ones = load_i16_ones();
    let mut start = first_row.checked_sub(1).map_or(0, |row| header[0][row] as usize);
    for row in 0..ROWS {
        let end = header[0][first_row + row] as usize;
        let row_residuals = &residuals[start..end];
        let initial_sums = [i32x4::splat(header[1][first_row + row]); 2];
        for (panel, tile) in panels.clone().zip(&mut *tiles) {
            let mut sums = initial_sums;
            for &[step, word] in row_residuals {
                let [low, high] = panel[step as usize];
                let word = i32x4::splat(word);
                sums = [
                    sums[0] + word.relaxed_dot_i8_pairs(low).dot_i16(ones),
                    sums[1] + word.relaxed_dot_i8_pairs(high).dot_i16(ones),
                ];
            }
            tile[row] = sums;
        }
        start = end;
    }

    let first_step = bytemuck::cast_slice::<_, i32>(steps)[first_row..].as_ptr();
    let zero = OpaqueZero::new();
    for (panel, tile) in panels.zip(tiles) {
        let mut step_index = 0;
        for &run_length in bytemuck::cast_slice::<_, u8>(&panel[step_count + 1..]) {
            let run_length = usize::from(run_length);
            if run_length.wrapping_sub(1) >= step_count - step_index {
                break;
            }
            // SAFETY: the run has at least one step and ends inside `panel`, and `steps` has one step more.
            unsafe {
                accumulate_run(
                    first_step.add(step_index * STEP_WORDS),
                    panel.as_ptr().add(step_index),
                    run_length,
                    zero,
                    tile,
                )
            };
            step_index += run_length;
        }
    }
}

/// V8 would rematerialize a vector literal at each use.
#[inline(always)]
fn load_i16_ones() -> i32x4 {
    static I16_ONES: i32 = 0x0001_0001;
    // SAFETY: a reference is valid for reads.
    i32x4::splat(unsafe { std::ptr::read_volatile(&I16_ONES) })
}

/// Adds the products of one run to `tile`.
///
/// # Safety
/// `run_length` must be at least 1. That many rows of `weights`, and one more of `steps`, must be readable.
#[inline(always)]
unsafe fn accumulate_run<const ROWS: usize>(
    mut steps: *const i32,
    mut weights: *const PanelRow,
    mut run_length: usize,
    zero: OpaqueZero,
    tile: &mut [PanelRow; ROWS],
) {
    // SAFETY: guaranteed by the caller. The volatile accesses keep `tile` out of the registers that the run needs.
    unsafe {
        let end = steps.add(run_length * STEP_WORDS);
        let load_prefix_sum = |address: *const i32| cast::<_, i16x8>(i32x4::splat(*address));
        let mut sums: [PanelRow; ROWS] =
            create_array(|row| [cast(load_prefix_sum(steps.add(row)) - load_prefix_sum(end.add(row))); 2]);
        'run: loop {
            unroll!(index in [0, 1, 2, 3] {
                let [low, high] = *weights.add(index);
                for (row, sums) in sums.iter_mut().enumerate() {
                    let offsets = i32x4::splat(*steps.add(index * STEP_WORDS + STRIP_ROWS + row));
                    *sums = [
                        sums[0].add_i16(offsets.relaxed_dot_i8_pairs(low)),
                        sums[1].add_i16(offsets.relaxed_dot_i8_pairs(high)),
                    ];
                }
                if run_length == index + 1 {
                    break 'run;
                }
            });
            run_length -= 4;
            steps = zero.hide_pointer(steps.add(4 * STEP_WORDS));
            weights = zero.hide_pointer(weights.add(4));
        }
        let ones = load_i16_ones();
        for (total, sums) in tile.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            std::ptr::write_volatile(total, std::ptr::read_volatile(total) + sums.dot_i16(ones));
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Returns the products of `rows` minus the center and eight `columns`, or `None` if the strip is rejected.
    fn multiply(splitter: Splitter, rows: &[Vec<u8>], columns: &[Vec<i8>]) -> Option<Vec<[i32; 8]>> {
        let step_count = rows[0].len().div_ceil(4);
        let get_word = |step: usize, column: usize| -> [i8; 4] {
            create_array(|index| columns[column].get(4 * step + index).copied().unwrap_or(0))
        };
        let mut panel: Vec<PanelRow> =
            (0..step_count).map(|step| cast(create_array::<_, 8>(|column| get_word(step, column)))).collect();
        let mut trailer = vec![[i32x4::splat(0x5a5a_5a5a); 2]; 1 + step_count.div_ceil(size_of::<PanelRow>())];
        convert_panel(&mut panel, bytemuck::cast_slice_mut(&mut trailer[1..]));
        panel.extend(trailer);
        let mut strip = vec![i32x4::splat(-1); get_strip_len(step_count)];
        splitter.pack_strip(&rows.concat(), rows.len(), rows[0].len(), &mut strip).then(|| {
            let mut results = vec![[i32x4::ZERO; 2]; rows.len()];
            let panels = panel.chunks_exact(panel.len());
            match results.as_chunks_mut::<STRIP_ROWS>() {
                (tiles, []) => compute_tiles(&strip, 0, panels, step_count, tiles),
                (_, tiles) => tiles.chunks_mut(1).enumerate().for_each(|(row, tile)| {
                    compute_tiles::<1>(&strip, row, panels.clone(), step_count, tile.as_chunks_mut().0)
                }),
            }
            results.into_iter().map(cast).collect()
        })
    }

    #[test]
    fn matches_a_naive_product_for_extreme_offsets_residuals_and_weights() {
        let mut random = Rng::with_seed(1);
        for round in 0..400 {
            let k = if round % 50 == 0 { 1500 } else { random.usize(1..200) };
            let splitter = Splitter { sign_flip: 0x80 * random.u8(..2), center: choose_center(random.u8(..)) };
            let center = i32::from(splitter.center);
            let offset_choices: &[i32] = [&[64][..], &[-64], &[-64, -7, 0, 31, 64]][random.usize(..3)];
            let weight_choices: &[i8] = [&[-128][..], &[127], &[0], &[-128, -40, -3, 0, 1, 9, 127]][random.usize(..4)];
            let mut get_value = |index: usize| match index % 21 {
                20 => [0, 255, random.u8(..)][random.usize(..3)],
                _ => (center + random.choice(offset_choices).unwrap()) as u8,
            };
            let rows: Vec<Vec<u8>> =
                (0..=round % 4).map(|_| (0..k).map(|index| get_value(index) ^ splitter.sign_flip).collect()).collect();
            let columns: Vec<Vec<i8>> =
                (0..8).map(|_| (0..k).map(|_| *random.choice(weight_choices).unwrap()).collect()).collect();
            let dot = |row: &[u8], column: &[i8]| -> i32 {
                row.iter().zip(column).map(|(x, &w)| (i32::from(x ^ splitter.sign_flip) - center) * i32::from(w)).sum()
            };
            let expected = rows.iter().map(|row| create_array(|column| dot(row, &columns[column]))).collect();
            assert_eq!(multiply(splitter, &rows, &columns), Some(expected), "round {round}");
        }
    }

    #[test]
    fn rejects_a_strip_with_many_residuals() {
        let splitter = Splitter { sign_flip: 0, center: choose_center(0) };
        assert_eq!(multiply(splitter, &[vec![255; 40]], &vec![vec![1; 40]; 8]), None);
    }
}
