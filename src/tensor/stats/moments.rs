//! The range, mean and standard deviation of values, and the counts of special values.

use super::lanes::{LANES, for_each_in_lanes};

/// Summary statistics of a tensor. `min`, `max`, `mean` and `std` cover the finite values, and are NaN without any.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct Stats {
    /// The number of values.
    pub count: u64,
    /// The number of NaN values.
    pub nans: u64,
    /// The number of infinite values, of either sign.
    pub infinities: u64,
    /// The number of zeros, of either sign.
    pub zeros: u64,
    /// The minimum.
    pub min: f64,
    /// The maximum.
    pub max: f64,
    /// The arithmetic mean.
    pub mean: f64,
    /// The population standard deviation.
    pub std: f64,
}

/// Accumulates [`Stats`] over chunks of values.
#[derive(Clone, Debug, Default)]
pub struct StatsAccumulator {
    finite_count: u64,
    nan_count: u64,
    infinity_count: u64,
    zero_count: u64,
    range: Option<(f64, f64)>,
    mean: f64,
    /// The sum of squared deviations from `mean`.
    squared_deviations: f64,
}

impl StatsAccumulator {
    /// Adds a chunk of values.
    pub fn add(&mut self, chunk: &[f64]) {
        let mut values = chunk;
        let mut summary = ChunkSummary::new(values);
        let finite_values: Vec<f64>;
        // Values are classified individually only if the chunk has a NaN or an infinity, or its sum overflows.
        if !summary.sum.is_finite() {
            finite_values = values.iter().copied().filter(|value| value.is_finite()).collect();
            let nan_count = values.iter().filter(|value| value.is_nan()).count();
            self.nan_count += nan_count as u64;
            self.infinity_count += (values.len() - finite_values.len() - nan_count) as u64;
            values = &finite_values;
            summary = ChunkSummary::new(values);
        }
        if values.is_empty() {
            return;
        }
        let count = values.len() as f64;
        let mean =
            if summary.sum.is_finite() { summary.sum / count } else { values.iter().map(|value| value / count).sum() };
        let mean = mean.max(summary.min).min(summary.max);
        let mut squared_deviations = [0.0; LANES];
        for_each_in_lanes([values], |lane, [value]| squared_deviations[lane] += (value - mean) * (value - mean));

        // Chan's parallel update, which stays accurate when the mean is far from zero.
        let previous_count = self.finite_count as f64;
        let delta = mean - self.mean;
        let weight = count / (previous_count + count);
        self.squared_deviations += squared_deviations.iter().sum::<f64>() + delta * previous_count * weight * delta;
        self.mean += delta * weight;
        self.finite_count += values.len() as u64;
        self.zero_count += summary.zero_count;
        let (min, max) = self.range.unwrap_or((summary.min, summary.max));
        self.range = Some((min.min(summary.min), max.max(summary.max)));
    }

    /// The statistics of all values added so far.
    pub fn stats(&self) -> Stats {
        let (min, max) = self.range.unwrap_or((f64::NAN, f64::NAN));
        Stats {
            count: self.finite_count + self.nan_count + self.infinity_count,
            nans: self.nan_count,
            infinities: self.infinity_count,
            zeros: self.zero_count,
            min,
            max,
            mean: if self.finite_count == 0 { f64::NAN } else { self.mean },
            std: (self.squared_deviations / self.finite_count as f64).sqrt(),
        }
    }
}

struct ChunkSummary {
    sum: f64,
    min: f64,
    max: f64,
    zero_count: u64,
}

impl ChunkSummary {
    fn new(values: &[f64]) -> Self {
        let mut sums = [0.0; LANES];
        let mut zero_counts = [0; LANES];
        let mut minima = [f64::INFINITY; LANES];
        let mut maxima = [f64::NEG_INFINITY; LANES];
        for_each_in_lanes([values], |lane, [value]| {
            sums[lane] += value;
            zero_counts[lane] += u64::from(value == 0.0);
            minima[lane] = if value < minima[lane] { value } else { minima[lane] };
            maxima[lane] = if maxima[lane] < value { value } else { maxima[lane] };
        });
        Self {
            sum: sums.iter().sum(),
            min: minima.into_iter().fold(f64::INFINITY, f64::min),
            max: maxima.into_iter().fold(f64::NEG_INFINITY, f64::max),
            zero_count: zero_counts.iter().sum(),
        }
    }
}
