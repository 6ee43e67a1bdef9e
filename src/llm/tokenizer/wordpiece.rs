//! WordPiece: the greedy longest-match algorithm of BERT.

use super::vocabulary::Vocabulary;

pub(super) struct WordPiece {
    /// The prefix of a token that starts a word: `▁` in GGUF, and empty in `tokenizer.json`.
    pub word_prefix: String,
    /// The prefix of the other tokens: empty in GGUF, and usually `##` in `tokenizer.json`.
    pub continuation_prefix: String,
    /// A word of more characters is unknown.
    pub max_word_length: usize,
    pub unknown_id: Option<u32>,
}

impl WordPiece {
    /// Appends the tokens of `word`, or the unknown token if any part of it has no token.
    pub fn encode_word(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        let word_start = ids.len();
        if word.chars().count() > self.max_word_length || self.match_tokens(vocabulary, word, ids).is_none() {
            ids.truncate(word_start);
            ids.extend(self.unknown_id);
        }
    }

    fn match_tokens(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) -> Option<()> {
        let mut candidate = Vec::new();
        let mut prefix = &self.word_prefix;
        let mut remainder = word;
        while !remainder.is_empty() {
            let window = &remainder[..remainder.floor_char_boundary(vocabulary.max_token_bytes)];
            candidate.clear();
            candidate.extend_from_slice(prefix.as_bytes());
            candidate.extend_from_slice(window.as_bytes());
            let mut lengths = (1..=window.len()).rev().filter(|&length| window.is_char_boundary(length));
            let (id, length) = lengths
                .find_map(|length| Some((vocabulary.find_text_token(&candidate[..prefix.len() + length])?, length)))?;
            ids.push(id);
            remainder = &remainder[length..];
            prefix = &self.continuation_prefix;
        }
        Some(())
    }
}
