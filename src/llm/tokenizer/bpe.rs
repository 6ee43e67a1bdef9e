//! Byte-pair encoding, with merges that are ordered by rank or by SentencePiece scores.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::string_table::{StringList, StringTable};
use super::vocabulary::Vocabulary;
use crate::{Result, error};

const NO_MERGE: u32 = u32::MAX;
const WINDOW_BYTES: usize = 4096;

/// Collects merges in rank order. A merge is keyed by its concatenated text and the length of its left side, so
/// loading needs no vocabulary lookups.
#[derive(Default)]
pub(super) struct MergeList {
    strings: StringList,
    left_lengths: Vec<u32>,
}

impl MergeList {
    pub fn with_capacity(count: usize, byte_count: usize) -> Self {
        Self { strings: StringList::with_capacity(count, byte_count), left_lengths: Vec::with_capacity(count) }
    }

    pub fn push_pair(&mut self, left: &[u8], right: &[u8]) {
        self.strings.push(&[left, right]);
        self.left_lengths.push(left.len() as u32);
    }

    /// Appends a merge whose sides are separated by a space.
    pub fn push_joined(&mut self, merge: &[u8]) -> Result<()> {
        let Some(index) = merge.iter().skip(1).position(|&byte| byte == b' ') else {
            let rank = self.strings.len();
            return Err(error!(CorruptFile, "merge {rank} is not two tokens separated by a space"));
        };
        self.push_pair(&merge[..=index], &merge[index + 2..]);
        Ok(())
    }

    pub fn into_order(self) -> Result<MergeOrder> {
        StringTable::new(self.strings, self.left_lengths, "merges").map(MergeOrder::Ranks)
    }
}

pub(super) enum MergeOrder {
    /// The listed pairs merge, lowest index first.
    Ranks(StringTable),
    /// Any pair that spells a token merges, highest score first.
    Scores(Vec<f32>),
}

/// Selects the words that are looked up in the vocabulary before any merge.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WordLookup {
    Never,
    Newlines,
    Always,
}

pub(super) struct Bpe {
    pub order: MergeOrder,
    pub word_lookup: WordLookup,
    pub has_byte_fallback: bool,
    pub unknown_id: Option<u32>,
    /// Whether consecutive unknown characters become one token.
    pub fuses_unknown: bool,
}

/// A node of a linked list, stored at the index of its first byte in the word.
#[derive(Clone, Copy)]
struct Symbol {
    previous: u32,
    end: u32,
    /// The priority of the merge with the next symbol. A queue entry with another priority is stale.
    priority: u32,
}

/// Buffers that are reused between words.
#[derive(Default)]
pub(super) struct BpeScratch {
    symbols: Vec<Symbol>,
    /// Each entry has a priority in its high half and a symbol's offset in its low half.
    queue: BinaryHeap<Reverse<u64>>,
}

impl Bpe {
    /// Returns the priority, lowest first, of merging the first `left_length` bytes of `pair` with the others.
    fn get_priority(&self, vocabulary: &Vocabulary, pair: &[u8], left_length: usize) -> Option<u32> {
        match &self.order {
            MergeOrder::Ranks(merges) => merges.find(pair, left_length as u32),
            MergeOrder::Scores(scores) => {
                // Maps floats in descending order to integers in ascending order. Adding 0 turns -0 into 0.
                let bits = (scores[vocabulary.find_text_token(pair)? as usize] + 0.0).to_bits();
                Some(if bits >> 31 == 1 { bits } else { !bits & (u32::MAX >> 1) })
            }
        }
    }

    /// Appends the tokens of `word`. The time is linear, or O(n log n) if a merge depends on distant text.
    pub fn encode_word(&self, vocabulary: &Vocabulary, word: &str, scratch: &mut BpeScratch, ids: &mut Vec<u32>) {
        let bytes = word.as_bytes();
        let is_looked_up = match self.word_lookup {
            WordLookup::Never => false,
            WordLookup::Newlines => bytes.iter().all(|&byte| byte == b'\n'),
            WordLookup::Always => true,
        };
        if is_looked_up && let Some(id) = vocabulary.find_text_token(bytes) {
            return ids.push(id);
        }
        let word_start = ids.len();
        if !self.encode_windows(vocabulary, word, WINDOW_BYTES, scratch, ids) {
            ids.truncate(word_start);
            self.encode_windows(vocabulary, word, word.len(), scratch, ids);
        }
    }

