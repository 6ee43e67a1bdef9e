//! Speculative decoding by prompt lookup: where the text repeats an earlier passage, the passage's continuation is a draft.
//!
//! A step samples after each draft token as it would have anyway, and keeps the results up to the first that differs
//! from the draft. The output therefore has the same distribution. Drafts depend only on tokens, never on time.
//!
//! Every generated token is compared with the token that a draft would have had, which measures acceptance rates at no
//! cost. A draft has the length that maximizes the expected number of tokens per unit of time at those rates.

use std::collections::HashMap;

use crate::runtime::Device;

/// The length of the suffix that is looked up.
const KEY_LENGTH: usize = 3;
const MAX_DRAFT_LENGTH: usize = 31;
/// The acceptance rate is estimated separately for matches of 1, 2, 3 to 4, 5 to 8, and more tokens.
const PRIOR_ACCEPTANCE_RATES: [f32; 5] = [0.5, 0.6, 0.6, 0.75, 0.85];
/// Longer matches have the same acceptance rate.
const LONG_MATCH_LENGTH: usize = 9;
/// The weight of the prior, in observations.
const PRIOR_WEIGHT: f32 = 3.0;
/// The weight of all earlier observations is limited to this, so that the estimate follows a change of task.
const MAX_HISTORY_WEIGHT: f32 = 64.0;
/// Matches are compared up to this length.
const MAX_MATCH_LENGTH: usize = 32;
/// After an edit, the copy is expected to resume within this many tokens of the source passage.
const RESUME_WINDOW: usize = 8;
/// The expected speedup below which a step has no draft. It covers the error of the cost model.
const MIN_EXPECTED_SPEEDUP: f32 = 1.1;
/// The share of a step's time that each step may lose to rejected drafts, beyond what accepted drafts have saved.
const LOSS_ALLOWANCE: f32 = 0.01;
/// A new completion has the credit for a draft of this length.
const INITIAL_DRAFT_LENGTH: usize = 3;

/// The time that a draft adds to a step, as a share of a step of one token.
#[derive(Clone, Copy)]
struct DraftCost {
    per_step: f32,
    per_token: f32,
    /// The number of tokens in a step with a draft must be a multiple of this.
    step_alignment: usize,
}

impl DraftCost {
    /// Measured with 4-bit and 8-bit weights. The matmul unpacks the weights once, and multiplies 4 rows at a time.
    const CPU: Self = DraftCost { per_step: 0.8, per_token: 0.4, step_alignment: 4 };
    /// An estimate. A draft interrupts the pipelined steps.
    const GPU: Self = DraftCost { per_step: 0.5, per_token: 0.2, step_alignment: 1 };

    fn get_added_time(self, draft_length: usize) -> f32 {
        if draft_length == 0 { 0.0 } else { self.per_step + draft_length as f32 * self.per_token }
    }
}

/// An earlier occurrence of the latest tokens.
#[derive(Clone, Copy)]
struct Match {
    /// The index of the token that followed it.
    end: usize,
    length: usize,
}

impl Match {
    /// Compares the tokens before `end` with the last ones of `tokens`.
    fn measure(tokens: &[u32], end: usize) -> Self {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        Match { end, length: pairs.take(MAX_MATCH_LENGTH).take_while(|(earlier, later)| earlier == later).count() }
    }
}

/// A running mean of whether the token after a match was the next one.
#[derive(Clone, Copy)]
struct AcceptanceRate {
    mean: f32,
    weight: f32,
}

fn get_rate_index(match_length: usize) -> usize {
    match_length.min(LONG_MATCH_LENGTH).next_power_of_two().ilog2() as usize
}

/// The drafting state of one completion.
pub struct Drafter {
    /// For each sequence of [`KEY_LENGTH`] tokens, the end of its latest occurrence before `indexed_end`.
    end_by_key: HashMap<[u32; KEY_LENGTH], usize>,
    indexed_end: usize,
    /// The number of tokens that `best_match` is for, or 0 before the first draft.
    observed_length: usize,
    best_match: Option<Match>,
    /// The lengths of the source passage and of the text where a long match last failed.
    latest_edit: Option<(usize, usize)>,
    acceptance_rates: [AcceptanceRate; PRIOR_ACCEPTANCE_RATES.len()],
    cost: DraftCost,
    /// The time that drafts may still lose, in steps.
    credit: f32,
}

impl Drafter {
    /// Creates the state for a model on `device`.
    pub fn new(device: Device) -> Self {
        let cost = if device == Device::Cpu { DraftCost::CPU } else { DraftCost::GPU };
        Drafter {
            end_by_key: HashMap::new(),
            indexed_end: KEY_LENGTH,
            observed_length: 0,
            best_match: None,
            latest_edit: None,
            acceptance_rates: PRIOR_ACCEPTANCE_RATES.map(|mean| AcceptanceRate { mean, weight: PRIOR_WEIGHT }),
            cost,
            credit: cost.get_added_time(INITIAL_DRAFT_LENGTH),
        }
    }

