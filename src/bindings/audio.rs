//! The `audio` module. Files and samples are transferred in chunks, so wasm memory never holds a whole long clip.

use js_sys::Float32Array;
use wasm_bindgen::prelude::*;

use super::audio_reader::SampleSink;
use super::from_js;
use super::media::MediaFile;
use crate::Result;
use crate::media::audio;

/// See [`audio::requires_opus_aac`].
#[wasm_bindgen(js_name = requiresOpusAac, unchecked_return_type = "ParseStep<boolean>")]
pub fn requires_opus_aac(file: &MediaFile) -> Result<JsValue> {
    file.finish_step(audio::requires_opus_aac(&file.0))
}

/// See [`audio::convert_samples`].
#[wasm_bindgen(js_name = convertSamples)]
pub fn convert_samples(
    #[wasm_bindgen(unchecked_param_type = "Layout")] layout: JsValue,
    samples: &Float32Array,
    #[wasm_bindgen(unchecked_param_type = "AudioTarget")] target: JsValue,
    #[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue,
    sink: &SampleSink,
) -> Result<()> {
    let mut read =
        |start, chunk: &mut [f32]| samples.subarray(start as u32, (start + chunk.len()) as u32).copy_to(chunk);
    let limits = from_js("limits", limits)?;
    audio::convert_samples(from_js("samples", layout)?, from_js("options", target)?, &limits, &mut read, &mut { sink })
}

/// See [`audio::build_wav_header`].
#[wasm_bindgen(js_name = buildWavHeader)]
pub fn build_wav_header(sample_rate: u32, channels: f64, frames: f64) -> Result<Vec<u8>> {
    audio::build_wav_header(sample_rate, channels as u64, frames as u64)
}

/// See [`audio::to_pcm16`].
#[wasm_bindgen(js_name = toPcm16)]
pub fn to_pcm16(samples: &[f32]) -> Vec<i16> {
    audio::to_pcm16(samples)
}

/// See [`audio::compute_log_mel`].
#[wasm_bindgen(js_name = computeLogMel)]
pub fn compute_log_mel(samples: &[f32], mels: usize, pad_to: usize) -> Result<Vec<f32>> {
    audio::compute_log_mel(samples, mels, pad_to)
}
