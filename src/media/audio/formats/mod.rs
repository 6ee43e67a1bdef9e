//! The audio file formats.
//!
//! The codecs other than Vorbis come from libraries. Demuxing is implemented here, because the libraries' demuxers do
//! blocking reads and only estimate the length of an MP3.

mod channel_order;
mod flac;
mod mp3;
mod mp3_frame;
mod ogg;
mod ogg_reader;
mod packet;
#[cfg(feature = "opus-aac")]
mod packetized;
mod pcm;
mod track;
mod vorbis;
mod wav;
mod wav_header;

use flac::FlacTrack;
use mp3::Mp3Track;
pub use track::{Planes, Track};
use vorbis::VorbisTrack;

use crate::Result;
use crate::media::decode_error::create_truncated_error;
use crate::media::format::{Family, Format, SNIFF_BYTES, create_format_error};
use crate::source::{Limits, SparseFile};

/// Detects the format of a file, and returns its track.
pub type TrackOpener = fn(&SparseFile, &Limits) -> Result<Box<dyn Track>>;

const SUPPORTED_FORMATS: &str = "WAV, FLAC, MP3, Vorbis, Opus or AAC";

/// Returns the offset after any ID3v2 tags, and the bytes from there that identify the format.
fn read_prefix(file: &SparseFile) -> Result<(u64, &[u8])> {
    let mut start = 0;
    while let Some(length) = mp3_frame::parse_id3_length(file.read_at_most(start, 10)?) {
        start += length;
    }
    if start > 0 && start >= file.read_size()? {
        return Err(create_truncated_error("expected audio after the ID3 tag"));
    }
    Ok((start, file.read_at_most(start, SNIFF_BYTES)?))
}

/// Whether `file` is Ogg Opus, ADTS, MP4 or Matroska, which need the feature `opus-aac`.
pub fn requires_opus_aac(file: &SparseFile) -> Result<bool> {
    let (start, prefix) = read_prefix(file)?;
    let format = Format::sniff(prefix);
    // The offsets in MP4 and Matroska are relative to the file, so no tag may precede them.
    Ok(matches!(
        (format, start),
        (Some(Format::OggOpus | Format::Aac), _) | (Some(Format::M4a | Format::Mp4 | Format::Matroska), 0)
    ))
}

/// The [`TrackOpener`] of the formats that [`requires_opus_aac`] detects.
#[cfg(feature = "opus-aac")]
pub fn open_opus_aac_track(file: &SparseFile, limits: &Limits) -> Result<Box<dyn Track>> {
    let (start, prefix) = read_prefix(file)?;
    let track = Format::sniff(prefix).and_then(|format| packetized::create_track(format, start, *limits));
    track.ok_or_else(|| create_format_error(prefix, Family::Audio, SUPPORTED_FORMATS))
}

/// The [`TrackOpener`] of every format in this build.
pub fn open_track(file: &SparseFile, limits: &Limits) -> Result<Box<dyn Track>> {
    #[cfg(feature = "opus-aac")]
    if requires_opus_aac(file)? {
        return open_opus_aac_track(file, limits);
    }
    let (start, prefix) = read_prefix(file)?;
    let create_error = || create_format_error(prefix, Family::Audio, SUPPORTED_FORMATS);
    Ok(match Format::sniff(prefix) {
        Some(Format::Wav) => wav::open_wav(file, start)?,
        Some(Format::Flac) => Box::new(FlacTrack::open(file, start)?),
        Some(Format::OggVorbis) => Box::new(VorbisTrack::open(file, start, limits)?),
        Some(Format::Mp3) => Box::new(Mp3Track::open(file, start..file.read_size()?)?),
        // An MP3 may start with padding, or in the middle of a frame.
        None => Box::new(Mp3Track::probe(file, start..file.read_size()?)?.ok_or_else(create_error)?),
        // An Ogg file may be truncated before its codec identifier.
        Some(Format::Ogg) => return Err(ogg::Page::read(file, start).err().unwrap_or_else(create_error)),
        Some(_) => return Err(create_error()),
    })
}
