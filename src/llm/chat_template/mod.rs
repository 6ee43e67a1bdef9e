//! Renders Jinja chat templates as Hugging Face Transformers does, within limits on their steps and output.

mod conversation;
mod json_filter;
mod nesting;
mod render;
mod strftime;

pub use conversation::{ChatMessage, ChatOptions};
pub(super) use json_filter::{LITERAL_MARKER, MARKER};
pub(super) use render::{TemplateInput, render_template};
