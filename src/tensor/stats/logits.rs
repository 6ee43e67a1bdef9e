//! The comparison of two language models' logits: perplexity, KL divergence and top-token agreement.

use wide::f32x4;

use crate::tensor::math::VectorMath;
use crate::{Result, ensure};

/// A mean over positions, or a function of one.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// The value on the compared positions.
    pub value: f64,
    /// Its standard error, with the positions taken as independent samples.
    pub standard_error: f64,
}

/// The predictions of two models at one position.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct PositionComparison {
    /// The reference's log-probability of the target token.
    pub reference_logprob: f64,
    /// The other model's log-probability of the target token.
    pub other_logprob: f64,
    /// `KL(reference ‖ other)`, in nats.
    pub kl_divergence: f64,
    /// The reference's most probable token.
    pub reference_top_id: u32,
    /// The other model's most probable token.
    pub other_top_id: u32,
}

/// The distance of a model's predictions from those of a reference.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct LogitsComparison {
    /// The exponential of the reference's mean negative log-probability of the targets.
    pub reference_perplexity: Estimate,
    /// The same for the other model.
    pub other_perplexity: Estimate,
    /// `otherPerplexity / referencePerplexity`. Its error is that of the paired differences.
    pub perplexity_ratio: Estimate,
    /// The mean of `KL(reference ‖ other)`, in nats.
    pub kl_divergence: Estimate,
    /// The largest KL divergence at any position.
    pub max_kl_divergence: f64,
    /// The fraction of the positions at which both models have the same most probable token.
    pub top_token_agreement: Estimate,
    /// The result for each position, in order.
    pub positions: Vec<PositionComparison>,
}

/// Returns the index of the first maximum of `logits`, which may be `-inf` but not all of them.
fn find_top_id(name: &str, logits: &[f32]) -> Result<usize> {
    let mut top_id = 0;
    let mut max = f32::NEG_INFINITY;
    for (id, &logit) in logits.iter().enumerate() {
        let is_valid = logit < f32::INFINITY;
        ensure!(is_valid, InvalidArgument, "the logit of token {id} in `{name}` is NaN or +Infinity");
        if logit > max {
            (top_id, max) = (id, logit);
        }
    }
    ensure!(max.is_finite(), InvalidArgument, "a row of `{name}` has no finite logit");
    Ok(top_id)
}

/// Returns `exp(logit - max)` for up to four `logits`, padded with zeros.
fn compute_weights(logits: &[f32], max: f32) -> [f32; 4] {
    let lanes = std::array::from_fn(|lane| logits.get(lane).copied().unwrap_or(f32::NEG_INFINITY));
    VectorMath::new().exp(f32x4::from_array(lanes) - max).to_array()
}

impl PositionComparison {
    /// Compares two rows of logits of equal length, for a position whose next token is `target_id`.
    pub fn new(reference: &[f32], other: &[f32], target_id: usize) -> Result<Self> {
        let length = reference.len();
        ensure!(other.len() == length, ShapeMismatch, "expected {length} logits in `other`, got {}", other.len());
        ensure!(target_id < length, InvalidArgument, "expected `targetIds` below {length}, got {target_id}");
        let reference_top_id = find_top_id("reference", reference)?;
        let other_top_id = find_top_id("other", other)?;
        let reference_max = reference[reference_top_id];
        let other_max = other[other_top_id];
        let max_difference = f64::from(reference_max) - f64::from(other_max);

        let mut reference_sum = 0.0;
        let mut other_sum = 0.0;
        let mut weighted_difference = 0.0;
        for (reference, other) in reference.chunks(4).zip(other.chunks(4)) {
            let reference_weights = compute_weights(reference, reference_max);
            let other_weights = compute_weights(other, other_max);
            for (lane, (&reference_logit, &other_logit)) in reference.iter().zip(other).enumerate() {
                let weight = f64::from(reference_weights[lane]);
                reference_sum += weight;
                other_sum += f64::from(other_weights[lane]);
                // A token with the probability 0 contributes nothing, even if the difference is not finite.
                if weight > 0.0 {
                    let difference = f64::from(reference_logit) - f64::from(other_logit);
                    weighted_difference += weight * (difference - max_difference);
                }
            }
        }
        Ok(Self {
            reference_logprob: f64::from(reference[target_id]) - f64::from(reference_max) - reference_sum.ln(),
            other_logprob: f64::from(other[target_id]) - f64::from(other_max) - other_sum.ln(),
            kl_divergence: (weighted_difference / reference_sum + (other_sum / reference_sum).ln()).max(0.0),
            reference_top_id: reference_top_id as u32,
            other_top_id: other_top_id as u32,
        })
    }
}

