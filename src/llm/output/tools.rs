//! The definitions of the functions that a model may call.

use super::literal::{format_json, is_name_character};
use super::spec::FunctionSpec;
use crate::checkpoint::Value;
use crate::{Result, ensure};

const MAX_TOOL_COUNT: usize = 512;

/// A function that a model may call.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// The JSON Schema of the arguments, or null.
    schema: Value,
}

/// Validates tool definitions in the shape of OpenAI's chat API.
pub fn parse_tools(tools: &[Value]) -> Result<Vec<Function>> {
    let count = tools.len();
    ensure!(count <= MAX_TOOL_COUNT, LimitExceeded, "expected at most {MAX_TOOL_COUNT} tools, got {count}");
    let mut functions: Vec<Function> = Vec::new();
    for (index, tool) in tools.iter().enumerate() {
        let name = tool.get("function").get("name").as_str().unwrap_or("");
        let schema = tool.get("function").get("parameters");
        ensure!(
            tool.get("type").as_str() == Some("function") && matches!(schema, Value::Null | Value::Map(_)),
            InvalidArgument,
            "tools[{index}] must have the form {{ type: \"function\", function: {{ name, description?, parameters? }} }}, \
             where `parameters` is a JSON Schema"
        );
        ensure!(
            !name.is_empty() && name.chars().all(is_name_character),
            InvalidArgument,
            "tools[{index}].function.name must consist of ASCII letters, digits, `_`, `-` and `.`, got {name:?}"
        );
        ensure!(
            functions.iter().all(|function| function.name != name),
            InvalidArgument,
            "tools[{index}] repeats the function name {name:?}"
        );
        functions.push(Function { name: name.into(), schema: schema.clone() });
    }
    Ok(functions)
}

/// Whether `schema` names the JSON type `name`, directly or in an alternative. A string in `enum` counts as `string`.
fn names_type(schema: &Value, name: &str) -> bool {
    let mut types = [schema.get("type")].into_iter().chain(schema.get("type").as_list());
    let mut constants = [schema.get("const")].into_iter().chain(schema.get("enum").as_list());
    let mut alternatives = schema.get("anyOf").as_list().iter().chain(schema.get("oneOf").as_list());
    types.any(|value| value.as_str() == Some(name))
        || (name == "string" && constants.any(|value| value.as_str().is_some()))
        || alternatives.any(|alternative| names_type(alternative, name))
}

/// Whether `schema` accepts exactly all strings, or exactly a list of strings that contain no marker.
fn is_plain_text(schema: &Value) -> bool {
    let is_plain_choice = |choice: &Value| choice.as_str().is_some_and(|text| !text.contains('<'));
    schema.get("type").as_str() == Some("string")
        && schema.as_map().iter().all(|(keyword, value)| match &keyword[..] {
            "enum" => !value.as_list().is_empty() && value.as_list().iter().all(is_plain_choice),
            keyword => matches!(keyword, "type" | "title" | "description" | "default" | "examples"),
        })
}

impl Function {
    /// Whether `text`, an argument that was written without quotes, is a string as opposed to a literal.
    pub fn is_string_argument(&self, parameter: &str, text: &str, is_constrained: bool) -> bool {
        let schema = self.schema.get("properties").get(parameter);
        if is_constrained {
            return is_plain_text(schema);
        }
        names_type(schema, "string") && !(names_type(schema, "null") && matches!(text, "null" | "None"))
    }

    pub fn to_spec(&self) -> FunctionSpec {
        let parameters = self.schema.get("properties").as_map().iter();
        FunctionSpec {
            name: self.name.clone(),
            schema: if self.schema == Value::Null { r#"{"properties":{}}"#.into() } else { format_json(&self.schema) },
            text_parameters: parameters
                .filter(|(_, schema)| is_plain_text(schema))
                .map(|(name, _)| name.clone())
                .collect(),
        }
    }
}
