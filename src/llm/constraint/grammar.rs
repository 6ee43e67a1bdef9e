//! Writes the grammar of an answer or of tool calls, in llguidance's Lark syntax.
//!
//! A call has the syntax that the model was trained on. The exception is a schema whose parameters cannot be generated
//! one by one: its arguments are one JSON object inside the format's markers, which the call parser also accepts.

use llguidance::regex_to_lark;
use serde_json::{Map, Value, json};

use super::schema::{PreparedSchema, prepare_schema};
use super::vocabulary::ConstraintVocabulary;
use crate::Result;
use crate::llm::output::{CallFormat, ConstraintSpec, FunctionSpec};

/// One space or one line break with its indentation, so that a model cannot emit whitespace without end.
const JSON_WHITESPACE: &str = r" |\n[ \t]{0,20}";
/// Without `\u`, a key has one spelling, so an additional property cannot repeat a declared one.
const JSON_ESCAPES: &str = "nrbtf\\\"";

struct GrammarWriter<'a> {
    vocabulary: &'a ConstraintVocabulary,
    format: CallFormat,
    rules: Vec<String>,
}

fn quote_literal(text: &str) -> String {
    Value::from(text).to_string()
}

fn format_json_rule(mut schema: Value) -> String {
    if !schema.is_object() {
        schema = json!({ "allOf": [schema] });
    }
    schema["x-guidance"] = json!({ "whitespace_pattern": JSON_WHITESPACE, "json_allowed_escapes": JSON_ESCAPES });
    format!("%json {schema}")
}

/// Returns the parameters of a function whose schema only lists them, each with whether it is required.
fn list_parameters(prepared: &PreparedSchema) -> Option<Vec<(&String, &Value, bool)>> {
    let schema = prepared.schema.as_object().filter(|_| !prepared.has_root_references)?;
    let is_simple = |(keyword, value): (&String, &Value)| match &keyword[..] {
        "type" => value == "object",
        keyword => matches!(keyword, "properties" | "required" | "additionalProperties" | "$defs" | "definitions"),
    };
    let properties = schema.get("properties")?.as_object()?;
    let required = schema.get("required").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let is_identifier = |name: &String| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    };
    let can_list = schema.iter().all(is_simple)
        && properties.iter().all(|(name, schema)| is_identifier(name) && schema.is_object())
        && required.iter().all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
    let is_required = |name: &String| required.iter().any(|required| required == name);
    can_list.then(|| properties.iter().map(|(name, schema)| (name, schema, is_required(name))).collect())
}

/// Returns the schema of one parameter, with the definitions of `root` if it may refer to them.
fn extract_schema(root: &Value, parameter_schema: &Value) -> Value {
    let mut schema = Map::from_iter([("allOf".into(), json!([parameter_schema]))]);
    if parameter_schema.to_string().contains("\"$ref\"") {
        schema.extend(["$defs", "definitions"].iter().filter_map(|&key| Some((key.into(), root.get(key)?.clone()))));
    }
    schema.into()
}

