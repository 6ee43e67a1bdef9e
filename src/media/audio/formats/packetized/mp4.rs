//! Reads the audio packets of an MP4 or QuickTime file. A fragmented file is read one fragment at a time.

use mp4_atom::Esds;

use super::reader::{CodecConfig, Duration, Packet, PacketReader, StreamHeader, check_packet_size, create_codec_error};
use crate::media::container::mp4::boxes::{BoxBody, BoxHeader, create_corruption_error};
use crate::media::container::mp4::parser::Mp4Parser;
use crate::media::container::mp4::track::Mp4Track;
use crate::media::container::{MAX_OFFSET, Sample, TrackKind, create_truncation_error};
use crate::source::{Limits, SparseFile, check_file_size};
use crate::{Result, bail, ensure};

/// The `objectTypeIndication` values of MPEG-4 audio, and of the three profiles of MPEG-2 AAC.
const AAC_OBJECT_TYPES: [u8; 4] = [0x40, 0x66, 0x67, 0x68];
/// ffmpeg ignores an `iTunSMPB` tag with a delay of this many ticks or more.
const MAX_TAG_DELAY_TICKS: u64 = 16384;
/// Each backward seek may read up to 16 MB again, so their number is limited.
const MAX_BACKWARD_SEEKS: u32 = 64;

pub struct Mp4Reader {
    parser: Mp4Parser,
    has_more_boxes: bool,
    /// The unread samples of the current index or fragment, in reverse order.
    samples: Vec<Sample>,
    has_started: bool,
    header: Option<StreamHeader>,
    /// The end of the previous sample.
    data_offset: u64,
    backward_seek_count: u32,
}

/// Converts the body of a `dOps` box, which has the fields of `OpusHead` in big-endian order.
fn convert_opus_box(dops: &[u8]) -> Vec<u8> {
    let mut head = [b"OpusHead", dops].concat();
    for field in [10..12, 12..16, 16..18] {
        head.get_mut(field).unwrap_or_default().reverse();
    }
    head
}

fn parse_sample_entry(stsd: &[u8]) -> Result<CodecConfig> {
    let entry = BoxBody(stsd.get(8..).unwrap_or_default()).children().next();
    let (kind, body) = entry.ok_or_else(|| create_corruption_error("the audio track has no sample entry"))?;
    // QuickTime's versions 1 and 2 of the entry have more fields. ISO's version 1, in a `stsd` of version 1, does not.
    let field_bytes = match (stsd[0], body.get(9)) {
        (0, Some(1)) => 44,
        (0, Some(2)) => 64,
        _ => 28,
    };
    let boxes = BoxBody(body.get(field_bytes..).unwrap_or_default());
    match &kind {
        b"Opus" => Ok(CodecConfig::Opus(convert_opus_box(boxes.get_child(b"dOps").0))),
        b"mp4a" => {
            let parent = boxes.find_all(b"wave").next().unwrap_or(boxes);
            let config = parent.decode_required::<Esds>()?.es_desc.dec_config;
            let object_type = config.object_type_indication;
            if !AAC_OBJECT_TYPES.contains(&object_type) {
                return Err(create_codec_error(format!("mp4a.{object_type:02X}").as_bytes()));
            }
            Ok(CodecConfig::Aac(config.dec_specific.map(|specific| specific.raw).unwrap_or_default()))
        }
        b"enca" => bail!(Unsupported, "the audio track is encrypted"),
        _ => Err(create_codec_error(&kind)),
    }
}

/// Returns the encoder delay in an `iTunSMPB` tag, which is its second hexadecimal field.
fn parse_tag_delay(tag: &[u8]) -> Option<u64> {
    let field = std::str::from_utf8(tag).ok()?.split_ascii_whitespace().nth(1)?;
    u64::from_str_radix(field, 16).ok().filter(|&ticks| ticks < MAX_TAG_DELAY_TICKS)
}

