//! The samples, limits and errors that the indexes of all containers share.

use crate::source::Limits;
use crate::{Error, Result, ensure, error};

/// Offsets from this one on are not exact in JavaScript, and indicate a corrupt file.
pub const MAX_OFFSET: u64 = 1 << 52;

/// The index takes about 64 bytes per frame, so more frames would not fit in wasm memory.
const MAX_FRAMES: u64 = 1 << 25;

/// Rejects a track of `count` samples or frames that exceeds `limit`, which is [`Limits::frames`].
pub fn check_frame_count(count: u64, limit: u64) -> Result<()> {
    ensure!(count <= MAX_FRAMES, LimitExceeded, "{count} frames exceed the maximum of {MAX_FRAMES}. Split the clip");
    Limits::check(count, "frames", limit, "frames")
}

/// `location` completes "it ends ...".
pub fn create_truncation_error(location: &str) -> Error {
    error!(TruncatedFile, "the file is truncated: it ends {location}. Download it again")
}

/// One coded frame in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub offset: u64,
    pub size: u32,
    /// The presentation time in the track's ticks, before edits.
    pub time: i64,
    pub is_key: bool,
    /// Whether decoding it outputs no frame.
    pub is_hidden: bool,
}

/// The maximum size of a box or element that is read in full.
pub fn get_max_element_bytes(limits: &Limits) -> u64 {
    limits.header_bytes.min(u32::MAX.into())
}

pub fn check_element_size(byte_count: u64, limits: &Limits) -> Result<()> {
    Limits::check(byte_count, "bytes of index", get_max_element_bytes(limits), "headerBytes")
}

/// The kind of track that a demuxer selects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrackKind {
    Video,
    Audio,
}

impl TrackKind {
    pub fn create_missing_error(self) -> Error {
        match self {
            Self::Video => error!(WrongFormat, "expected a video, but the file has no video track"),
            Self::Audio => error!(WrongFormat, "expected audio, but the file has no audio track"),
        }
    }
}
