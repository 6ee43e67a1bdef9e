//! Builds a [`Tokenizer`] from the `tokenizer.*` keys, with the defaults that llama.cpp gives to absent ones.

use std::borrow::Cow;

use super::pre_tokenizers::{LINES, compile_patterns, find_pre_tokenizer};
use super::values::EncodedValues;
use crate::checkpoint::GgufMetadata;
use crate::checkpoint::gguf::convert_to_little_endian;
use crate::llm::tokenizer::added_tokens::{AddedToken, AddedTokens};
use crate::llm::tokenizer::bpe::{Bpe, MergeList, MergeOrder, WordLookup};
use crate::llm::tokenizer::charsmap::CharsMap;
use crate::llm::tokenizer::decoder::{Decoder, METASPACE};
use crate::llm::tokenizer::model::Model;
use crate::llm::tokenizer::normalizer::Normalizer;
use crate::llm::tokenizer::pipeline::Tokenizer;
use crate::llm::tokenizer::pre_tokenizer::PreTokenizer;
use crate::llm::tokenizer::regex::Regex;
use crate::llm::tokenizer::string_table::StringList;
use crate::llm::tokenizer::unigram::Unigram;
use crate::llm::tokenizer::vocabulary::{TokenType, Vocabulary};
use crate::llm::tokenizer::wordpiece::WordPiece;
use crate::{Result, bail, ensure, error};

/// The template variable of each special token, and the stem of its key. `seperator` is spelled as in the format.
const NAMED_TOKEN_KEYS: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("sep_token", "seperator"),
    ("pad_token", "padding"),
    ("mask_token", "mask"),
];

/// Fill-in-the-middle control tokens, which some converters write as normal tokens.
const INFILL_SPELLINGS: [&str; 6] =
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"];

/// The values of `tokenizer.ggml.model`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ModelType {
    Gpt2,
    Llama,
    Gemma4,
    Bert,
    T5,
}

/// The parts of a tokenizer that depend on its [`ModelType`].
struct Stages {
    normalizers: Vec<Normalizer>,
    pre_tokenizers: Vec<PreTokenizer>,
    model: Model,
    decoder: Decoder,
    strips_leading_space: bool,
    /// The default of `tokenizer.ggml.add_bos_token`.
    adds_bos: bool,
}

struct Loader<'a> {
    values: EncodedValues<'a>,
    model_type: ModelType,
    vocabulary: Vocabulary,
}

impl Tokenizer {
    /// Reads the tokenizer and the chat template in a GGUF file's metadata.
    ///
    /// The models `gpt2`, `llama`, `gemma4`, `bert` and `t5` are supported. Another model, or an unknown pre-tokenizer,
    /// is `Unsupported`.
    pub fn from_gguf(metadata: &GgufMetadata) -> Result<Self> {
        let mut bytes = Cow::Borrowed(&metadata.bytes[..]);
        if metadata.is_big_endian {
            for pair in &metadata.pairs {
                convert_to_little_endian(&mut bytes.to_mut()[pair.range.clone()])?;
            }
        }
        let pairs: Vec<_> = metadata.pairs.iter().map(|pair| (&pair.key[..], &bytes[pair.range.clone()])).collect();
        Self::from_gguf_values(&pairs)
    }

    /// Like [`Self::from_gguf`], from keys and their little-endian encoded values.
    pub(crate) fn from_gguf_values(pairs: &[(&str, &[u8])]) -> Result<Self> {
        let values = EncodedValues(pairs);
        let model_type = match values.get_text("tokenizer.ggml.model")?.as_deref() {
            Some("gpt2") => ModelType::Gpt2,
            Some("llama") => ModelType::Llama,
            Some("gemma4") => ModelType::Gemma4,
            Some("bert") => ModelType::Bert,
            Some("t5") => ModelType::T5,
            None | Some("none" | "no_vocab") => {
                bail!(InvalidArgument, "the file has no tokenizer: tokenizer.ggml.model is missing or \"none\"")
            }
            Some(name) => {
                bail!(
                    Unsupported,
                    "the tokenizer model {name:?} is not supported; expected gpt2, llama, gemma4, bert or t5"
                )
            }
        };
        Loader { values, model_type, vocabulary: read_vocabulary(values)? }.build_tokenizer()
    }
}

/// Reads an optional array with one number for each token, or returns `default` for each.
fn read_token_numbers(values: EncodedValues, key: &str, token_count: usize, default: f64) -> Result<Vec<f64>> {
    let mut numbers = values.get_numbers(key)?.unwrap_or_else(|| vec![default; token_count]);
    let count = numbers.len();
    ensure!(count >= token_count, CorruptFile, "{key}: expected {token_count} items, got {count}");
    numbers.truncate(token_count);
    Ok(numbers)
}

