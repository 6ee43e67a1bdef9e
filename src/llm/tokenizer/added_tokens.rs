//! Finds the tokens that are matched by spelling, before the model's algorithm runs.

use std::ops::Range;

use crate::Result;

#[derive(Clone, Debug, Default)]
pub(super) struct AddedToken {
    pub spelling: String,
    pub id: u32,
    pub is_special: bool,
    /// Whether the token absorbs the whitespace before it.
    pub strips_left: bool,
    /// Whether the token absorbs the whitespace after it.
    pub strips_right: bool,
    /// Whether the token matches only between word boundaries.
    pub is_single_word: bool,
}

impl AddedToken {
    /// Whether message content must not produce this token. Some models, such as DeepSeek and Gemma, do not flag their
    /// role markers as special.
    pub fn is_markup(&self) -> bool {
        let spelling = self.spelling.as_str();
        self.is_special
            || ["<|", "<｜"].iter().any(|prefix| spelling.starts_with(prefix))
            || ["|>", "_of_turn>"].iter().any(|suffix| spelling.ends_with(suffix))
    }
}

pub(super) enum Segment<'a> {
    Token(u32),
    /// Non-empty text, and its byte offset in the input.
    Text(&'a str, usize),
}

/// Decides whether the occurrence of a token at a byte range is recognized.
pub(super) type TokenFilter<'a> = &'a dyn Fn(&AddedToken, Range<usize>) -> bool;

pub(super) struct AddedTokens {
    /// Sorted by spelling, so the tokens with a common prefix are contiguous.
    tokens: Vec<AddedToken>,
    is_first_byte: [bool; 256],
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>) -> Self {
        tokens.retain(|token| !token.spelling.is_empty());
        tokens.sort_unstable_by(|a, b| a.spelling.cmp(&b.spelling));
        tokens.dedup_by(|a, b| a.spelling == b.spelling);
        let mut is_first_byte = [false; 256];
        for token in &tokens {
            is_first_byte[token.spelling.as_bytes()[0] as usize] = true;
        }
        Self { tokens, is_first_byte }
    }

    /// Returns the longest accepted token that `text` starts with, and the tokens that start with all of `text`.
    pub fn match_prefix(
        &self,
        text: &[u8],
        is_accepted: impl Fn(&AddedToken) -> bool,
    ) -> (Option<&AddedToken>, &[AddedToken]) {
        let mut candidates = &self.tokens[..];
        let mut longest = None;
        for (depth, byte) in text.iter().enumerate() {
            let start = candidates.partition_point(|token| token.spelling.as_bytes().get(depth) < Some(byte));
            let end = candidates.partition_point(|token| token.spelling.as_bytes().get(depth) <= Some(byte));
            candidates = &candidates[start..end];
            match candidates.first() {
                None => break,
                Some(token) if token.spelling.len() == depth + 1 && is_accepted(token) => longest = Some(token),
                Some(_) => {}
            }
        }
        (longest, candidates)
    }

    /// Splits `text` at the leftmost longest tokens that `filter` accepts, and passes each segment to `emit`.
    pub fn split(&self, text: &str, filter: TokenFilter, emit: &mut dyn FnMut(Segment) -> Result<()>) -> Result<()> {
        let is_word_character = |character: char| character.is_alphanumeric() || character == '_';
        let bytes = text.as_bytes();
        let mut text_start = 0;
        let mut offset = 0;
        while let Some(distance) = bytes[offset..].iter().position(|&byte| self.is_first_byte[byte as usize]) {
            offset += distance;
            let is_accepted = |token: &AddedToken| {
                let end = offset + token.spelling.len();
                let is_in_word =
                    || text[..offset].ends_with(is_word_character) || text[end..].starts_with(is_word_character);
                filter(token, offset..end) && !(token.is_single_word && is_in_word())
            };
            let Some(token) = self.match_prefix(&bytes[offset..], is_accepted).0 else {
                offset += 1;
                continue;
            };
            let preceding = &text[text_start..offset];
            let preceding = if token.strips_left { preceding.trim_end() } else { preceding };
            if !preceding.is_empty() {
                emit(Segment::Text(preceding, text_start))?;
            }
            emit(Segment::Token(token.id))?;
            offset += token.spelling.len();
            if token.strips_right {
                offset = text.len() - text[offset..].trim_start().len();
            }
            text_start = offset;
        }
        if text_start < text.len() { emit(Segment::Text(&text[text_start..], text_start)) } else { Ok(()) }
    }
}
