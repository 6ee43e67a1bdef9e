//! The markers that model families put around reasoning and tool calls.
#![cfg_attr(
    not(all(feature = "tokenizer", feature = "constraint")),
    allow(dead_code, reason = "the parser and the grammar each use a part")
)]

/// The syntax of a tool call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum CallFormat {
    /// `<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>`
    #[default]
    Hermes,
    /// `<tool_call><function=f><parameter=x>1</parameter></function></tool_call>`
    QwenXml,
    /// `{"name": "f", "parameters": {"x": 1}}`, optionally after `<|python_tag|>`
    Llama,
    /// `<|tool_call>call:f{x:1}<tool_call|>`
    Gemma4,
    /// `<start_function_call>call:f{x:1}<end_function_call>`
    FunctionGemma,
    /// `<|tool_call|>[{"name": "f", "arguments": {"x": 1}}]<|/tool_call|>`
    Phi,
    /// `<|tool_call_start|>[f(x=1)]<|tool_call_end|>`
    Lfm,
}

/// The markers of one [`CallFormat`]. A marker that the format lacks is empty.
pub struct CallMarkers {
    pub open: &'static str,
    pub close: &'static str,
    /// The delimiter on both sides of a string, which has no escapes.
    pub quote: &'static str,
}

impl CallFormat {
    pub const ALL: [Self; 7] =
        [Self::Hermes, Self::QwenXml, Self::Llama, Self::Gemma4, Self::FunctionGemma, Self::Phi, Self::Lfm];

    pub fn get_markers(self) -> CallMarkers {
        let (open, close, quote) = match self {
            Self::Hermes | Self::QwenXml => ("<tool_call>", "</tool_call>", ""),
            Self::Llama => ("<|python_tag|>", "", ""),
            Self::Gemma4 => ("<|tool_call>", "<tool_call|>", "<|\"|>"),
            Self::FunctionGemma => ("<start_function_call>", "<end_function_call>", "<escape>"),
            Self::Phi => ("<|tool_call|>", "<|/tool_call|>", ""),
            Self::Lfm => ("<|tool_call_start|>", "<|tool_call_end|>", ""),
        };
        CallMarkers { open, close, quote }
    }

    /// The starts of an answer that may be a call without its markers.
    pub fn list_unmarked_prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Llama => &["{\"name\"", "{\"type\"", "{ \"", "{\n"],
            Self::Phi => &["functools[", "[{\"name\"", "{\"name\""],
            _ => &[],
        }
    }

    /// Returns the format that the source of a chat template shows or writes.
    pub fn detect(template: &str) -> Option<Self> {
        const SIGNATURES: [(&str, CallFormat); 11] = [
            ("<|tool_call>", CallFormat::Gemma4),
            ("<start_function_call>", CallFormat::FunctionGemma),
            ("<|tool_call_start|>", CallFormat::Lfm),
            ("<parameter=", CallFormat::QwenXml),
            ("<tool_call>", CallFormat::Hermes),
            ("<|tool_list_start|>", CallFormat::Lfm),
            ("List of tools: [", CallFormat::Lfm),
            ("<|/tool|>", CallFormat::Phi),
            ("<|tool_call|>", CallFormat::Phi),
            ("<|python_tag|>", CallFormat::Llama),
            ("\"parameters\": dictionary", CallFormat::Llama),
        ];
        // GLM puts another syntax between the markers of Hermes.
        let is_match = |signature: &str| template.contains(signature) && !template.contains("<arg_key>");
        SIGNATURES.iter().find(|(signature, _)| is_match(signature)).map(|&(_, format)| format)
    }
}

/// The markers around reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasoningMarkers {
    pub open: &'static str,
    /// A word after `open` that is not part of the reasoning.
    pub label: &'static str,
    pub close: &'static str,
}

impl ReasoningMarkers {
    /// The first entry is the default.
    pub const ALL: [Self; 3] = [
        Self { open: "<think>", label: "", close: "</think>" },
        Self { open: "<|channel>", label: "thought", close: "<channel|>" },
        Self { open: "[THINK]", label: "", close: "[/THINK]" },
    ];

    /// Returns the markers that the source of a chat template contains.
    pub fn detect(template: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|markers| template.contains(markers.open) || template.contains(markers.close))
    }
}

/// Whether `spelling` is a marker of any format.
pub fn is_marker(spelling: &[u8]) -> bool {
    let call_markers = CallFormat::ALL.map(CallFormat::get_markers).map(|all| [all.open, all.close, all.quote]);
    let reasoning_markers = ReasoningMarkers::ALL.map(|markers| [markers.open, markers.close]);
    let mut markers = call_markers.as_flattened().iter().chain(reasoning_markers.as_flattened());
    !spelling.is_empty() && markers.any(|marker| marker.as_bytes() == spelling)
}
