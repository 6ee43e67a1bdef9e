//! The errors that the image and audio decoders share. The caller adds the file name.

use std::fmt::Display;

use crate::{Error, error};

pub fn create_truncated_error(cause: impl Display) -> Error {
    error!(TruncatedFile, "the file is truncated: {}. Download it again", cause.to_string().trim())
}

pub fn create_corrupt_error(cause: impl Display) -> Error {
    error!(CorruptFile, "the file is corrupt: {}", cause.to_string().trim())
}

/// Creates the error for a run-length coded row that is invalid, or that the end of the file interrupts.
#[cfg(feature = "image")]
pub fn create_row_error(row_index: usize, height: usize) -> Error {
    error!(
        CorruptFile,
        "the file is truncated or corrupt: cannot decode row {row_index} of {height}. Download it again"
    )
}
