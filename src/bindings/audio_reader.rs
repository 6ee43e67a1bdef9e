//! The decoder of the `audio` module. It is all of the `opus-aac` module, which has the other codecs.

use wasm_bindgen::prelude::*;

use super::media::MediaFile;
use super::{from_js, to_js};
use crate::media::audio::{self, Decoder, Layout};
use crate::{Error, Result, error};

#[wasm_bindgen(typescript_custom_section)]
const SAMPLE_SINK: &str = "export interface SampleSink {
    begin(layout: Layout): void;
    write(samples: Float32Array): void;
}";

#[wasm_bindgen]
extern "C" {
    /// The JavaScript side of [`audio::SampleSink`]. `samples` is a view of wasm memory, valid until `write` returns.
    #[wasm_bindgen(typescript_type = "SampleSink")]
    pub type SampleSink;
    #[wasm_bindgen(method, catch, js_name = begin)]
    fn call_begin(this: &SampleSink, layout: JsValue) -> Result<(), JsValue>;
    #[wasm_bindgen(method, catch, js_name = write)]
    fn call_write(this: &SampleSink, samples: &[f32]) -> Result<(), JsValue>;
}

/// A sink throws only if it cannot allocate.
fn create_sink_error(_: JsValue) -> Error {
    error!(OutOfMemory, "cannot allocate memory for the samples. Request a lower `sampleRate` or fewer `channels`")
}

impl audio::SampleSink for &SampleSink {
    fn begin(&mut self, layout: Layout) -> Result<()> {
        self.call_begin(to_js(&layout)).map_err(create_sink_error)
    }

    fn write(&mut self, samples: &[f32]) -> Result<()> {
        self.call_write(samples).map_err(create_sink_error)
    }
}

/// A handle to a [`Decoder`].
#[wasm_bindgen]
pub struct AudioReader(Decoder);

#[wasm_bindgen]
impl AudioReader {
    /// See [`Decoder::new`].
    #[wasm_bindgen(constructor)]
    pub fn new(
        #[wasm_bindgen(unchecked_param_type = "AudioTarget")] target: JsValue,
        #[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue,
    ) -> Result<Self> {
        #[cfg(feature = "module-audio")]
        let create_decoder = Decoder::new;
        #[cfg(not(feature = "module-audio"))]
        let create_decoder = Decoder::for_opus_aac;
        Ok(Self(create_decoder(from_js("options", target)?, from_js("limits", limits)?)))
    }

    /// See [`Decoder::read_layout`].
    #[wasm_bindgen(js_name = readLayout, unchecked_return_type = "ParseStep<Layout>")]
    pub fn read_layout(&mut self, file: &mut MediaFile) -> Result<JsValue> {
        let result = self.0.read_layout(&mut file.0);
        file.finish_step(result)
    }

    /// See [`Decoder::decode`].
    #[wasm_bindgen(unchecked_return_type = "ParseStep<undefined>")]
    pub fn decode(&mut self, file: &mut MediaFile, sink: &SampleSink) -> Result<JsValue> {
        let result = self.0.decode(&mut file.0, &mut { sink });
        file.finish_step(result)
    }
}
