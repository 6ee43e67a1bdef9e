//! Splits normalized text into the words that a model encodes independently.

use super::byte_level::encode_bytes;
use super::decoder::METASPACE;
use super::regex::Regex;
use super::vocabulary::Vocabulary;
use crate::Result;

pub(super) const GPT2_PATTERN: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
/// One punctuation character as BERT defines it, which includes the ASCII symbols.
pub(super) const PUNCTUATION_PATTERN: &str = r"[\p{P}$+<=>^`|~]";
const BERT_WORD_PATTERN: &str = r"[^\s\p{P}$+<=>^`|~]+|\S";

/// What a split does with each delimiter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SplitBehavior {
    Removed,
    Isolated,
    MergedWithPrevious,
    MergedWithNext,
    /// Isolates each run of delimiters.
    Contiguous,
}

pub(super) enum PreTokenizer {
    /// The delimiters are the matches of `pattern`, or the text between them if `is_inverted`.
    Split { pattern: Regex, behavior: SplitBehavior, is_inverted: bool },
    /// Prepends `prefix` to each word that lacks it, or only to the word that starts the input.
    AddPrefix { prefix: char, is_first_only: bool },
    /// Replaces each space with [`METASPACE`].
    EscapeSpaces,
    /// Maps each byte to a printable character.
    EncodeBytes,
    /// Splits before each [`METASPACE`], except after one of these sorted characters.
    SplitAtMetaspace(Vec<char>),
}

impl PreTokenizer {
    pub fn from_pattern(pattern: &str, behavior: SplitBehavior) -> Result<Self> {
        Ok(Self::Split { pattern: Regex::new(pattern)?, behavior, is_inverted: false })
    }

    /// Keeps only the matches of `pattern`.
    pub fn from_word_pattern(pattern: &str) -> Result<Self> {
        Ok(Self::Split { pattern: Regex::new(pattern)?, behavior: SplitBehavior::Removed, is_inverted: true })
    }

    pub fn create_bert() -> Result<Self> {
        Self::from_word_pattern(BERT_WORD_PATTERN)
    }

    /// Splits at the spaces that no token of `vocabulary` spans. This changes no result, but gives a SentencePiece
    /// model short words that can be cached.
    pub fn from_token_boundaries(vocabulary: &Vocabulary) -> Self {
        let mut joined_characters = std::collections::BinaryHeap::new();
        let lead_byte = METASPACE.encode_utf8(&mut [0; 4]).as_bytes()[0];
        for (_, spelling, _) in vocabulary.iter() {
            if spelling.iter().skip(1).any(|&byte| byte == lead_byte) {
                let text = String::from_utf8_lossy(spelling);
                let pairs = text.chars().zip(text.chars().skip(1));
                joined_characters.extend(pairs.filter(|pair| pair.1 == METASPACE).map(|pair| pair.0));
            }
        }
        let mut joined_characters = joined_characters.into_sorted_vec();
        joined_characters.dedup();
        Self::SplitAtMetaspace(joined_characters)
    }
}

/// Passes the words of `text` to `emit`. `is_first` is whether `text` starts the input, and `buffers` has one reusable
/// string for each stage.
pub(super) fn split_words(
    stages: &[PreTokenizer],
    buffers: &mut [String],
    text: &str,
    is_first: bool,
    emit: &mut dyn FnMut(&str),
) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let ([stage, stages @ ..], [buffer, buffers @ ..]) = (stages, buffers) else {
        emit(text);
        return Ok(());
    };
    let mut forward = |word: &str, offset: usize| split_words(stages, buffers, word, is_first && offset == 0, emit);
    buffer.clear();
    let mut word_start = 0;
    match stage {
        PreTokenizer::Split { pattern, behavior, is_inverted } => {
            let mut follows_delimiter = false;
            pattern.split(text, &mut |range, is_match| {
                let is_delimiter = is_match != *is_inverted;
                let continues_word = match behavior {
                    SplitBehavior::Removed | SplitBehavior::Isolated => false,
                    SplitBehavior::MergedWithPrevious => is_delimiter && !follows_delimiter,
                    SplitBehavior::MergedWithNext => !is_delimiter && follows_delimiter,
                    SplitBehavior::Contiguous => is_delimiter == follows_delimiter,
                };
                if !continues_word {
                    forward(&text[word_start..range.start], word_start)?;
                    let is_removed = is_delimiter && *behavior == SplitBehavior::Removed;
                    word_start = if is_removed { range.end } else { range.start };
                }
                follows_delimiter = is_delimiter;
                Ok(())
            })?;
        }
        PreTokenizer::SplitAtMetaspace(joined_characters) => {
            for (offset, _) in text.match_indices(METASPACE) {
                if text[..offset]
                    .chars()
                    .next_back()
                    .is_some_and(|last| joined_characters.binary_search(&last).is_err())
                {
                    forward(&text[word_start..offset], word_start)?;
                    word_start = offset;
                }
            }
        }
        &PreTokenizer::AddPrefix { prefix, is_first_only } => {
            if !text.starts_with(prefix) && (is_first || !is_first_only) {
                buffer.push(prefix);
                buffer.push_str(text);
                return forward(buffer, 0);
            }
        }
        PreTokenizer::EscapeSpaces => {
            buffer.extend(text.chars().map(|character| if character == ' ' { METASPACE } else { character }));
            return forward(buffer, 0);
        }
        PreTokenizer::EncodeBytes => {
            encode_bytes(text, buffer);
            return forward(buffer, 0);
        }
    }
    forward(&text[word_start..], word_start)
}
