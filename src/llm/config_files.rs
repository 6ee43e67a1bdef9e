//! Translates the JSON files beside an ONNX model to the metadata keys that a GGUF file would have.

use super::metadata_entry::MetadataEntry;
use crate::checkpoint::Value;
use crate::{Result, bail, error};

/// The keys under which `config.json` stores the number of positions.
const POSITION_COUNT_KEYS: [&str; 5] = ["max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length"];
/// These models number their positions from `pad_token_id + 1`.
const OFFSET_POSITION_TYPES: [&str; 4] = ["roberta", "xlm-roberta", "camembert", "mpnet"];
/// Each key of a generation configuration, with its GGUF name.
const SAMPLING_KEYS: [(&str, &str); 5] = [
    ("temperature", "temp"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("repetition_penalty", "penalty_repeat"),
];

/// The text of the optional files that describe a Hugging Face model.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConfigFiles<'a> {
    /// `config.json`, which has the architecture and the context length.
    pub config: Option<&'a str>,
    /// `generation_config.json`, which has the sampling defaults.
    pub generation_config: Option<&'a str>,
    /// `genai_config.json`, which ONNX Runtime's model builder writes instead of those two.
    pub genai_config: Option<&'a str>,
    /// `tokenizer_config.json`, which has a length limit.
    pub tokenizer_config: Option<&'a str>,
    /// `modules.json`, which lists the stages of a sentence encoder.
    pub modules: Option<&'a str>,
    /// `1_Pooling/config.json`, which has the pooling of a sentence encoder.
    pub pooling_config: Option<&'a str>,
}

/// Parses the optional file `name`. An absent file is `Null`.
pub(super) fn parse_config(name: &str, text: Option<&str>) -> Result<Value> {
    let text = text.unwrap_or("null").trim_start_matches('\u{FEFF}');
    // Python writes non-finite floats, as in the `time_step_limit` of a Mamba layer.
    let replace_non_finite = || text.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null");
    serde_json::from_str(text)
        .or_else(|cause| serde_json::from_str(&replace_non_finite()).map_err(|_| cause))
        .map_err(|cause| error!(CorruptFile, "{name} is not valid JSON: {cause}"))
}

/// Returns the number `key` of `section`, unless it is absent or null.
fn find_number(section: &Value, key: &str) -> Result<Option<f64>> {
    match *section.get(key) {
        Value::Int(number) => Ok(Some(number as f64)),
        Value::Float(number) => Ok(Some(number)),
        Value::Null => Ok(None),
        _ => bail!(CorruptFile, "expected a number in the key {key:?} of the model's configuration files"),
    }
}

/// Returns the first of `keys` that has a limit. Transformers writes a huge number for "no limit".
fn find_length(section: &Value, keys: &[&str]) -> Result<Option<u32>> {
    for key in keys {
        if let Some(length) = find_number(section, key)?.filter(|length| (1.0..1e9).contains(length)) {
            return Ok(Some(length as u32));
        }
    }
    Ok(None)
}

fn find_position_count(config: &Value) -> Result<Option<u32>> {
    let text_count = find_length(config.get("text_config"), &POSITION_COUNT_KEYS)?;
    let count = text_count.or(find_length(config, &POSITION_COUNT_KEYS)?);
    let has_offset = config.get("model_type").as_str().is_some_and(|name| OFFSET_POSITION_TYPES.contains(&name));
    let offset = if has_offset { config.get("pad_token_id").as_u32().unwrap_or(1).saturating_add(1) } else { 0 };
    Ok(count.map(|count| count.saturating_sub(offset).max(1)))
}

