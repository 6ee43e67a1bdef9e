//! Configures minijinja like the Jinja environment of Transformers, and builds a template's variables.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, State, Value as JinjaValue, machinery};

use super::conversation::{ChatMessage, ChatOptions};
use super::json_filter::{BYTES_PER_FUEL, MARKER, convert_to_json};
use super::nesting::{add_store_checks, check_syntax_depth, instrument_stores, mark_input};
use super::strftime::format_time;
use crate::checkpoint::Value;
use crate::{Error, Result, ensure, error};

const MAX_TEMPLATE_BYTES: usize = 1 << 20;
/// One unit of fuel pays for an instruction or for 64 bytes of data, so this bounds both time and memory.
const MAX_FUEL: u64 = 4_000_000;
const MAX_OUTPUT_BYTES: usize = 32 << 20;
const MAX_RECURSION_DEPTH: usize = 200;

pub(in crate::llm) struct TemplateInput<'a> {
    pub messages: &'a [ChatMessage],
    pub options: &'a ChatOptions,
    /// Variables such as `bos_token`, which `options.variables` overrides.
    pub special_tokens: Vec<(&'static str, String)>,
    /// Transforms every string in the messages, tools and variables, except the variables that name special tokens.
    pub escape_text: &'a dyn Fn(&str) -> String,
}

impl TemplateInput<'_> {
    fn convert_value(&self, value: &Value) -> JinjaValue {
        mark_input(match value {
            Value::Null => JinjaValue::from(()),
            &Value::Bool(flag) => flag.into(),
            &Value::Int(number) => i64::try_from(number).map_or_else(|_| number.into(), JinjaValue::from),
            &Value::Float(number) => number.into(),
            Value::Text(text) => (self.escape_text)(text).into(),
            Value::Bytes(bytes) => bytes.iter().copied().collect(),
            Value::List(items) => items.iter().map(|item| self.convert_value(item)).collect(),
            Value::Map(pairs) => create_map(
                pairs.iter().map(|(key, item)| ((self.escape_text)(key), self.convert_value(item))).collect(),
            ),
        })
    }

    fn create_context(self, source: &str) -> JinjaValue {
        let convert_message = |message| self.convert_value(&adapt_message(message, source));
        let tools = &self.options.tools;
        let tools =
            (!tools.is_empty()).then(|| mark_input(tools.iter().map(|tool| self.convert_value(tool)).collect()));
        let mut variables = vec![
            ("messages".into(), mark_input(self.messages.iter().map(convert_message).collect())),
            ("tools".into(), tools.into()),
            ("documents".into(), ().into()),
            ("add_generation_prompt".into(), self.options.add_generation_prompt.into()),
            ("bos_token".into(), "".into()),
            ("eos_token".into(), "".into()),
        ];
        variables.extend(self.special_tokens.iter().map(|(name, spelling)| (name.to_string(), spelling.into())));
        variables.extend(self.options.variables.iter().map(|(name, value)| match value {
            Value::Text(spelling) if name.ends_with("_token") => (name.clone(), spelling.into()),
            _ => (name.clone(), self.convert_value(value)),
        }));
        create_map(variables)
    }
}

/// Of equal keys, the last one is kept.
fn create_map(pairs: Vec<(String, JinjaValue)>) -> JinjaValue {
    JinjaValue::from_pairs(pairs)
}

