//! Renders a conversation with a model's template, and encodes it so that its content stays text.
//!
//! A template may build a special token from parts, as in `'<|' + role + '|>'`, so its own tokens cannot be marked in
//! advance. Instead, a marker character is inserted in the content after each character that could start a special
//! token. After rendering, the markers are removed, and a spelling that contained one is encoded as text.

use std::collections::HashSet;

use super::added_tokens::{AddedToken, AddedTokens};
use super::pipeline::Tokenizer;
use crate::llm::chat_template::{ChatMessage, ChatOptions, LITERAL_MARKER, MARKER, TemplateInput, render_template};
use crate::{Result, error};

/// The maximum length of a tag, such as `</think>`, that a template may search for in the content.
const MAX_TAG_BYTES: usize = 48;

struct ContentEscaper<'a> {
    added_tokens: &'a AddedTokens,
    /// The tags in the template's source.
    template_tags: HashSet<&'a str, foldhash::fast::RandomState>,
}

/// Returns the tag that `text` starts with. Its first character must be `<`.
fn read_tag(text: &str) -> Option<&str> {
    let length = text.bytes().take(MAX_TAG_BYTES).position(|byte| byte == b'>')?;
    Some(&text[..=length])
}

impl<'a> ContentEscaper<'a> {
    fn new(added_tokens: &'a AddedTokens, template: &'a str) -> Self {
        let tags = template.match_indices('<').filter_map(|(offset, _)| read_tag(&template[offset..]));
        Self { added_tokens, template_tags: tags.collect() }
    }

    /// Whether the first character of `text` could start a special token. A template can complete a partial spelling
    /// by joining strings or by removing a substring, so every `<` counts, except in a tag that the template names.
    fn needs_marker(&self, text: &str) -> bool {
        let (token, longer_tokens) = self.added_tokens.match_prefix(text.as_bytes(), AddedToken::is_markup);
        token.is_some()
            || (text.starts_with(|first: char| !first.is_alphanumeric())
                && longer_tokens.iter().any(AddedToken::is_markup))
            || (text.starts_with('<') && read_tag(text).is_none_or(|tag| !self.template_tags.contains(tag)))
    }

    fn escape_text(&self, text: &str) -> String {
        let trimmed_length = text.trim_end().len();
        let mut escaped = String::with_capacity(text.len());
        for (offset, character) in text.char_indices() {
            match character {
                MARKER | LITERAL_MARKER => escaped.extend([LITERAL_MARKER, character]),
                _ if offset < trimmed_length && self.needs_marker(&text[offset..trimmed_length]) => {
                    escaped.extend([character, MARKER]);
                }
                _ => escaped.push(character),
            }
        }
        escaped
    }
}

/// Returns `escaped` without its markers, and the sorted offsets at which they were.
fn remove_markers(escaped: &str) -> (String, Vec<usize>) {
    let mut text = String::with_capacity(escaped.len());
    let mut offsets = Vec::new();
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        match character {
            MARKER => offsets.push(text.len()),
            LITERAL_MARKER => text.extend(characters.next()),
            _ => text.push(character),
        }
    }
    (text, offsets)
}

impl Tokenizer {
    /// Returns the source of the model's chat template, for a conversation with or without tools.
    pub fn get_chat_template(&self, has_tools: bool) -> Option<&str> {
        self.tool_template.as_deref().filter(|_| has_tools).or(self.chat_template.as_deref())
    }

    fn select_template<'a>(&'a self, options: &'a ChatOptions) -> Result<&'a str> {
        options.template.as_deref().or(self.get_chat_template(!options.tools.is_empty())).ok_or_else(|| {
            error!(InvalidArgument, "the model has no chat template. Provide a template, or use a plain prompt")
        })
    }

    fn render_chat(
        &self,
        messages: &[ChatMessage],
        options: &ChatOptions,
        escape_text: &dyn Fn(&str) -> String,
    ) -> Result<String> {
        let get_spelling = |id| String::from_utf8_lossy(self.vocabulary.get_spelling(id)).into_owned();
        let special_tokens = self.named_tokens.iter().map(|&(name, id)| (name, get_spelling(id))).collect();
        render_template(
            self.select_template(options)?,
            TemplateInput { messages, options, special_tokens, escape_text },
        )
    }

    /// Renders `messages` with the chat template. To get token ids, use [`Self::encode_chat`] instead of encoding the
    /// result, which cannot tell the template's special tokens from spellings in the content.
    pub fn apply_chat_template(&self, messages: &[ChatMessage], options: &ChatOptions) -> Result<String> {
        self.render_chat(messages, options, &|text| text.into())
    }

    /// Renders and encodes `messages`. Only the template's own text produces special tokens: spellings in messages,
    /// tools and variables are encoded as text. If the model expects BOS, the result starts with exactly one.
    pub fn encode_chat(&self, messages: &[ChatMessage], options: &ChatOptions) -> Result<Vec<u32>> {
        let escaper = ContentEscaper::new(&self.added_tokens, self.select_template(options)?);
        let (text, marker_offsets) =
            remove_markers(&self.render_chat(messages, options, &|text| escaper.escape_text(text))?);
        let ids = self.encode_filtered(&text, &|token, range| {
            let next_marker = marker_offsets.get(marker_offsets.partition_point(|&offset| offset <= range.start));
            !token.is_markup() || next_marker.is_none_or(|&offset| offset > range.end)
        })?;
        Ok(self.add_missing_prefix(ids))
    }
}
