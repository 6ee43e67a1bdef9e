//! WebM and Matroska. They are parsed here, because their crates read synchronously or mishandle unknown sizes.

pub mod cluster;
pub mod ebml;
pub mod segment;
