//! Decodes Opus packets with rusty-opus, at 48 kHz.
//!
//! Streams are mapped to channels here, because the library's multistream decoder has only the default mappings.

use rusty_opus::OpusDecoder;
use rusty_opus::repacketizer::{nb_frames, parse_packet, samples_per_frame};

use super::super::channel_order::get_vorbis_channel;
use super::super::track::Planes;
use super::reader::Codec;
use crate::media::audio::layout::Layout;
use crate::media::decode_error::create_corrupt_error;
use crate::{Result, bail};

const SAMPLE_RATE: i32 = 48_000;
/// 120 ms.
const MAX_PACKET_FRAMES: usize = 5760;
/// The entry of a channel mapping for a silent channel.
const SILENT_CHANNEL: u8 = 255;

pub struct OpusCodec {
    /// One decoder per stream. The first `coupled_count` are stereo.
    decoders: Vec<OpusDecoder>,
    coupled_count: usize,
    /// For each output channel, its index among the channels of all streams.
    mapping: Vec<u8>,
    pre_skip: u16,
    gain: f32,
    frame_packet: Vec<u8>,
    interleaved: Vec<f32>,
}

/// Returns the duration of `packet` in audio frames.
pub fn count_packet_frames(packet: &[u8]) -> Result<usize> {
    let opus_frame_count = nb_frames(packet).map_err(create_corrupt_error)?;
    let frame_count = (opus_frame_count * samples_per_frame(packet[0], SAMPLE_RATE)) as usize;
    if !(1..=MAX_PACKET_FRAMES).contains(&frame_count) {
        let cause = format_args!("expected 1 to {MAX_PACKET_FRAMES} frames in an Opus packet, got {frame_count}");
        return Err(create_corrupt_error(cause));
    }
    Ok(frame_count)
}

impl OpusCodec {
    /// Parses an `OpusHead` packet.
    pub fn new(head: &[u8]) -> Result<Self> {
        let create_error = || create_corrupt_error("the Opus header is invalid");
        let Some(&[0..16, channels, skip_low, skip_high, _, _, _, _, gain_low, gain_high, family, ref table @ ..]) =
            head.strip_prefix(b"OpusHead")
        else {
            return Err(create_error());
        };
        let channel_count = usize::from(channels);
        let (stream_count, coupled_count, stored_mapping) = match (family, table) {
            (0, _) => (1, channel_count / 2, [0, 1].get(..channel_count)),
            (1 | 2 | 255, [streams, coupled, mapping @ ..]) => {
                (usize::from(*streams), usize::from(*coupled), mapping.get(..channel_count))
            }
            (1 | 2 | 255, _) => return Err(create_error()),
            _ => bail!(UnsupportedCodec, "the Opus channel mapping family {family} is not supported"),
        };
        let is_valid_index = |&index: &u8| index == SILENT_CHANNEL || usize::from(index) < stream_count + coupled_count;
        let has_valid_counts =
            channel_count > 0 && stream_count >= coupled_count.max(1) && stream_count + coupled_count < 256;
        let stored_mapping = stored_mapping.filter(|mapping| has_valid_counts && mapping.iter().all(is_valid_index));
        let stored_mapping = stored_mapping.ok_or_else(create_error)?;
        let get_stored_channel =
            |channel| if family == 1 { get_vorbis_channel(channel, channel_count) } else { channel };
        let decoders =
            (0..stream_count).map(|stream| OpusDecoder::new(SAMPLE_RATE, 1 + usize::from(stream < coupled_count)));
        let gain_decibels = f32::from(i16::from_le_bytes([gain_low, gain_high])) / 256.0;
        Ok(Self {
            decoders: decoders.collect::<Result<_, _>>().map_err(create_corrupt_error)?,
            coupled_count,
            mapping: (0..channel_count).map(|channel| stored_mapping[get_stored_channel(channel)]).collect(),
            pre_skip: u16::from_le_bytes([skip_low, skip_high]),
            gain: 10f32.powf(gain_decibels / 20.0),
            frame_packet: Vec::new(),
            interleaved: vec![0.0; 2 * MAX_PACKET_FRAMES],
        })
    }

    /// Decodes one Opus frame of `stream`, and appends it to the planes that the stream is mapped to.
    fn decode_frame(&mut self, stream: usize, toc: u8, frame: &[u8], planes: &mut Planes) -> Result<()> {
        // A frame is a packet by itself after a TOC byte with the frame count code 0.
        self.frame_packet.clear();
        self.frame_packet.push(toc & !3);
        self.frame_packet.extend_from_slice(frame);
        let frame_count = samples_per_frame(toc, SAMPLE_RATE) as usize;
        let channel_count = 1 + usize::from(stream < self.coupled_count);
        let samples = &mut self.interleaved[..frame_count * channel_count];
        self.decoders[stream].decode(&self.frame_packet, frame_count, samples).map_err(create_corrupt_error)?;
        let first_index = stream + stream.min(self.coupled_count);
        for (plane, &index) in planes.iter_mut().zip(&self.mapping) {
            if let Some(channel) =
                usize::from(index).checked_sub(first_index).filter(|&channel| channel < channel_count)
            {
                plane.extend(samples.chunks_exact(channel_count).map(|frame| frame[channel] * self.gain));
            }
        }
        Ok(())
    }
}

impl Codec for OpusCodec {
    fn layout(&self) -> Layout {
        Layout { sample_rate: SAMPLE_RATE as u32, channels: self.mapping.len(), frames: None }
    }

    fn delay_frames(&self) -> u64 {
        self.pre_skip.into()
    }

    fn constant_packet_frames(&self) -> Option<usize> {
        None
    }

    fn count_frames(&self, packet: &[u8]) -> Result<usize> {
        count_packet_frames(packet)
    }

    fn decode(&mut self, mut packet: &[u8], planes: &mut Planes) -> Result<()> {
        let frame_count = count_packet_frames(packet)?;
        for stream in 0..self.decoders.len() {
            if count_packet_frames(packet)? != frame_count {
                return Err(create_corrupt_error("the streams of an Opus packet have different durations"));
            }
            let is_self_delimited = stream + 1 < self.decoders.len();
            let (toc, frames, byte_count) = parse_packet(packet, is_self_delimited).map_err(create_corrupt_error)?;
            for (offset, length) in frames {
                self.decode_frame(stream, toc, &packet[offset..offset + length], planes)?;
            }
            packet = packet.get(byte_count..).unwrap_or_default();
        }
        // This fills the silent channels.
        planes.iter_mut().for_each(|plane| plane.resize(frame_count, 0.0));
        Ok(())
    }
}
