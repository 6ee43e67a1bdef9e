//! Builds a [`Tokenizer`] from parsed files.

use super::components::{get_flag, read_affix_ids, read_decoder, read_normalizers, read_pre_tokenizers};
use super::document::{Document, Text};
use crate::checkpoint::Value;
use crate::llm::config_files::parse_config;
use crate::llm::tokenizer::added_tokens::{AddedToken, AddedTokens};
use crate::llm::tokenizer::bpe::{Bpe, MergeList, WordLookup};
use crate::llm::tokenizer::decoder::parse_byte_token;
use crate::llm::tokenizer::model::Model;
use crate::llm::tokenizer::normalizer::normalize_text;
use crate::llm::tokenizer::pipeline::Tokenizer;
use crate::llm::tokenizer::string_table::{MAX_STRING_COUNT, StringList};
use crate::llm::tokenizer::unigram::Unigram;
use crate::llm::tokenizer::vocabulary::{TokenType, Vocabulary};
use crate::llm::tokenizer::wordpiece::WordPiece;
use crate::source::create_wrong_format_error;
use crate::{Result, bail, ensure, error};

const TOKEN_NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// The text of a Hugging Face tokenizer's files.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenizerFiles<'a> {
    /// `tokenizer.json`.
    pub tokenizer: &'a str,
    /// `tokenizer_config.json`, which names the special tokens and may hold the chat template.
    pub tokenizer_config: Option<&'a str>,
    /// `generation_config.json`, which lists the tokens that end generation.
    pub generation_config: Option<&'a str>,
    /// `chat_template.jinja`, which takes precedence over a template in `tokenizer_config.json`.
    pub chat_template: Option<&'a str>,
}

pub(super) fn strip_byte_order_mark(text: &str) -> &str {
    text.strip_prefix('\u{FEFF}').unwrap_or(text)
}

fn parse_document(text: &str) -> Result<Document<'_>> {
    let text = strip_byte_order_mark(text);
    serde_json::from_str(text).map_err(|cause| match cause.is_eof() {
        true => error!(TruncatedFile, "the tokenizer's JSON is truncated: {cause}. Download it again"),
        false if text.trim_start().starts_with('{') => error!(WrongFormat, "the file is not a tokenizer.json: {cause}"),
        false => create_wrong_format_error(text.as_bytes(), "a GGUF file or a tokenizer.json"),
    })
}

fn read_added_token(entry: &Value) -> Result<AddedToken> {
    let (Some(spelling), Some(id)) = (entry.get("content").as_str(), entry.get("id").as_u32()) else {
        bail!(CorruptFile, "each item of added_tokens requires an id and a content");
    };
    Ok(AddedToken {
        spelling: spelling.into(),
        id,
        is_special: get_flag(entry, "special", false),
        strips_left: get_flag(entry, "lstrip", false),
        strips_right: get_flag(entry, "rstrip", false),
        is_single_word: get_flag(entry, "single_word", false),
    })
}

/// Orders the tokens by id. An id that no token has is unused.
fn create_vocabulary(
    tokens: &[(Text, u32)],
    added_tokens: &[AddedToken],
    has_byte_fallback: bool,
) -> Result<Vocabulary> {
    let get_type = |spelling: &str| match has_byte_fallback && parse_byte_token(spelling.as_bytes()).is_some() {
        true => TokenType::Byte,
        false => TokenType::Normal,
    };
    let get_added_type =
        |token: &AddedToken| if token.is_special { TokenType::Special } else { TokenType::UserDefined };
    let entries = (tokens.iter().map(|(text, id)| (*id, &*text.0, get_type(&text.0))))
        .chain(added_tokens.iter().map(|token| (token.id, &token.spelling[..], get_added_type(token))));
    let max_id = entries.clone().map(|entry| entry.0).max().unwrap_or(0) as usize;
    ensure!(max_id < MAX_STRING_COUNT, LimitExceeded, "expected token ids below {MAX_STRING_COUNT}, got {max_id}");
    let mut ordered = vec![("", TokenType::Unused); max_id + 1];
    for (id, spelling, token_type) in entries {
        ordered[id as usize] = (spelling, token_type);
    }
    let mut spellings = StringList::default();
    ordered.iter().for_each(|entry| spellings.push(&[entry.0.as_bytes()]));
    Vocabulary::new(spellings, ordered.iter().map(|entry| entry.1).collect())
}

