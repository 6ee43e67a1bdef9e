//! The codec-independent parts of MP4 and Matroska, which the video and audio demuxers share.
#![cfg_attr(
    not(all(feature = "video", feature = "opus-aac")),
    allow(dead_code, reason = "video and audio each use a subset")
)]

mod index;
pub mod matroska;
pub mod mp4;

pub use index::*;
