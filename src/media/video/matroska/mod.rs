//! WebM and Matroska. Their index consists of the headers of all blocks, which are collected without buffering a cluster
//! or reading the frame data.

mod blocks;
mod cues;
mod demuxer;
pub mod pipe;
mod tracks;
mod write;

pub(super) use demuxer::MatroskaDemuxer;
pub(super) use write::write_framing;
