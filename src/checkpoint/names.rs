//! Names that come from a file: their uniqueness, and their form in error messages.

use std::collections::HashSet;

use crate::{Result, ensure};

const MAX_DISPLAYED_CHARS: usize = 200;

/// Truncates `text` and replaces its control characters, so that it can be part of a message.
pub(super) fn sanitize_text(text: &str) -> String {
    text.chars().take(MAX_DISPLAYED_CHARS).map(|c| if c.is_control() { '?' } else { c }).collect()
}

/// Returns `tensor "name"`, for a message.
pub(super) fn describe_tensor(name: &str) -> String {
    format!("tensor \"{}\"", sanitize_text(name))
}

/// Fails if one of `names` is repeated. `kind` says what they are, such as "tensor name".
pub(super) fn check_unique<'a>(kind: &str, names: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::with_capacity_and_hasher(names.len(), foldhash::fast::RandomState::default());
    for name in names {
        ensure!(seen.insert(name), InvalidArgument, "the {kind} \"{}\" appears more than once", sanitize_text(name));
    }
    Ok(())
}