fn create_model(
    options: &Value,
    scores: Option<Vec<f32>>,
    merges: Option<MergeList>,
    vocabulary: &Vocabulary,
) -> Result<Model> {
    let has_byte_fallback = get_flag(options, "byte_fallback", false);
    let unknown_id = options.get("unk_token").as_str().and_then(|spelling| vocabulary.find_token(spelling));
    let get_affix = |key| options.get(key).as_str().unwrap_or_default();
    Ok(match (options.get("type").as_str(), scores, merges) {
        (None | Some("BPE"), None, Some(merges)) => {
            for key in ["continuing_subword_prefix", "end_of_word_suffix"] {
                ensure!(get_affix(key).is_empty(), Unsupported, "a BPE model with {key} is not supported");
            }
            Model::Bpe(Bpe {
                order: merges.into_order()?,
                word_lookup: if get_flag(options, "ignore_merges", false) {
                    WordLookup::Always
                } else {
                    WordLookup::Never
                },
                has_byte_fallback,
                unknown_id,
                fuses_unknown: get_flag(options, "fuse_unk", false),
            })
        }
        (None | Some("Unigram"), Some(mut scores), None) => {
            scores.resize(vocabulary.len(), 0.0);
            let unknown_id = options.get("unk_id").as_u32().filter(|&id| (id as usize) < vocabulary.len());
            Model::Unigram(Unigram::new(vocabulary, scores, unknown_id, has_byte_fallback))
        }
        (None | Some("WordPiece"), None, None)
            if let Some(length) = options.get("max_input_chars_per_word").as_u32() =>
        {
            let prefix = get_affix("continuing_subword_prefix");
            ensure!(
                prefix.len() <= vocabulary.max_token_bytes,
                CorruptFile,
                "continuing_subword_prefix is longer than every token"
            );
            Model::WordPiece(WordPiece {
                word_prefix: String::new(),
                continuation_prefix: prefix.into(),
                max_word_length: length as usize,
                unknown_id,
            })
        }
        (name, ..) => bail!(
            Unsupported,
            "the tokenizer model {:?} is not supported; expected a complete BPE, WordPiece or Unigram model",
            name.unwrap_or_default()
        ),
    })
}

/// Returns the template called `name` in `tokenizer_config.json`, which has one string or a list of named templates.
fn find_template(config: &Value, name: &str) -> Option<String> {
    let templates = config.get("chat_template");
    let named = templates.as_list().iter().find(|entry| entry.get("name").as_str() == Some(name));
    let template = named.map(|entry| entry.get("template")).or((name == "default").then_some(templates));
    template?.as_str().map(String::from)
}

/// Returns the spelling of the special token `name` in `tokenizer_config.json`.
pub(super) fn get_token_spelling<'a>(config: &'a Value, name: &str) -> Option<&'a str> {
    config.get(name).as_str().or(config.get(name).get("content").as_str())
}

impl Tokenizer {
    /// Reads a Hugging Face tokenizer with a BPE, WordPiece or Unigram model.
    ///
    /// A component that is not implemented is `Unsupported`. The file's truncation and padding settings are ignored.
    pub fn from_json(files: TokenizerFiles) -> Result<Self> {
        let document = parse_document(files.tokenizer)?;
        Self::from_document(document, &parse_config("tokenizer_config.json", files.tokenizer_config)?, files)
    }

    /// `document` and `config` take the place of the first two of `files`.
    pub(super) fn from_document(document: Document, config: &Value, files: TokenizerFiles) -> Result<Self> {
        let Document { added_tokens, normalizer, pre_tokenizer, post_processor, decoder, model } = document;
        let generation_config = parse_config("generation_config.json", files.generation_config)?;
        let options = Value::Map(model.options);
        let entries = added_tokens.as_ref().map_or(&[][..], Value::as_list);
        let added_tokens = entries.iter().map(read_added_token).collect::<Result<Vec<_>>>()?;
        let vocabulary = create_vocabulary(&model.tokens, &added_tokens, get_flag(&options, "byte_fallback", false))?;

        let normalizers = read_normalizers(normalizer.as_ref())?;
        let mut raw_tokens = Vec::new();
        let mut normalized_tokens = Vec::new();
        for (mut token, entry) in added_tokens.into_iter().zip(entries) {
            if token.is_markup() || !get_flag(entry, "normalized", true) {
                raw_tokens.push(token);
            } else {
                token.spelling = normalize_text(&normalizers, &token.spelling)?.into();
                normalized_tokens.push(token);
            }
        }

        let find_named_token = |name| Some((name, vocabulary.find_token(get_token_spelling(config, name)?)?));
        let mut end_ids = vocabulary.list_terminators();
        end_ids.retain(|&id| vocabulary.types[id as usize] != TokenType::Normal);
        end_ids.extend(find_named_token("eos_token").map(|token| token.1));
        // `genai_config.json` has the key under `model`.
        for section in [&generation_config, generation_config.get("model")] {
            let listed_ids = section.get("eos_token_id");
            end_ids.extend(listed_ids.as_list().iter().chain([listed_ids]).filter_map(Value::as_u32));
        }

        let [prefix_ids, suffix_ids] = read_affix_ids(post_processor.as_ref(), vocabulary.len())?;
        let (decoder, strips_leading_space) = read_decoder(decoder.as_ref())?;
        let chat_template = files.chat_template.map(|text| strip_byte_order_mark(text).into());
        let tokenizer = Self {
            added_tokens: AddedTokens::new(raw_tokens),
            normalizers,
            normalized_tokens: AddedTokens::new(normalized_tokens),
            pre_tokenizers: read_pre_tokenizers(pre_tokenizer.as_ref())?,
            model: create_model(&options, model.scores, model.merges, &vocabulary)?,
            pieces: decoder.create_pieces(&vocabulary, &end_ids, strips_leading_space),
            prefix_ids,
            suffix_ids,
            named_tokens: TOKEN_NAMES.into_iter().filter_map(find_named_token).collect(),
            rerank_template: find_template(config, "rerank"),
            tool_template: find_template(config, "tool_use").filter(|_| chat_template.is_none()),
            chat_template: chat_template.or_else(|| find_template(config, "default")),
            vocabulary,
        };
        Ok(tokenizer.with_token_boundaries())
    }
}
