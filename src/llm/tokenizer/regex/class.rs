//! Sets of characters.

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

/// Each general category, with its abbreviation.
const CATEGORIES: [(&str, GeneralCategory); 30] = {
    use GeneralCategory::*;
    [
        ("Lu", UppercaseLetter),
        ("Ll", LowercaseLetter),
        ("Lt", TitlecaseLetter),
        ("Lm", ModifierLetter),
        ("Lo", OtherLetter),
        ("Mn", NonspacingMark),
        ("Mc", SpacingMark),
        ("Me", EnclosingMark),
        ("Nd", DecimalNumber),
        ("Nl", LetterNumber),
        ("No", OtherNumber),
        ("Pc", ConnectorPunctuation),
        ("Pd", DashPunctuation),
        ("Ps", OpenPunctuation),
        ("Pe", ClosePunctuation),
        ("Pi", InitialPunctuation),
        ("Pf", FinalPunctuation),
        ("Po", OtherPunctuation),
        ("Sm", MathSymbol),
        ("Sc", CurrencySymbol),
        ("Sk", ModifierSymbol),
        ("So", OtherSymbol),
        ("Zs", SpaceSeparator),
        ("Zl", LineSeparator),
        ("Zp", ParagraphSeparator),
        ("Cc", Control),
        ("Cf", Format),
        ("Cs", Surrogate),
        ("Co", PrivateUse),
        ("Cn", Unassigned),
    ]
};

/// Returns one bit for each general category whose abbreviation starts with `name`.
pub(super) fn get_category_mask(name: &str) -> u32 {
    let categories = CATEGORIES.iter().filter(|(abbreviation, _)| !name.is_empty() && abbreviation.starts_with(name));
    categories.fold(0, |mask, &(_, category)| mask | 1 << category as u32)
}

/// The union of ranges, general categories and whitespace, or its complement.
#[derive(Clone, Default)]
pub(super) struct CharacterSet {
    pub ranges: Vec<(char, char)>,
    pub category_mask: u32,
    pub has_whitespace: bool,
    pub has_non_whitespace: bool,
    pub is_negated: bool,
    pub ignores_case: bool,
}

impl CharacterSet {
    pub fn from_character(character: char) -> Self {
        Self { ranges: vec![(character, character)], ..Self::default() }
    }

    fn contains(&self, character: char) -> bool {
        let is_in_ranges = |character| self.ranges.iter().any(|&(first, last)| (first..=last).contains(&character));
        let is_member = is_in_ranges(character)
            || (self.ignores_case
                && (is_in_ranges(character.to_ascii_lowercase()) || is_in_ranges(character.to_ascii_uppercase())))
            || if character.is_whitespace() { self.has_whitespace } else { self.has_non_whitespace }
            || (self.category_mask != 0 && self.category_mask >> character.general_category() as u32 & 1 == 1);
        is_member != self.is_negated
    }
}

/// A [`CharacterSet`] with a lookup table for ASCII.
#[derive(Clone)]
pub(super) struct Class {
    set: CharacterSet,
    pub ascii_table: [bool; 128],
}

impl Class {
    pub fn new(set: CharacterSet) -> Self {
        Self { ascii_table: std::array::from_fn(|code| set.contains(code as u8 as char)), set }
    }

    /// Returns the offset after the character at `offset`, if it is a member.
    #[inline(always)]
    pub fn match_character(&self, text: &str, offset: usize) -> Option<usize> {
        match self.ascii_table.get(*text.as_bytes().get(offset)? as usize) {
            Some(is_member) => is_member.then_some(offset + 1),
            None => self.match_non_ascii(text, offset),
        }
    }

    fn match_non_ascii(&self, text: &str, offset: usize) -> Option<usize> {
        let character = text[offset..].chars().next()?;
        self.set.contains(character).then_some(offset + character.len_utf8())
    }
}
