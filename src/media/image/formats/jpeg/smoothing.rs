//! Block smoothing (annex K.8) for a progressive file whose scans leave out bits of the lowest frequencies.
//!
//! Each missing coefficient is estimated from the DC coefficients of the surrounding 5×5 blocks. The weights, the rounding
//! and the edge handling are those of libjpeg-turbo 3, so that the pixels are identical to its own.

use super::coefficients::get_coefficients;
use super::scan::BlockRows;
use super::segments::{LowestBits, QuantizationTable, Segments};
use crate::Result;

/// The top left 3×3 weights of a 5×5 kernel, in units of 1/256. The others are their mirror images.
type Quadrant = [[i16; 3]; 3];

/// The horizontal and the vertical frequency of each zigzag index. An odd frequency negates the mirrored weights.
const FREQUENCIES: [[u8; 2]; 10] = [[0, 0], [1, 0], [0, 1], [0, 2], [1, 1], [2, 0], [3, 0], [2, 1], [1, 2], [0, 3]];

/// The kernels from zigzag index 0 on, for a component that has no AC coefficient up to index 9.
const DC_ONLY_KERNELS: [Quadrant; 10] = [
    [[-2, -6, -8], [-6, 6, 42], [-8, 42, 152]],
    [[-1, -1, 0], [-3, 13, 0], [-3, 38, 0]],
    [[-1, -3, -3], [-1, 13, 38], [0, 0, 0]],
    [[0, 0, 1], [0, 2, 7], [0, -5, -14]],
    [[-1, 0, 0], [0, 9, 0], [0, 0, 0]],
    [[0, 0, 0], [0, 2, -5], [1, 7, -14]],
    [[0, 0, 0], [0, 1, 0], [0, 2, 0]],
    [[0, 0, 0], [0, 1, -3], [0, 0, 0]],
    [[0, 0, 0], [0, 1, 0], [0, -3, 0]],
    [[0, 0, 0], [0, 1, 2], [0, 0, 0]],
];

/// The kernels from zigzag index 1 on, for any other component.
const AC_KERNELS: [Quadrant; 5] = [
    [[0, 0, 0], [0, 0, 0], [-7, 50, 0]],
    [[0, 0, -7], [0, 0, 50], [0, 0, 0]],
    [[0, 0, -1], [0, 0, 13], [0, 0, -24]],
    [[0, -1, 0], [-1, 10, 0], [0, 0, 0]],
    [[0, 0, 0], [0, 0, 0], [-1, 13, -24]],
];

/// Estimates one coefficient of each block.
struct Estimator {
    zigzag_index: usize,
    weights: [i16; 25],
    dc_step: i64,
    step: i64,
    /// A coefficient that was decoded as zero has at most this magnitude.
    max_magnitude: i64,
}

impl Estimator {
    fn create_all(lowest_bits: &LowestBits, steps: &QuantizationTable) -> Vec<Self> {
        let is_dc_only = lowest_bits[1..].iter().all(Option::is_none);
        let (first_index, kernels) = if is_dc_only { (0, &DC_ONLY_KERNELS[..]) } else { (1, &AC_KERNELS[..]) };
        let mut estimators = Vec::new();
        for (zigzag_index, quadrant) in (first_index..).zip(kernels) {
            let max_magnitude = match (zigzag_index, lowest_bits[zigzag_index]) {
                (0, _) | (_, None) => i16::MAX.into(),
                (_, Some(0)) => continue,
                (_, Some(bit)) => (1 << bit) - 1,
            };
            let [horizontal, vertical] = FREQUENCIES[zigzag_index];
            let weights = std::array::from_fn(|index| {
                let [x, y] = [index % 5, index / 5];
                let is_negated = (x > 2 && horizontal % 2 == 1) != (y > 2 && vertical % 2 == 1);
                quadrant[y.min(4 - y)][x.min(4 - x)] * if is_negated { -1 } else { 1 }
            });
            let [dc_step, step] = [steps[0], steps[zigzag_index]].map(i64::from);
            estimators.push(Self { zigzag_index, weights, dc_step, step, max_magnitude });
        }
        estimators
    }