    /// Updates the acceptance rates and `best_match` for the last of `tokens`.
    fn observe_token(&mut self, tokens: &[u32]) {
        let mut continued_end = None;
        if let Some(Match { end, length }) = self.best_match {
            let is_accepted = tokens.last() == Some(&tokens[end]);
            let rate = &mut self.acceptance_rates[get_rate_index(length)];
            rate.weight = MAX_HISTORY_WEIGHT.min(rate.weight + 1.0);
            rate.mean += (f32::from(is_accepted) - rate.mean) / rate.weight;
            if is_accepted {
                continued_end = Some(end + 1);
            } else if length >= LONG_MATCH_LENGTH {
                self.latest_edit = Some((end, tokens.len()));
            }
        }
        for end in self.indexed_end..tokens.len() {
            self.end_by_key.insert(*tokens[..end].last_chunk().expect("`end` is at least the key's length"), end);
        }
        self.indexed_end = self.indexed_end.max(tokens.len());
        let latest_end = tokens.last_chunk().and_then(|key| self.end_by_key.get(key)).copied();
        let resumed_ends = match self.latest_edit {
            Some((source_end, length)) if tokens.len() - length < RESUME_WINDOW => {
                source_end + 1..tokens.len().min(source_end + 1 + RESUME_WINDOW)
            }
            _ => 0..0,
        };
        // Of equally long matches, the last one is chosen.
        let ends = latest_end.into_iter().chain(resumed_ends.rev()).chain(continued_end);
        let matches = ends.map(|end| Match::measure(tokens, end)).filter(|candidate| candidate.length > 0);
        self.best_match = matches.max_by_key(|candidate| candidate.length);
    }

    /// Returns the affordable length up to `max_length` that is expected to be fastest after a match of `match_length` tokens.
    fn choose_draft_length(&self, match_length: usize, max_length: usize) -> usize {
        let mut best_length = 0;
        let mut best_speedup = MIN_EXPECTED_SPEEDUP;
        let mut probability = 1.0;
        let mut expected_count = 1.0;
        for length in (1..=max_length).take_while(|&length| self.cost.get_added_time(length) <= self.credit) {
            probability *= self.acceptance_rates[get_rate_index(match_length + length - 1)].mean;
            expected_count += probability;
            let speedup = expected_count / (1.0 + self.cost.get_added_time(length));
            if (length + 1).is_multiple_of(self.cost.step_alignment) && speedup > best_speedup {
                (best_length, best_speedup) = (length, speedup);
            }
        }
        best_length
    }

    /// Appends at most `max_length` draft tokens to `draft`. `tokens` is the prompt and the completion so far.
    pub fn append_draft(&mut self, tokens: &[u32], max_length: usize, draft: &mut Vec<u32>) {
        self.credit += LOSS_ALLOWANCE;
        let first_length = if self.observed_length == 0 { tokens.len() } else { self.observed_length + 1 };
        (first_length..=tokens.len()).for_each(|length| self.observe_token(&tokens[..length]));
        self.observed_length = tokens.len();
        let Some(Match { end, length }) = self.best_match else { return };
        let draft_length = self.choose_draft_length(length, max_length.min(MAX_DRAFT_LENGTH));
        draft.extend(tokens[end..].iter().cycle().take(draft_length));
    }

    /// Records that the model agreed with the first `accepted_count` of `draft_length` tokens.
    pub fn record_result(&mut self, draft_length: usize, accepted_count: usize) {
        self.credit += accepted_count as f32 - self.cost.get_added_time(draft_length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the time to generate `text[prompt_length..]` relative to plain decoding, by the drafter's cost model.
    fn simulate_relative_time(text: &[u32], prompt_length: usize) -> f32 {
        let mut drafter = Drafter::new(Device::Cpu);
        let mut length = prompt_length;
        let mut time = 0.0;
        while length < text.len() {
            let mut draft = Vec::new();
            drafter.append_draft(&text[..length], text.len() - length - 1, &mut draft);
            let accepted_count = draft.iter().zip(&text[length..]).take_while(|(guess, token)| guess == token).count();
            drafter.record_result(draft.len(), accepted_count);
            time += 1.0 + drafter.cost.get_added_time(draft.len());
            length += accepted_count + 1;
        }
        time / (text.len() - prompt_length) as f32
    }

    #[test]
    fn a_copy_is_drafted() {
        let passage: Vec<u32> = (0..300).collect();
        assert!(simulate_relative_time(&passage.repeat(2), 300) < 0.55);
    }

    #[test]
    fn misleading_matches_lose_under_three_percent() {
        let mut random = fastrand::Rng::with_seed(5);
        let text: Vec<u32> = (0..1000).map(|_| random.u32(..6)).collect();
        assert!(simulate_relative_time(&text, 800) < 1.03);
    }

    #[test]
    fn a_copy_resumes_after_substitutions_insertions_and_deletions() {
        let passage: Vec<u32> = (0..600).collect();
        let edit_token = |&token: &u32| match token % 120 {
            39 => vec![1000 + token],
            79 => vec![1000 + token, 2000 + token, token],
            119 => vec![],
            _ => vec![token],
        };
        let text: Vec<u32> = passage.iter().copied().chain(passage.iter().flat_map(edit_token)).collect();
        assert!(simulate_relative_time(&text, 600) < 0.7);
    }
}
