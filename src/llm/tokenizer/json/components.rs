//! Converts the normalizer, pre-tokenizer, post-processor and decoder of `tokenizer.json`.

use base64::Engine;

use crate::checkpoint::Value;
use crate::llm::tokenizer::charsmap::CharsMap;
use crate::llm::tokenizer::decoder::{Decoder, METASPACE};
use crate::llm::tokenizer::normalizer::Normalizer;
use crate::llm::tokenizer::pre_tokenizer::{GPT2_PATTERN, PUNCTUATION_PATTERN, PreTokenizer, SplitBehavior};
use crate::llm::tokenizer::regex::Regex;
use crate::llm::tokenizer::unicode_form::UnicodeForm;
use crate::{Error, Result, ensure, error};

const MAX_STAGE_COUNT: usize = 32;

fn get_type(component: &Value) -> &str {
    component.get("type").as_str().unwrap_or_default()
}

fn create_unsupported_error(section: &str, component: &Value) -> Error {
    error!(Unsupported, "the {section} {:?} is not supported, or not with these options", get_type(component))
}

fn get_text<'a>(component: &'a Value, key: &str) -> Result<&'a str> {
    let create_error = || error!(CorruptFile, "{} requires the string {key:?}", get_type(component));
    component.get(key).as_str().ok_or_else(create_error)
}

pub(super) fn get_flag(component: &Value, key: &str, default: bool) -> bool {
    component.get(key).as_bool().unwrap_or(default)
}

/// Lists the components of a section in order. A `Sequence` has its children in `children_key`.
fn flatten_sequence<'a>(section: Option<&'a Value>, children_key: &str) -> Result<Vec<&'a Value>> {
    let mut pending: Vec<_> = section.into_iter().collect();
    let mut components = Vec::new();
    while let Some(component) = pending.pop() {
        match get_type(component) {
            "Sequence" => pending.extend(component.get(children_key).as_list().iter().rev()),
            _ => components.push(component),
        }
    }
    let count = components.len();
    ensure!(count <= MAX_STAGE_COUNT, LimitExceeded, "expected at most {MAX_STAGE_COUNT} {children_key}, got {count}");
    Ok(components)
}

fn read_pattern(component: &Value) -> Result<Regex> {
    let pattern = component.get("pattern");
    match (pattern.get("Regex").as_str(), pattern.get("String").as_str()) {
        (Some(source), _) => Regex::new(source),
        (_, Some(literal)) => Regex::from_literal(literal),
        _ => Err(error!(CorruptFile, "{} requires a pattern with a Regex or a String", get_type(component))),
    }
}

pub(super) fn read_normalizers(section: Option<&Value>) -> Result<Vec<Normalizer>> {
    let mut normalizers = Vec::new();
    for component in flatten_sequence(section, "normalizers")? {
        let is_enabled = |key| get_flag(component, key, true);
        let normalizer = match get_type(component) {
            "NFC" => Normalizer::Unicode(UnicodeForm::Nfc),
            "NFD" => Normalizer::Unicode(UnicodeForm::Nfd),
            "NFKC" => Normalizer::Unicode(UnicodeForm::Nfkc),
            "NFKD" => Normalizer::Unicode(UnicodeForm::Nfkd),
            "Lowercase" => Normalizer::Lowercase,
            "StripAccents" => Normalizer::RemoveMarks { is_nonspacing_only: false },
            "Strip" => Normalizer::Strip { left: is_enabled("strip_left"), right: is_enabled("strip_right") },
            "Prepend" => Normalizer::Prepend(get_text(component, "prepend")?.into()),
            "Replace" => Normalizer::Replace(read_pattern(component)?, get_text(component, "content")?.into()),
            "Precompiled" => {
                let Some(encoded) = component.get("precompiled_charsmap").as_str().filter(|text| !text.is_empty())
                else {
                    continue;
                };
                let bytes = base64::engine::general_purpose::STANDARD.decode(encoded);
                let bytes = bytes.map_err(|_| error!(CorruptFile, "precompiled_charsmap is not valid base64"))?;
                Normalizer::CharsMap(CharsMap::parse(&bytes)?)
            }
            "BertNormalizer" => {
                let lowercases = is_enabled("lowercase");
                let strips_accents = get_flag(component, "strip_accents", lowercases);
                let pads_ideographs = is_enabled("handle_chinese_chars");
                let cleans = is_enabled("clean_text");
                normalizers.extend(Normalizer::list_bert_stages(cleans, pads_ideographs, strips_accents, lowercases));
                continue;
            }
            _ => return Err(create_unsupported_error("normalizer", component)),
        };
        normalizers.push(normalizer);
    }
    Ok(normalizers)
}

fn read_behavior(component: &Value) -> Result<SplitBehavior> {
    Ok(match component.get("behavior").as_str().unwrap_or("Isolated") {
        "Removed" => SplitBehavior::Removed,
        "Isolated" => SplitBehavior::Isolated,
        "MergedWithPrevious" => SplitBehavior::MergedWithPrevious,
        "MergedWithNext" => SplitBehavior::MergedWithNext,
        "Contiguous" => SplitBehavior::Contiguous,
        _ => return Err(create_unsupported_error("pre-tokenizer", component)),
    })
}

/// Returns the `prepend_scheme` of a `Metaspace` component, or `None` if it has a custom replacement character.
fn get_prepend_scheme(component: &Value) -> Option<&str> {
    let default = if get_flag(component, "add_prefix_space", true) { "always" } else { "never" };
    (component.get("replacement").as_str() == Some("▁"))
        .then(|| component.get("prepend_scheme").as_str().unwrap_or(default))
}

