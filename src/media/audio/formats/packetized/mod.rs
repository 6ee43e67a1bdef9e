//! Opus and AAC, in Ogg, ADTS, MP4 and Matroska. A container yields packets, and one track type decodes and trims them.

mod aac;
mod adts;
mod lacing;
mod matroska;
mod mp4;
mod ogg;
mod opus;
mod reader;
mod track;

use super::track::Track;
use crate::media::Format;
use crate::source::Limits;

/// Returns the track of a file whose `format` starts at `start`, or `None` for a format that is not read here.
pub fn create_track(format: Format, start: u64, limits: Limits) -> Option<Box<dyn Track>> {
    Some(Box::new(track::PacketTrack::new(match format {
        Format::OggOpus => Box::new(ogg::OggOpusReader::new(start)),
        Format::Aac => Box::new(adts::AdtsReader::new(start)),
        Format::M4a | Format::Mp4 if start == 0 => Box::new(mp4::Mp4Reader::new(limits)),
        Format::Matroska if start == 0 => Box::new(matroska::MatroskaReader::new(limits)),
        _ => return None,
    })))
}
