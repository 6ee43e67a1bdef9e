//! The file handle that the `image` and `audio` modules share.

use wasm_bindgen::prelude::*;

use super::source::supply_bytes;
use super::to_js;
use crate::Result;
use crate::source::SparseFile;

/// A handle to a [`SparseFile`], which JavaScript fills.
#[wasm_bindgen]
#[derive(Default)]
pub struct MediaFile(pub(super) SparseFile);

#[wasm_bindgen]
impl MediaFile {
    /// Creates a file with no bytes supplied.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`supply_bytes`].
    pub fn supply(&mut self, offset: f64, bytes: Vec<u8>, file_size: Option<f64>) -> Result<()> {
        supply_bytes(&mut self.0, offset, bytes, file_size)
    }
}

impl MediaFile {
    /// See [`SparseFile::finish_step`].
    pub(super) fn finish_step(&self, result: Result<impl serde::Serialize>) -> Result<JsValue> {
        Ok(to_js(&self.0.finish_step(result)?))
    }
}
