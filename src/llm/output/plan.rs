//! Turns a chat request into its prompt, the parser of its completion, and its constraint.

use super::call_parser::CallParser;
use super::format::{CallFormat, ReasoningMarkers};
use super::spec::ConstraintSpec;
use super::stream_parser::OutputParser;
use super::tool_prompt::{adapt_messages, renders_calls};
use super::tools::{Function, parse_tools};
use crate::checkpoint::Value;
use crate::llm::chat_template::{ChatMessage, ChatOptions};
use crate::llm::token_pieces::TokenPieces;
use crate::llm::tokenizer::Tokenizer;
use crate::{Error, Result, bail, ensure};

/// The number of tokens at the end of a prompt that are searched for a reasoning marker.
const PROMPT_SUFFIX_TOKENS: usize = 32;
/// FunctionGemma ends its calls with this token instead of the end of its turn.
const FUNCTION_RESPONSE_MARKER: &str = "<start_function_response>";

/// Whether a model calls a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model is not shown the tools.
    None,
    /// The model makes at least one call.
    Required,
    /// The model makes one call of the function with this name.
    Function(String),
}

/// Converts a JSON value in the shape of OpenAI's `tool_choice`.
impl TryFrom<&Value> for ToolChoice {
    type Error = Error;

    fn try_from(choice: &Value) -> Result<Self> {
        Ok(match (choice.as_str(), choice.get("function").get("name").as_str()) {
            (Some("auto"), _) => Self::Auto,
            (Some("none"), _) => Self::None,
            (Some("required"), _) => Self::Required,
            (_, Some(name)) if choice.get("type").as_str() == Some("function") => Self::Function(name.into()),
            _ => bail!(
                InvalidArgument,
                r#"toolChoice must be "auto", "none", "required" or {{ type: "function", function: {{ name }} }}"#
            ),
        })
    }
}

/// The requirements on the structure of a completion.
#[derive(Clone, Debug, Default)]
pub struct OutputOptions {
    /// A JSON Schema that the answer must be valid for, as JSON text.
    pub json_schema: Option<String>,
    /// Whether the model calls one of [`ChatOptions::tools`].
    pub tool_choice: ToolChoice,
}

/// Everything that generating and parsing the answer to a conversation needs.
pub struct OutputPlan {
    /// The encoded conversation.
    pub prompt: Vec<u32>,
    /// The special tokens whose spellings the parser must receive.
    pub visible_tokens: Vec<u32>,
    /// The stop strings that the format adds to those of the request.
    pub stop: Vec<String>,
    /// The constraint, if the request has a schema or forces a call.
    pub constraint: Option<ConstraintSpec>,
    /// The parser of the generated text.
    pub parser: OutputParser,
}

/// Returns the functions that the model may call.
fn select_functions(chat_options: &ChatOptions, choice: &ToolChoice) -> Result<Vec<Function>> {
    let mut functions = parse_tools(&chat_options.tools)?;
    match choice {
        ToolChoice::Auto => {}
        ToolChoice::None => functions.clear(),
        ToolChoice::Required => {
            ensure!(!functions.is_empty(), InvalidArgument, "toolChoice is \"required\", but there are no tools");
        }
        ToolChoice::Function(name) => {
            functions.retain(|function| function.name == *name);
            ensure!(!functions.is_empty(), InvalidArgument, "toolChoice names {name:?}, which is not in `tools`");
        }
    }
    Ok(functions)
}

fn decode_suffix(prompt: &[u32], pieces: &TokenPieces) -> String {
    let suffix = &prompt[prompt.len().saturating_sub(PROMPT_SUFFIX_TOKENS)..];
    let bytes: Vec<u8> = suffix.iter().flat_map(|&token| pieces.get_piece(token)).copied().collect();
    String::from_utf8_lossy(&bytes).trim_end().into()
}

impl OutputPlan {
    /// Validates and encodes a chat request. The formats come from the chat template. `id_seed` determines the
    /// identifiers of the calls.
    pub fn new(
        tokenizer: &Tokenizer,
        messages: &[ChatMessage],
        mut chat_options: ChatOptions,
        OutputOptions { json_schema, tool_choice }: OutputOptions,
        id_seed: u64,
    ) -> Result<Self> {
        let functions = select_functions(&chat_options, &tool_choice)?;
        let has_tools = !functions.is_empty();
        if !has_tools {
            chat_options.tools.clear();
        }
        let template = chat_options.template.as_deref().or(tokenizer.get_chat_template(has_tools)).unwrap_or("");
        let call_format = CallFormat::detect(template);
        ensure!(
            !has_tools || call_format.is_some() || !renders_calls(template),
            Unsupported,
            "the chat template has an unknown tool call format. The formats of Qwen, Hermes, Llama, Gemma, Phi and LFM \
             are supported"
        );
        let call_format = call_format.unwrap_or_default();
        let prompt = tokenizer.encode_chat(&adapt_messages(messages, &chat_options.tools, template), &chat_options)?;

        let pieces = tokenizer.get_token_pieces();
        let suffix = decode_suffix(&prompt, pieces);
        let template_markers = ReasoningMarkers::detect(template);
        let reasoning = template_markers.unwrap_or(ReasoningMarkers::ALL[0]);
        let starts_in_reasoning = suffix.strip_suffix(reasoning.label).unwrap_or(&suffix).ends_with(reasoning.open);
        let may_start_reasoning = template_markers.is_some() && !suffix.ends_with(reasoning.close);

        let call_markers = call_format.get_markers();
        let markers = [reasoning.open, reasoning.close, call_markers.open, call_markers.close, call_markers.quote];
        let find_token = |marker: &&str| tokenizer.find_token(marker).filter(|_| !marker.is_empty());
        let visible_tokens: Vec<u32> = markers[..if has_tools { 5 } else { 2 }].iter().filter_map(find_token).collect();

        let is_call_forced = matches!(tool_choice, ToolChoice::Required | ToolChoice::Function(_));
        let constraint = (is_call_forced || json_schema.is_some()).then(|| ConstraintSpec {
            json_schema: json_schema.filter(|_| !is_call_forced),
            functions: functions.iter().map(Function::to_spec).collect(),
            call_format,
            allows_multiple_calls: !matches!(tool_choice, ToolChoice::Function(_)),
            visible_tokens: visible_tokens.clone(),
            reasoning_open_token: find_token(&reasoning.open).filter(|_| may_start_reasoning && !starts_in_reasoning),
            starts_in_reasoning,
            reasoning_close_marker: reasoning.close.into(),
        });
        let is_constrained = constraint.is_some();
        let needs_stop = has_tools && !is_constrained && call_format == CallFormat::FunctionGemma;
        let call_parser = has_tools.then_some(CallParser { format: call_format, functions, is_constrained });
        let is_json_answer = is_constrained && !is_call_forced;
        Ok(Self {
            prompt,
            visible_tokens,
            stop: needs_stop.then(|| FUNCTION_RESPONSE_MARKER.into()).into_iter().collect(),
            constraint,
            parser: OutputParser::new(reasoning, starts_in_reasoning, call_parser, is_json_answer, id_seed),
        })
    }
}
