//! Decodes Ogg Vorbis. Section numbers refer to the Vorbis I specification.

mod bit_reader;
mod codebook;
mod codec;
mod floor0;
mod floor1;
mod imdct;
mod residue;
mod setup;
mod track;

pub use track::VorbisTrack;
