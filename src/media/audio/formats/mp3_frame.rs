//! Parses the elements of an MPEG Layer III stream: frame headers, Xing headers and tags.

use std::ops::Range;

/// The valid frame lengths of a free-format stream.
const FREE_FORMAT_BYTES: Range<usize> = 40..2304;
/// The latency of every MP3 decoder, in samples.
const DECODER_DELAY: u64 = 529;
/// The signatures of the tags that may follow the last frame of a file.
const TRAILING_TAGS: [&[u8]; 3] = [b"TAG", b"APETAGEX", b"LYRICSBEGIN"];

/// Returns the total length of the ID3v2 tag at the start of `bytes`, if there is one.
pub fn parse_id3_length(bytes: &[u8]) -> Option<u64> {
    let &[b'I', b'D', b'3', 2..=4, _, flags, ref size @ ..] = bytes.first_chunk::<10>()? else { return None };
    let body_bytes = size.iter().try_fold(0, |sum, &byte| (byte < 0x80).then_some(sum << 7 | u64::from(byte)))?;
    let has_footer = flags & 0x10 != 0;
    Some(body_bytes + if has_footer { 20 } else { 10 })
}

pub fn starts_with_trailing_tag(bytes: &[u8]) -> bool {
    TRAILING_TAGS.iter().any(|tag| bytes.starts_with(tag))
}

#[derive(Clone, Copy)]
pub struct FrameHeader {
    pub sample_rate: u32,
    pub channels: usize,
    /// Samples per channel.
    pub sample_count: usize,
    /// The length of the frame, including this header.
    pub byte_count: usize,
    /// The length of a frame at the lowest bit rate that the stream can have.
    pub min_byte_count: usize,
    /// In a free-format stream, whose headers state no bit rate, the unpadded length of every frame.
    pub free_format_bytes: Option<usize>,
}

impl FrameHeader {
    /// Parses the header at the start of `bytes`. It must be free-format if and only if `free_format_bytes` is provided.
    pub fn parse(bytes: &[u8], free_format_bytes: Option<usize>) -> Option<Self> {
        const MPEG1_KBPS: [u16; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
        const MPEG2_KBPS: [u16; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
        let &[0xFF, version, rates, mode] = bytes.first_chunk()? else { return None };
        let (bit_rates, rate_divisor, sample_count) = match version & !1 {
            0xFA => (MPEG1_KBPS, 1, 1152),
            0xF2 => (MPEG2_KBPS, 2, 576),
            0xE2 => (MPEG2_KBPS, 4, 576),
            _ => return None,
        };
        let sample_rate = [44100, 48000, 32000].get(usize::from(rates >> 2 & 3))? / rate_divisor;
        let to_byte_count = |kbps: u16| sample_count * 125 * usize::from(kbps) / sample_rate as usize;
        let unpadded_bytes = match (usize::from(rates >> 4), free_format_bytes) {
            (0, free_format_bytes) => free_format_bytes?,
            (index, None) => to_byte_count(*bit_rates.get(index - 1)?),
            _ => return None,
        };
        Some(Self {
            sample_rate,
            channels: if mode >> 6 == 3 { 1 } else { 2 },
            sample_count,
            byte_count: unpadded_bytes + usize::from(rates >> 1 & 1),
            min_byte_count: free_format_bytes.unwrap_or(to_byte_count(bit_rates[0])),
            free_format_bytes,
        })
    }

    /// Parses the header at the start of `bytes` if it continues the stream that `self` belongs to.
    pub fn parse_next(self, bytes: &[u8]) -> Option<Self> {
        Self::parse(bytes, self.free_format_bytes).filter(|next| next.sample_rate == self.sample_rate)
    }

    /// Parses the header at the start of `bytes` if two more frames, or the end of the audio, follow it.
    ///
    /// A single sync word also occurs by chance in other data.
    pub fn parse_confirmed(bytes: &[u8]) -> Option<Self> {
        let confirm = |free_format_bytes: Option<usize>| {
            let first = Self::parse(bytes, free_format_bytes)?;
            let mut rest = bytes.get(first.byte_count..)?;
            for _ in 0..2 {
                if free_format_bytes.is_none() && (rest.is_empty() || starts_with_trailing_tag(rest)) {
                    break;
                }
                rest = rest.get(first.parse_next(rest)?.byte_count..)?;
            }
            Some(first)
        };
        let is_free_format = Self::parse(bytes, Some(0)).is_some();
        if is_free_format { FREE_FORMAT_BYTES.map(Some).find_map(confirm) } else { confirm(None) }
    }
}

/// The Xing or Info header, which an encoder writes in a silent frame before the audio frames.
#[derive(Clone, Copy, Default)]
pub struct XingHeader {
    pub frame_count: Option<u64>,
    /// The length of the stream, including the frame of this header.
    pub byte_count: Option<u64>,
    /// The samples to trim from the start.
    delay: u64,
    /// The samples to trim from the end.
    padding: u64,
}

impl XingHeader {
    /// Parses the frame at the start of `bytes`. A VBRI frame is equivalent to a Xing header without fields.
    pub fn parse(header: FrameHeader, bytes: &[u8]) -> Option<Self> {
        let take_u32 = |rest: &mut &[u8]| Some(u64::from(u32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?)));
        if bytes.get(36..40) == Some(b"VBRI") {
            return Some(Self::default());
        }
        let side_info_bytes = [[9, 17], [17, 32]][usize::from(header.sample_count == 1152)][header.channels - 1];
        let mut rest = bytes.get(4 + side_info_bytes..header.byte_count)?;
        rest = rest.strip_prefix(b"Xing").or(rest.strip_prefix(b"Info"))?;
        let flags = take_u32(&mut rest)?;
        let [frame_count, byte_count] =
            [1, 2].map(|flag| (flags & flag != 0).then(|| take_u32(&mut rest))?.filter(|&count| count > 0));
        // The LAME extension follows the optional seek table and quality field.
        let extension = rest.get(usize::from(flags & 4 != 0) * 100 + usize::from(flags & 8 != 0) * 4..);
        let (delay, padding) = match extension.and_then(<[u8]>::first_chunk::<24>) {
            Some(&[b'L' | b'G', .., a, b, c]) => {
                let packed = u64::from(u32::from_be_bytes([0, a, b, c]));
                ((packed >> 12) + DECODER_DELAY, (packed & 0xFFF).saturating_sub(DECODER_DELAY))
            }
            _ => (0, 0),
        };
        Some(Self { frame_count, byte_count, delay, padding })
    }

    /// Returns the range of the decoded samples that remains after gapless trimming.
    pub fn compute_gapless_range(self, header: FrameHeader) -> Range<u64> {
        let sample_count = self.frame_count.map(|frames| frames * header.sample_count as u64);
        let end = sample_count.map_or(u64::MAX, |count| count.saturating_sub(self.padding));
        self.delay.min(end)..end
    }
}
