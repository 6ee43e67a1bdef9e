//! Validates the relative paths by which one file refers to another: shards, split parts and external data.

use crate::{Result, ensure};

/// Splits `name` into path segments, and fails if it leaves the directory of the file that refers to it.
///
/// Both `/` and `\` are separators. The segments are not percent-encoded.
pub fn split_sibling_path(name: &str) -> Result<Vec<&str>> {
    let segments: Vec<&str> = name.split(['/', '\\']).filter(|segment| !matches!(*segment, "" | ".")).collect();
    let has_drive_or_scheme = name.split_once(':').is_some_and(|(before, after)| {
        before.len() == 1 || (!before.contains(['/', '\\']) && after.starts_with(['/', '\\']))
    });
    // Windows drops trailing dots and spaces, so ".. " also means the parent directory.
    let has_parent_segment = segments.iter().any(|segment| segment.trim_matches(['.', ' ']).is_empty());
    let escapes = name.starts_with(['/', '\\']) || has_drive_or_scheme || has_parent_segment;
    ensure!(
        !escapes && !segments.is_empty() && !name.contains(char::is_control),
        InvalidArgument,
        "expected the path of a file inside the same directory, got \"{}\"",
        name.escape_default()
    );
    Ok(segments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_leaves_the_directory_is_rejected() {
        assert_eq!(split_sibling_path("./a b/c#1%2e.bin").unwrap(), ["a b", "c#1%2e.bin"]);
        assert_eq!(split_sibling_path("weights\\onnx::MatMul_7").unwrap(), ["weights", "onnx::MatMul_7"]);
        for name in ["", ".", "..", "../a", "a/../../b", "a\\..\\b", ".. /a", "/a", "//h/a", "C:a", "http://h/a", "a\0"]
        {
            assert!(split_sibling_path(name).is_err(), "{name}");
        }
    }
}
