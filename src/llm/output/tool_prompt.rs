//! Writes tool definitions, calls and results into the messages, for a chat template that would drop them.

use super::format::CallFormat;
use super::literal::{format_json, quote_json};
use crate::checkpoint::Value;
use crate::llm::chat_template::ChatMessage;

/// Whether the source of a template contains `name` as a whole identifier.
fn has_identifier(template: &str, name: &str) -> bool {
    template.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').any(|word| word == name)
}

/// Whether a template renders the tool calls of earlier messages.
pub fn renders_calls(template: &str) -> bool {
    has_identifier(template, "tool_calls")
}

fn format_call(call: &Value, format: CallFormat) -> String {
    let name = call.get("function").get("name").as_str().unwrap_or("");
    let arguments = match call.get("function").get("arguments") {
        Value::Text(json) => serde_json::from_str(json).unwrap_or_else(|_| Value::Text(json.clone())),
        arguments => arguments.clone(),
    };
    let json_call = format!("{{\"name\": {}, \"arguments\": {}}}", quote_json(name), format_json(&arguments));
    let body = match format {
        CallFormat::Lfm => {
            let format_argument = |(key, value): &(String, Value)| format!("{key}={}", format_json(value));
            format!("[{name}({})]", arguments.as_map().iter().map(format_argument).collect::<Vec<_>>().join(", "))
        }
        CallFormat::Phi => format!("[{json_call}]"),
        _ => format!("\n{json_call}\n"),
    };
    let markers = format.get_markers();
    [markers.open, &body, markers.close].concat()
}

fn append_content(message: &mut ChatMessage, separator: &str, text: &str) {
    let content = message.content.get_or_insert_default();
    content.extend([if content.is_empty() { "" } else { separator }, text]);
}

/// Returns the conversation's system message, which it inserts if there is none.
fn get_system_message(messages: &mut Vec<ChatMessage>) -> &mut ChatMessage {
    if messages.first().is_none_or(|message| message.role != "system") {
        messages.insert(0, ChatMessage::new("system", ""));
    }
    &mut messages[0]
}

/// Describes `tools` in the Hermes format.
fn add_instructions(messages: &mut Vec<ChatMessage>, tools: &[Value], template: &str) {
    let definitions = tools.iter().map(format_json).collect::<Vec<_>>().join("\n");
    let instructions = format!(
        "You can call these functions:\n<tools>\n{definitions}\n</tools>\n\nTo call one, write its name and its arguments \
         as JSON in this form:\n<tool_call>\n{{\"name\": \"function_name\", \"arguments\": {{\"parameter_name\": \
         \"value\"}}}}\n</tool_call>"
    );
    match messages.first_mut() {
        Some(first) if first.role == "user" && template.contains("System role not supported") => {
            first.content = Some([&instructions, first.content.as_deref().unwrap_or("")].join("\n\n"));
        }
        _ => append_content(get_system_message(messages), "\n\n", &instructions),
    }
}

/// Returns `messages` with the parts that `template` would drop moved into their content.
pub fn adapt_messages(messages: &[ChatMessage], tools: &[Value], template: &str) -> Vec<ChatMessage> {
    if renders_calls(template) {
        return messages.into();
    }
    let detected_format = CallFormat::detect(template);
    let mut adapted: Vec<ChatMessage> = Vec::new();
    for mut message in messages.iter().cloned() {
        let calls = message.fields.iter().find(|(name, _)| name == "tool_calls").map(|(_, calls)| calls.clone());
        for call in calls.iter().flat_map(Value::as_list) {
            append_content(&mut message, "\n", &format_call(call, detected_format.unwrap_or_default()));
        }
        if message.role != "tool" || detected_format.is_some() {
            adapted.push(message);
            continue;
        }
        // Such a template may require user and assistant messages to alternate.
        let response = format!("<tool_response>\n{}\n</tool_response>", message.content.unwrap_or_default());
        match adapted.last_mut().filter(|previous| previous.role == "user") {
            Some(previous) => append_content(previous, "\n", &response),
            None => adapted.push(ChatMessage::new("user", response)),
        }
    }
    if tools.is_empty() {
        return adapted;
    }
    if template.contains("<|/tool|>") {
        // Phi-4-mini reads the definitions from the system message, as JSON text.
        let definitions = Value::List(tools.iter().map(|tool| tool.get("function").clone()).collect());
        get_system_message(&mut adapted).fields.push(("tools".into(), Value::Text(format_json(&definitions))));
    } else if detected_format.is_none() || !has_identifier(template, "tools") {
        add_instructions(&mut adapted, tools, template);
    }
    adapted
}
