//! SentencePiece's unigram model: the segmentation with the highest total score, by the Viterbi algorithm.

use super::vocabulary::{TokenType, Vocabulary};

/// SentencePiece scores an unknown character this far below the least likely token.
const UNKNOWN_PENALTY: f64 = 10.0;
const UNKNOWN: u32 = u32::MAX;

pub(super) struct Unigram {
    scores: Vec<f32>,
    unknown_score: f64,
    unknown_id: Option<u32>,
    has_byte_fallback: bool,
}

/// The last token of the best segmentation of a prefix.
#[derive(Clone, Copy)]
struct PathEnd {
    score: f64,
    id: u32,
    length: u32,
}

impl Unigram {
    /// `scores` has one item for each token of `vocabulary`.
    pub fn new(vocabulary: &Vocabulary, scores: Vec<f32>, unknown_id: Option<u32>, has_byte_fallback: bool) -> Self {
        let normal_scores = scores.iter().zip(&vocabulary.types).filter(|(_, kind)| **kind == TokenType::Normal);
        let min_score = normal_scores.fold(f32::MAX, |min, (&score, _)| min.min(score));
        Self { scores, unknown_score: f64::from(min_score) - UNKNOWN_PENALTY, unknown_id, has_byte_fallback }
    }

    fn find_best_paths(&self, vocabulary: &Vocabulary, word: &str) -> Vec<PathEnd> {
        let mut paths = vec![PathEnd { score: 0.0, id: UNKNOWN, length: 0 }; word.len() + 1];
        for (start, first) in word.char_indices() {
            for (offset, character) in word[start..].char_indices() {
                let length = offset + character.len_utf8();
                if length > vocabulary.max_token_bytes.max(first.len_utf8()) {
                    break;
                }
                let (id, token_score) = match vocabulary.find_text_token(&word.as_bytes()[start..start + length]) {
                    Some(id) => (id, self.scores[id as usize].into()),
                    None if offset == 0 => (UNKNOWN, self.unknown_score),
                    None => continue,
                };
                let score = paths[start].score + token_score;
                let best = &mut paths[start + length];
                if best.length == 0 || score > best.score {
                    *best = PathEnd { score, id, length: length as u32 };
                }
            }
        }
        paths
    }

    /// Appends the tokens of `word`. Consecutive unknown characters become one token.
    pub fn encode_word(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        let paths = self.find_best_paths(vocabulary, word);
        let word_start = ids.len();
        let mut end = word.len();
        while end > 0 {
            let PathEnd { id, length, .. } = paths[end];
            let start = end - length as usize;
            if id != UNKNOWN {
                ids.push(id);
            } else if self.has_byte_fallback {
                let bytes = word.as_bytes()[start..end].iter().rev();
                ids.extend(bytes.filter_map(|&byte| vocabulary.find_byte_token(byte).or(self.unknown_id)));
            } else if ids[word_start..].last().copied() != self.unknown_id {
                ids.extend(self.unknown_id);
            }
            end = start;
        }
        ids[word_start..].reverse();
    }
}
