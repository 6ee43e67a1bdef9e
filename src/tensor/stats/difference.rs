//! The comparison of two tensors.

use super::lanes::{LANES, for_each_in_lanes};

/// The distance of a tensor from a reference. The error metrics cover the pairs in which both values are finite.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// The number of pairs of values.
    pub count: u64,
    /// The number of pairs that differ. NaN equals NaN.
    pub unequal: u64,
    /// The number of pairs that differ and contain a NaN or an infinity.
    pub non_finite: u64,
    /// The maximum absolute difference.
    pub max_error: f64,
    /// The mean absolute difference.
    pub mean_error: f64,
    /// The root mean square of the difference.
    pub rms_error: f64,
    /// The L2 norm of the difference, divided by that of the reference.
    pub relative_error: f64,
    /// The cosine similarity. It is 1 if the tensors are equal, and 0 if only one is all zeros.
    pub cosine: f64,
}

/// Accumulates a [`Comparison`] over chunks of pairs.
#[derive(Clone, Debug, Default)]
pub struct ComparisonAccumulator {
    count: u64,
    non_finite_count: u64,
    unequal_non_finite_count: u64,
    sums: LaneSums,
}

#[derive(Clone, Copy, Debug, Default)]
struct LaneSums {
    unequal_count: [u64; LANES],
    max_error: [f64; LANES],
    absolute_error: [f64; LANES],
    squared_error: [f64; LANES],
    squared_reference: [f64; LANES],
    squared_other: [f64; LANES],
    dot_product: [f64; LANES],
}

impl LaneSums {
    fn with_pairs(mut self, reference: &[f64], other: &[f64]) -> Self {
        for_each_in_lanes([reference, other], |lane, [a, b]| {
            let error = (a - b).abs();
            self.unequal_count[lane] += u64::from(a != b);
            self.max_error[lane] = if self.max_error[lane] < error { error } else { self.max_error[lane] };
            self.absolute_error[lane] += error;
            self.squared_error[lane] += error * error;
            self.squared_reference[lane] += a * a;
            self.squared_other[lane] += b * b;
            self.dot_product[lane] += a * b;
        });
        self
    }
}

impl ComparisonAccumulator {
    /// Adds a chunk of pairs. `reference` and `other` must have the same length.
    pub fn add(&mut self, reference: &[f64], other: &[f64]) {
        self.count += reference.len() as u64;
        let sums = self.sums.with_pairs(reference, other);
        if sums.absolute_error.iter().all(|sum| sum.is_finite()) {
            self.sums = sums;
            return;
        }
        let mut finite_reference = Vec::new();
        let mut finite_other = Vec::new();
        for (&a, &b) in reference.iter().zip(other) {
            if a.is_finite() && b.is_finite() {
                finite_reference.push(a);
                finite_other.push(b);
            } else {
                self.non_finite_count += 1;
                self.unequal_non_finite_count += u64::from(a != b && !(a.is_nan() && b.is_nan()));
            }
        }
        self.sums = self.sums.with_pairs(&finite_reference, &finite_other);
    }

    /// Counts the pairs of packed 64-bit `integers` that differ although their `rounded` values, which were passed to
    /// [`Self::add`], are equal.
    pub fn add_rounded_mismatches(&mut self, integers: [&[u8]; 2], rounded: [&[f64]; 2]) {
        let mismatches = integers[0].chunks(8).zip(integers[1].chunks(8)).map(|(a, b)| a != b);
        let pairs = mismatches.zip(rounded[0].iter().zip(rounded[1]));
        self.sums.unequal_count[0] += pairs.filter(|&(is_mismatch, (a, b))| is_mismatch && a == b).count() as u64;
    }

    /// The comparison of all pairs added so far.
    pub fn comparison(&self) -> Comparison {
        let sum = |lanes: [f64; LANES]| lanes.iter().sum::<f64>();
        let sums = self.sums;
        let finite_count = (self.count - self.non_finite_count).max(1) as f64;
        let unequal_count = sums.unequal_count.iter().sum::<u64>();
        let norm_product = sum(sums.squared_reference).sqrt() * sum(sums.squared_other).sqrt();
        Comparison {
            count: self.count,
            unequal: unequal_count + self.unequal_non_finite_count,
            non_finite: self.unequal_non_finite_count,
            max_error: sums.max_error.into_iter().fold(0.0, f64::max),
            mean_error: sum(sums.absolute_error) / finite_count,
            rms_error: (sum(sums.squared_error) / finite_count).sqrt(),
            relative_error: if unequal_count == 0 {
                0.0
            } else {
                (sum(sums.squared_error) / sum(sums.squared_reference)).sqrt()
            },
            cosine: match (unequal_count, norm_product) {
                (0, _) => 1.0,
                (_, 0.0) => 0.0,
                _ => (sum(sums.dot_product) / norm_product).clamp(-1.0, 1.0),
            },
        }
    }
}
