//! A histogram with bins of equal width.

use crate::{Result, ensure};

const MAX_BINS: usize = 1 << 20;

/// Counts values in bins of equal width. A bin includes its lower edge, and the last bin also its upper edge.
#[derive(Clone, Debug)]
pub struct Histogram {
    min: f64,
    max: f64,
    counts: Vec<u64>,
}

impl Histogram {
    /// Creates `bin_count` empty bins that span `min` to `max`.
    pub fn new(bin_count: usize, min: f64, max: f64) -> Result<Self> {
        ensure!(
            (1..=MAX_BINS).contains(&bin_count),
            InvalidArgument,
            "bins must be from 1 to {MAX_BINS}, got {bin_count}"
        );
        ensure!(
            min.is_finite() && max.is_finite() && min <= max,
            InvalidArgument,
            "the histogram range must be finite with min <= max, got [{min}, {max}]"
        );
        Ok(Self { min, max, counts: vec![0; bin_count] })
    }

    /// Adds a chunk of values. Those outside the range are ignored.
    pub fn add(&mut self, values: &[f64]) {
        let bin_count = self.counts.len();
        // Halving keeps the width of any range finite.
        let half_min = self.min / 2.0;
        let half_width = self.max / 2.0 - half_min;
        for &value in values {
            if value >= self.min && value <= self.max {
                let bin = ((value / 2.0 - half_min) / half_width * bin_count as f64) as usize;
                self.counts[bin.min(bin_count - 1)] += 1;
            }
        }
    }

    /// The count in each bin.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }
}
