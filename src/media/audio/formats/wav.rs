//! Decodes the samples of a WAV file.

use std::ops::Range;

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_ADPCM_IMA_WAV, CODEC_ID_ADPCM_MS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoderOptions};
use symphonia::default::codecs::AdpcmDecoder;

use super::mp3::Mp3Track;
use super::packet::decode_packet;
use super::pcm::PcmEncoding;
use super::track::{Planes, Track};
use super::wav_header::{WavFormat, WavHeader};
use crate::media::audio::layout::Layout;
use crate::media::decode_error::create_corrupt_error;
use crate::source::SparseFile;
use crate::{Result, bail, ensure};

const FORMAT_PCM: u16 = 1;
const FORMAT_MS_ADPCM: u16 = 2;
const FORMAT_FLOAT: u16 = 3;
const FORMAT_A_LAW: u16 = 6;
const FORMAT_MU_LAW: u16 = 7;
const FORMAT_IMA_ADPCM: u16 = 0x11;
const FORMAT_MP3: u16 = 0x55;
/// The minimum byte count of PCM that one call decodes.
const PCM_READ_BYTES: usize = 16384;

#[derive(Clone, Copy)]
struct PcmCodec {
    encoding: PcmEncoding,
    sample_bytes: usize,
    /// The low bytes of each sample that `wBitsPerSample` declares unused.
    padding_bytes: usize,
    is_big_endian: bool,
}

enum Codec {
    Pcm(PcmCodec),
    Adpcm(Box<AdpcmDecoder>),
}

struct WavTrack {
    layout: Layout,
    codec: Codec,
    /// The byte range of the remaining blocks. A PCM block is one frame.
    data: Range<u64>,
    block_bytes: usize,
    block_frames: usize,
}

impl PcmCodec {
    /// Resolves the sample size, which `wBitsPerSample` and `nBlockAlign` both state.
    ///
    /// If they disagree, `wBitsPerSample` wins, as in libsndfile and ffmpeg. The exception is a size such as 3 bytes
    /// in a block of 4, which is a padded container; [`Self::decode`] verifies the padding.
    fn new(encoding: PcmEncoding, header: &WavHeader) -> Result<Self> {
        let WavFormat { channels, block_align, bits_per_sample, .. } = header.format;
        let size_by_bits = bits_per_sample.div_ceil(8);
        let size_by_block = if block_align % channels == 0 { block_align / channels } else { 0 };
        let (sample_bytes, padding_bytes) = match encoding {
            PcmEncoding::ALaw | PcmEncoding::MuLaw => (1, 0),
            PcmEncoding::Float if !encoding.supports_size(size_by_bits) => (size_by_block, 0),
            PcmEncoding::Integer if size_by_bits == 0 => (size_by_block, 0),
            PcmEncoding::Integer if size_by_block == size_by_bits.next_power_of_two() => {
                (size_by_block, size_by_block - size_by_bits)
            }
            _ => (size_by_bits, 0),
        };
        if encoding.supports_size(sample_bytes) {
            return Ok(Self { encoding, sample_bytes, padding_bytes, is_big_endian: header.is_big_endian });
        }
        let is_consistent = sample_bytes > 0 && size_by_bits == size_by_block;
        ensure!(
            !is_consistent,
            UnsupportedCodec,
            "WAV with {bits_per_sample}-bit samples in this encoding is not supported. Convert it to 16-bit PCM"
        );
        Err(create_corrupt_error(format_args!(
            "nBlockAlign is {block_align}, which does not match {channels} channels of {bits_per_sample} bits"
        )))
    }

    fn decode(self, bytes: &[u8], planes: &mut Planes) -> Result<()> {
        let Self { encoding, sample_bytes, padding_bytes, is_big_endian } = self;
        let swap_bytes = || bytes.chunks_exact(sample_bytes).flat_map(|sample| sample.iter().rev().copied()).collect();
        let swapped: Option<Vec<u8>> = is_big_endian.then(swap_bytes);
        let bytes = swapped.as_deref().unwrap_or(bytes);
        // Nonzero padding may be packed samples, right-justified samples or floats, which the header cannot tell apart.
        let has_nonzero_padding = |sample: &[u8]| sample[..padding_bytes].iter().any(|&byte| byte != 0);
        if padding_bytes > 0 && bytes.chunks_exact(sample_bytes).any(has_nonzero_padding) {
            return Err(create_corrupt_error(format_args!(
                "nBlockAlign implies {sample_bytes} bytes per sample, wBitsPerSample implies {}, and the samples are \
                 not zero-padded",
                sample_bytes - padding_bytes
            )));
        }
        encoding.decode(sample_bytes, bytes, planes);
        Ok(())
    }
}

