//! Indexes the video track of an MP4 file.

use super::movie::create_video_track;
use crate::Result;
use crate::media::container::TrackKind;
use crate::media::container::mp4::parser::Mp4Parser;
use crate::media::video::demuxer::{Demuxer, IndexOptions};
use crate::media::video::track::Track;
use crate::source::{ByteRange, SparseFile};

pub struct Mp4Demuxer(Mp4Parser);

impl Mp4Demuxer {
    pub fn new(options: IndexOptions) -> Self {
        Self(Mp4Parser::new(TrackKind::Video, options.limits, options.is_remote))
    }
}

impl Demuxer for Mp4Demuxer {
    fn advance(&mut self, file: &SparseFile, file_size: Option<u64>) -> Result<Track> {
        while self.0.read_box(file, file_size)? {}
        create_video_track(self.0.take_track()?, file_size)
    }

    fn position(&self) -> u64 {
        self.0.position
    }

    fn plan_reads(&mut self, missing: ByteRange) -> Vec<ByteRange> {
        self.0.plan_reads(missing)
    }
}
