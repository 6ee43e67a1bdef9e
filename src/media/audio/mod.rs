//! Decodes, mixes and resamples audio as a stream, encodes WAV, and computes Whisper's input features.

mod converter;
mod decoder;
mod encode;
mod formats;
mod layout;
mod mel;
mod resample;
mod sink;

pub use converter::{AudioTarget, convert_samples};
pub use decoder::Decoder;
pub use encode::{build_wav_header, to_pcm16};
pub use formats::requires_opus_aac;
pub use layout::Layout;
pub use mel::compute_log_mel;
pub use resample::Resampling;
pub use sink::SampleSink;
