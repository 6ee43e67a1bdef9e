//! Dequantization and the inverse DCT, at full size or reduced to 4, 2 or 1 samples per side.
//!
//! libjpeg's integer transforms round only at the end of each pass, so a pass equals a product with an integer matrix.
//! Here it is computed as dot products of broadcast coefficient pairs, which needs no transposition and few registers.

use std::hint::black_box;

use bytemuck::cast;
use wide::{i16x8, i32x4, u8x16, u32x4};

use super::coefficients::{Block, get_coefficients};
use super::refinement::find_nonzero;
use crate::tensor::simd::{I32x4Ext, create_array, interleave, narrow_to_i8, narrow_to_i16};

/// The order of the frequencies along each axis of a block. It pairs even with even, and odd with odd.
const FREQUENCY_ORDER: [usize; 8] = [0, 2, 1, 3, 4, 6, 5, 7];

/// The index in a [`Block`] of each zigzag index. A vector is a column, and both axes are in [`FREQUENCY_ORDER`].
pub const BLOCK_ORDER: [u8; 64] = {
    let mut order = [0; 64];
    let mut zigzag_index = 0;
    let mut position = 0;
    while zigzag_index < 64 {
        let diagonal = position / 15;
        let step = position % 15;
        if step <= diagonal && step < 8 && diagonal - step < 8 {
            let (row, column) = if diagonal % 2 == 1 { (step, diagonal - step) } else { (diagonal - step, step) };
            // The frequency order is its own inverse.
            order[zigzag_index] = (8 * FREQUENCY_ORDER[column] + FREQUENCY_ORDER[row]) as u8;
            zigzag_index += 1;
        }
        position += 1;
    }
    order
};

