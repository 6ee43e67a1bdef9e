//! Keeps generated numbers within what a float64 represents.
//!
//! A grammar compares decimal text exactly, so it accepts `1e999`, and `0.99999999999999999` as less than 1. A program
//! that parses them gets infinity and 1.

use llguidance::toktrie::SimpleVob;

use super::vocabulary::{ConstraintVocabulary, is_number_byte};

const MAX_INTEGER_DIGITS: usize = 21;
/// Decimal numbers with at most this many significant digits have different float64 values.
const MAX_SIGNIFICANT_DIGITS: usize = 15;
const MAX_FRACTION_DIGITS: usize = 30;
const MAX_EXPONENT_DIGITS: usize = 2;

/// Whether the start of a JSON number has too many digits in one of its parts.
fn exceeds_limits(number: &[u8]) -> bool {
    let mut parts = number.splitn(2, |byte| matches!(byte, b'e' | b'E'));
    let mantissa = parts.next().unwrap_or(&[]);
    let count_digits = |text: &[u8]| text.iter().filter(|byte| byte.is_ascii_digit()).count();
    let fraction_digits = mantissa.iter().position(|&byte| byte == b'.').map(|offset| mantissa.len() - offset - 1);
    let first_significant = mantissa.iter().position(|byte| matches!(byte, b'1'..=b'9')).unwrap_or(mantissa.len());
    let significant_digits = count_digits(&mantissa[first_significant..]);
    count_digits(parts.next().unwrap_or(&[])) > MAX_EXPONENT_DIGITS
        || match fraction_digits {
            None => significant_digits > MAX_INTEGER_DIGITS,
            // A point needs at least one digit after it.
            Some(count) => {
                count > MAX_FRACTION_DIGITS || significant_digits + usize::from(count == 0) > MAX_SIGNIFICANT_DIGITS
            }
        }
}

/// Removes from `mask` the tokens that would give too many digits to a number at the end of `text`, unless the grammar
/// allows no other token.
pub fn limit_number(mask: &mut SimpleVob, text: &[u8], vocabulary: &ConstraintVocabulary) {
    let start = text.iter().rposition(|&byte| !is_number_byte(byte)).map_or(0, |offset| offset + 1);
    let starts_value = text[..start].last().is_none_or(|byte| b" \t\n:[,=".contains(byte));
    if !starts_value || !matches!(text.get(start), Some(b'0'..=b'9' | b'-')) {
        return;
    }
    let trie = vocabulary.trie();
    let is_in_string = trie.token_id(b"x").is_some_and(|token| mask.is_allowed(token));
    if is_in_string {
        return;
    }
    let mut limited = mask.clone();
    let mut number = text[start..].to_vec();
    for &token in vocabulary.numeric_tokens.iter().filter(|&&token| mask.is_allowed(token)) {
        number.truncate(text.len() - start);
        number.extend(trie.token(token).iter().take_while(|&&byte| is_number_byte(byte)));
        limited.set(token as usize, !exceeds_limits(&number));
    }
    if !limited.is_zero() {
        *mask = limited;
    }
}
