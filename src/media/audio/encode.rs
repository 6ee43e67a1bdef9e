//! Encodes 16-bit PCM WAV.

use super::layout::validate_channel_count;
use crate::{Result, ensure};

/// Returns the 44-byte header that precedes the interleaved little-endian samples.
pub fn build_wav_header(sample_rate: u32, channels: u64, frames: u64) -> Result<Vec<u8>> {
    ensure!(frames > 0 && channels > 0, InvalidArgument, "no samples to encode: the shape is [{frames}, {channels}]");
    validate_channel_count(channels)?;
    let frame_bytes = 2 * channels;
    let data_bytes = frames.saturating_mul(frame_bytes);
    ensure!(
        data_bytes <= u64::from(u32::MAX - 36),
        InvalidArgument,
        "WAV is limited to 4 GiB of samples, got {data_bytes} bytes. Split the clip into several files"
    );
    let byte_rate = u64::from(sample_rate) * frame_bytes;
    ensure!(
        (1..1 << 32).contains(&byte_rate),
        InvalidArgument,
        "`sampleRate` must be from 1 to {} Hz for this channel count, got {sample_rate}",
        u64::from(u32::MAX) / frame_bytes
    );
    let fields: [&[u8]; 11] = [
        b"RIFF",
        &(data_bytes as u32 + 36).to_le_bytes(),
        b"WAVEfmt \x10\0\0\0",
        &1u16.to_le_bytes(),
        &(channels as u16).to_le_bytes(),
        &sample_rate.to_le_bytes(),
        &(byte_rate as u32).to_le_bytes(),
        &(frame_bytes as u16).to_le_bytes(),
        &16u16.to_le_bytes(),
        b"data",
        &(data_bytes as u32).to_le_bytes(),
    ];
    Ok(fields.concat())
}

/// Inverts the decoding of 16-bit samples, so that a round trip is lossless. Values saturate, and NaN becomes 0.
pub fn to_pcm16(samples: &[f32]) -> Vec<i16> {
    samples.iter().map(|sample| (sample * 32768.0).round_ties_even() as i16).collect()
}
