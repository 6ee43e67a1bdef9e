//! The library of WGSL functions that kernels share. A shader includes only the functions that it calls.

use std::collections::{HashMap, HashSet};

thread_local! {
    static SHARED_FUNCTIONS: Library = Library::new(&[
        include_str!("cast.wgsl"),
        include_str!("float.wgsl"),
        include_str!("integer.wgsl"),
        include_str!("quants.wgsl"),
        include_str!("interleaved.wgsl"),
    ]);
}

fn split_identifiers(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
}

/// The text of WGSL functions, by name.
pub struct Library(HashMap<&'static str, &'static str>);

impl Library {
    /// Each source contains only functions and comments, and both start at the beginning of a line.
    pub fn new(sources: &[&'static str]) -> Library {
        let definitions = sources.iter().flat_map(|source| source.split("\nfn ").skip(1));
        Library(
            definitions
                .filter_map(|text| Some((split_identifiers(text).next()?, text.split("\n//").next()?)))
                .collect(),
        )
    }

    /// Returns `code` followed by the functions that it calls directly or indirectly.
    pub fn link(&self, code: &str) -> String {
        let mut linked_names = HashSet::new();
        let mut linked_code = code.to_owned();
        let mut unscanned_code = vec![code];
        while let Some(text) = unscanned_code.pop() {
            for (&name, &definition) in split_identifiers(text).filter_map(|name| self.0.get_key_value(name)) {
                if linked_names.insert(name) {
                    linked_code.extend(["\nfn ", definition]);
                    unscanned_code.push(definition);
                }
            }
        }
        linked_code
    }
}

/// Links `code` with the functions that all kernels share.
pub fn link_library(code: &str) -> String {
    SHARED_FUNCTIONS.with(|library| library.link(code))
}