/// Returns the decoder and the frame count of a block.
fn create_adpcm_decoder(format: &WavFormat) -> Result<(AdpcmDecoder, usize)> {
    let WavFormat { channels, block_align, .. } = *format;
    // A block has a preamble per channel, which holds its first frames, and then 4 bits per sample.
    let (codec_id, preamble_bytes, preamble_frames, alignment) = match format.tag {
        FORMAT_IMA_ADPCM => (CODEC_ID_ADPCM_IMA_WAV, 4, 1, 4 * channels),
        _ => (CODEC_ID_ADPCM_MS, 7, 2, 1),
    };
    let Some(body_bytes) = block_align.checked_sub(preamble_bytes * channels).filter(|_| block_align % alignment == 0)
    else {
        let cause = format_args!("nBlockAlign is {block_align}, which is invalid for ADPCM with {channels} channels");
        return Err(create_corrupt_error(cause));
    };
    let block_frames = body_bytes * 2 / channels + preamble_frames;
    if let Some(declared) = format.samples_per_block.filter(|&declared| declared != 0 && declared != block_frames) {
        return Err(create_corrupt_error(format_args!(
            "nBlockAlign implies {block_frames} frames per ADPCM block, but wSamplesPerBlock is {declared}"
        )));
    }
    let mut parameters = AudioCodecParameters::new();
    parameters
        .for_codec(codec_id)
        .with_sample_rate(format.sample_rate)
        .with_channels(Channels::Discrete(channels as u16))
        .with_frames_per_block(block_frames as u64)
        .with_max_frames_per_packet(block_frames as u64);
    let decoder = AdpcmDecoder::try_new(&parameters, &AudioDecoderOptions::default()).map_err(create_corrupt_error)?;
    Ok((decoder, block_frames))
}

/// Opens the WAV file whose signature is at `start`.
pub fn open_wav(file: &SparseFile, start: u64) -> Result<Box<dyn Track>> {
    let header = WavHeader::read(file, start)?;
    let WavFormat { tag, channels, sample_rate, block_align, bits_per_sample, .. } = header.format;
    let pcm_encoding = match tag {
        FORMAT_MP3 => return Ok(Box::new(Mp3Track::open(file, header.data)?)),
        _ if channels == 0 => return Err(create_corrupt_error("the fmt chunk declares 0 channels")),
        FORMAT_PCM => Some(PcmEncoding::Integer),
        FORMAT_FLOAT => Some(PcmEncoding::Float),
        FORMAT_A_LAW => Some(PcmEncoding::ALaw),
        FORMAT_MU_LAW => Some(PcmEncoding::MuLaw),
        FORMAT_MS_ADPCM => None,
        FORMAT_IMA_ADPCM if bits_per_sample == 4 => None,
        _ => bail!(UnsupportedCodec, "the WAV codec {tag:#06x} is not supported. Convert the file to PCM"),
    };
    let (codec, block_bytes, block_frames) = match pcm_encoding {
        Some(encoding) => {
            let codec = PcmCodec::new(encoding, &header)?;
            (Codec::Pcm(codec), codec.sample_bytes * channels, 1)
        }
        None => {
            let (decoder, block_frames) = create_adpcm_decoder(&header.format)?;
            (Codec::Adpcm(Box::new(decoder)), block_align, block_frames)
        }
    };

    let block_count = (header.data.end - header.data.start) / block_bytes as u64;
    let stored_frames = block_count * block_frames as u64;
    // The `fact` chunk is used only to trim the last block.
    let fact_frames =
        header.fact_frames.filter(|&frames| frames < stored_frames && stored_frames - frames < block_frames as u64);
    let layout = Layout { sample_rate, channels, frames: fact_frames.or(Some(stored_frames)) };
    let data = header.data.start..header.data.start + block_count * block_bytes as u64;
    Ok(Box::new(WavTrack { layout, codec, data, block_bytes, block_frames }))
}

impl Track for WavTrack {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn read_block(&mut self, file: &SparseFile, planes: Option<&mut Planes>) -> Result<Option<Range<usize>>> {
        let max_blocks =
            if matches!(self.codec, Codec::Pcm(_)) { PCM_READ_BYTES.div_ceil(self.block_bytes) } else { 1 };
        let remaining_blocks = (self.data.end - self.data.start) / self.block_bytes as u64;
        let block_count = remaining_blocks.min(max_blocks as u64) as usize;
        if block_count == 0 {
            return Ok(None);
        }
        let bytes = file.read_exact(self.data.start, block_count * self.block_bytes)?;
        self.data.start += bytes.len() as u64;
        match (&mut self.codec, planes) {
            (_, None) => {}
            (Codec::Adpcm(decoder), Some(planes)) => {
                decode_packet(&mut **decoder, bytes, self.block_frames, planes)?;
            }
            (Codec::Pcm(codec), Some(planes)) => {
                planes.resize(self.layout.channels, Vec::new());
                codec.decode(bytes, planes)?;
            }
        }
        Ok(Some(0..block_count * self.block_frames))
    }

    fn read_offset(&self) -> u64 {
        self.data.start
    }

    fn length_tolerance(&self) -> u64 {
        self.block_frames as u64 - 1
    }
}
