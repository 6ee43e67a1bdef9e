//! The body of each fuzz target. It makes the calls that the package would, and fails by a panic or an abort.

#[cfg(feature = "checkpoint")]
pub mod checkpoint;
mod heap;
#[cfg(feature = "image")]
pub mod image;
#[cfg(all(feature = "onnx", feature = "cpu"))]
pub mod onnx;
#[cfg(feature = "onnx")]
pub mod onnx_mutator;
#[cfg(feature = "video")]
pub mod video;

/// Converts `result` to an `Option`, and panics if its status is `Internal`, which no input may cause.
pub fn ignore_expected_error<T>(result: tensorspan::Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.status, tensorspan::Status::Internal, "{error}")).ok()
}

/// Returns `length` bytes of `file` from `offset`, or fewer at the end of the file.
pub fn read_clamped(file: &[u8], offset: u64, length: u64) -> &[u8] {
    let [start, end] = [offset, offset.saturating_add(length)].map(|position| position.min(file.len() as u64) as usize);
    &file[start..end]
}
