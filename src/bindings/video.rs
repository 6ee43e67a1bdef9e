//! The `video` module.

use js_sys::{Array, Uint8Array, Uint32Array};
use wasm_bindgen::prelude::*;

use super::source::supply_bytes;
use super::{from_js, to_js};
use crate::Result;
use crate::media::video::{self, IndexOptions, Indexer, pipe};
use crate::source::{Limits, Parser};

/// An [`Indexer`] and its [`video::Track`].
#[wasm_bindgen]
pub struct VideoIndex {
    indexer: Indexer,
    limits: Limits,
}

#[wasm_bindgen]
impl VideoIndex {
    /// See [`IndexOptions`].
    #[wasm_bindgen(constructor)]
    pub fn new(
        #[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue,
        is_remote: bool,
        trust_cues: bool,
    ) -> Result<Self> {
        let limits: Limits = from_js("limits", limits)?;
        Ok(Self { indexer: Indexer::new(IndexOptions { limits, is_remote, trust_cues }), limits })
    }

    /// See [`supply_bytes`].
    pub fn supply(&mut self, offset: f64, bytes: Vec<u8>, file_size: Option<f64>) -> Result<()> {
        supply_bytes(self.indexer.input(), offset, bytes, file_size)
    }

    /// See [`Parser::advance`].
    #[wasm_bindgen(unchecked_return_type = "ParseStep<undefined>")]
    pub fn advance(&mut self) -> Result<JsValue> {
        Ok(to_js(&self.indexer.advance()?))
    }

    /// See [`Indexer::require_frames`].
    #[wasm_bindgen(js_name = requireFrames)]
    pub fn require_frames(&mut self, frame_indices: &[u32]) -> Result<()> {
        self.indexer.require_frames(frame_indices)
    }

    /// See [`video::Track::info`].
    #[wasm_bindgen(js_name = getInfo, unchecked_return_type = "VideoInfo")]
    pub fn get_info(&self) -> Result<JsValue> {
        Ok(to_js(&self.indexer.track()?.info()))
    }

    /// See [`video::Track::find_frames`].
    #[wasm_bindgen(js_name = findFrames)]
    pub fn find_frames(&self, times_seconds: &[f64]) -> Result<Vec<u32>> {
        self.indexer.track()?.find_frames(times_seconds)
    }

    /// See [`video::Track::get_timings`].
    #[wasm_bindgen(js_name = getTimings, unchecked_return_type = "FrameTimings")]
    pub fn get_timings(&self, frame_indices: &[u32]) -> Result<JsValue> {
        Ok(to_js(&self.indexer.track()?.get_timings(frame_indices)?))
    }

    /// See [`video::Track::plan_decode`].
    #[wasm_bindgen(js_name = planDecode, unchecked_return_type = "PlannedRead[][]")]
    pub fn plan_decode(&self, frame_indices: &[u32], max_decoders: usize) -> Result<JsValue> {
        Ok(to_js(&self.indexer.track()?.plan_decode(frame_indices, max_decoders)?))
    }

    /// See [`video::Track::get_key_prefixes`].
    #[wasm_bindgen(js_name = getKeyPrefixes, unchecked_return_type = "ByteRange[]")]
    pub fn get_key_prefixes(&self) -> Result<JsValue> {
        Ok(to_js(&self.indexer.track()?.get_key_prefixes()))
    }

    /// See [`video::Track::exclude_keys`].
    #[wasm_bindgen(js_name = excludeKeys)]
    pub fn exclude_keys(&mut self, offsets: Vec<u64>) {
        self.indexer.exclude_keys(offsets);
    }

    /// See [`video::Track::get_decoder_config`].
    #[wasm_bindgen(js_name = getDecoderConfig, unchecked_return_type = "DecoderConfig")]
    pub fn get_decoder_config(&self, key_frame: &[u8]) -> Result<JsValue> {
        Ok(to_js(&self.indexer.track()?.get_decoder_config(key_frame)?))
    }

