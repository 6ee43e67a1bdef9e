//! The algorithms that turn one word into tokens, behind a cache of repeated words.

use std::collections::HashMap;
use std::ops::Range;

use super::bpe::{Bpe, BpeScratch};
use super::unigram::Unigram;
use super::vocabulary::Vocabulary;
use super::wordpiece::WordPiece;

const MAX_CACHED_WORD_BYTES: usize = 64;
const MAX_CACHED_WORD_COUNT: usize = 1 << 15;

pub(super) enum Model {
    Bpe(Bpe),
    WordPiece(WordPiece),
    Unigram(Unigram),
}

/// The output and the temporary state of one call to `encode`.
pub(super) struct WordEncoder<'a> {
    model: &'a Model,
    vocabulary: &'a Vocabulary,
    pub ids: Vec<u32>,
    /// The range of `ids` that holds the tokens of an earlier word.
    cache: HashMap<Box<str>, Range<usize>, foldhash::fast::RandomState>,
    bpe_scratch: BpeScratch,
}

impl<'a> WordEncoder<'a> {
    pub fn new(model: &'a Model, vocabulary: &'a Vocabulary) -> Self {
        Self { model, vocabulary, ids: Vec::new(), cache: HashMap::default(), bpe_scratch: BpeScratch::default() }
    }

    /// Appends the tokens of `word` to `ids`.
    pub fn encode_word(&mut self, word: &str) {
        let is_cacheable = word.len() <= MAX_CACHED_WORD_BYTES;
        if is_cacheable && let Some(range) = self.cache.get(word) {
            return self.ids.extend_from_within(range.clone());
        }
        let start = self.ids.len();
        match self.model {
            Model::Bpe(model) => model.encode_word(self.vocabulary, word, &mut self.bpe_scratch, &mut self.ids),
            Model::WordPiece(model) => model.encode_word(self.vocabulary, word, &mut self.ids),
            Model::Unigram(model) => model.encode_word(self.vocabulary, word, &mut self.ids),
        }
        if is_cacheable && self.cache.len() < MAX_CACHED_WORD_COUNT {
            self.cache.insert(word.into(), start..self.ids.len());
        }
    }
}
