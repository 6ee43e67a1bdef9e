//! The Unicode normalization forms. The wasm module calls `String.prototype.normalize`, because its own tables would
//! be a sixth of its size.

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

/// The length after which a chunk ends at the next boundary, and the distance within which one must occur. JavaScript
/// engines reorder a run of combining marks in quadratic time, so a longer run is normalized in parts.
const CHUNK_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum UnicodeForm {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
}

/// Whether no form combines or reorders `character` with the characters before it.
fn is_boundary(character: char) -> bool {
    match character as u32 {
        0..0x300 => true,
        // Letters that compose with a preceding one: Hangul jamo, halfwidth voicing marks, and Kirat Rai vowels.
        0x1160..=0x11FF | 0x3131..=0x318E | 0xFF9E..=0xFFDC | 0x16D67..=0x16D68 => false,
        _ => character.general_category_group() != GeneralCategoryGroup::Mark,
    }
}

impl UnicodeForm {
    #[cfg(all(target_arch = "wasm32", feature = "bindings"))]
    fn normalize_chunk(self, chunk: &str, output: &mut String) {
        let name = ["NFC", "NFD", "NFKC", "NFKD"][self as usize];
        output.push_str(&String::from(js_sys::JsString::from(chunk).normalize(name)));
    }

    #[cfg(not(all(target_arch = "wasm32", feature = "bindings")))]
    fn normalize_chunk(self, chunk: &str, output: &mut String) {
        use unicode_normalization::UnicodeNormalization;
        match self {
            Self::Nfc => output.extend(chunk.nfc()),
            Self::Nfd => output.extend(chunk.nfd()),
            Self::Nfkc => output.extend(chunk.nfkc()),
            Self::Nfkd => output.extend(chunk.nfkd()),
        }
    }

    /// Appends the normalized `text` to `output`. ASCII is copied, except for a character that a mark may combine with.
    pub fn normalize_text(self, text: &str, output: &mut String) {
        let mut remainder = text;
        while let Some(index) = remainder.bytes().position(|byte| !byte.is_ascii()) {
            let min_end = remainder.ceil_char_boundary(index + CHUNK_BYTES);
            let max_end = remainder.ceil_char_boundary(min_end + CHUNK_BYTES);
            let end = remainder[min_end..max_end].find(is_boundary).map_or(max_end, |offset| min_end + offset);
            let last_index = remainder[..end].bytes().rposition(|byte| !byte.is_ascii()).unwrap_or(index);
            let (ascii, chunk) = remainder[..=last_index].split_at(index.saturating_sub(1));
            output.push_str(ascii);
            self.normalize_chunk(chunk, output);
            remainder = &remainder[last_index + 1..];
        }
        output.push_str(remainder);
    }
}

#[cfg(test)]
mod tests {
    use unicode_normalization::UnicodeNormalization;
    use unicode_normalization::char::{canonical_combining_class, decompose_canonical};

    use super::*;

    #[test]
    fn a_boundary_never_continues_a_composition_or_a_run_of_marks() {
        let characters = || ('\0'..'\u{20000}').filter(|character| character.is_alphanumeric());
        let mut continuations = std::collections::HashSet::new();
        for character in characters() {
            let mut parts = Vec::new();
            decompose_canonical(character, |part| parts.push(part));
            if parts.iter().copied().nfc().eq([character]) {
                continuations.extend(parts.into_iter().skip(1));
            }
        }
        for character in characters().filter(|&character| is_boundary(character)) {
            let first = character.nfkd().next().unwrap();
            assert!(canonical_combining_class(first) == 0 && !continuations.contains(&first), "{character:?}");
        }
    }

    #[test]
    fn chunks_give_the_same_result_as_the_whole_text() {
        let alphabet: Vec<char> = "ae é\u{301}\u{323}ﬁ한\u{1100}\u{1161}\u{11A8}ｶﾞ日".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let text: String = (0..random.usize(..4000)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            for form in [UnicodeForm::Nfc, UnicodeForm::Nfd, UnicodeForm::Nfkc, UnicodeForm::Nfkd] {
                let (mut actual, mut expected) = (String::new(), String::new());
                form.normalize_text(&text, &mut actual);
                form.normalize_chunk(&text, &mut expected);
                assert_eq!(actual, expected);
            }
        }
    }
}
