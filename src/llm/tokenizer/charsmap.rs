//! SentencePiece's precompiled normalization rules: a darts-clone double-array trie, followed by the replacements.

use crate::{Result, error};

/// Bounds the trie walk, which a corrupt array could make cyclic, and the length of a replacement.
const MAX_RULE_BYTES: usize = 256;

pub(super) struct CharsMap {
    units: Vec<u32>,
    /// NUL-terminated strings.
    replacements: String,
}

impl CharsMap {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parse_sections = || {
            let (trie_length, remainder) = bytes.split_first_chunk()?;
            let (trie, replacements) = remainder.split_at_checked(u32::from_le_bytes(*trie_length) as usize)?;
            let units = trie.as_chunks().0.iter().map(|unit| u32::from_le_bytes(*unit)).collect();
            let replacements = str::from_utf8(replacements).ok()?;
            let is_bounded = replacements.split('\0').all(|replacement| replacement.len() <= MAX_RULE_BYTES);
            is_bounded.then(|| Self { units, replacements: replacements.into() })
        };
        parse_sections().ok_or_else(|| error!(CorruptFile, "precompiled_charsmap ({} bytes) is corrupt", bytes.len()))
    }

    /// Returns the length of the longest prefix of `text` that has a rule, and its replacement.
    pub fn match_prefix(&self, text: &str) -> Option<(usize, &str)> {
        let get_offset = |unit: u32| ((unit >> 10) << ((unit & 0x200) >> 6)) as usize;
        let mut index = get_offset(*self.units.first()?);
        let mut longest = None;
        for (length, byte) in (1..=MAX_RULE_BYTES).zip(text.bytes()) {
            index ^= byte as usize;
            let Some(&unit) = self.units.get(index).filter(|&unit| byte != 0 && unit & 0x8000_00FF == u32::from(byte))
            else {
                break;
            };
            index ^= get_offset(unit);
            if unit & 0x100 != 0 && text.is_char_boundary(length) {
                longest = Some((length, self.units.get(index)? & 0x7FFF_FFFF));
            }
        }
        let (length, offset) = longest?;
        Some((length, self.replacements.get(offset as usize..)?.split('\0').next()?))
    }
}
