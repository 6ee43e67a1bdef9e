//! Typed access to encoded metadata values.

use crate::checkpoint::Value;
use crate::checkpoint::gguf::{DecodedValue, decode_value, list_strings};
use crate::{Error, Result, error};

/// Metadata keys and their little-endian encoded values.
#[derive(Clone, Copy)]
pub(super) struct EncodedValues<'a>(pub &'a [(&'a str, &'a [u8])]);

fn create_type_error(key: &str, expected: &str) -> Error {
    error!(CorruptFile, "the metadata key {key} has the wrong type: expected {expected}")
}

impl<'a> EncodedValues<'a> {
    fn find_encoded(self, key: &str) -> Option<&'a [u8]> {
        self.0.iter().find(|pair| pair.0 == key).map(|pair| pair.1)
    }

    fn get_converted<T>(self, key: &str, expected: &str, convert: fn(DecodedValue) -> Option<T>) -> Result<Option<T>> {
        let decode = |bytes| convert(decode_value(bytes)?).ok_or_else(|| create_type_error(key, expected));
        self.find_encoded(key).map(decode).transpose()
    }

    pub fn get_text(self, key: &str) -> Result<Option<String>> {
        self.get_converted(key, "a string", |value| match value {
            DecodedValue::Other(Value::Text(text)) => Some(text),
            _ => None,
        })
    }

    pub fn get_flag(self, key: &str) -> Result<Option<bool>> {
        self.get_converted(key, "a bool", |value| match value {
            DecodedValue::Other(Value::Bool(flag)) => Some(flag),
            _ => None,
        })
    }

    /// Returns a token id. One outside the vocabulary, which converters write for "none", becomes `u32::MAX`.
    pub fn get_id(self, key: &str) -> Result<Option<u32>> {
        self.get_converted(key, "an integer", |value| match value {
            DecodedValue::Other(Value::Int(id)) => Some(id.try_into().unwrap_or(u32::MAX)),
            _ => None,
        })
    }

    pub fn get_numbers(self, key: &str) -> Result<Option<Vec<f64>>> {
        self.get_converted(key, "an array of numbers", |value| match value {
            DecodedValue::Numbers(numbers) => Some(numbers),
            _ => None,
        })
    }

    /// Returns the items of a required array of strings, and their total length.
    pub fn get_strings(self, key: &str) -> Result<(Vec<&'a [u8]>, usize)> {
        let bytes = self.find_encoded(key).ok_or_else(|| error!(CorruptFile, "the metadata key {key} is missing"))?;
        let strings = list_strings(bytes)?.ok_or_else(|| create_type_error(key, "an array of strings"))?;
        let byte_count = strings.iter().map(|string| string.len()).sum();
        Ok((strings, byte_count))
    }
}
