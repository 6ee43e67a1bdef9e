//! The resize passes for `uint8` samples, which arrange their input for [`sum_pairs`].

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use wide::{i16x8, u8x16, u16x8};

use super::filter::FilterTaps;
use super::fixed_kernel::{LANE_COUNT, Operands, SamplePairs, WeightTable, sum_pairs};
use crate::Result;
use crate::media::image::pixels::{Raster, RowSink};
use crate::tensor::copy_strided;
use crate::tensor::simd::{create_array, interleave, interleave_halves};

/// Each lane is one sample of a row.
pub struct VerticalPass {
    table: WeightTable,
    height: usize,
    received_rows: usize,
    emitted_rows: usize,
    /// The most recent even row and odd row.
    recent_rows: [Vec<u8x16>; 2],
    /// For each vector of a row, a circular buffer of the most recent `pair_count` pairs of rows.
    pairs: Vec<SamplePairs>,
    operands: Vec<Operands>,
    output_row: Vec<u8x16>,
}

impl VerticalPass {
    pub fn new(taps: &[FilterTaps], input: Raster) -> Self {
        let table = WeightTable::new(taps, true);
        let row = vec![u8x16::ZERO; input.row_bytes().div_ceil(LANE_COUNT)];
        Self {
            pairs: vec![[i16x8::ZERO; 4]; row.len() * table.pair_count],
            operands: (0..row.len())
                .map(|index| Operands { first_weight: 0, first_sample: index * table.pair_count })
                .collect(),
            table,
            height: input.height,
            received_rows: 0,
            emitted_rows: 0,
            recent_rows: [row.clone(), row.clone()],
            output_row: row,
        }
    }

    pub fn push_row(&mut self, row: &[u8], sink: RowSink) -> Result<()> {
        let pair_index = self.received_rows / 2;
        bytemuck::cast_slice_mut(&mut self.recent_rows[self.received_rows % 2])[..row.len()].copy_from_slice(row);
        self.received_rows += 1;
        // If the last row is even, the stale odd row has a weight of zero.
        if self.received_rows % 2 == 1 && self.received_rows < self.height {
            return Ok(());
        }
        self.store_pair(pair_index % self.table.pair_count);
        while self.table.end_pairs.get(self.emitted_rows).is_some_and(|&end_pair| end_pair <= pair_index + 1) {
            let weights = &self.table.weights[self.emitted_rows * self.table.pair_count..];
            sum_pairs(self.table.pair_count, weights, &self.pairs, 1, &self.operands, &mut self.output_row);
            sink(&cast_slice(&self.output_row)[..row.len()])?;
            self.emitted_rows += 1;
        }
        Ok(())
    }

    #[inline(never)]
    fn store_pair(&mut self, mut index: usize) {
        let pair_count = self.table.pair_count;
        let pairs = &mut self.pairs[..];
        for (&even, &odd) in self.recent_rows[0].iter().zip(&self.recent_rows[1]) {
            let [low, high] = interleave::<1, _>(even, odd);
            pairs[index] = cast([interleave::<1, _>(low, u8x16::ZERO), interleave::<1, _>(high, u8x16::ZERO)]);
            index += pair_count;
        }
    }
}

/// Each lane is one row of a strip.
pub struct HorizontalPass {
    table: WeightTable,
    input: Raster,
    received_rows: usize,
    /// The most recent four input rows, and padding for the last vector load.
    input_rows: Vec<u8>,
    /// The strip by pair of pixels and channel. The samples past the end of a row are arbitrary, with a weight of zero.
    pairs: Vec<SamplePairs>,
    operands: Vec<Operands>,
    /// One vector for each sample of an output row.
    transposed_output: Vec<u8x16>,
    output_rows: Vec<u8>,
}

