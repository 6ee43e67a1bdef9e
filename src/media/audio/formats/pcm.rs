//! Linear PCM, and the A-law and µ-law encodings of ITU-T G.711.

use super::track::Planes;

#[derive(Clone, Copy, PartialEq)]
pub enum PcmEncoding {
    /// Unsigned if a sample is one byte, and signed otherwise.
    Integer,
    Float,
    ALaw,
    MuLaw,
}

#[inline(always)]
pub fn i32_to_float(sample: i32) -> f32 {
    sample as f32 * (1.0 / 2_147_483_648.0)
}

fn expand_a_law(code: u8) -> f32 {
    let exponent = (code ^ 0x55) >> 4 & 7;
    let mantissa = i32::from((code ^ 0x55) & 15) * 16 + 8;
    let magnitude = if exponent == 0 { mantissa } else { (mantissa + 256) << (exponent - 1) };
    i32_to_float(if code < 0x80 { -magnitude } else { magnitude } << 16)
}

fn expand_mu_law(code: u8) -> f32 {
    let magnitude = ((i32::from(!code & 15) * 8 + 132) << (!code >> 4 & 7)) - 132;
    i32_to_float(if code < 0x80 { -magnitude } else { magnitude } << 16)
}

fn deinterleave<const SIZE: usize>(bytes: &[u8], planes: &mut Planes, convert: impl Fn([u8; SIZE]) -> f32) {
    let samples = bytes.as_chunks().0;
    let channels = planes.len();
    for (channel, plane) in planes.iter_mut().enumerate() {
        match channels {
            1 => plane.extend(samples.iter().map(|&sample| convert(sample))),
            2 if channel == 0 => plane.extend(samples.as_chunks().0.iter().map(|&[left, _]| convert(left))),
            2 => plane.extend(samples.as_chunks().0.iter().map(|&[_, right]| convert(right))),
            _ => plane.extend(samples.chunks_exact(channels).map(|frame| convert(frame[channel]))),
        }
    }
}

impl PcmEncoding {
    pub fn supports_size(self, sample_bytes: usize) -> bool {
        matches!(
            (self, sample_bytes),
            (Self::Integer, 1..=4 | 8) | (Self::Float, 4 | 8) | (Self::ALaw | Self::MuLaw, 1)
        )
    }

    /// Appends the interleaved little-endian samples in `bytes` to `planes`. `sample_bytes` must be a supported size.
    pub fn decode(self, sample_bytes: usize, bytes: &[u8], planes: &mut Planes) {
        match (self, sample_bytes) {
            (Self::ALaw, _) => deinterleave(bytes, planes, |[code]| expand_a_law(code)),
            (Self::MuLaw, _) => deinterleave(bytes, planes, |[code]| expand_mu_law(code)),
            (Self::Float, 4) => deinterleave(bytes, planes, f32::from_le_bytes),
            (Self::Float, _) => deinterleave(bytes, planes, |sample| f64::from_le_bytes(sample) as f32),
            (_, 1) => deinterleave(bytes, planes, |[sample]| i32_to_float((i32::from(sample) - 128) << 24)),
            (_, 2) => deinterleave(bytes, planes, |sample| i32_to_float(i32::from(i16::from_le_bytes(sample)) << 16)),
            (_, 3) => deinterleave(bytes, planes, |[a, b, c]| i32_to_float(i32::from_le_bytes([0, a, b, c]))),
            (_, 4) => deinterleave(bytes, planes, |sample| i32_to_float(i32::from_le_bytes(sample))),
            _ => deinterleave(bytes, planes, |sample| i32_to_float((i64::from_le_bytes(sample) >> 32) as i32)),
        }
    }
}
