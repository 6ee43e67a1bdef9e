//! Reads the audio packets of a WebM or Matroska file sequentially, so it needs neither a duration nor cues.

use std::collections::VecDeque;

use super::lacing::split_laced_packets;
use super::reader::{CodecConfig, Duration, Packet, PacketReader, StreamHeader, check_packet_size, create_codec_error};
use crate::media::container::matroska::cluster::{ClusterElement, ClusterReader};
use crate::media::container::matroska::ebml::{
    AUDIO_TRACK, Element, ElementHeader, MAX_HEADER_BYTES, create_corruption_error, id, parse_uint,
};
use crate::media::container::matroska::segment::Segment;
use crate::media::container::{TrackKind, create_truncation_error};
use crate::source::{Limits, SparseFile};
use crate::{Result, bail, ensure};

pub struct MatroskaReader {
    segment: Segment,
    /// `None` until the metadata has been read.
    clusters: Option<ClusterReader>,
    track_number: u64,
    header: Option<StreamHeader>,
    /// The packets of the current block, whose `DiscardPadding` may follow it.
    block_packets: Vec<Packet>,
    /// Positive at the end of the block, and negative at its start.
    padding_nanoseconds: i64,
    ready_packets: VecDeque<Packet>,
}

/// Returns the number and header of the first default audio track, or else of the first audio track.
fn select_track(tracks: Element) -> Result<(u64, StreamHeader)> {
    let entries = tracks.find_all(id::TRACK_ENTRY).filter(|entry| entry.get_uint(id::TRACK_TYPE) == Some(AUDIO_TRACK));
    let entry =
        entries.min_by_key(|entry| [id::FLAG_ENABLED, id::FLAG_DEFAULT].map(|id| entry.get_uint(id) == Some(0)));
    let entry = entry.ok_or_else(|| TrackKind::Audio.create_missing_error())?;
    let is_plain = entry.find_all(id::CONTENT_ENCODINGS).next().is_none();
    ensure!(is_plain, Unsupported, "encrypted or compressed Matroska blocks are not supported");
    let record = entry.get_child(id::CODEC_PRIVATE).0.to_vec();
    let config = match entry.get_child(id::CODEC_ID).0.split(|&byte| byte == 0).next().unwrap_or_default() {
        b"A_OPUS" => CodecConfig::Opus(record),
        codec_id if codec_id.starts_with(b"A_AAC") && !record.is_empty() => CodecConfig::Aac(record),
        codec_id => return Err(create_codec_error(codec_id)),
    };
    let delay = Duration::from_nanoseconds(entry.get_child(id::CODEC_DELAY).to_uint());
    Ok((entry.get_child(id::TRACK_NUMBER).to_uint(), StreamHeader { config, delay, packet_count: None }))
}

/// Fails if the elements end at the position of `clusters` although more audio was written.
///
/// A `MediaRecorder` chunk may end inside the header of a block, so that is a valid end.
fn verify_end(file: &SparseFile, clusters: ClusterReader) -> Result<()> {
    match ElementHeader::parse(file.read_at_most(clusters.position, MAX_HEADER_BYTES)?) {
        Some(header) if header.id == id::EBML => {
            bail!(Unsupported, "a second Matroska file starts at byte {}. Split the file there", clusters.position)
        }
        Some(_) if clusters.segment_end.is_none() => Err(create_truncation_error("inside a Matroska block")),
        _ => Ok(()),
    }
}

impl MatroskaReader {
    pub fn new(limits: Limits) -> Self {
        Self {
            segment: Segment::new(limits),
            clusters: None,
            track_number: 0,
            header: None,
            block_packets: Vec::new(),
            padding_nanoseconds: 0,
            ready_packets: VecDeque::new(),
        }
    }

    fn finish_block(&mut self) {
        let padding = std::mem::take(&mut self.padding_nanoseconds);
        let packet = if padding < 0 { self.block_packets.first_mut() } else { self.block_packets.last_mut() };
        if let Some(packet) = packet {
            packet.padding[usize::from(padding > 0)] = Duration::from_nanoseconds(padding.unsigned_abs());
        }
        self.ready_packets.extend(self.block_packets.drain(..));
    }

    fn add_block(&mut self, file: &SparseFile, element: &ClusterElement) -> Result<()> {
        let block = element.parse_block_header()?;
        if block.track_number != self.track_number {
            return Ok(());
        }
        let body = &file.read_exact(element.start, check_packet_size(element.size)?)?[block.byte_count as usize..];
        let packets = split_laced_packets(block.flags, body).ok_or_else(|| create_corruption_error(element.start))?;
        // A block without its own group ends the previous block.
        if element.id == id::SIMPLE_BLOCK || !self.block_packets.is_empty() {
            self.finish_block();
        }
        for data in packets.into_iter().filter(|data| !data.is_empty()) {
            self.block_packets.push(Packet { data: data.to_vec(), header: self.header.take(), ..Packet::default() });
        }
        Ok(())
    }
}

impl PacketReader for MatroskaReader {
    fn read_packet(&mut self, file: &SparseFile) -> Result<Option<Packet>> {
        if self.clusters.is_none() {
            self.segment.read_metadata(file, file.known_size())?;
            let (track_number, header) = select_track(Element(&self.segment.tracks))?;
            self.track_number = track_number;
            self.header = Some(header);
            self.clusters = Some(self.segment.create_cluster_reader());
        }
        while let Some(mut clusters) = self.clusters.filter(|_| self.ready_packets.is_empty()) {
            let Some(element) = clusters.peek_element(file)? else {
                verify_end(file, clusters)?;
                self.finish_block();
                break;
            };
            match element.id {
                id::BLOCK_GROUP => self.finish_block(),
                id::SIMPLE_BLOCK | id::BLOCK => self.add_block(file, &element)?,
                id::DISCARD_PADDING if (1..=8).contains(&element.size) => {
                    let unused_bits = 64 - 8 * element.size;
                    self.padding_nanoseconds = (parse_uint(element.prefix) << unused_bits) as i64 >> unused_bits;
                }
                _ => {}
            }
            clusters.skip_element(&element);
            self.clusters = Some(clusters);
        }
        Ok(self.ready_packets.pop_front())
    }

    fn read_offset(&self) -> u64 {
        self.clusters.map_or(0, |clusters| clusters.position)
    }
}