/// Replaces each `arguments` string under `value` with the object that it encodes, if it is valid JSON.
fn parse_arguments(value: &mut Value) {
    match value {
        Value::List(calls) => calls.iter_mut().for_each(parse_arguments),
        Value::Map(members) => {
            for (name, member) in members {
                match (name.as_str(), member.as_str()) {
                    ("function", _) => parse_arguments(member),
                    ("arguments", Some("")) => *member = Value::Map(Vec::new()),
                    ("arguments", Some(text)) if let Ok(parsed) = serde_json::from_str(text) => *member = parsed,
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Converts a message from OpenAI's conventions to those of the template `source`.
fn adapt_message(ChatMessage { role, content, fields }: &ChatMessage, source: &str) -> Value {
    let role = if role == "developer" && !source.contains("developer") { "system" } else { role };
    // Most templates fail on a null content, or print it. The others use it to detect a message with only tool calls.
    let expects_null = || ["content is none", "content'] is none"].iter().any(|test| source.contains(test));
    let content = content.clone().or_else(|| (!expects_null()).then(String::new)).map_or(Value::Null, Value::Text);
    let mut members = vec![("role".into(), Value::Text(role.into())), ("content".into(), content)];
    for (name, value) in fields {
        let mut value = value.clone();
        match name.as_str() {
            // Templates test for the presence of these members.
            _ if value == Value::Null => continue,
            "tool_calls" if value.as_list().is_empty() => continue,
            "tool_calls" => parse_arguments(&mut value),
            "reasoning" => members.push(("reasoning_content".into(), value.clone())),
            _ => {}
        }
        members.push((name.clone(), value));
    }
    Value::Map(members)
}

/// Normalizes line endings as Jinja does, and replaces the `generation` tags of Transformers with a true condition.
fn preprocess_source(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let mut output = String::with_capacity(source.len());
    for (index, chunk) in source.split("{%").enumerate() {
        let statement = chunk.split_once("%}").filter(|_| index > 0).map_or("", |parts| parts.0);
        output.push_str(if index > 0 { "{%" } else { "" });
        match statement.trim_matches(['-', '+']).trim() {
            "generation" => output.push_str(&chunk.replacen("generation", "if true", 1)),
            "endgeneration" => output.push_str(&chunk.replacen("endgeneration", "endif", 1)),
            _ => output.push_str(chunk),
        }
    }
    output
}

/// Jinja's `indent` filter, which unlike minijinja's keeps a trailing newline.
fn indent_lines(state: &State, text: &str, width: Option<usize>, options: Kwargs) -> Result<String, minijinja::Error> {
    let width = options.get::<Option<usize>>("width")?.or(width).unwrap_or(4);
    let indents_first = options.get::<Option<bool>>("first")?.unwrap_or(false);
    let indents_blank = options.get::<Option<bool>>("blank")?.unwrap_or(false);
    let mut output = String::new();
    for (index, line) in text.split('\n').enumerate() {
        state.consume_fuel(1 + (width / BYTES_PER_FUEL) as u64)?;
        let is_indented = if index == 0 { indents_first } else { indents_blank || !line.is_empty() };
        output.extend([if index == 0 { "" } else { "\n" }, &" ".repeat(if is_indented { width } else { 0 }), line]);
    }
    Ok(output)
}

fn get_current_time() -> i64 {
    // `SystemTime::now` panics on wasm32-unknown-unknown, where the caller provides `local_time`.
    let elapsed = cfg!(not(target_arch = "wasm32")).then(|| std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
    elapsed.unwrap_or_default().as_secs() as i64
}

fn create_environment(local_time: Option<i64>) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_FUEL));
    environment.set_recursion_limit(MAX_RECURSION_DEPTH);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    add_store_checks(&mut environment);
    environment.add_filter("tojson", convert_to_json);
    environment.add_filter("indent", indent_lines);
    environment.add_function("raise_exception", |message: &JinjaValue| -> Result<JinjaValue, _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message.to_string()))
    });
    environment.add_function("strftime_now", move |format: &str| {
        format_time(format, local_time.unwrap_or_else(get_current_time))
    });
    // In Python, strings and mappings are sequences, and `None` is not iterable.
    environment.add_test("sequence", |value: &JinjaValue| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("iterable", |value: &JinjaValue| value.kind() != ValueKind::None && value.try_iter().is_ok());
    Ok(environment)
}

fn run_template(source: &str, context: JinjaValue, local_time: Option<i64>) -> Result<String, minijinja::Error> {
    let environment = create_environment(local_time)?;
    check_syntax_depth(source, environment.syntax().clone())?;
    let template = environment.template_from_str(source)?;
    let compiled = machinery::get_compiled_template(&template);
    let program = instrument_stores(&compiled.instructions);
    let mut text = String::new();
    let mut output = machinery::make_string_output(&mut text);
    machinery::eval(&environment, &program, context, &compiled.blocks, &mut output, AutoEscape::None)?;
    Ok(text)
}

fn convert_error(cause: minijinja::Error) -> Error {
    let location = cause.line().map_or_else(String::new, |line| format!(" at line {line}"));
    let detail = cause.detail().map_or_else(|| cause.kind().to_string(), String::from);
    let detail = detail.replace(MARKER, "");
    match cause.kind() {
        ErrorKind::OutOfFuel => {
            error!(LimitExceeded, "the chat template exceeds its limit of {MAX_FUEL} steps{location}")
        }
        ErrorKind::SyntaxError => error!(InvalidArgument, "the chat template has a syntax error{location}: {detail}"),
        ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownMethod | ErrorKind::UnknownFunction => {
            error!(Unsupported, "the chat template uses an unsupported feature{location}: {detail}")
        }
        _ => error!(InvalidArgument, "the chat template failed{location}: {detail}"),
    }
}

/// Renders the template `source`. Exceeding a limit is `LimitExceeded`, and `raise_exception` is `InvalidArgument`.
pub(in crate::llm) fn render_template(source: &str, input: TemplateInput) -> Result<String> {
    let length = source.len();
    ensure!(
        length <= MAX_TEMPLATE_BYTES,
        LimitExceeded,
        "expected a chat template of at most {MAX_TEMPLATE_BYTES} bytes, got {length}"
    );
    let local_time = input.options.local_time;
    let output =
        run_template(&preprocess_source(source), input.create_context(source), local_time).map_err(convert_error)?;
    let length = output.len();
    ensure!(
        length <= MAX_OUTPUT_BYTES,
        LimitExceeded,
        "expected at most {MAX_OUTPUT_BYTES} bytes of output from the chat template, got {length}"
    );
    Ok(output)
}
