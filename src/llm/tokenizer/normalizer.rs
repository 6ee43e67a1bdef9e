//! The transformations of text that precede pre-tokenization.

use std::borrow::Cow;

use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::charsmap::CharsMap;
use super::regex::Regex;
use super::unicode_form::UnicodeForm;
use crate::{Result, ensure};

/// Bounds the output of a sequence of normalizers. NFKC expands one character by a factor of 11.
const MAX_EXPANSION_FACTOR: usize = 16;

pub(super) enum Normalizer {
    Unicode(UnicodeForm),
    Lowercase,
    /// Removes nonspacing marks, or all marks.
    RemoveMarks {
        is_nonspacing_only: bool,
    },
    /// Removes control characters, and replaces whitespace with spaces.
    CleanText,
    /// Surrounds each CJK ideograph with spaces.
    PadIdeographs,
    Strip {
        left: bool,
        right: bool,
    },
    /// Prepends a string to non-empty text.
    Prepend(String),
    Replace(Regex, String),
    CharsMap(CharsMap),
}

/// Whether BERT treats `character` as a CJK ideograph.
fn is_ideograph(character: char) -> bool {
    matches!(
        character as u32,
        0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF
            | 0x20000..=0x2A6DF | 0x2A700..=0x2B81F | 0x2B920..=0x2CEAF | 0x2F800..=0x2FA1F
    )
}

fn clean_character(character: char) -> Option<char> {
    match character {
        ' '..='~' => Some(character),
        '\t' | '\n' | '\r' => Some(' '),
        _ if character == '\u{FFFD}' || character.general_category_group() == GeneralCategoryGroup::Other => None,
        _ => Some(if character.is_whitespace() { ' ' } else { character }),
    }
}

fn is_mark(character: char, is_nonspacing_only: bool) -> bool {
    match is_nonspacing_only {
        _ if character.is_ascii() => false,
        true => character.general_category() == GeneralCategory::NonspacingMark,
        false => character.general_category_group() == GeneralCategoryGroup::Mark,
    }
}

impl Normalizer {
    /// The stages of BERT's normalizer.
    pub fn list_bert_stages(cleans: bool, pads_ideographs: bool, strips_accents: bool, lowercases: bool) -> Vec<Self> {
        let stages = [
            (cleans, Self::CleanText),
            (pads_ideographs, Self::PadIdeographs),
            (strips_accents, Self::Unicode(UnicodeForm::Nfd)),
            (strips_accents, Self::RemoveMarks { is_nonspacing_only: true }),
            (lowercases, Self::Lowercase),
        ];
        stages.into_iter().filter_map(|(is_enabled, stage)| is_enabled.then_some(stage)).collect()
    }

    /// Appends the result to `output`. It may stop early once `output` is longer than `max_bytes`.
    fn apply(&self, text: &str, max_bytes: usize, output: &mut String) -> Result<()> {
        match self {
            Self::Unicode(form) => form.normalize_text(text, output),
            Self::Lowercase => text.chars().for_each(|character| match character.is_ascii() {
                true => output.push(character.to_ascii_lowercase()),
                false => output.extend(character.to_lowercase()),
            }),
            &Self::RemoveMarks { is_nonspacing_only } => {
                output.extend(text.chars().filter(|&character| !is_mark(character, is_nonspacing_only)));
            }
            Self::CleanText => output.extend(text.chars().filter_map(clean_character)),
            Self::PadIdeographs => text.chars().for_each(|character| match is_ideograph(character) {
                true => output.extend([' ', character, ' ']),
                false => output.push(character),
            }),
            &Self::Strip { left, right } => {
                let text = if left { text.trim_start() } else { text };
                output.push_str(if right { text.trim_end() } else { text });
            }
            Self::Prepend(_) if text.is_empty() => {}
            Self::Prepend(prefix) => output.extend([prefix, text]),
            Self::Replace(pattern, replacement) => pattern.split(text, &mut |range, is_match| {
                if output.len() <= max_bytes {
                    output.push_str(if is_match { replacement } else { &text[range] });
                }
                Ok(())
            })?,
            Self::CharsMap(map) => {
                let mut remainder = text;
                while !remainder.is_empty() && output.len() <= max_bytes {
                    let character = &remainder[..remainder.ceil_char_boundary(1)];
                    let (length, replacement) = map.match_prefix(remainder).unwrap_or((character.len(), character));
                    output.push_str(replacement);
                    remainder = &remainder[length..];
                }
            }
        }
        Ok(())
    }
}

/// Applies `normalizers` in order.
pub(super) fn normalize_text<'a>(normalizers: &[Normalizer], text: &'a str) -> Result<Cow<'a, str>> {
    let max_bytes = (text.len() + 16).saturating_mul(MAX_EXPANSION_FACTOR);
    let mut normalized = Cow::Borrowed(text);
    for normalizer in normalizers {
        let mut output = String::with_capacity(normalized.len());
        normalizer.apply(&normalized, max_bytes, &mut output)?;
        ensure!(
            output.len() <= max_bytes,
            LimitExceeded,
            "the normalizer expands {} bytes of text to more than {max_bytes}",
            text.len()
        );
        normalized = Cow::Owned(output);
    }
    Ok(normalized)
}
