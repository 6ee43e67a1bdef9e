//! Reads the packets of Ogg Opus (RFC 7845).
//!
//! The last granule position is not used as the length, because recorders of calls advance it over silence that has no
//! packets.

use std::collections::VecDeque;

use super::super::ogg::Page;
use super::super::ogg_reader::PageReader;
use super::opus::count_packet_frames;
use super::reader::{CodecConfig, Duration, Packet, PacketReader, StreamHeader, check_packet_size};
use crate::media::decode_error::create_truncated_error;
use crate::source::SparseFile;
use crate::{Result, ensure};

#[derive(Default)]
struct LogicalStream {
    partial_packet: Vec<u8>,
    /// The number of complete packets, including the two headers.
    packet_count: u64,
    header: Option<StreamHeader>,
    /// The granule position of the previous audio page.
    granule: u64,
}

pub struct OggOpusReader {
    pages: PageReader,
    stream: LogicalStream,
    /// The unread packets of the current page.
    packets: VecDeque<Packet>,
}

impl OggOpusReader {
    pub fn new(start: u64) -> Self {
        Self { pages: PageReader::new(start), stream: LogicalStream::default(), packets: VecDeque::new() }
    }

    fn add_page(&mut self, page: &Page) -> Result<()> {
        if page.begins_stream {
            self.stream = LogicalStream::default();
        }
        let Self { stream, packets, .. } = self;
        page.visit_packets(&mut stream.partial_packet, |data| {
            if stream.packet_count == 0 {
                ensure!(
                    data.starts_with(b"OpusHead"),
                    Unsupported,
                    "expected Opus in every chained Ogg stream. Split the file"
                );
                let config = CodecConfig::Opus(data.to_vec());
                stream.header = Some(StreamHeader { config, delay: Duration::default(), packet_count: None });
            } else if stream.packet_count > 1 && !data.is_empty() {
                packets.push_back(Packet { data: data.to_vec(), header: stream.header.take(), ..Packet::default() });
            }
            stream.packet_count += 1;
            Ok(())
        })?;
        // The comment header is not needed, and may hold large images.
        if stream.packet_count == 1 {
            stream.partial_packet.clear();
        }
        check_packet_size(stream.partial_packet.len() as u64)?;
        let Some(granule) = page.granule.filter(|_| !packets.is_empty()) else { return Ok(()) };
        // The granule position of the last page trims the end.
        if page.ends_stream {
            let mut remaining_frames = granule.saturating_sub(stream.granule);
            for packet in packets {
                let frame_count = count_packet_frames(&packet.data)? as u64;
                packet.padding[1] = Duration::from_frames(frame_count.saturating_sub(remaining_frames));
                remaining_frames = remaining_frames.saturating_sub(frame_count);
            }
        }
        stream.granule = granule;
        Ok(())
    }
}

impl PacketReader for OggOpusReader {
    fn read_packet(&mut self, file: &SparseFile) -> Result<Option<Packet>> {
        while self.packets.is_empty() && !self.pages.is_at_end(file)? {
            if let Some(page) = self.pages.read_page(file, self.stream.packet_count > 2)? {
                self.add_page(&page)?;
            }
        }
        if self.packets.is_empty() && !self.stream.partial_packet.is_empty() {
            return Err(create_truncated_error("the last Ogg packet is incomplete"));
        }
        Ok(self.packets.pop_front())
    }

    fn read_offset(&self) -> u64 {
        self.pages.offset
    }
}
