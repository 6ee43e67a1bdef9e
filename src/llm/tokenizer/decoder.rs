//! Converts the spellings of a vocabulary to the bytes that they stand for.

use super::byte_level::decode_bytes;
use super::vocabulary::{TokenType, Vocabulary};
use crate::llm::token_pieces::{TokenFlags, TokenPieces};

/// SentencePiece's replacement for a space.
pub(super) const METASPACE: char = '▁';

/// The WordPiece tokens that attach to the preceding word.
const ATTACHED_PREFIXES: [&str; 9] = [".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"];

pub(super) enum Decoder {
    ByteLevel,
    /// Replaces [`METASPACE`] with a space.
    Metaspace,
    /// See the fields of [`super::wordpiece::WordPiece`].
    WordPiece {
        word_prefix: String,
        continuation_prefix: String,
        attaches_punctuation: bool,
    },
}

/// Parses a spelling of the form `<0xNN>`.
pub(super) fn parse_byte_token(spelling: &[u8]) -> Option<u8> {
    let digits = spelling.strip_prefix(b"<0x")?.strip_suffix(b">").filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

impl Decoder {
    /// Appends the bytes of a token to `piece`. Returns `None` if they are its spelling.
    fn decode_token(&self, spelling: &[u8], token_type: TokenType, piece: &mut Vec<u8>) -> Option<()> {
        match (self, token_type) {
            (_, TokenType::Unused) => {}
            (_, TokenType::Byte) => piece.push(parse_byte_token(spelling)?),
            (Self::WordPiece { word_prefix, continuation_prefix, attaches_punctuation }, _) => {
                let text = str::from_utf8(spelling).ok()?;
                let word = match token_type {
                    TokenType::Normal if !continuation_prefix.is_empty() && text.starts_with(continuation_prefix) => {
                        None
                    }
                    TokenType::Normal => text.strip_prefix(word_prefix),
                    _ => Some(text),
                };
                let is_attached = |word: &str| ATTACHED_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
                if word.is_some_and(|word| !(*attaches_punctuation && is_attached(word))) {
                    piece.push(b' ');
                }
                piece.extend_from_slice(word.or(text.strip_prefix(continuation_prefix))?.as_bytes());
            }
            (Self::ByteLevel, TokenType::Normal) => decode_bytes(spelling, piece)?,
            (Self::ByteLevel, _) | (_, TokenType::Special) => return None,
            (Self::Metaspace, _) => {
                let mut remainder = spelling;
                while let Some((&byte, tail)) = remainder.split_first() {
                    let after_space = remainder.strip_prefix("▁".as_bytes());
                    piece.push(if after_space.is_some() { b' ' } else { byte });
                    remainder = after_space.unwrap_or(tail);
                }
            }
        }
        Some(())
    }

    /// Decodes every token. The tokens in `end_ids` end generation.
    pub fn create_pieces(&self, vocabulary: &Vocabulary, end_ids: &[u32], strips_leading_space: bool) -> TokenPieces {
        let mut is_end = vec![false; vocabulary.len()];
        for &id in end_ids {
            if let Some(flag) = is_end.get_mut(id as usize) {
                *flag = true;
            }
        }
        let mut pieces = TokenPieces::new(strips_leading_space);
        let mut buffer = Vec::new();
        for (id, spelling, token_type) in vocabulary.iter() {
            buffer.clear();
            let piece = if self.decode_token(spelling, token_type, &mut buffer).is_some() { &buffer } else { spelling };
            let is_special = token_type == TokenType::Special;
            pieces.push(piece, TokenFlags { is_special, is_end_of_generation: is_end[id as usize] });
        }
        pieces
    }
}
