//! The schema of `tokenizer.json`. The vocabulary and the merges borrow from the text where they can.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, SeqAccess, Visitor};

use crate::checkpoint::Value;
use crate::llm::tokenizer::bpe::MergeList;

#[derive(Deserialize)]
pub(super) struct Document<'a> {
    pub added_tokens: Option<Value>,
    pub normalizer: Option<Value>,
    pub pre_tokenizer: Option<Value>,
    pub post_processor: Option<Value>,
    pub decoder: Option<Value>,
    #[serde(borrow)]
    pub model: ModelSection<'a>,
}

/// The `model` object. Old files omit its `type`.
#[derive(Default)]
pub(super) struct ModelSection<'a> {
    /// Each token's spelling and id.
    pub tokens: Vec<(Text<'a>, u32)>,
    /// The score of each token, if `vocab` is a list.
    pub scores: Option<Vec<f32>>,
    pub merges: Option<MergeList>,
    /// The other members.
    pub options: Vec<(String, Value)>,
}

#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Deserializes one value into a [`ModelSection`].
struct SectionSeed<'s, 'a>(&'s mut ModelSection<'a>, Member);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Member {
    Model,
    Vocabulary,
    Merges,
    Merge,
}

impl<'de: 'a, 'a> serde::de::DeserializeSeed<'de> for SectionSeed<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de: 'a, 'a> Visitor<'de> for SectionSeed<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.1 {
            Member::Model => "a model object",
            Member::Vocabulary => "an object of token ids, or a list of tokens and scores",
            Member::Merges => "a list of merges",
            Member::Merge => "a string or a pair of strings",
        })
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<(), E> {
        if self.1 != Member::Merge {
            return Err(E::invalid_type(serde::de::Unexpected::Other("string"), &self));
        }
        self.0.merges.get_or_insert_default().push_joined(text.as_bytes()).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        match self.1 {
            Member::Model => return Err(A::Error::invalid_type(serde::de::Unexpected::Seq, &self)),
            Member::Vocabulary => {
                let scores = self.0.scores.insert(Vec::new());
                while let Some((token, score)) = items.next_element::<(Text, f64)>()? {
                    self.0.tokens.push((token, scores.len() as u32));
                    scores.push(score as f32);
                }
            }
            Member::Merges => {
                self.0.merges = Some(MergeList::default());
                while items.next_element_seed(SectionSeed(self.0, Member::Merge))?.is_some() {}
            }
            Member::Merge => match (items.next_element::<Text>()?, items.next_element::<Text>()?) {
                (Some(left), Some(right)) => {
                    self.0.merges.get_or_insert_default().push_pair(left.0.as_bytes(), right.0.as_bytes());
                }
                _ => return Err(A::Error::invalid_length(1, &self)),
            },
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<Text>()? {
            match (self.1, &*key.0) {
                (Member::Vocabulary, _) => self.0.tokens.push((key, members.next_value()?)),
                (Member::Model, "vocab") => members.next_value_seed(SectionSeed(self.0, Member::Vocabulary))?,
                (Member::Model, "merges") => members.next_value_seed(SectionSeed(self.0, Member::Merges))?,
                (Member::Model, name) => self.0.options.push((name.into(), members.next_value()?)),
                _ => return Err(A::Error::invalid_type(serde::de::Unexpected::Map, &self)),
            }
        }
        Ok(())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for ModelSection<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut section = Self::default();
        deserializer.deserialize_any(SectionSeed(&mut section, Member::Model))?;
        Ok(section)
    }
}

/// Parses a `vocab.json`, which has the form of `model.vocab`.
pub(super) fn parse_vocabulary(text: &str) -> serde_json::Result<ModelSection<'_>> {
    let mut section = ModelSection::default();
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.deserialize_any(SectionSeed(&mut section, Member::Vocabulary))?;
    deserializer.end().map(|()| section)
}