impl Estimate {
    fn from_mean(positions: &[PositionComparison], get_sample: fn(&PositionComparison) -> f64) -> Self {
        let count = positions.len() as f64;
        let mean = positions.iter().map(get_sample).sum::<f64>() / count;
        let squared_deviation: f64 = positions.iter().map(|position| (get_sample(position) - mean).powi(2)).sum();
        Self { value: mean, standard_error: (squared_deviation / count / (count - 1.0).max(1.0)).sqrt() }
    }

    /// Propagates the error to first order.
    fn exp(self) -> Self {
        let value = self.value.exp();
        Self { value, standard_error: value * self.standard_error }
    }
}

impl LogitsComparison {
    /// Summarizes `positions`. Without any, the estimates are NaN.
    pub fn new(positions: Vec<PositionComparison>) -> Self {
        let estimate_mean = |get_sample| Estimate::from_mean(&positions, get_sample);
        Self {
            reference_perplexity: estimate_mean(|position| -position.reference_logprob).exp(),
            other_perplexity: estimate_mean(|position| -position.other_logprob).exp(),
            perplexity_ratio: estimate_mean(|position| position.reference_logprob - position.other_logprob).exp(),
            kl_divergence: estimate_mean(|position| position.kl_divergence),
            max_kl_divergence: positions.iter().map(|position| position.kl_divergence).fold(0.0, f64::max),
            top_token_agreement: estimate_mean(|position| (position.reference_top_id == position.other_top_id).into()),
            positions,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_log_softmax(logits: &[f32]) -> Vec<f64> {
        let log_sum = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        logits.iter().map(|&logit| f64::from(logit) - log_sum).collect()
    }

    #[test]
    fn a_position_matches_a_float64_softmax() {
        let mut random = fastrand::Rng::with_seed(1);
        for (length, noise) in [(1, 1.0), (3, 5.0), (64, 0.01), (1001, 0.3), (50_000, 2.0)] {
            let reference: Vec<f32> = (0..length).map(|_| 100.0 + 30.0 * random.f32()).collect();
            let other: Vec<f32> = reference.iter().map(|logit| logit - 200.0 + noise * random.f32()).collect();
            let target_id = random.usize(..length);
            let actual = PositionComparison::new(&reference, &other, target_id).unwrap();
            let [p, q] = [&reference, &other].map(|logits| compute_log_softmax(logits));
            let expected_divergence: f64 = p.iter().zip(&q).map(|(p, q)| p.exp() * (p - q)).sum();
            assert!((actual.kl_divergence - expected_divergence).abs() < 1e-6, "{actual:?}");
            assert!((actual.reference_logprob - p[target_id]).abs() < 1e-6);
            assert!((actual.other_logprob - q[target_id]).abs() < 1e-6);
            assert!(p.iter().all(|&logprob| logprob <= p[actual.reference_top_id as usize]));
            assert!(q.iter().all(|&logprob| logprob <= q[actual.other_top_id as usize]));
        }
    }

    #[test]
    fn masked_tokens_count_only_if_the_reference_allows_them() {
        let masked = [0.0, f32::NEG_INFINITY];
        let get_divergence = |reference, other| PositionComparison::new(reference, other, 0).unwrap().kl_divergence;
        assert_eq!(get_divergence(&masked, &masked), 0.0);
        assert!((get_divergence(&masked, &[1.0, 1.0]) - 2f64.ln()).abs() < 1e-6);
        assert_eq!(get_divergence(&[1.0, 1.0], &masked), f64::INFINITY);
        for invalid in [[f32::NAN, 0.0], [0.0, f32::INFINITY], [f32::NEG_INFINITY; 2]] {
            assert!(PositionComparison::new(&masked, &invalid, 0).is_err());
        }
    }
}