/// Returns GGUF's number for the pooling, or else a description of a pooling that GGUF lacks.
fn find_pooling_type(pooling_config: &Value) -> std::result::Result<Option<f64>, String> {
    let flags = pooling_config.as_map().iter().filter(|(_, value)| value.as_bool() == Some(true));
    let named = pooling_config.get("pooling_mode");
    let modes: Vec<&str> = (flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")))
        .chain(named.as_list().iter().chain([named]).filter_map(Value::as_str))
        .collect();
    match modes[..] {
        [] => Ok(None),
        ["mean" | "mean_tokens"] => Ok(Some(1.0)),
        ["cls" | "cls_token"] => Ok(Some(2.0)),
        ["lasttoken"] => Ok(Some(3.0)),
        _ => Err(format!("the pooling modes {modes:?} of 1_Pooling/config.json")),
    }
}

/// Describes the first stage of a sentence encoder that is neither its graph, its pooling nor its normalization.
fn find_extra_module(modules: &Value) -> Option<String> {
    let mut types = modules.as_list().iter().filter_map(|module| module.get("type").as_str()?.rsplit('.').next());
    let name = types.find(|name| !["Transformer", "Pooling", "Normalize"].contains(name))?;
    Some(format!("the module {name:?} of modules.json"))
}

impl ConfigFiles<'_> {
    /// Returns `general.architecture`, `general.sampling.*`, and these keys of the architecture: `context_length`,
    /// `padding_token_id`, `pooling_type`, and `unsupported_pooling`, which describes a stage that only the graph itself could compute.
    pub fn to_metadata(self) -> Result<Vec<MetadataEntry>> {
        let config = parse_config("config.json", self.config)?;
        let generation_config = parse_config("generation_config.json", self.generation_config)?;
        let genai_config = parse_config("genai_config.json", self.genai_config)?;
        let tokenizer_config = parse_config("tokenizer_config.json", self.tokenizer_config)?;
        let pooling_type = find_pooling_type(&parse_config("1_Pooling/config.json", self.pooling_config)?);
        let extra_module = find_extra_module(&parse_config("modules.json", self.modules)?);

        let mut entries = Vec::new();
        let mut add_entry = |prefix: &str, name: &str, number: Option<f64>, text: Option<String>| {
            if number.is_some() || text.is_some() {
                entries.push(MetadataEntry { key: format!("{prefix}.{name}"), numbers: Vec::from_iter(number), text });
            }
        };
        let genai_model = genai_config.get("model");
        let architecture = config.get("model_type").as_str().or(genai_model.get("type").as_str()).unwrap_or("unknown");
        add_entry("general", "architecture", None, Some(architecture.into()));

        let sampling = if self.generation_config.is_some() { &generation_config } else { genai_config.get("search") };
        let is_greedy = sampling.get("do_sample").as_bool() == Some(false);
        for (key, name) in SAMPLING_KEYS {
            let number = if is_greedy && key == "temperature" { Some(0.0) } else { find_number(sampling, key)? };
            add_entry("general.sampling", name, number, None);
        }

        let context_length = find_position_count(&config)?
            .or(find_length(genai_model, &["context_length"])?)
            .or(find_length(&tokenizer_config, &["model_max_length"])?);
        add_entry(architecture, "context_length", context_length.map(f64::from), None);
        add_entry(architecture, "padding_token_id", config.get("pad_token_id").as_u32().map(f64::from), None);
        add_entry(architecture, "pooling_type", pooling_type.clone().unwrap_or_default(), None);
        add_entry(architecture, "unsupported_pooling", None, pooling_type.err().or(extra_module));
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Formats each entry as `key=value`.
    fn list_entries(files: ConfigFiles<'_>) -> Vec<String> {
        let format_entry = |entry: MetadataEntry| {
            format!("{}={}", entry.key, entry.text.unwrap_or_else(|| entry.numbers[0].to_string()))
        };
        files.to_metadata().unwrap().into_iter().map(format_entry).collect()
    }

    #[test]
    fn hugging_face_files_take_precedence_over_genai_config() {
        let genai_files = ConfigFiles {
            genai_config: Some(
                r#"{"model": {"type": "phi3", "context_length": 64}, "search": {"do_sample": false, "temperature": 1.0}}"#,
            ),
            tokenizer_config: Some(r#"{"model_max_length": 32}"#),
            ..ConfigFiles::default()
        };
        assert_eq!(
            list_entries(genai_files),
            ["general.architecture=phi3", "general.sampling.temp=0", "phi3.context_length=64"]
        );
        let files = ConfigFiles {
            config: Some("\u{FEFF}{\"model_type\": \"gemma3\", \"text_config\": {\"max_position_embeddings\": 128}}"),
            generation_config: Some(r#"{"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": null}"#),
            ..genai_files
        };
        assert_eq!(
            list_entries(files)[1..],
            ["general.sampling.temp=0.5", "general.sampling.top_k=20", "gemma3.context_length=128"]
        );
    }

    #[test]
    fn roberta_loses_its_padding_positions_and_no_limit_is_no_length() {
        let config = Some(r#"{"model_type": "roberta", "max_position_embeddings": 514, "pad_token_id": 1}"#);
        assert_eq!(list_entries(ConfigFiles { config, ..ConfigFiles::default() })[1], "roberta.context_length=512");
        let tokenizer_config = Some(r#"{"model_max_length": 1000000000000000019884624838656}"#);
        assert_eq!(list_entries(ConfigFiles { tokenizer_config, ..ConfigFiles::default() }).len(), 1);
    }

    #[test]
    fn a_stage_that_cannot_be_computed_is_reported() {
        let get_last_entry = |pooling_config, modules| {
            list_entries(ConfigFiles { pooling_config, modules, ..ConfigFiles::default() }).pop().unwrap()
        };
        let first_token = Some(r#"{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}"#);
        assert_eq!(get_last_entry(first_token, None), "unknown.pooling_type=2");
        assert_eq!(get_last_entry(Some(r#"{"pooling_mode": "lasttoken"}"#), None), "unknown.pooling_type=3");
        assert!(get_last_entry(Some(r#"{"pooling_mode_max_tokens": true}"#), None).contains("[\"max_tokens\"]"));
        let modules = Some(r#"[{"type": "sentence_transformers.models.Dense"}]"#);
        assert!(get_last_entry(first_token, modules).contains("unsupported_pooling=the module \"Dense\""));
    }
}
