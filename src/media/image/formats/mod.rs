//! The image file formats. Each reads a header from the first bytes of a file, and decodes rows from the whole file.

mod generic;
mod hdr;
mod header;
mod info;
mod jpeg;
mod pic;
mod png;
mod psd;
mod tiff;
mod webp;

pub use header::Header;
pub use info::{ImageFormat, ImageInfo};
