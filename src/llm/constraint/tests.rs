//! tests/llm/structured-output.test.mjs checks sampled output with an independent validator. These tests check exact texts.

use std::rc::Rc;

use super::{Constraint, ConstraintVocabulary};
use crate::llm::{ConstraintSpec, TokenFlags, TokenPieces};

const END_TOKEN: u32 = 256;
const OPEN_TOKEN: u32 = 257;

/// Whether `spec` allows `tokens` and then the end of generation. Token N is byte N for N below 256.
fn accepts_tokens(spec: ConstraintSpec, tokens: impl IntoIterator<Item = u32>) -> bool {
    let mut pieces = TokenPieces::new(false);
    (0..=255).for_each(|byte| pieces.push(&[byte], TokenFlags::default()));
    pieces.push(b"</s>", TokenFlags { is_special: true, is_end_of_generation: true });
    pieces.push(b"<think>", TokenFlags { is_special: true, is_end_of_generation: false });
    let mut constraint = Constraint::new(Rc::new(ConstraintVocabulary::new(&pieces).unwrap()), spec).unwrap();
    let mut previous_token = None;
    tokens.into_iter().chain([END_TOKEN]).all(|token| {
        let mask = constraint.compute_next_mask(previous_token.replace(token)).unwrap();
        mask[token as usize / 32] >> (token % 32) & 1 == 1
    })
}

fn check_texts(schema: &str, accepted: &[&str], rejected: &[&str]) {
    for text in accepted.iter().chain(rejected) {
        let is_accepted = accepts_tokens(ConstraintSpec::from_json_schema(schema), text.bytes().map(u32::from));
        assert_eq!(is_accepted, accepted.contains(text), "{text:?} for {schema}");
    }
}

#[test]
fn whitespace_is_bounded() {
    check_texts("true", &["[1, 2]", "{\n  \"a\": 1\n}", " 1"], &["[1,  2]", "[\n\n1]", "1\n\n", "   1"]);
}

#[test]
fn numbers_keep_their_value_as_float64() {
    check_texts("true", &["6.02e23", "9007199254740991", "\"1e999\"", "\"a 1e999\""], &["1e999", "[1e-400]"]);
    check_texts(r#"{"type":"number","exclusiveMaximum":1}"#, &["0.999999999999999"], &["0.99999999999999999"]);
    check_texts(r#"{"const":3.141592653589793}"#, &["3.141592653589793"], &[]);
}

#[test]
fn patterns_have_the_meaning_of_ecmascript() {
    check_texts(r#"{"pattern":"^a.b$"}"#, &["\"aéb\""], &[r#""a\rb""#, "\"a\u{2028}b\""]);
    check_texts(r#"{"pattern":"^\\S\\s$"}"#, &["\"\u{85}\u{feff}\""], &["\"\u{feff} \"", "\"a\u{85}\""]);
    check_texts(r#"{"pattern":"^[a&&b[]\\d$"}"#, &["\"&1\"", "\"[1\""], &["\"a٣\""]);
}

#[test]
fn dates_and_times_exist() {
    let accepted = ["\"2024-02-29\"", "\"2000-02-29\"", "\"2023-12-31\"", "\"2023-02-28\""];
    check_texts(r#"{"format":"date"}"#, &accepted, &["\"2023-02-29\"", "\"1900-02-29\""]);
    check_texts(r#"{"format":"time"}"#, &["\"10:00:59Z\""], &["\"10:00:60Z\""]);
}

#[test]
fn an_additional_property_cannot_respell_a_declared_one() {
    let schema = r#"{"properties":{"a":{"type":"integer"}},"additionalProperties":true}"#;
    check_texts(schema, &[r#"{"a":1,"b":null}"#], &[r#"{"a":1,"\u0061":null}"#, r#"{"a":1,"a":null}"#]);
}

#[test]
fn objects_are_closed_unless_schemas_intersect() {
    check_texts(r#"{"properties":{"a":true}}"#, &[r#"{"a":1}"#], &[r#"{"a":1,"b":2}"#]);
    check_texts(r#"{"allOf":[{"properties":{"a":true}},{"properties":{"b":true}}]}"#, &[r#"{"a":1,"b":2}"#], &[]);
}

#[test]
fn reasoning_must_end_before_the_value() {
    let spec = ConstraintSpec {
        visible_tokens: vec![OPEN_TOKEN],
        reasoning_open_token: Some(OPEN_TOKEN),
        reasoning_close_marker: "</think>".into(),
        ..ConstraintSpec::from_json_schema(r#"{"type":"integer"}"#)
    };
    let accepts_text =
        |text: &str| accepts_tokens(spec.clone(), [OPEN_TOKEN].into_iter().chain(text.bytes().map(u32::from)));
    assert!(accepts_text("a </th </think>\n\n12"));
    assert!(!accepts_text("12") && !accepts_text("</think>") && !accepts_text("</think>a"));
}

#[test]
fn a_control_character_that_would_be_omitted_is_unsupported() {
    let get_error_code = |json| super::schema::prepare_schema("jsonSchema", json).err().map(|error| error.code);
    for json in [
        r#"{"const": "a\u0001b"}"#,
        r#"{"enum": ["a", {"b": ["\u007f"]}]}"#,
        r#"{"pattern": "^a\\u001Bb$"}"#,
        r#"{"pattern": "[a-z][\\x00]"}"#,
        r#"{"pattern": "a\\v"}"#,
        r#"{"patternProperties": {"\u0002": true}}"#,
    ] {
        assert_eq!(get_error_code(json), Some(crate::ErrorCode::Unsupported), "{json}");
    }
    for json in [
        r#"{"const": "a\n\t\r\b\f\u0085"}"#,
        r#"{"pattern": "^[\\x00-\\x7f]+[^\\u0000]\\x41$"}"#,
        r#"{"pattern": "\\\\x01"}"#,
    ] {
        assert_eq!(get_error_code(json), None, "{json}");
    }
}