    /// See [`video::Track::get_decoder_description`].
    #[wasm_bindgen(js_name = getDecoderDescription)]
    pub fn get_decoder_description(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.indexer.track()?.get_decoder_description())
    }

    /// See [`video::Track::classify_packet`].
    #[wasm_bindgen(js_name = classifyPacket, unchecked_return_type = "PacketKind")]
    pub fn classify_packet(&self, packet: &[u8], is_key: bool) -> Result<JsValue> {
        Ok(to_js(&self.indexer.track()?.classify_packet(packet, is_key)))
    }

    /// See [`video::Track::tag_packet`].
    #[wasm_bindgen(js_name = tagPacket)]
    pub fn tag_packet(
        &self,
        packet: &[u8],
        #[wasm_bindgen(unchecked_param_type = "ColorTags")] color: JsValue,
    ) -> Result<Option<Vec<u8>>> {
        Ok(self.indexer.track()?.tag_packet(packet, from_js("color", color)?))
    }

    /// See [`pipe::encode_stream_header`].
    #[wasm_bindgen(js_name = encodeStreamHeader)]
    pub fn encode_stream_header(&self) -> Result<Vec<u8>> {
        self.indexer.track().map(pipe::encode_stream_header)
    }

    /// See [`video::Track::get_output_size`].
    #[wasm_bindgen(js_name = getOutputSize)]
    pub fn get_output_size(
        &self,
        #[wasm_bindgen(unchecked_param_type = "Transform")] transform: JsValue,
    ) -> Result<Vec<usize>> {
        self.indexer.track()?.get_output_size(&from_js("options", transform)?, &self.limits).map(Vec::from)
    }

    /// See [`video::Track::render_frame`].
    #[wasm_bindgen(js_name = renderFrame)]
    pub fn render_frame(
        &self,
        #[wasm_bindgen(unchecked_param_type = "FrameFormat")] format: JsValue,
        bytes: &[u8],
        #[wasm_bindgen(unchecked_param_type = "Transform")] transform: JsValue,
        output: &Uint8Array,
    ) -> Result<()> {
        let format = from_js("format", format)?;
        let transform = from_js("options", transform)?;
        let emit = &mut |offset: usize, rows: &[u8]| {
            output.subarray(offset as u32, (offset + rows.len()) as u32).copy_from(rows)
        };
        self.indexer.track()?.render_frame(&format, bytes, &transform, &self.limits, emit)
    }
}

/// See [`pipe::encode_packet_header`].
#[wasm_bindgen(js_name = encodePacketHeader)]
pub fn encode_packet_header(timestamp: u32, is_key: bool, size: u32) -> Vec<u8> {
    pipe::encode_packet_header(timestamp.into(), is_key, size)
}

/// See [`video::create_color_probe`].
#[wasm_bindgen(js_name = createColorProbe)]
pub fn create_color_probe(#[wasm_bindgen(unchecked_param_type = "ColorTags")] color: JsValue) -> Result<Vec<u8>> {
    from_js("color", color).map(video::create_color_probe)
}

/// See [`video::approximate_frame_rate`].
#[wasm_bindgen(js_name = approximateFrameRate)]
pub fn approximate_frame_rate(fps: f64) -> Result<Vec<u32>> {
    video::approximate_frame_rate(fps).map(Vec::from)
}

/// See [`video::normalize_samples`].
#[wasm_bindgen(js_name = normalizeSamples)]
pub fn normalize_samples(samples: &mut [f32], scale: f32) {
    video::normalize_samples(samples, scale);
}

/// See [`video::convert_rgb_to_i420`].
#[wasm_bindgen(js_name = convertRgbToI420)]
pub fn convert_rgb_to_i420(rgb: &[u8], width: usize, codec: &str) -> Vec<u8> {
    video::convert_rgb_to_i420(rgb, width, codec)
}

/// See [`video::tag_encoded_packet`].
#[wasm_bindgen(js_name = tagEncodedPacket)]
pub fn tag_encoded_packet(codec: &str, packet: &[u8]) -> Option<Vec<u8>> {
    video::tag_encoded_packet(codec, packet)
}

/// See [`video::create_delay_probe`].
#[wasm_bindgen(js_name = createDelayProbe)]
pub fn create_delay_probe(sample_rate: u32, channel_count: usize) -> Vec<f32> {
    video::create_delay_probe(sample_rate, channel_count)
}

/// See [`video::measure_encoder_delay`].
#[wasm_bindgen(js_name = measureEncoderDelay)]
pub fn measure_encoder_delay(
    #[wasm_bindgen(unchecked_param_type = "AudioCodec")] codec: JsValue,
    sample_rate: u32,
    packet_count: u32,
    decoded: &[f32],
    decoded_rate: u32,
) -> Result<Option<u16>> {
    Ok(video::measure_encoder_delay(from_js("codec", codec)?, sample_rate, packet_count, decoded, decoded_rate))
}

/// See [`video::mux_clip`]. Returns the fields of [`video::Layout`].
#[wasm_bindgen(
    js_name = muxClip,
    unchecked_return_type = "[framing: Uint8Array, packetOffsets: Uint32Array, packetTracks: Uint8Array]"
)]
pub fn mux_clip(#[wasm_bindgen(unchecked_param_type = "Clip")] clip: JsValue) -> Result<Array> {
    let layout = video::mux_clip(&from_js("clip", clip)?)?;
    let framing = Uint8Array::from(&layout.framing[..]);
    let packet_offsets = Uint32Array::from(&layout.packet_offsets[..]);
    Ok(Array::of3(&framing, &packet_offsets, &Uint8Array::from(&layout.packet_tracks[..])))
}
