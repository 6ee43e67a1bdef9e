//! A JSON value of bounded depth, with typed access to the keys of an object.
//!
//! A derived `Deserialize` that also collects unknown keys would exceed the size budget of the image module.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::{Result, bail};

/// The deepest value that is read: `image_processor.size.height`.
const MAX_DEPTH: usize = 3;

#[derive(Clone, Debug)]
pub enum ConfigValue {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<ConfigValue>),
    Object(Vec<(String, ConfigValue)>),
    /// A value below [`MAX_DEPTH`].
    Skipped,
}

impl ConfigValue {
    pub fn parse<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ValueVisitor { depth: 0 }.deserialize(deserializer)
    }

    /// The entries of an object. Any other value has none.
    pub fn entries(&self) -> &[(String, ConfigValue)] {
        if let Self::Object(entries) = self { entries } else { &[] }
    }

    /// Returns the value of `key`, even if it is `null`.
    pub fn get_nullable(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    /// Returns the value of `key`, unless it is absent or `null`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.get_nullable(key).filter(|value| !matches!(value, Self::Null))
    }

    /// Returns `default` if `key` is absent. As in transformers, an explicit `null` is `false`.
    pub fn get_parameter(&self, key: &str, default: bool) -> Result<bool> {
        match self.get_nullable(key) {
            None => Ok(default),
            Some(Self::Null) => Ok(false),
            Some(&Self::Bool(flag)) => Ok(flag),
            Some(_) => bail!(InvalidArgument, "`{key}` must be true, false or null"),
        }
    }

    pub fn get_text(&self, key: &str) -> Result<Option<&str>> {
        match self.get(key) {
            None => Ok(None),
            Some(Self::Text(text)) => Ok(Some(text)),
            Some(_) => bail!(InvalidArgument, "`{key}` must be a string"),
        }
    }

    pub fn get_number(&self, key: &str) -> Result<Option<f64>> {
        self.get(key).map(|value| value.to_number(key)).transpose()
    }

    pub fn get_integer(&self, key: &str) -> Result<Option<u32>> {
        self.get(key).map(|value| value.to_integer(key)).transpose()
    }

    /// `key` names the value in the error message.
    pub fn to_number(&self, key: &str) -> Result<f64> {
        let &Self::Number(number) = self else { bail!(InvalidArgument, "expected a number in `{key}`") };
        Ok(number)
    }

    /// `key` names the value in the error message.
    pub fn to_integer(&self, key: &str) -> Result<u32> {
        match *self {
            Self::Number(number) if number == f64::from(number as u32) => Ok(number as u32),
            _ => bail!(InvalidArgument, "expected a non-negative integer in `{key}`"),
        }
    }
}

#[derive(Clone, Copy)]
struct ValueVisitor {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for ValueVisitor {
    type Value = ConfigValue;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<ConfigValue, D::Error> {
        if self.depth > MAX_DEPTH {
            return deserializer.deserialize_ignored_any(IgnoredAny).map(|_| ConfigValue::Skipped);
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = ConfigValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<ConfigValue, E> {
        Ok(ConfigValue::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<ConfigValue, E> {
        Ok(ConfigValue::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<ConfigValue, E> {
        Ok(ConfigValue::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<ConfigValue, E> {
        Ok(ConfigValue::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<ConfigValue, E> {
        Ok(ConfigValue::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<ConfigValue, E> {
        Ok(ConfigValue::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<ConfigValue, A::Error> {
        let mut values = Vec::new();
        while let Some(value) = list.next_element_seed(Self { depth: self.depth + 1 })? {
            values.push(value);
        }
        Ok(ConfigValue::List(values))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<ConfigValue, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = object.next_key()? {
            entries.push((key, object.next_value_seed(Self { depth: self.depth + 1 })?));
        }
        Ok(ConfigValue::Object(entries))
    }
}
