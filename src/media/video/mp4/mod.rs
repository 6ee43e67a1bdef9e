//! The video track of MP4 and QuickTime files.

mod demuxer;
mod movie;
mod sample_entry;
mod write;

pub(super) use demuxer::Mp4Demuxer;
pub(super) use write::write_framing;
