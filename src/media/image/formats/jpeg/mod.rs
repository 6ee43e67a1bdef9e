//! Decodes sequential and progressive JPEG (ITU-T T.81) to the same pixels as libjpeg-turbo.

mod bit_reader;
mod coefficients;
mod color;
mod decode;
mod frame;
mod header;
mod huffman;
mod idct;
mod refinement;
mod scan;
mod segments;
mod smoothing;
mod upsample;

pub use decode::decode;
pub use header::read_header;
