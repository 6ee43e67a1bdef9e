//! Decompresses zlib streams (RFC 1950 and 1951).
//!
//! Filtered pixels compress to an unpredictable mix of literals and short matches, on which a conventional decoder
//! mispredicts a branch every few bytes. This one decodes both with the same instructions.

mod bit_reader;
mod huffman;
mod inflater;
mod tokens;

pub use inflater::Inflater;
