//! A backtracking matcher for the regular expressions of tokenizers, which need lookahead and Unicode categories.
//!
//! It has no captures, lookbehind or script properties. A step limit keeps its time linear in the text.

mod class;
mod matcher;
mod parser;
mod program;

pub(super) use matcher::Regex;
