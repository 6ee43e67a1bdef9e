//! Reads the files that preceded `tokenizer.json`: `vocab.json` with `merges.txt`, and `vocab.txt`.
//!
//! They have no pipeline. It follows from the `tokenizer_class` in `tokenizer_config.json`, as in Transformers.

use super::components::get_flag;
use super::document::{Document, ModelSection, Text, parse_vocabulary};
use super::load::{TokenizerFiles, get_token_spelling, strip_byte_order_mark};
use crate::checkpoint::Value;
use crate::llm::config_files::parse_config;
use crate::llm::tokenizer::bpe::MergeList;
use crate::llm::tokenizer::gguf::QWEN2_PATTERN;
use crate::llm::tokenizer::pipeline::Tokenizer;
use crate::{Result, bail, error};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Bert,
    Gpt2,
    Qwen2,
    Roberta,
}

impl Family {
    fn find(config: &Value, model: &ModelSection) -> Result<Self> {
        let class = config.get("tokenizer_class").as_str().unwrap_or_default();
        let has_mask_token = model.tokens.iter().any(|token| token.0.0 == "<mask>");
        Ok(match (class.trim_end_matches("Fast").trim_end_matches("Tokenizer"), model.merges.is_some()) {
            ("" | "Bert" | "ConvBert" | "DistilBert" | "Electra" | "MobileBert" | "MPNet", false) => Self::Bert,
            ("Bart" | "LED" | "Longformer" | "Roberta", true) => Self::Roberta,
            ("", true) if has_mask_token => Self::Roberta,
            ("" | "CodeGen" | "GPT2", true) => Self::Gpt2,
            ("Qwen2", true) => Self::Qwen2,
            _ => bail!(Unsupported, "the tokenizer_class {class:?} requires a tokenizer.json"),
        })
    }

    /// Returns the default spelling of each named special token.
    fn list_default_tokens(self) -> &'static [(&'static str, &'static str)] {
        const END_OF_TEXT: &str = "<|endoftext|>";
        match self {
            Self::Bert => &[
                ("unk_token", "[UNK]"),
                ("cls_token", "[CLS]"),
                ("sep_token", "[SEP]"),
                ("pad_token", "[PAD]"),
                ("mask_token", "[MASK]"),
            ],
            Self::Gpt2 => &[("unk_token", END_OF_TEXT), ("bos_token", END_OF_TEXT), ("eos_token", END_OF_TEXT)],
            Self::Qwen2 => &[("unk_token", END_OF_TEXT), ("pad_token", END_OF_TEXT), ("eos_token", END_OF_TEXT)],
            Self::Roberta => &[
                ("unk_token", "<unk>"),
                ("bos_token", "<s>"),
                ("eos_token", "</s>"),
                ("cls_token", "<s>"),
                ("sep_token", "</s>"),
                ("pad_token", "<pad>"),
                ("mask_token", "<mask>"),
            ],
        }
    }

    /// Returns the JSON text of a `tokenizer.json` that has no tokens.
    fn format_pipeline(self, config: &Value) -> String {
        let lowercases = get_flag(config, "do_lower_case", true);
        let strips_accents = get_flag(config, "strip_accents", lowercases);
        let pads_ideographs = get_flag(config, "tokenize_chinese_chars", true);
        let adds_space = get_flag(config, "add_prefix_space", false);
        match self {
            Self::Bert => format!(
                r###"{{"normalizer": {{"type": "BertNormalizer", "lowercase": {lowercases},
                    "strip_accents": {strips_accents}, "handle_chinese_chars": {pads_ideographs}}},
                "pre_tokenizer": {{"type": "BertPreTokenizer"}}, "decoder": {{"type": "WordPiece", "prefix": "##"}},
                "model": {{"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}}}}"###
            ),
            Self::Gpt2 | Self::Roberta => format!(
                r#"{{"pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {adds_space}}},
                "decoder": {{"type": "ByteLevel"}}, "model": {{}}}}"#
            ),
            Self::Qwen2 => format!(
                r#"{{"normalizer": {{"type": "NFC"}}, "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
                    {{"type": "Split", "pattern": {{"Regex": "{}"}}}},
                    {{"type": "ByteLevel", "add_prefix_space": {adds_space}, "use_regex": false}}]}},
                "decoder": {{"type": "ByteLevel"}}, "model": {{}}}}"#,
                QWEN2_PATTERN.replace('\\', r"\\")
            ),
        }
    }
}