/// Returns the weights of the 8 frequencies in each of the first `side / 2` samples. Those of the other samples are the
/// same in reverse order, with the odd frequencies negated. The weight of frequency 0 is 2^16 / `side`.
fn get_matrix(side: usize) -> &'static [[i32; 8]] {
    match side {
        8 => &[
            [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
            [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
            [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
            [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
        ],
        4 => {
            &[[16384, 20995, 15137, 7373, 0, -4926, -6270, -4176], [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730]]
        }
        2 => &[[32768, 29692, 0, -10426, 0, 6967, 0, -5906]],
        _ => &[],
    }
}

/// Moves the coefficients of each of `zigzag_blocks` to [`BLOCK_ORDER`] in the zeroed `blocks`, and leaves zeros.
#[inline(never)]
pub fn reorder_zigzag(zigzag_blocks: &mut [Block], blocks: &mut [Block]) {
    for (zigzag, block) in zigzag_blocks.iter_mut().zip(blocks) {
        let nonzero = find_nonzero(zigzag);
        macro_rules! move_groups {
            ($($group:literal)+) => {$(
                for lane in 0..8 {
                    let index = 8 * $group + lane;
                    get_coefficients(block)[usize::from(BLOCK_ORDER[index])] = get_coefficients(zigzag)[index];
                }
                zigzag[$group] = i16x8::ZERO;
            )+};
        }
        move_groups!(0);
        if nonzero >> 8 != 0 {
            move_groups!(1 2 3);
        }
        if nonzero >> 32 != 0 {
            move_groups!(4 5 6 7);
        }
    }
}

/// The transform of one component. Its constants are fields, because V8 rebuilds a vector literal at each use.
pub struct Idct {
    /// The samples per side of a block: 8, 4, 2 or 1.
    side: usize,
    quantization_steps: Block,
    /// For each pair of frequencies, its weights in 4 samples. Those of the first pair are negated, to fit in 16 bits.
    weights: [i32x4; 4],
    /// The rounding constant of each pass.
    roundings: [i32x4; 2],
    high_mask: u32x4,
    /// Sorts the samples of two rows, which alternate between those from the start and those from the end.
    sample_order: u8x16,
    level_shift: u8x16,
}

/// The input of each pass, as pairs of 16-bit values. Passing them through memory makes each broadcast a load.
#[derive(Default)]
struct Workspace {
    columns: [i32x4; 8],
    /// For each pair of columns, the rows from the top and the rows from the bottom.
    rows: [[i32x4; 2]; 4],
}

impl Idct {
    /// `zigzag_steps` is the quantization table.
    pub fn new(side: usize, zigzag_steps: &[u16; 64]) -> Self {
        let mut quantization_steps = Block::default();
        for (&index, &step) in BLOCK_ORDER.iter().zip(zigzag_steps) {
            get_coefficients(&mut quantization_steps)[usize::from(index)] = step as i16;
        }
        let mut weights = [[[0i16; 2]; 4]; 4];
        for (sample, row) in get_matrix(side).iter().enumerate() {
            for (index, &frequency) in FREQUENCY_ORDER.iter().enumerate() {
                weights[index / 2][sample][index % 2] = if index < 2 { -row[frequency] } else { row[frequency] } as i16;
            }
        }
        let roundings = get_shifts(side).map(|shift| i32x4::splat(1 << (shift - 1)));
        let find_lane = |sample: usize| (2 * sample).min(2 * (side - sample) - 1);
        let sample_order: [u8; 16] = std::array::from_fn(|index| (index / 8 * 8 + find_lane(index % side)) as u8);
        Self {
            side,
            quantization_steps,
            weights: cast(weights),
            roundings,
            high_mask: u32x4::splat(0xFFFF_0000),
            sample_order: cast(sample_order),
            level_shift: u8x16::splat(128),
        }
    }

    /// Writes the samples of a row of `blocks` to `plane`, whose rows are `stride` bytes apart, and zeroes the blocks.
    pub fn transform_row(&self, blocks: &mut [Block], plane: &mut [u8], stride: usize) {
        match self.side {
            8 => self.transform_blocks::<8>(blocks, plane, stride),
            4 => self.transform_blocks::<4>(blocks, plane, stride),
            2 => self.transform_blocks::<2>(blocks, plane, stride),
            _ => blocks.iter_mut().zip(plane).for_each(|(block, sample)| {
                *sample = self.compute_mean(&std::mem::take(block));
            }),
        }
    }

    #[inline(always)]
    fn compute_mean(&self, block: &Block) -> u8 {
        let dc = block[0].as_array()[0].wrapping_mul(self.quantization_steps[0].as_array()[0]);
        ((i32::from(dc) + 1028) >> 3).clamp(0, 255) as u8
    }

    #[inline(never)]
    fn transform_blocks<const SIDE: usize>(&self, blocks: &mut [Block], plane: &mut [u8], stride: usize) {
        let workspace = &mut Workspace::default();
        for (index, block) in blocks.iter_mut().enumerate() {
            let samples = &mut plane[index * SIDE..];
            let right_half = (block[4] | block[5]) | (block[6] | block[7]);
            let other_columns = block[1] | block[2] | block[3] | right_half;
            let [top_half, bottom_half] = cast::<_, [u64; 2]>(other_columns);
            let [first_top, first_bottom] = cast::<_, [u64; 2]>(block[0]);
            let [right_top, _] = cast::<_, [u64; 2]>(right_half);
            if bottom_half | first_bottom | right_top != 0 {
                self.transform_block::<SIDE, 4>(block, workspace, samples, stride);
            } else if top_half | first_top >> 16 != 0 {
                self.transform_block::<SIDE, 2>(block, workspace, samples, stride);
            } else {
                let mean = (u64::from(self.compute_mean(block)) * 0x0101_0101_0101_0101).to_ne_bytes();
                (0..SIDE).for_each(|row| samples[row * stride..][..SIDE].copy_from_slice(&mean[..SIDE]));
                block[0] = i16x8::ZERO;
            }
        }
    }

    /// Transforms a block in which only the first `PAIRS` pairs of frequencies along each axis are nonzero.
    #[inline(always)]
    fn transform_block<const SIDE: usize, const PAIRS: usize>(
        &self,
        block: &mut Block,
        workspace: &mut Workspace,
        samples: &mut [u8],
        stride: usize,
    ) {
        let [first_shift, second_shift] = get_shifts(SIDE);
        for (index, column) in block[..2 * PAIRS].iter_mut().enumerate() {
            workspace.columns[index] = cast(std::mem::take(column) * self.quantization_steps[index]);
        }
        let workspace = black_box(workspace);
        macro_rules! transform_columns {
            ($($pair:literal)+) => {$(if $pair < PAIRS {
                let [left, right] = create_array(#[inline(always)] |side| {
                    let pairs = workspace.columns[2 * $pair + side].as_array();
                    let [top, bottom] = self.transform_line::<PAIRS>(|pair| pairs[pair], self.roundings[0]);
                    narrow_to_i16(top >> first_shift, bottom >> first_shift)
                });
                workspace.rows[$pair] = cast(interleave::<2, _>(left, right));
            })+};
        }
        transform_columns!(0 1 2 3);
        let rows = black_box(&workspace.rows);
        let sample_order = self.sample_order;
        macro_rules! transform_rows {
            ($($row:literal)+) => {$(if $row < SIDE / 2 {
                let [upper, lower] = create_array(#[inline(always)] |half| {
                    let get_pair = |pair: usize| rows[pair][half].as_array()[$row];
                    let [left, right] = self.transform_line::<PAIRS>(get_pair, self.roundings[1]);
                    let high_halves = (cast::<_, u32x4>(left) >> 16) | (cast::<_, u32x4>(right) & self.high_mask);
                    cast::<_, i16x8>(high_halves) >> (second_shift - 16)
                });
                let bytes = narrow_to_i8(upper, lower).shuffle_zeroing(sample_order) ^ self.level_shift;
                let [upper, lower] = cast::<_, [u64; 2]>(bytes);
                samples[$row * stride..][..SIDE].copy_from_slice(&upper.to_ne_bytes()[..SIDE]);
                samples[(SIDE - 1 - $row) * stride..][..SIDE].copy_from_slice(&lower.to_ne_bytes()[..SIDE]);
            })+};
        }
        transform_rows!(0 1 2 3);
    }

    /// Transforms pairs of coefficients, and returns 4 samples from the start and 4 samples from the end.
    #[inline(always)]
    fn transform_line<const PAIRS: usize>(&self, get_pair: impl Fn(usize) -> i32, rounding: i32x4) -> [i32x4; 2] {
        let mut even = rounding - i32x4::splat(get_pair(0)).dot_i16(self.weights[0]);
        let mut odd = i32x4::splat(get_pair(1)).dot_i16(self.weights[1]);
        if PAIRS > 2 {
            even += i32x4::splat(get_pair(2)).dot_i16(self.weights[2]);
            odd += i32x4::splat(get_pair(3)).dot_i16(self.weights[3]);
        }
        [even + odd, even - odd]
    }
}

/// Returns the bits that each pass discards. The first keeps 2 fraction bits.
#[inline(always)]
fn get_shifts(side: usize) -> [u32; 2] {
    [14 - side.ilog2(), 21 - side.ilog2()]
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{FRAC_1_SQRT_2, PI};

    use super::*;

    #[test]
    fn each_sample_is_the_mean_of_its_area_in_the_exact_transform() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut frequencies: Vec<[usize; 2]> = (0..64).map(|index| [index / 8, index % 8]).collect();
        frequencies.sort_by_key(|&[row, column]| (row + column, if (row + column) % 2 == 1 { row } else { column }));
        for round in 0..256 {
            let side = 1 << (round % 4);
            let steps = std::array::from_fn(|_| random.u16(1..6));
            // A block has either one AC coefficient, or all up to that one.
            let is_coded = |index| index == 0 || index == round / 4 || (index < round / 4 && round % 3 == 0);
            let zigzag: [i16; 64] = std::array::from_fn(|index| random.i16(-90..90) * i16::from(is_coded(index)));
            let mut blocks = [Block::default()];
            reorder_zigzag(&mut [cast(zigzag)], &mut blocks);
            let mut plane = [0; 8 * 11];
            Idct::new(side, &steps).transform_row(&mut blocks, &mut plane, 11);
            assert_eq!(blocks[0], Block::default());

            let compute_basis = |frequency: usize, sample: usize| {
                let positions = sample * 8 / side..(sample + 1) * 8 / side;
                let sum: f64 = positions.map(|x| (PI / 8.0 * (x as f64 + 0.5) * frequency as f64).cos()).sum();
                sum * side as f64 / 16.0 * if frequency == 0 { FRAC_1_SQRT_2 } else { 1.0 }
            };
            for (y, x) in (0..side * side).map(|index| (index / side, index % side)) {
                let terms = frequencies.iter().enumerate().map(|(index, &[row, column])| {
                    f64::from(zigzag[index] * steps[index] as i16) * compute_basis(row, y) * compute_basis(column, x)
                });
                let expected = (terms.sum::<f64>() + 128.0).clamp(0.0, 255.0);
                assert!((f64::from(plane[y * 11 + x]) - expected).abs() < 0.7, "round {round} at ({x}, {y})");
            }
        }
    }
}
