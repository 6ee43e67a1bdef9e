//! Encodes the inputs of models that embed or rank texts. The spelling of a special token in an input stays text.

use super::model::Model;
use super::pipeline::{EncodeOptions, Tokenizer};
use crate::llm::EncoderText;
use crate::{Result, error};

const PLAIN_TEXT: EncodeOptions = EncodeOptions { add_special_tokens: false, parse_special_tokens: false };

/// Concatenates the three parts, after shortening `body` so that the result has at most `max_length` tokens if it can.
fn join_tokens(prefix: &[u32], body: &[u32], suffix: &[u32], max_length: Option<usize>) -> Vec<u32> {
    let body_length = max_length.and_then(|length| length.checked_sub(prefix.len() + suffix.len()));
    [prefix, &body[..body_length.unwrap_or(usize::MAX).min(body.len())], suffix].concat()
}

impl Tokenizer {
    /// Encodes a text to embed. With `max_length`, it drops the end of a longer text and keeps the special tokens.
    pub fn encode_for_embedding(&self, text: &str, max_length: Option<usize>) -> Result<EncoderText> {
        let token_ids = join_tokens(&self.prefix_ids, &self.encode(text, PLAIN_TEXT)?, &self.suffix_ids, max_length);
        Ok(EncoderText { first_segment_length: token_ids.len(), token_ids })
    }

    /// Encodes a pair to rank. With `max_length`, it drops the end of a document that makes the pair longer.
    pub fn encode_for_ranking(&self, query: &str, document: &str, max_length: Option<usize>) -> Result<EncoderText> {
        let Some(template) = &self.rerank_template else {
            // BERT separates the texts with one token, and RoBERTa with two.
            let separator = if matches!(self.model, Model::WordPiece(_)) { &[][..] } else { &self.suffix_ids };
            let prefix = [&self.encode(query, EncodeOptions::default())?, separator].concat();
            let token_ids = join_tokens(&prefix, &self.encode(document, PLAIN_TEXT)?, &self.suffix_ids, max_length);
            return Ok(EncoderText { token_ids, first_segment_length: prefix.len() });
        };
        let split =
            template.split_once("{query}").and_then(|(start, rest)| Some((start, rest.split_once("{document}")?)));
        let (start, (middle, end)) = split
            .ok_or_else(|| error!(Unsupported, "expected {{query}} and then {{document}} in the rerank template"))?;
        let parts = [start, query, middle, document, end];
        let [query_start, query_end, document_start, document_end] =
            [1, 2, 3, 4].map(|count| parts[..count].iter().map(|part| part.len()).sum::<usize>());
        let ids = self.encode_filtered(&parts.concat(), &|token, range| {
            let overlaps = |start: usize, end: usize| range.start.max(start) < range.end.min(end);
            !token.is_markup() || !(overlaps(query_start, query_end) || overlaps(document_start, document_end))
        })?;
        let count_tokens = |text: &str| self.encode_filtered(text, &|_, _| true).map(|ids| ids.len());
        let (rest, suffix) = ids.split_at(ids.len().saturating_sub(count_tokens(end)?));
        let (prefix, body) = rest.split_at(count_tokens(&parts[..3].concat())?.min(rest.len()));
        let token_ids = join_tokens(prefix, body, suffix, max_length);
        Ok(EncoderText { first_segment_length: token_ids.len(), token_ids })
    }
}
