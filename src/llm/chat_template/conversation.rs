//! The messages and options of a conversation.

use crate::checkpoint::Value;
use crate::{Error, Result, bail};

/// One message, in the shape of OpenAI's chat API.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChatMessage {
    /// Usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// The text. An assistant message with tool calls may have none.
    pub content: Option<String>,
    /// The other members, such as `tool_calls` and `tool_call_id`.
    pub fields: Vec<(String, Value)>,
}

impl ChatMessage {
    /// Creates a message with only a role and a text.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: Some(content.into()), fields: Vec::new() }
    }
}

/// Returns the text of an item of a `content` list.
fn get_part_text(part: &Value) -> Result<&str> {
    match (part.get("type").as_str(), part.get("text").as_str()) {
        (Some("text"), Some(text)) => Ok(text),
        (Some(name), _) if name != "text" => bail!(Unsupported, "content of type {name:?} is not supported"),
        _ => bail!(InvalidArgument, "a content part must have the type \"text\" and a string `text`"),
    }
}

/// Converts a JSON object. A `content` that is a list of text parts is concatenated.
impl TryFrom<Value> for ChatMessage {
    type Error = Error;

    fn try_from(message: Value) -> Result<Self> {
        let content = match message.get("content") {
            Value::Null => None,
            Value::Text(text) => Some(text.clone()),
            Value::List(parts) => Some(parts.iter().map(get_part_text).collect::<Result<_>>()?),
            _ => bail!(InvalidArgument, "`content` must be a string, a list of text parts, or null"),
        };
        let (Some(role), Value::Map(mut fields)) = (message.get("role").as_str().map(String::from), message) else {
            bail!(InvalidArgument, "a message must be an object with a string `role`");
        };
        fields.retain(|(name, _)| name != "role" && name != "content");
        Ok(Self { role, content, fields })
    }
}

/// The options for rendering a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct ChatOptions {
    /// Jinja source that replaces the model's template.
    pub template: Option<String>,
    /// Tool definitions, in the shape of OpenAI's chat API.
    pub tools: Vec<Value>,
    /// Appends the start of an assistant message. The default is `true`.
    pub add_generation_prompt: bool,
    /// Additional template variables, such as `enable_thinking`.
    pub variables: Vec<(String, Value)>,
    /// The time for `strftime_now`, in seconds since 1970 in the local time zone. The default is the current UTC time.
    pub local_time: Option<i64>,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self { template: None, tools: Vec::new(), add_generation_prompt: true, variables: Vec::new(), local_time: None }
    }
}
