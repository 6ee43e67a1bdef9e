//! The log-probabilities of a sampled token and of its alternatives.

use std::f32::consts::LOG2_E;

use wide::f32x4;

use super::request::TokenLogprob;
use super::token_pieces::TokenPieces;
use crate::tensor::math::VectorMath;
use crate::tensor::simd::F32x4Ext;

/// The maximum number of alternatives for each token.
pub const MAX_TOP_LOGPROBS: usize = 1024;

/// The number of logits that one vectorized comparison or sum covers.
const BLOCK_LEN: usize = 64;

/// Returns the IDs of the `count` largest `logits`, in descending order of their logits. `count` is at least 1.
fn find_top_ids(logits: &[f32], count: usize) -> Vec<u32> {
    let mut top_ids: Vec<u32> = Vec::with_capacity(count + 1);
    let mut threshold = f32::NEG_INFINITY;
    for (first_id, block) in (0..).step_by(BLOCK_LEN).zip(logits.chunks(BLOCK_LEN)) {
        if !block.iter().fold(false, |has_candidate, &logit| has_candidate | (logit > threshold)) {
            continue;
        }
        for (id, &logit) in (first_id..).zip(block) {
            if logit > threshold {
                top_ids.insert(top_ids.partition_point(|&other| logits[other as usize] >= logit), id);
                top_ids.truncate(count);
                threshold = top_ids.get(count - 1).map_or(threshold, |&last_id| logits[last_id as usize]);
            }
        }
    }
    top_ids
}

/// Returns the sum of `exp(logit - max)` over `logits`.
fn sum_exponentials(logits: &[f32], max: f32) -> f64 {
    let (blocks, remainder) = logits.as_chunks::<BLOCK_LEN>();
    let mut last_block = [f32::NEG_INFINITY; BLOCK_LEN];
    last_block[..remainder.len()].copy_from_slice(remainder);
    let math = VectorMath::new();
    let mut total = 0.0;
    for block in blocks.iter().chain([&last_block]) {
        let mut sums = f32x4::ZERO;
        for vector in block.as_chunks::<4>().0 {
            sums += math.exp2_nonpositive((f32x4::load(vector) - max) * LOG2_E);
        }
        total += f64::from(sums.sum_lanes());
    }
    total
}

/// Describes `token` and the `top_count` most probable tokens, given the finite `logits` of their position.
pub fn compute_logprobs(logits: &[f32], token: u32, top_count: usize, pieces: &TokenPieces) -> TokenLogprob {
    let top_ids = find_top_ids(logits, top_count.max(1));
    let max = logits[top_ids[0] as usize];
    let log_sum = sum_exponentials(logits, max).ln() as f32;
    let describe_token = |token_id: u32| TokenLogprob {
        token_id,
        text: String::from_utf8_lossy(pieces.get_piece(token_id)).into(),
        logprob: logits[token_id as usize] - max - log_sum,
        top_logprobs: Vec::new(),
    };
    let top_logprobs = top_ids.into_iter().take(top_count).map(describe_token).collect();
    TokenLogprob { top_logprobs, ..describe_token(token) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_are_the_most_probable_tokens_in_order() {
        let logits = [0.1f32, 0.4, 0.2, 0.3].map(|probability| probability.ln() + 90.0);
        let result = compute_logprobs(&logits, 2, 2, &TokenPieces::default());
        let tokens = [&result, &result.top_logprobs[0], &result.top_logprobs[1]];
        assert_eq!(
            tokens.map(|token| (token.token_id, (token.logprob.exp() * 1e4).round())),
            [(2, 2e3), (1, 4e3), (3, 3e3)]
        );
        assert_eq!(result.top_logprobs.len(), 2);
        assert!(compute_logprobs(&logits, 2, 0, &TokenPieces::default()).top_logprobs.is_empty());
    }

    #[test]
    fn results_match_a_float64_softmax_and_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for (length, top_count) in [(1, 3), (63, 1), (64, 64), (1000, 20), (5001, 300)] {
            let logits: Vec<f32> = (0..length).map(|_| random.i32(-400..400) as f32 / 16.0).collect();
            let log_sum = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
            let mut expected_ids: Vec<usize> = (0..length).collect();
            expected_ids.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            let actual = compute_logprobs(&logits, 0, top_count, &TokenPieces::default()).top_logprobs;
            assert_eq!(actual.len(), top_count.min(length));
            for (actual, id) in actual.iter().zip(expected_ids) {
                assert_eq!(actual.token_id as usize, id);
                assert!((f64::from(actual.logprob) - (f64::from(logits[id]) - log_sum)).abs() < 1e-5);
            }
        }
    }
}
