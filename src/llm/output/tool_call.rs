//! A parsed tool call.

/// A model's request to call a function.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ToolCall {
    /// The identifier that the `tool_call_id` of the result repeats.
    pub id: String,
    /// The name of the function.
    pub name: String,
    /// The JSON text of an object.
    pub arguments: String,
}