/// Removes the samples outside the edit of `track`, and returns the ticks from the first remaining one to its start.
///
/// As in ffmpeg, decoding starts one second before the edit, and the packet in which the edit ends is kept whole.
fn apply_edit(track: &mut Mp4Track) -> Result<u64> {
    let mut edits = track.edits.iter().filter_map(|edit| Some((edit.media_time?, edit.segment_duration)));
    let Some((start, movie_ticks)) = edits.next() else { return Ok(0) };
    ensure!(edits.next().is_none(), Unsupported, "audio with several edits is not supported. Convert it to WAV");
    let start = start.min(1 << 60) as i64;
    // A fragmented file's edit list is written before its duration is known.
    if movie_ticks > 0 && !track.is_fragmented() {
        let duration = Duration { ticks: movie_ticks, ticks_per_second: track.movie_timescale };
        let end = start + duration.to_frames(track.timescale).min(1 << 60) as i64;
        track.samples.retain(|sample| sample.time < end);
    }
    let preroll_start = start - i64::from(track.timescale);
    let skipped_count = track.samples.iter().skip(1).take_while(|sample| sample.time <= preroll_start).count();
    track.samples.drain(..skipped_count);
    Ok(track.samples.first().map_or(0, |first| (start - first.time).max(0) as u64))
}

fn create_header(track: &mut Mp4Track) -> Result<StreamHeader> {
    let config = parse_sample_entry(&track.stsd)?;
    let ticks = apply_edit(track)?.max(parse_tag_delay(&track.gapless_tag).unwrap_or(0));
    let packet_count = (!track.is_fragmented()).then_some(track.samples.len() as u64);
    Ok(StreamHeader { config, delay: Duration { ticks, ticks_per_second: track.timescale }, packet_count })
}

impl Mp4Reader {
    pub fn new(limits: Limits) -> Self {
        Self {
            parser: Mp4Parser::new(TrackKind::Audio, limits, false),
            has_more_boxes: true,
            samples: Vec::new(),
            has_started: false,
            header: None,
            data_offset: 0,
            backward_seek_count: 0,
        }
    }

    /// Reads the next top-level box, and queues the samples that it adds.
    fn read_box(&mut self, file: &SparseFile) -> Result<()> {
        let file_size = file.read_size()?;
        let kind = BoxHeader::parse(file.read_at_most(self.parser.position, 16)?).map(|header| header.kind);
        self.has_more_boxes = self.parser.read_box(file, Some(file_size))?;
        if !self.has_more_boxes && kind == Some(*b"moof") {
            return Err(create_truncation_error("inside the index of a fragment"));
        }
        if self.has_more_boxes && !self.parser.has_track() {
            return Ok(());
        }
        let track = self.parser.get_track()?;
        ensure!(!track.has_multiple_sample_entries, Unsupported, "the audio format changes within the track");
        track.samples.retain(|sample| sample.size > 0);
        if !self.has_started && !track.samples.is_empty() {
            self.header = Some(create_header(track)?);
            self.has_started = true;
        }
        self.samples = std::mem::take(&mut track.samples);
        self.samples.reverse();
        let data_end = self.samples.iter().map(|sample| sample.offset.min(MAX_OFFSET) + u64::from(sample.size)).max();
        check_file_size(data_end.unwrap_or(0), file_size)
    }

    fn read_sample(&mut self, file: &SparseFile) -> Result<Option<Vec<u8>>> {
        while self.samples.is_empty() && self.has_more_boxes {
            self.read_box(file)?;
        }
        let Some(&Sample { offset, size, .. }) = self.samples.last() else { return Ok(None) };
        let data = file.read_exact(offset, check_packet_size(size.into())?)?.to_vec();
        self.samples.pop();
        self.backward_seek_count += u32::from(offset < self.data_offset);
        ensure!(
            self.backward_seek_count <= MAX_BACKWARD_SEEKS,
            Unsupported,
            "more than {MAX_BACKWARD_SEEKS} audio packets are stored out of order. Remux the file"
        );
        self.data_offset = offset + u64::from(size);
        Ok(Some(data))
    }
}

impl PacketReader for Mp4Reader {
    fn read_packet(&mut self, file: &SparseFile) -> Result<Option<Packet>> {
        while let Some(data) = self.read_sample(file)? {
            match &mut self.header {
                // Some Android recorders store the codec configuration as the first sample.
                Some(StreamHeader { config: CodecConfig::Aac(config), packet_count, .. }) if *config == data => {
                    *packet_count = packet_count.map(|count| count - 1);
                }
                _ => return Ok(Some(Packet { data, header: self.header.take(), ..Packet::default() })),
            }
        }
        Ok(None)
    }

    fn read_offset(&self) -> u64 {
        // The first packets are kept while the parser looks for an index that follows them.
        let box_offset = if self.parser.has_track() { self.parser.position } else { 0 };
        self.samples.last().map_or(box_offset, |sample| sample.offset)
    }
}
