//! Decodes the packets of a container, and discards their delay and padding.

use std::ops::Range;

use super::super::track::{Planes, Track};
use super::aac::AacCodec;
use super::opus::OpusCodec;
use super::reader::{Codec, CodecConfig, Packet, PacketReader};
use crate::media::audio::layout::Layout;
use crate::media::decode_error::create_truncated_error;
use crate::source::SparseFile;
use crate::{Result, ensure};

pub struct PacketTrack {
    reader: Box<dyn PacketReader>,
    layout: Layout,
    codec: Option<Box<dyn Codec>>,
    /// The frames of the delay that have not been discarded yet.
    remaining_delay: u64,
    /// The packet that [`Track::prepare`] has read.
    first_packet: Option<Packet>,
}

impl PacketTrack {
    pub fn new(reader: Box<dyn PacketReader>) -> Self {
        Self { reader, layout: Layout::default(), codec: None, remaining_delay: 0, first_packet: None }
    }

    /// Reads a packet, and creates a codec if it starts a stream.
    fn read_packet(&mut self, file: &SparseFile) -> Result<Option<Packet>> {
        let Some(mut packet) = self.reader.read_packet(file)? else { return Ok(None) };
        let Some(header) = packet.header.take() else { return Ok(Some(packet)) };
        let codec: Box<dyn Codec> = match &header.config {
            CodecConfig::Opus(config) => Box::new(OpusCodec::new(config)?),
            CodecConfig::Aac(config) => Box::new(AacCodec::new(config, &packet.data)?),
        };
        let Layout { sample_rate, channels, .. } = codec.layout();
        let delay = header.delay.to_frames(sample_rate);
        self.remaining_delay = if delay > 0 { delay } else { codec.delay_frames() };
        if self.codec.is_none() {
            let coded_frames = header.packet_count.zip(codec.constant_packet_frames());
            let frames =
                coded_frames.map(|(count, frames)| (count * frames as u64).saturating_sub(self.remaining_delay));
            self.layout = Layout { sample_rate, channels, frames };
        }
        ensure!(
            (sample_rate, channels) == (self.layout.sample_rate, self.layout.channels),
            Unsupported,
            "the audio changes from {} channels at {} Hz to {channels} at {sample_rate} Hz. Split the file",
            self.layout.channels,
            self.layout.sample_rate
        );
        self.codec = Some(codec);
        Ok(Some(packet))
    }
}

impl Track for PacketTrack {
    fn prepare(&mut self, file: &SparseFile) -> Result<()> {
        let packet = self.read_packet(file)?;
        self.first_packet = Some(packet.ok_or_else(|| create_truncated_error("expected audio packets, got none"))?);
        Ok(())
    }

    fn layout(&self) -> Layout {
        self.layout
    }

    fn read_block(&mut self, file: &SparseFile, planes: Option<&mut Planes>) -> Result<Option<Range<usize>>> {
        let packet = if self.first_packet.is_some() { self.first_packet.take() } else { self.read_packet(file)? };
        let (Some(packet), Some(codec)) = (packet, &mut self.codec) else { return Ok(None) };
        let frame_count = codec.count_frames(&packet.data)? as u64;
        if let Some(planes) = planes {
            planes.resize(self.layout.channels, Vec::new());
            codec.decode(&packet.data, planes)?;
        }
        let [leading, trailing] = packet.padding.map(|padding| padding.to_frames(self.layout.sample_rate));
        let start = self.remaining_delay.max(leading).min(frame_count);
        self.remaining_delay = self.remaining_delay.saturating_sub(frame_count);
        Ok(Some(start as usize..frame_count.saturating_sub(trailing).max(start) as usize))
    }

    fn read_offset(&self) -> u64 {
        self.reader.read_offset()
    }
}