pub(super) fn read_pre_tokenizers(section: Option<&Value>) -> Result<Vec<PreTokenizer>> {
    let mut stages = Vec::new();
    for component in flatten_sequence(section, "pretokenizers")? {
        match get_type(component) {
            "BertPreTokenizer" => stages.push(PreTokenizer::create_bert()?),
            "Whitespace" => stages.push(PreTokenizer::from_word_pattern(r"\w+|[^\w\s]+")?),
            "WhitespaceSplit" => stages.push(PreTokenizer::from_word_pattern(r"\S+")?),
            "Punctuation" => stages.push(PreTokenizer::from_pattern(PUNCTUATION_PATTERN, read_behavior(component)?)?),
            "Digits" => {
                let pattern = if get_flag(component, "individual_digits", false) { r"\p{N}" } else { r"\p{N}+" };
                stages.push(PreTokenizer::from_pattern(pattern, SplitBehavior::Isolated)?);
            }
            "Split" => stages.push(PreTokenizer::Split {
                pattern: read_pattern(component)?,
                behavior: read_behavior(component)?,
                is_inverted: get_flag(component, "invert", false),
            }),
            // A second byte-level stage would expand the text again.
            "ByteLevel" if !stages.iter().any(|stage| matches!(stage, PreTokenizer::EncodeBytes)) => {
                if get_flag(component, "add_prefix_space", true) {
                    stages.push(PreTokenizer::AddPrefix { prefix: ' ', is_first_only: false });
                }
                if get_flag(component, "use_regex", true) {
                    stages.push(PreTokenizer::from_pattern(GPT2_PATTERN, SplitBehavior::Isolated)?);
                }
                stages.push(PreTokenizer::EncodeBytes);
            }
            "Metaspace" if let Some(scheme) = get_prepend_scheme(component) => {
                stages.push(PreTokenizer::EscapeSpaces);
                if scheme != "never" {
                    stages.push(PreTokenizer::AddPrefix { prefix: METASPACE, is_first_only: scheme == "first" });
                }
                if get_flag(component, "split", true) {
                    stages.push(PreTokenizer::SplitAtMetaspace(Vec::new()));
                }
            }
            _ => return Err(create_unsupported_error("pre-tokenizer", component)),
        }
    }
    Ok(stages)
}

/// Returns the tokens that a post-processor puts before and after a single text.
pub(super) fn read_affix_ids(section: Option<&Value>, token_count: usize) -> Result<[Vec<u32>; 2]> {
    let read_id = |value: Option<&Value>| {
        let id = value.and_then(Value::as_u32).filter(|&id| (id as usize) < token_count);
        id.ok_or_else(|| error!(CorruptFile, "post_processor: expected token ids below {token_count}"))
    };
    let mut prefix_ids = Vec::new();
    let mut suffix_ids = Vec::new();
    for component in flatten_sequence(section, "processors")? {
        let mut outer_prefix_ids = Vec::new();
        match get_type(component) {
            "ByteLevel" => {}
            "BertProcessing" | "RobertaProcessing" => {
                outer_prefix_ids.push(read_id(component.get("cls").as_list().get(1))?);
                suffix_ids.push(read_id(component.get("sep").as_list().get(1))?);
            }
            "TemplateProcessing" if component.get("single").as_list().len() <= MAX_STAGE_COUNT => {
                let mut target = &mut outer_prefix_ids;
                for item in component.get("single").as_list() {
                    let Some(name) = item.get("SpecialToken").get("id").as_str() else {
                        target = &mut suffix_ids;
                        continue;
                    };
                    for id in component.get("special_tokens").get(name).get("ids").as_list() {
                        target.push(read_id(Some(id))?);
                    }
                }
            }
            _ => return Err(create_unsupported_error("post-processor", component)),
        }
        prefix_ids.splice(0..0, outer_prefix_ids);
    }
    Ok([prefix_ids, suffix_ids])
}

/// Returns the decoder, and whether it strips a leading space.
pub(super) fn read_decoder(section: Option<&Value>) -> Result<(Decoder, bool)> {
    let mut decoder = Decoder::Metaspace;
    let mut strips_leading_space = false;
    for component in flatten_sequence(section, "decoders")? {
        let has_space_content = component.get("content").as_str() == Some(" ");
        match get_type(component) {
            "ByteLevel" => decoder = Decoder::ByteLevel,
            "ByteFallback" | "Fuse" => {}
            "Replace" if has_space_content && component.get("pattern").get("String").as_str() == Some("▁") => {}
            "Strip"
                if has_space_content
                    && let (Some(start @ 0..=1), Some(0)) =
                        (component.get("start").as_u32(), component.get("stop").as_u32()) =>
            {
                strips_leading_space = start == 1;
            }
            "Metaspace" if let Some(scheme) = get_prepend_scheme(component) => strips_leading_space = scheme != "never",
            "WordPiece" => {
                strips_leading_space = true;
                decoder = Decoder::WordPiece {
                    word_prefix: String::new(),
                    continuation_prefix: get_text(component, "prefix")?.into(),
                    attaches_punctuation: get_flag(component, "cleanup", true),
                };
            }
            _ => return Err(create_unsupported_error("decoder", component)),
        }
    }
    Ok((decoder, strips_leading_space))
}
