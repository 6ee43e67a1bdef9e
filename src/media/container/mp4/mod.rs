//! MP4 and QuickTime. `mp4-atom` encodes and decodes the leaf boxes. Container boxes are parsed here, because that crate
//! truncates their sizes to 32 bits on wasm32, and fails on a malformed box in any track, even one that is not video.

pub mod boxes;
mod fragments;
pub mod parser;
pub mod track;