fn read_vocabulary(values: EncodedValues) -> Result<Vocabulary> {
    let (tokens, byte_count) = values.get_strings("tokenizer.ggml.tokens")?;
    let mut spellings = StringList::with_capacity(tokens.len(), byte_count);
    tokens.iter().for_each(|token| spellings.push(&[token]));
    let convert_type = |code: f64| match code as i32 {
        1 => TokenType::Normal,
        2 | 3 => TokenType::Special,
        4 => TokenType::UserDefined,
        6 => TokenType::Byte,
        _ => TokenType::Unused,
    };
    let codes = read_token_numbers(values, "tokenizer.ggml.token_type", tokens.len(), 1.0)?;
    Vocabulary::new(spellings, codes.into_iter().map(convert_type).collect())
}

impl Loader<'_> {
    fn get_flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.values.get_flag(&format!("tokenizer.ggml.{name}"))?.unwrap_or(default))
    }

    /// Returns the id in `tokenizer.ggml.{stem}_token_id`, or its default, if that is in the vocabulary.
    fn find_special_id(&self, stem: &str) -> Result<Option<u32>> {
        let default = match (self.model_type, stem) {
            (ModelType::Llama, "unknown") => Some(0),
            (ModelType::Llama, "bos") | (ModelType::T5, "eos") => Some(1),
            (ModelType::Llama, "eos") | (ModelType::T5, "unknown") => Some(2),
            (ModelType::Bert, "unknown") => Some(100),
            (ModelType::Bert, "bos") => self.values.get_id("tokenizer.ggml.cls_token_id")?.or(Some(101)),
            (ModelType::Bert, "seperator") => Some(102),
            _ => None,
        };
        let id = self.values.get_id(&format!("tokenizer.ggml.{stem}_token_id"))?;
        Ok([id, default].into_iter().flatten().find(|&id| (id as usize) < self.vocabulary.len()))
    }

    fn read_scores(&self) -> Result<Vec<f32>> {
        let scores = read_token_numbers(self.values, "tokenizer.ggml.scores", self.vocabulary.len(), 0.0)?;
        Ok(scores.into_iter().map(|score| score as f32).collect())
    }

    fn create_bpe(&self, word_lookup: WordLookup) -> Result<Model> {
        let order = if self.model_type == ModelType::Llama {
            MergeOrder::Scores(self.read_scores()?)
        } else {
            let (merges, byte_count) = self.values.get_strings("tokenizer.ggml.merges")?;
            let mut list = MergeList::with_capacity(merges.len(), byte_count);
            merges.iter().try_for_each(|merge| list.push_joined(merge))?;
            list.into_order()?
        };
        let has_byte_fallback = self.model_type != ModelType::Gpt2;
        let unknown_id = self.find_special_id("unknown")?.filter(|_| has_byte_fallback);
        Ok(Model::Bpe(Bpe { order, word_lookup, has_byte_fallback, unknown_id, fuses_unknown: false }))
    }

    fn create_gpt2_stages(&self) -> Result<Stages> {
        let name = self.values.get_text("tokenizer.ggml.pre")?.filter(|name| !name.is_empty());
        let named = find_pre_tokenizer(name.as_deref().unwrap_or("default"))?;
        let mut pre_tokenizers = compile_patterns(named.patterns)?;
        pre_tokenizers.push(PreTokenizer::EncodeBytes);
        Ok(Stages {
            normalizers: Vec::new(),
            pre_tokenizers,
            model: self.create_bpe(if named.ignores_merges { WordLookup::Always } else { WordLookup::Never })?,
            decoder: Decoder::ByteLevel,
            strips_leading_space: false,
            adds_bos: named.adds_bos,
        })
    }

    fn create_bert_stages(&self) -> Result<Stages> {
        let lowercases = self.get_flag("normalizer.lowercase", true)?;
        let strips_accents = self.get_flag("normalizer.strip_accents", lowercases)?;
        Ok(Stages {
            normalizers: Normalizer::list_bert_stages(true, true, strips_accents, lowercases),
            pre_tokenizers: vec![PreTokenizer::create_bert()?],
            model: Model::WordPiece(WordPiece {
                word_prefix: METASPACE.into(),
                continuation_prefix: String::new(),
                max_word_length: 100,
                unknown_id: self.find_special_id("unknown")?,
            }),
            decoder: Decoder::WordPiece {
                word_prefix: METASPACE.into(),
                continuation_prefix: String::new(),
                attaches_punctuation: true,
            },
            strips_leading_space: true,
            adds_bos: true,
        })
    }

    fn create_sentencepiece_stages(&self) -> Result<Stages> {
        let mut normalizers = Vec::new();
        let mut pre_tokenizers = vec![PreTokenizer::EscapeSpaces];
        let mut adds_space = self.get_flag("add_space_prefix", self.model_type == ModelType::Llama)?;
        let model = match self.model_type {
            ModelType::Gemma4 => {
                adds_space = false;
                pre_tokenizers.extend(compile_patterns(&[LINES])?);
                self.create_bpe(WordLookup::Newlines)?
            }
            ModelType::T5 => {
                if let Some(numbers) = self.values.get_numbers("tokenizer.ggml.precompiled_charsmap")? {
                    let bytes: Vec<u8> = numbers.into_iter().map(|number| number as i32 as u8).collect();
                    normalizers.push(Normalizer::CharsMap(CharsMap::parse(&bytes)?));
                }
                if self.get_flag("remove_extra_whitespaces", false)? {
                    adds_space = true;
                    normalizers.push(Normalizer::Replace(Regex::new(" +")?, " ".into()));
                    normalizers.push(Normalizer::Replace(Regex::new(r"\A | \z")?, String::new()));
                }
                let unknown_id = self.find_special_id("unknown")?;
                Model::Unigram(Unigram::new(&self.vocabulary, self.read_scores()?, unknown_id, false))
            }
            _ => self.create_bpe(WordLookup::Never)?,
        };
        normalizers.extend(adds_space.then(|| Normalizer::Prepend(" ".into())));
        let adds_bos = self.model_type != ModelType::T5;
        Ok(Stages {
            normalizers,
            pre_tokenizers,
            model,
            decoder: Decoder::Metaspace,
            strips_leading_space: adds_space,
            adds_bos,
        })
    }

    /// The format does not record which tokens absorb whitespace, so the model's name decides.
    fn list_added_tokens(&self) -> Result<Vec<AddedToken>> {
        let name = self.values.get_text("general.name")?.unwrap_or_default().to_ascii_lowercase();
        let architecture = self.values.get_text("general.architecture")?.unwrap_or_default();
        let pre_tokenizer = self.values.get_text("tokenizer.ggml.pre")?.unwrap_or_default();
        let is_phi3 = name.contains("phi-3") || name.contains("phi3");
        let mask_strips_left = name.contains("modern-bert")
            || pre_tokenizer.starts_with("jina-v2")
            || matches!(&architecture[..], "nomic-bert-moe" | "jina-bert-v3");
        let tokens =
            self.vocabulary.iter().filter(|token| matches!(token.2, TokenType::Special | TokenType::UserDefined));
        let create_token = |(id, spelling, token_type)| {
            let spelling = str::from_utf8(spelling).ok()?;
            Some(AddedToken {
                spelling: spelling.into(),
                id,
                is_special: token_type == TokenType::Special,
                strips_left: mask_strips_left && matches!(spelling, "<mask>" | "[MASK]"),
                strips_right: is_phi3 && !matches!(spelling, "<unk>" | "<s>" | "<|endoftext|>"),
                is_single_word: false,
            })
        };
        Ok(tokens.filter_map(create_token).collect())
    }

    /// Returns the token of `stem` as a list, which is empty unless `is_added`.
    fn list_affix_ids(&self, stem: &str, is_added: bool) -> Result<Vec<u32>> {
        let create_error = || error!(CorruptFile, "tokenizer.ggml.{stem}_token_id is missing or out of range");
        Ok(if is_added { vec![self.find_special_id(stem)?.ok_or_else(create_error)?] } else { Vec::new() })
    }

    fn build_tokenizer(mut self) -> Result<Tokenizer> {
        let mut end_ids = self.vocabulary.list_terminators();
        let infill_ids: Vec<_> = INFILL_SPELLINGS.iter().filter_map(|text| self.vocabulary.find_token(text)).collect();
        for &id in end_ids.iter().chain(&infill_ids) {
            self.vocabulary.types[id as usize] = TokenType::Special;
        }
        for stem in ["eos", "eot", "eom"] {
            end_ids.extend(self.find_special_id(stem)?);
        }
        let stages = match self.model_type {
            ModelType::Gpt2 => self.create_gpt2_stages()?,
            ModelType::Bert => self.create_bert_stages()?,
            _ => self.create_sentencepiece_stages()?,
        };
        // These models fail without BOS, and some of their files disable it because the chat template writes it.
        let requires_bos = matches!(self.model_type, ModelType::Bert | ModelType::Gemma4);
        let suffix_ids = match self.model_type {
            ModelType::Bert => self.list_affix_ids("seperator", true)?,
            _ => self.list_affix_ids("eos", self.get_flag("add_eos_token", self.model_type == ModelType::T5)?)?,
        };
        let mut named_tokens = Vec::new();
        for (name, stem) in NAMED_TOKEN_KEYS {
            named_tokens.extend(self.find_special_id(stem)?.map(|id| (name, id)));
        }
        let tokenizer = Tokenizer {
            added_tokens: AddedTokens::new(self.list_added_tokens()?),
            normalizers: stages.normalizers,
            normalized_tokens: AddedTokens::new(Vec::new()),
            pre_tokenizers: stages.pre_tokenizers,
            model: stages.model,
            pieces: stages.decoder.create_pieces(&self.vocabulary, &end_ids, stages.strips_leading_space),
            prefix_ids: self.list_affix_ids("bos", requires_bos || self.get_flag("add_bos_token", stages.adds_bos)?)?,
            suffix_ids,
            named_tokens,
            chat_template: self.values.get_text("tokenizer.chat_template")?,
            tool_template: self.values.get_text("tokenizer.chat_template.tool_use")?,
            rerank_template: self.values.get_text("tokenizer.chat_template.rerank")?,
            vocabulary: self.vocabulary,
        };
        Ok(tokenizer.with_token_boundaries())
    }
}
