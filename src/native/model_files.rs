//! The local files that hold a model's weights.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use super::file::LocalFile;
use crate::Result;
use crate::graph::StoredRange;
use crate::runtime::WeightFiles;
use crate::source::split_sibling_path;

/// A model's own file, at the location `""`, and the files that are named relative to it.
pub struct ModelFiles {
    path: PathBuf,
    /// By location. The files stay open, so that one that is replaced is not mixed with the others.
    open_files: RefCell<HashMap<String, LocalFile>>,
}

impl ModelFiles {
    /// `open_files` are the files whose headers have been read, by location. Any other is opened when it is first read.
    pub fn new(path: &Path, open_files: impl IntoIterator<Item = (String, LocalFile)>) -> Self {
        ModelFiles { path: path.into(), open_files: RefCell::new(open_files.into_iter().collect()) }
    }
}

impl WeightFiles for ModelFiles {
    fn read_range(&self, location: &str, range: StoredRange) -> Result<Vec<u8>> {
        let read = || match self.open_files.borrow_mut().entry(location.into()) {
            Entry::Occupied(entry) => entry.into_mut().read(range.offset, range.length),
            Entry::Vacant(entry) => {
                let file = LocalFile::open(&self.path.with_file_name(split_sibling_path(location)?.join("/")))?;
                entry.insert(file).read(range.offset, range.length)
            }
        };
        read().map_err(|error| if location.is_empty() { error } else { error.with_context(location.escape_debug()) })
    }
}