impl HorizontalPass {
    pub fn new(taps: &[FilterTaps], input: Raster) -> Self {
        let channels = input.channels;
        let table = WeightTable::new(taps, false);
        let locate_operands = |index: usize| {
            let pixel = index / channels;
            let first_sample = (table.end_pairs[pixel] - table.pair_count) * channels + index % channels;
            Operands { first_weight: pixel * table.pair_count, first_sample }
        };
        let output_length = taps.len() * channels;
        Self {
            operands: (0..output_length).map(locate_operands).collect(),
            table,
            input,
            received_rows: 0,
            input_rows: vec![0; 4 * input.row_bytes() + size_of::<u8x16>()],
            pairs: vec![[i16x8::ZERO; 4]; input.row_bytes() / 2 + 8],
            transposed_output: vec![u8x16::ZERO; output_length],
            output_rows: vec![0; LANE_COUNT * output_length],
        }
    }

    pub fn push_row(&mut self, row: &[u8], sink: RowSink) -> Result<()> {
        let lane = self.received_rows % LANE_COUNT;
        self.input_rows[lane % 4 * row.len()..][..row.len()].copy_from_slice(row);
        self.received_rows += 1;
        let is_last_row = self.received_rows == self.input.height;
        if lane % 4 == 3 || is_last_row {
            transpose_rows(&self.input_rows, self.input.channels, lane / 4, &mut self.pairs);
        }
        if lane + 1 < LANE_COUNT && !is_last_row {
            return Ok(());
        }
        sum_pairs(
            self.table.pair_count,
            &self.table.weights,
            &self.pairs,
            self.input.channels,
            &self.operands,
            &mut self.transposed_output,
        );
        let row_bytes = self.transposed_output.len();
        let transposed = cast_slice(&self.transposed_output);
        let shape = [LANE_COUNT, row_bytes];
        copy_strided(1, &shape, transposed, 0, &[1, LANE_COUNT as isize], &mut self.output_rows, &[row_bytes, 1])?;
        self.output_rows.chunks_exact(row_bytes).take(lane + 1).try_for_each(sink)
    }
}

/// For each channel count, a swizzle of as many whole pairs of pixels as fit in a vector. It puts one pair of samples in
/// the even bytes of each 32-bit word and the next pair in the odd bytes, so that a mask and a shift widen them.
static PAIR_SWIZZLES: [u8x16; 4] = [
    u8x16::from_array([0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15]),
    u8x16::from_array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]),
    u8x16::from_array([0, 1, 3, 4, 2, 6, 5, 9, 7, 8, 10, 11, 0, 0, 0, 0]),
    u8x16::from_array([0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]),
];

/// Writes four `rows`, which one vector of padding follows, to one `quarter` of the lanes of `pairs`.
#[inline(never)]
fn transpose_rows(rows: &[u8], channels: usize, quarter: usize, pairs: &mut [SamplePairs]) {
    let byte_indices = PAIR_SWIZZLES[channels - 1];
    let step_pairs = if channels == 3 { 6 } else { 8 };
    let low_bytes = u16x8::splat(255);
    let row_bytes = (rows.len() - size_of::<u8x16>()) / 4;
    let rows: [&[u8]; 4] = create_array(
        #[inline(always)]
        |row| &rows[row * row_bytes..][..row_bytes + 16],
    );
    let mut index = 0;
    while 2 * index < row_bytes {
        let vectors = create_array(
            #[inline(always)]
            |row| pod_read_unaligned::<u8x16>(&rows[row][2 * index..2 * index + 16]).shuffle_zeroing(byte_indices),
        );
        let words: [u16x8; 4] = cast(interleave_halves::<4, 4>(interleave_halves::<4, 4>(vectors)));
        let targets = &mut pairs[index..index + 8];
        for word in 0..4 {
            if word < 3 || step_pairs == 8 {
                targets[2 * word][quarter % 4] = cast(words[word] & low_bytes);
                targets[2 * word + 1][quarter % 4] = cast(words[word] >> 8);
            }
        }
        index += step_pairs;
    }
}