impl GrammarWriter<'_> {
    /// Adds a rule, and returns its name.
    fn add_rule(&mut self, attributes: &str, expansion: &str) -> String {
        let name = format!("rule_{}", self.rules.len());
        self.rules.push(format!("{name}{attributes}: {expansion}"));
        name
    }

    fn prepare_schema(&self, name: &str, json: &str) -> Result<PreparedSchema> {
        let mut prepared = prepare_schema(name, json)?;
        if let Some(schema) = prepared.open_schema.take() {
            let compiled = self.vocabulary.compile_grammar(format!("start: {}", format_json_rule(schema)));
            compiled.map_err(|error| error.with_context(name))?;
        }
        Ok(prepared)
    }

    /// Returns the expansion of `prefix`, a string without escapes that is valid for `schema`, and `terminator`.
    fn write_text_argument(&mut self, prefix: &str, schema: &Value, terminator: &str) -> String {
        if let Some(choices) = schema["enum"].as_array() {
            let format_choice = |text: &str| quote_literal(&[prefix, text, terminator].concat());
            return choices.iter().filter_map(Value::as_str).map(format_choice).collect::<Vec<_>>().join(" | ");
        }
        // The parser ends a string at its marker, with or without the line breaks around that.
        let marker = terminator.trim();
        let pattern = format!("/(?s:.*){}/", regex_to_lark(&marker.replace('|', r"\|"), ""));
        let suffix = if terminator.ends_with('\n') { r#" "\n""# } else { "" };
        format!("{} {}{suffix}", quote_literal(prefix), self.add_rule("[lazy]", &pattern))
    }

    /// Returns the rule of one argument, including its name.
    fn write_argument(&mut self, name: &str, schema: &Value, root: &Value, is_text: bool) -> String {
        let quote = self.format.get_markers().quote;
        let (prefix, suffix) = match self.format {
            CallFormat::QwenXml => (format!("<parameter={name}>\n"), "\n</parameter>\n"),
            CallFormat::Lfm => (format!("{name}="), ""),
            _ if is_text => (format!("{name}:{quote}"), quote),
            _ => (format!("{name}:"), ""),
        };
        let expansion = if is_text && !suffix.is_empty() {
            self.write_text_argument(&prefix, schema, suffix)
        } else {
            let value = self.add_rule("", &format_json_rule(extract_schema(root, schema)));
            format!("{} {value} {}", quote_literal(&prefix), quote_literal(suffix))
        };
        self.add_rule("", &expansion)
    }

    /// Returns the rule of a function's arguments in the format's own syntax, if its schema permits that.
    fn write_arguments(&mut self, function: &FunctionSpec, prepared: &PreparedSchema) -> Option<String> {
        let mut parameters = list_parameters(prepared)?;
        let separator = match self.format {
            CallFormat::QwenXml => "",
            CallFormat::Lfm => r#"/, ?/"#,
            CallFormat::Gemma4 | CallFormat::FunctionGemma => {
                // Gemma's templates sort the arguments.
                parameters.sort_by_key(|(name, ..)| name.to_ascii_lowercase());
                r#"",""#
            }
            CallFormat::Hermes | CallFormat::Llama | CallFormat::Phi => return None,
        };
        // The rules of the remaining arguments, if no argument precedes them and if one does.
        let mut leading_rule = self.add_rule("", r#""""#);
        let mut trailing_rule = leading_rule.clone();
        for (name, schema, is_required) in parameters.into_iter().rev() {
            let argument = self.write_argument(name, schema, &prepared.schema, function.text_parameters.contains(name));
            let format_omission = |rule: &str| if is_required { String::new() } else { format!(" | {rule}") };
            let sequence = format!("{argument} {trailing_rule}");
            leading_rule = self.add_rule("", &format!("{sequence}{}", format_omission(&leading_rule)));
            trailing_rule = self.add_rule("", &format!("{separator} {sequence}{}", format_omission(&trailing_rule)));
        }
        Some(leading_rule)
    }

    /// Returns the rule of one call, without the format's markers.
    fn write_call(&mut self, function: &FunctionSpec) -> Result<String> {
        let name = &function.name;
        let mut prepared = self.prepare_schema(&format!("the schema of the tool {name}"), &function.schema)?;
        let native_arguments = self.write_arguments(function, &prepared);
        let is_native = native_arguments.is_some();
        let (prefix, suffix) = match self.format {
            CallFormat::Hermes | CallFormat::Phi => (format!(r#"{{"name": "{name}", "arguments": "#), "}"),
            CallFormat::Llama => (format!(r#"{{"name": "{name}", "parameters": "#), "}"),
            CallFormat::QwenXml => {
                (format!("<function={name}>\n"), if is_native { "</function>" } else { "\n</function>" })
            }
            CallFormat::Gemma4 | CallFormat::FunctionGemma if is_native => (format!("call:{name}{{"), "}"),
            CallFormat::Gemma4 | CallFormat::FunctionGemma => (format!("call:{name}"), ""),
            CallFormat::Lfm => (format!("{name}("), ")"),
        };
        let arguments = native_arguments.unwrap_or_else(|| {
            prepared.schema["type"] = "object".into();
            self.add_rule("", &format_json_rule(prepared.schema))
        });
        Ok(self.add_rule("", &format!("{} {arguments} {}", quote_literal(&prefix), quote_literal(suffix))))
    }

    /// Returns the expansion of all calls of a completion.
    fn write_calls(&mut self, spec: &ConstraintSpec) -> Result<String> {
        let calls: Vec<String> =
            spec.functions.iter().map(|function| self.write_call(function)).collect::<Result<_>>()?;
        let call = self.add_rule("", &calls.join(" | "));
        let markers = self.format.get_markers();
        let (open, close) = (quote_literal(markers.open), quote_literal(markers.close));
        let repeat_item = |item: &str, separator: &str| match spec.allows_multiple_calls {
            true => format!("{item} ({separator} {item})*"),
            false => item.into(),
        };
        Ok(match self.format {
            CallFormat::Hermes | CallFormat::QwenXml => {
                repeat_item(&format!(r#"{open} "\n" {call} "\n" {close}"#), r#""\n""#)
            }
            CallFormat::Gemma4 | CallFormat::FunctionGemma => repeat_item(&format!("{open} {call} {close}"), ""),
            // The marker is what distinguishes a call from an answer in JSON.
            CallFormat::Llama => format!("{open}{} {call}", if spec.json_schema.is_some() { "" } else { "?" }),
            CallFormat::Phi | CallFormat::Lfm => format!(r#"{open} "[" {} "]" {close}"#, repeat_item(&call, "/, ?/")),
        })
    }
}

/// Returns the grammar of the part of a completion that follows its reasoning.
pub fn write_grammar(spec: &ConstraintSpec, vocabulary: &ConstraintVocabulary) -> Result<String> {
    let mut writer = GrammarWriter { vocabulary, format: spec.call_format, rules: Vec::new() };
    let mut alternatives = Vec::new();
    if let Some(json) = &spec.json_schema {
        let prepared = writer.prepare_schema("jsonSchema", json)?;
        alternatives.push(writer.add_rule("", &format_json_rule(prepared.schema)));
    }
    if !spec.functions.is_empty() {
        alternatives.push(writer.write_calls(spec)?);
    }
    Ok(format!("start: /[ \\n]{{1,2}}/? ({})\n{}\n", alternatives.join(" | "), writer.rules.join("\n")))
}
