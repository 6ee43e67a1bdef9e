//! Decodes one packet with a symphonia codec.

use symphonia::core::audio::{Audio, GenericAudioBufferRef};
use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::core::errors::Error as CodecError;
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};

use super::pcm::i32_to_float;
use super::track::Planes;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::{Result, bail};

fn append_planes<'a, S: 'a>(planes: &mut Planes, decoded: impl Iterator<Item = &'a [S]>, convert: impl Fn(&S) -> f32) {
    for (plane, samples) in planes.iter_mut().zip(decoded) {
        plane.extend(samples.iter().map(&convert));
    }
}

/// Appends the samples of `packet` to `planes`, and returns their frame count.
///
/// `frame_count` is used only by codecs whose packets do not store their duration.
pub fn decode_packet(
    codec: &mut impl AudioDecoder,
    packet: &[u8],
    frame_count: usize,
    planes: &mut Planes,
) -> Result<usize> {
    let packet = PacketRef::new(0, Timestamp::ZERO, Duration::from(frame_count as u64), packet);
    let decoded = codec.decode_ref(&packet).map_err(|cause| match cause {
        // A packet is in memory, so an I/O error means that it ends too early.
        CodecError::IoError(cause) => create_truncated_error(cause),
        cause => create_corrupt_error(cause),
    })?;
    planes.resize(decoded.num_planes(), Vec::new());
    match decoded {
        GenericAudioBufferRef::F32(buffer) => append_planes(planes, buffer.iter_planes(), |&sample| sample),
        GenericAudioBufferRef::S32(buffer) => {
            append_planes(planes, buffer.iter_planes(), |&sample| i32_to_float(sample))
        }
        _ => bail!(Internal, "expected f32 or i32 samples from the audio codec"),
    }
    Ok(decoded.frames())
}
