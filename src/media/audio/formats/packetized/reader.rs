//! The interfaces between a container and a codec.

use super::super::track::Planes;
use crate::media::audio::layout::Layout;
use crate::media::decode_error::create_corrupt_error;
use crate::source::SparseFile;
use crate::{Error, Result, error};

/// Exceeds any valid packet, and any block of laced packets.
const MAX_PACKET_BYTES: u64 = 16 << 20;

/// A duration in the time base of a container.
#[derive(Clone, Copy, Default)]
pub struct Duration {
    pub ticks: u64,
    /// 0 if the ticks are frames.
    pub ticks_per_second: u32,
}

impl Duration {
    pub fn from_frames(ticks: u64) -> Self {
        Self { ticks, ticks_per_second: 0 }
    }

    pub fn from_nanoseconds(ticks: u64) -> Self {
        Self { ticks, ticks_per_second: 1_000_000_000 }
    }

    /// Returns the nearest frame count.
    pub fn to_frames(self, sample_rate: u32) -> u64 {
        let divisor = u64::from(self.ticks_per_second);
        self.ticks
            .saturating_mul(sample_rate.into())
            .saturating_add(divisor / 2)
            .checked_div(divisor)
            .unwrap_or(self.ticks)
    }
}

pub enum CodecConfig {
    /// An `OpusHead` packet.
    Opus(Vec<u8>),
    /// An `AudioSpecificConfig`.
    Aac(Vec<u8>),
}

pub struct StreamHeader {
    pub config: CodecConfig,
    /// The duration to discard from the start. If it is zero, the codec's own delay applies.
    pub delay: Duration,
    /// The number of packets, if an index lists all of them.
    pub packet_count: Option<u64>,
}

#[derive(Default)]
pub struct Packet {
    pub data: Vec<u8>,
    /// The first packet of each stream has one.
    pub header: Option<StreamHeader>,
    /// The durations to discard from the start and from the end of this packet.
    pub padding: [Duration; 2],
}

/// The audio packets of a container, in decode order.
pub trait PacketReader {
    /// Returns the next packet, or `None` at the end. A call that fails for missing bytes can be repeated.
    fn read_packet(&mut self, file: &SparseFile) -> Result<Option<Packet>>;

    /// The offset of the first byte that [`PacketReader::read_packet`] still needs.
    fn read_offset(&self) -> u64;
}

pub trait Codec {
    /// The sample rate and channel count of the output.
    fn layout(&self) -> Layout;

    /// The frames to discard from the start, if the container specifies no delay.
    fn delay_frames(&self) -> u64;

    /// The frame count of every packet, if it is constant.
    fn constant_packet_frames(&self) -> Option<usize>;

    /// Returns the frame count of `packet` without decoding it.
    fn count_frames(&self, packet: &[u8]) -> Result<usize>;

    /// Writes [`Codec::count_frames`] frames to each of `planes`, which are empty.
    fn decode(&mut self, packet: &[u8], planes: &mut Planes) -> Result<()>;
}

/// Returns `byte_count` as a `usize`, or rejects it if no packet is that large.
pub fn check_packet_size(byte_count: u64) -> Result<usize> {
    if byte_count > MAX_PACKET_BYTES {
        let cause = format_args!("expected an audio packet of at most {MAX_PACKET_BYTES} bytes, got {byte_count}");
        return Err(create_corrupt_error(cause));
    }
    Ok(byte_count as usize)
}

/// `codec_id` is the container's identifier of the codec.
pub fn create_codec_error(codec_id: &[u8]) -> Error {
    let name = codec_id[..codec_id.len().min(40)].escape_ascii();
    error!(
        UnsupportedCodec,
        "the audio codec \"{name}\" is not supported in this container. Convert it to Opus, AAC or WAV"
    )
}