    fn estimate_coefficient(&self, dc_window: &[i16; 25]) -> i16 {
        let products = self.weights.iter().zip(dc_window).map(|(&weight, &dc)| i32::from(weight) * i32::from(dc));
        let sum = i64::from(products.sum::<i32>()) * self.dc_step;
        let magnitude = (sum.abs() + 128 * self.step) / (256 * self.step);
        (sum.signum() * magnitude.min(self.max_magnitude)) as i16
    }
}

/// Smooths the blocks of one component.
pub struct Smoother {
    estimators: Vec<Estimator>,
    /// The DC coefficient of every block, including those that pad the MCUs.
    dc_values: Vec<i16>,
    /// The columns and rows of blocks that are inside the image.
    block_counts: [usize; 2],
    rows_per_stripe: usize,
}

impl Smoother {
    /// Whether an AC coefficient that can be estimated is incomplete, and all inputs of the estimates are present.
    pub fn is_needed(Segments { frame, lowest_bits, quantization_tables, .. }: &Segments) -> bool {
        let lowest_bits = &lowest_bits[..frame.components.len()];
        lowest_bits.iter().any(|bits| bits[1..].iter().any(|&bit| bit != Some(0)))
            && lowest_bits.iter().all(|bits| bits[0].is_some())
            && quantization_tables.iter().all(|steps| !steps[..FREQUENCIES.len()].contains(&0))
    }

    /// Decodes the DC scans, and returns a smoother for each component. `coefficients` is scratch that stays zeroed.
    pub fn create_all(mut segments: Segments, coefficients: &mut [BlockRows]) -> Result<Vec<Self>> {
        let frame = &segments.frame;
        let mut smoothers = Vec::new();
        for (index, component) in frame.components.iter().enumerate() {
            smoothers.push(Self {
                estimators: Estimator::create_all(&segments.lowest_bits[index], &segments.quantization_tables[index]),
                dc_values: Vec::new(),
                block_counts: frame.count_samples(component.sampling, 1),
                rows_per_stripe: component.sampling[1],
            });
        }
        for stripe in 0..frame.count_mcus()[1] {
            let mut dc_scans = segments.scans.iter_mut().filter(|scan| scan.has_dc());
            dc_scans.try_for_each(|scan| scan.decode_stripe(stripe, coefficients))?;
            for (smoother, BlockRows { blocks, .. }) in smoothers.iter_mut().zip(&mut *coefficients) {
                smoother
                    .dc_values
                    .extend(blocks.iter_mut().map(|block| std::mem::take(&mut get_coefficients(block)[0])));
            }
        }
        Ok(smoothers)
    }

    /// Adds the estimates to `coefficients`, which holds row `stripe` of the frame's MCUs.
    pub fn smooth_stripe(&self, stripe: usize, coefficients: &mut BlockRows) {
        let [column_count, row_count] = self.block_counts;
        let stride = coefficients.column_count;
        let first_row = stripe * self.rows_per_stripe;
        let stripe_rows = self.rows_per_stripe.min(row_count - first_row);
        let stripe_count = row_count.div_ceil(self.rows_per_stripe);
        for (row, blocks) in coefficients.blocks.chunks_exact_mut(stride).take(stripe_rows).enumerate() {
            // libjpeg-turbo measures the distance to an edge as if every stripe had as many rows as this one.
            let y = first_row + row;
            let min_y = y - (stripe * stripe_rows + row);
            let max_y = min_y + stripe_count * stripe_rows - 1;
            for (x, block) in blocks[..column_count].iter_mut().enumerate() {
                let dc_window = std::array::from_fn(|index| {
                    let neighbor_x = (x + index % 5).saturating_sub(2).min(column_count - 1);
                    let neighbor_y = (y + index / 5).saturating_sub(2).clamp(min_y, max_y);
                    self.dc_values[neighbor_y * stride + neighbor_x]
                });
                for estimator in &self.estimators {
                    let coefficient = &mut get_coefficients(block)[estimator.zigzag_index];
                    if estimator.zigzag_index == 0 || *coefficient == 0 {
                        *coefficient = estimator.estimate_coefficient(&dc_window);
                    }
                }
            }
        }
    }
}
