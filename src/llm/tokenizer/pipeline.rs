//! The stages of a tokenizer, and encoding and decoding with them.

use super::added_tokens::{AddedTokens, Segment, TokenFilter};
use super::bpe::{Bpe, WordLookup};
use super::model::{Model, WordEncoder};
use super::normalizer::{Normalizer, normalize_text};
use super::pre_tokenizer::{PreTokenizer, split_words};
use super::vocabulary::Vocabulary;
use crate::llm::token_pieces::TokenPieces;
use crate::{Result, ensure};

/// The maximum length of a text to encode. Byte-pair encoding of one word takes about 20 bytes for each of its bytes.
const MAX_TEXT_BYTES: usize = 32 << 20;

/// Converts between text and token ids, and renders a model's chat template.
///
/// Create it with [`Self::from_gguf`] or [`Self::from_json`].
pub struct Tokenizer {
    pub(super) vocabulary: Vocabulary,
    pub(super) added_tokens: AddedTokens,
    pub(super) normalizers: Vec<Normalizer>,
    /// The added tokens that are matched after normalization.
    pub(super) normalized_tokens: AddedTokens,
    pub(super) pre_tokenizers: Vec<PreTokenizer>,
    pub(super) model: Model,
    pub(super) pieces: TokenPieces,
    /// The tokens that `add_special_tokens` puts before a text.
    pub(super) prefix_ids: Vec<u32>,
    /// The tokens that `add_special_tokens` puts after a text.
    pub(super) suffix_ids: Vec<u32>,
    /// Special tokens by their variable name in a chat template, such as `bos_token`.
    pub(super) named_tokens: Vec<(&'static str, u32)>,
    pub(super) chat_template: Option<String>,
    /// The template for a conversation with tools, if the model has a separate one.
    pub(super) tool_template: Option<String>,
    /// The prompt of a decoder that ranks documents, with the placeholders `{query}` and `{document}`.
    pub(super) rerank_template: Option<String>,
}

/// The options of [`Tokenizer::encode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EncodeOptions {
    /// Adds the tokens that the model expects around a text, such as BOS. The default is `true`.
    pub add_special_tokens: bool,
    /// Encodes the spelling of a special token as that token instead of as text. The default is `false`.
    pub parse_special_tokens: bool,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self { add_special_tokens: true, parse_special_tokens: false }
    }
}

impl Tokenizer {
    /// Appends [`PreTokenizer::from_token_boundaries`] where it applies.
    pub(super) fn with_token_boundaries(mut self) -> Self {
        let is_applicable =
            !matches!(self.model, Model::WordPiece(_) | Model::Bpe(Bpe { word_lookup: WordLookup::Always, .. }))
                && self.vocabulary.find_token("▁").is_some();
        if is_applicable {
            self.pre_tokenizers.push(PreTokenizer::from_token_boundaries(&self.vocabulary));
        }
        self
    }

    /// The number of tokens, including added tokens.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary.len()
    }

    /// Returns the id of the token with this spelling in the vocabulary, such as `<|im_end|>`.
    pub fn find_token(&self, spelling: &str) -> Option<u32> {
        self.vocabulary.find_token(spelling)
    }

    /// Returns the id of `bos_token`, `eos_token`, `unk_token`, `sep_token`, `pad_token`, `cls_token` or `mask_token`.
    pub fn find_named_token(&self, name: &str) -> Option<u32> {
        self.named_tokens.iter().find(|token| token.0 == name).map(|token| token.1)
    }

    /// Returns the decoded bytes and the flags of every token.
    pub fn get_token_pieces(&self) -> &TokenPieces {
        &self.pieces
    }

    /// Converts `text` to token ids. A text of more than 32 MiB is `LimitExceeded`.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let ids = self.encode_filtered(text, &|token, _| options.parse_special_tokens || !token.is_special)?;
        Ok(if options.add_special_tokens { [&self.prefix_ids[..], &ids, &self.suffix_ids].concat() } else { ids })
    }

    /// Encodes a text for a model to continue, in which the spelling of a special token is that token. If the model
    /// expects BOS, it is added unless `text` starts with it. No EOS is added, since that would end the text.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.add_missing_prefix(self.encode_filtered(text, &|_, _| true)?))
    }

    pub(super) fn add_missing_prefix(&self, ids: Vec<u32>) -> Vec<u32> {
        if ids.starts_with(&self.prefix_ids) { ids } else { [&self.prefix_ids[..], &ids].concat() }
    }

    /// Encodes `text`, recognizing only the added tokens that `filter` accepts.
    pub(super) fn encode_filtered(&self, text: &str, filter: TokenFilter) -> Result<Vec<u32>> {
        let length = text.len();
        ensure!(
            length <= MAX_TEXT_BYTES,
            LimitExceeded,
            "expected at most {MAX_TEXT_BYTES} bytes of text, got {length}"
        );
        let mut encoder = WordEncoder::new(&self.model, &self.vocabulary);
        let mut buffers = vec![String::new(); self.pre_tokenizers.len()];
        self.added_tokens.split(text, filter, &mut |segment| {
            let (raw_text, raw_offset) = match segment {
                Segment::Text(raw_text, raw_offset) => (raw_text, raw_offset),
                Segment::Token(id) => {
                    encoder.ids.push(id);
                    return Ok(());
                }
            };
            let normalized = normalize_text(&self.normalizers, raw_text)?;
            self.normalized_tokens.split(&normalized, &|_, _| true, &mut |segment| match segment {
                Segment::Text(text, offset) => {
                    let is_first = raw_offset + offset == 0;
                    split_words(&self.pre_tokenizers, &mut buffers, text, is_first, &mut |word| {
                        encoder.encode_word(word)
                    })
                }
                Segment::Token(id) => {
                    encoder.ids.push(id);
                    Ok(())
                }
            })
        })?;
        Ok(encoder.ids)
    }

    /// Converts token ids to text. Invalid UTF-8 becomes U+FFFD, and an id outside the vocabulary is `InvalidArgument`.
    pub fn decode(&self, token_ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        let size = self.vocabulary_size();
        let mut bytes = Vec::new();
        for (index, &id) in token_ids.iter().enumerate() {
            ensure!((id as usize) < size, InvalidArgument, "token {index}: expected an id below {size}, got {id}");
            if !(skip_special_tokens && self.pieces.is_special(id)) {
                bytes.extend_from_slice(self.pieces.get_piece(id));
            }
        }
        let start = usize::from(self.pieces.strips_leading_space() && bytes.starts_with(b" "));
        Ok(String::from_utf8_lossy(&bytes[start..]).into())
    }
}
