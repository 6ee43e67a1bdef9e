//! Decodes PNG. The png crate parses the chunks before the pixels, and the pixels are decoded here for speed.

mod chunk;
mod decode;
mod expand;
mod header;
mod image_data;
mod unfilter;
mod zlib;

pub use decode::decode;
pub use header::{has_palette_alpha, read_header};
