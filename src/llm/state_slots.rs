//! Tracks which prefix of the cached tokens each slot of the recurrent states represents.
//!
//! A recurrent state cannot be truncated. A step therefore reads one slot and writes another, which also leaves the state
//! intact if the step does not finish. A snapshot is a slot that later steps avoid, so taking one copies nothing.

use super::token_pieces::TokenPieces;

/// Two slots that steps alternate between, and three snapshots.
pub const SLOT_COUNT: usize = 5;
/// A chat template's generation prompt has at most this many tokens.
const MAX_GENERATION_PROMPT_LENGTH: usize = 32;
/// Appending to a text may change how this many of its last tokens are encoded.
const UNSTABLE_TOKEN_COUNT: usize = 4;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The number of tokens that the state represents, or 0 if the slot is free.
    length: usize,
    /// For a snapshot, the number of steps before the latest request to keep it. It is 0 in any other slot.
    snapshot_step: u64,
}

/// The slots of one decoder.
#[derive(Default)]
pub struct StateSlots {
    slots: [Slot; SLOT_COUNT],
    step_count: u64,
}

impl StateSlots {
    /// Returns the largest number of tokens up to `length` that a slot represents, or 0.
    pub fn find_resumable_length(&self, length: usize) -> usize {
        self.slots.iter().filter(|slot| slot.length <= length).fold(0, |max, slot| slot.length.max(max))
    }

    fn find_slot(&self, length: usize) -> usize {
        self.slots.iter().position(|slot| slot.length == length).expect("the length is resumable")
    }

    /// Returns the source slot and the target slot of a step for the tokens from `position` to `end`. Until the step
    /// has finished, the caller passes no length above `position` to [`Self::find_resumable_length`].
    pub fn begin_step(&mut self, position: usize, end: usize) -> [usize; 2] {
        self.slots.iter_mut().filter(|slot| slot.length > position).for_each(|slot| *slot = Slot::default());
        self.step_count += 1;
        let source = self.find_slot(position);
        let candidates = (0..SLOT_COUNT).filter(|&index| index != source);
        let target = candidates.min_by_key(|&index| (self.slots[index].snapshot_step, self.slots[index].length));
        let target = target.expect("there are several slots");
        self.slots[target] = Slot { length: end, snapshot_step: 0 };
        [source, target]
    }

    /// Makes the slot that represents `length` tokens, if there is one, the most recently used snapshot.
    pub fn keep_snapshot(&mut self, length: usize) {
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.length == length) {
            slot.snapshot_step = self.step_count;
        }
    }
}

/// Returns in ascending order the lengths of the prefixes of `prompt` that a later prompt is likely to share: its first
/// message, the `shared_length` tokens that it shares with the previous request, and all but its last few tokens.
pub fn list_snapshot_lengths(prompt: &[u32], shared_length: usize, pieces: &TokenPieces) -> [usize; 3] {
    let mut message_ends = (1..prompt.len()).filter(|&end| pieces.is_end_of_generation(prompt[end - 1]));
    let last_length = message_ends.next_back().filter(|end| prompt.len() - end <= MAX_GENERATION_PROMPT_LENGTH);
    let last_length = last_length.unwrap_or(prompt.len().saturating_sub(UNSTABLE_TOKEN_COUNT));
    let first_length = message_ends.next().unwrap_or(0);
    // A snapshot costs a step, which a few more reused tokens would not repay.
    let is_distinct = shared_length.abs_diff(first_length) > UNSTABLE_TOKEN_COUNT
        && shared_length + UNSTABLE_TOKEN_COUNT < last_length;
    let shared_length = if is_distinct { shared_length } else { 0 };
    [first_length.min(shared_length), first_length.max(shared_length), last_length]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_reads_the_state_of_exactly_the_retained_tokens() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut slots = StateSlots::default();
        // The tokens that each slot's state was computed from.
        let mut contents: [Vec<u32>; SLOT_COUNT] = Default::default();
        let mut tokens = Vec::new();
        for _ in 0..2000 {
            let length = if random.u8(..4) == 0 { random.usize(..=tokens.len()) } else { tokens.len() };
            tokens.truncate(slots.find_resumable_length(length));
            let chunk = vec![random.u32(..); random.usize(1..4)];
            let [source, target] = slots.begin_step(tokens.len(), tokens.len() + chunk.len());
            assert!(source != target && (tokens.is_empty() || contents[source] == tokens));
            contents[target].clear();
            let is_aborted = random.u8(..5) == 0;
            if !is_aborted {
                tokens.extend(chunk);
                contents[target] = tokens.clone();
                if random.u8(..3) == 0 {
                    slots.keep_snapshot(tokens.len());
                }
            }
        }
    }

    #[test]
    fn the_latest_three_snapshots_outlast_any_number_of_steps() {
        let mut slots = StateSlots::default();
        for position in 0..100 {
            slots.begin_step(position, position + 1);
            if [10, 20, 30, 40].contains(&(position + 1)) {
                slots.keep_snapshot(position + 1);
            }
        }
        assert_eq!([99, 98, 39, 29, 19].map(|length| slots.find_resumable_length(length)), [99, 40, 30, 20, 0]);
    }
}