    /// Encodes `word` in overlapping windows, which keeps the queue small. Returns `false` if the result may differ
    /// from that of a single window.
    ///
    /// A sequence of symbols is the encoding of its text if each adjacent pair is the encoding of its own text, so only
    /// the pairs at which two windows join need a check.
    pub fn encode_windows(
        &self,
        vocabulary: &Vocabulary,
        word: &str,
        window_bytes: usize,
        scratch: &mut BpeScratch,
        ids: &mut Vec<u32>,
    ) -> bool {
        let word_start = ids.len();
        let mut offset = 0;
        let mut previous_offset = 0;
        while offset < word.len() {
            let window = &word[offset..word.floor_char_boundary(offset + window_bytes)];
            // The end of a window is encoded again, with the text that follows it.
            let kept_bytes =
                if offset + window.len() == word.len() { window.len() } else { window.len() - window.len() / 8 };
            self.merge_symbols(vocabulary, window, scratch);
            let joined_pair = &word[previous_offset..offset + scratch.symbols[0].end as usize];
            let left_length = offset - previous_offset;
            let mut start = 0;
            while start < kept_bytes {
                let text = &window[start..scratch.symbols[start].end as usize];
                match vocabulary.find_text_token(text.as_bytes()) {
                    Some(id) => ids.push(id),
                    None => {
                        text.chars().for_each(|character| self.encode_character(vocabulary, character, word_start, ids))
                    }
                }
                previous_offset = offset;
                offset += text.len();
                start += text.len();
            }
            if left_length > 0 {
                self.merge_symbols(vocabulary, joined_pair, scratch);
                if scratch.symbols[0].end as usize != left_length
                    || (scratch.symbols[left_length].end as usize) < joined_pair.len()
                {
                    return false;
                }
            }
        }
        true
    }

    fn merge_symbols(&self, vocabulary: &Vocabulary, word: &str, BpeScratch { symbols, queue }: &mut BpeScratch) {
        symbols.clear();
        symbols.resize(word.len(), Symbol { previous: 0, end: 0, priority: NO_MERGE });
        let mut previous = 0;
        for (start, character) in word.char_indices() {
            symbols[start] = Symbol { previous, end: (start + character.len_utf8()) as u32, priority: NO_MERGE };
            previous = start as u32;
        }
        let update_priority = |symbols: &mut [Symbol], queue: &mut BinaryHeap<_>, start: usize| {
            let middle = symbols[start].end as usize;
            let pair = symbols.get(middle).map(|next| &word.as_bytes()[start..next.end as usize]);
            let priority =
                pair.and_then(|pair| self.get_priority(vocabulary, pair, middle - start)).unwrap_or(NO_MERGE);
            symbols[start].priority = priority;
            if priority != NO_MERGE {
                queue.push(Reverse(u64::from(priority) << 32 | start as u64));
            }
        };
        for (start, _) in word.char_indices() {
            update_priority(symbols, queue, start);
        }
        while let Some(Reverse(entry)) = queue.pop() {
            let start = entry as u32 as usize;
            let Symbol { previous, end: middle, priority } = symbols[start];
            if priority != (entry >> 32) as u32 {
                continue;
            }
            let end = symbols[middle as usize].end;
            symbols[middle as usize].priority = NO_MERGE;
            symbols[start].end = end;
            if let Some(next) = symbols.get_mut(end as usize) {
                next.previous = start as u32;
            }
            update_priority(symbols, queue, start);
            if start > 0 {
                update_priority(symbols, queue, previous as usize);
            }
        }
    }

    /// Encodes one character of a symbol that is not a token. The word's tokens start at `ids[word_start]`.
    fn encode_character(&self, vocabulary: &Vocabulary, character: char, word_start: usize, ids: &mut Vec<u32>) {
        let mut buffer = [0; 4];
        let bytes = character.encode_utf8(&mut buffer).as_bytes();
        let byte_ids = bytes.iter().map(|&byte| vocabulary.find_byte_token(byte));
        if let Some(id) = vocabulary.find_text_token(bytes) {
            ids.push(id);
        } else if self.has_byte_fallback && byte_ids.clone().all(|id| id.is_some()) {
            ids.extend(byte_ids.flatten());
        } else if !self.fuses_unknown || ids[word_start..].last().copied() != self.unknown_id {
            ids.extend(self.unknown_id);
        }
    }
}
