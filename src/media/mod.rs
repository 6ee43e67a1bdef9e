//! Image, audio and video decoding, and the format detection that they share.

#[cfg(feature = "audio")]
pub mod audio;
#[cfg(any(feature = "video", feature = "opus-aac"))]
mod container;
#[cfg(any(feature = "audio", feature = "image"))]
mod decode_error;
mod format;
#[cfg(feature = "image")]
pub mod image;
#[cfg(feature = "video")]
pub mod video;

pub use format::{Family, Format, SNIFF_BYTES, create_format_error};
