//! Decodes the first page of a TIFF file. The codecs come from crates, and the directory is parsed here, because the tiff
//! crate does not decode palette images.

mod compression;
mod decode;
mod directory;
mod pixel_format;

pub use decode::{decode, read_header};