fn parse_model<'a>(vocabulary: &'a str, merges: Option<&str>) -> Result<ModelSection<'a>> {
    let vocabulary = strip_byte_order_mark(vocabulary);
    let Some(merges) = merges else {
        let tokens = vocabulary.lines().map(|line| Text(line.into())).zip(0..).collect();
        return Ok(ModelSection { tokens, ..ModelSection::default() });
    };
    let model = parse_vocabulary(vocabulary)
        .map_err(|cause| error!(CorruptFile, "expected a JSON object of token ids: {cause}"))?;
    let mut merge_list = MergeList::default();
    for (index, line) in strip_byte_order_mark(merges).lines().enumerate() {
        if !(line.is_empty() || index == 0 && line.starts_with("#version")) {
            merge_list.push_joined(line.as_bytes()).map_err(|error| error.with_context("merges.txt"))?;
        }
    }
    Ok(ModelSection { merges: Some(merge_list), ..model })
}

/// Returns the `added_tokens` of a `tokenizer.json`: those of `config`, and then the other named special tokens.
fn list_added_tokens(config: &Value, family: Family, model: &ModelSection) -> Vec<Value> {
    let mut entries = Vec::new();
    for (id, entry) in config.get("added_tokens_decoder").as_map() {
        let id = id.parse::<u32>().map_or(Value::Null, |id| Value::Int(id.into()));
        entries.push(Value::Map([entry.as_map(), &[("id".into(), id)]].concat()));
    }
    for &(name, _) in family.list_default_tokens() {
        let spelling = get_token_spelling(config, name);
        let is_listed = entries.iter().any(|entry| entry.get("content").as_str() == spelling);
        if !is_listed && let Some((text, id)) = model.tokens.iter().find(|token| Some(&*token.0.0) == spelling) {
            entries.push(Value::Map(vec![
                ("id".into(), Value::Int((*id).into())),
                ("content".into(), Value::Text(text.0.to_string())),
                ("special".into(), Value::Bool(true)),
                ("lstrip".into(), Value::Bool(family == Family::Roberta && name == "mask_token")),
            ]));
        }
    }
    entries
}

impl Tokenizer {
    /// Like [`Self::from_json`], for a model without a `tokenizer.json`. `files.tokenizer` is the text of `vocab.json` if
    /// there are `merges`, which is the text of `merges.txt`, and otherwise that of `vocab.txt`.
    pub fn from_vocabulary(files: TokenizerFiles, merges: Option<&str>) -> Result<Self> {
        let model = parse_model(files.tokenizer, merges)?;
        let config = parse_config("tokenizer_config.json", files.tokenizer_config)?;
        let family = Family::find(&config, &model)?;
        let mut members = config.as_map().to_vec();
        let is_absent = |name: &str| config.as_map().iter().all(|member| member.0 != name);
        let absent_tokens = family.list_default_tokens().iter().filter(|token| is_absent(token.0));
        members.extend(absent_tokens.map(|&(name, spelling)| (name.into(), Value::Text(spelling.into()))));
        let config = Value::Map(members);

        let pipeline = family.format_pipeline(&config);
        let mut document: Document = serde_json::from_str(&pipeline).expect("the pipeline is valid JSON");
        if let (Family::Bert, Some(spelling)) = (family, get_token_spelling(&config, "unk_token")) {
            document.model.options.push(("unk_token".into(), Value::Text(spelling.into())));
        }
        document.added_tokens = Some(Value::List(list_added_tokens(&config, family, &model)));
        document.model = ModelSection { options: document.model.options, ..model };

        let tokenizer = Self::from_document(document, &config, files)?;
        let [prefix_name, suffix_name] = match family {
            Family::Bert | Family::Roberta => [Some("cls_token"), Some("sep_token")],
            Family::Gpt2 | Family::Qwen2 => [get_flag(&config, "add_bos_token", false).then_some("bos_token"), None],
        };
        let list_ids = |name: Option<&str>| Vec::from_iter(name.and_then(|name| tokenizer.find_named_token(name)));
        Ok(Self { prefix_ids: list_ids(prefix_name), suffix_ids: list_ids(suffix_name), ..tokenizer })
    }
}
