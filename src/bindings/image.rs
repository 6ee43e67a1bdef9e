//! The `image` module. Pixels are transferred in strips, so wasm memory holds only the file and the working rows.

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use super::media::MediaFile;
use super::{from_js, to_js};
use crate::media::image::{self, Header, Pipeline, ProcessorConfig, Raster};
use crate::source::SparseFile;
use crate::{Result, error};

#[wasm_bindgen(typescript_custom_section)]
const PIXEL_SINK: &str = "export interface PixelSink {
    begin(raster: Raster): void;
    write(offset: number, bytes: Uint8Array): void;
}";

#[wasm_bindgen]
extern "C" {
    /// Receives the output image. `bytes` is a view of wasm memory, valid until `write` returns.
    #[wasm_bindgen(typescript_type = "PixelSink")]
    pub type PixelSink;
    #[wasm_bindgen(method, catch)]
    fn begin(this: &PixelSink, raster: JsValue) -> Result<(), JsValue>;
    #[wasm_bindgen(method)]
    fn write(this: &PixelSink, offset: usize, bytes: &[u8]);
}

fn begin_output(sink: &PixelSink, raster: Raster) -> Result<()> {
    sink.begin(to_js(&raster))
        .map_err(|_| error!(OutOfMemory, "cannot allocate {} bytes for the image", raster.bytes()))
}

/// See [`Header::info`].
#[wasm_bindgen(js_name = peekImage, unchecked_return_type = "ParseStep<ImageInfo>")]
pub fn peek_image(file: &MediaFile, applies_orientation: bool) -> Result<JsValue> {
    file.finish_step(Header::read(&file.0, applies_orientation).map(|header| header.info()))
}

/// See [`Header::decode`].
#[wasm_bindgen(js_name = decodeImage)]
pub fn decode_image(
    bytes: Vec<u8>,
    applies_orientation: bool,
    #[wasm_bindgen(unchecked_param_type = "Transform")] transform: JsValue,
    #[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue,
    sink: &PixelSink,
) -> Result<()> {
    let file = SparseFile::from_bytes(bytes);
    let transform = from_js("options", transform)?;
    let limits = from_js("limits", limits)?;
    let emit: image::Emit = &mut |offset, bytes| sink.write(offset, bytes);
    Header::read(&file, applies_orientation)?.decode(
        &file,
        &transform,
        &limits,
        &mut |raster| begin_output(sink, raster),
        emit,
    )
}

/// See [`Pipeline::run`].
#[wasm_bindgen(js_name = transformPixels)]
pub fn transform_pixels(
    #[wasm_bindgen(unchecked_param_type = "Raster")] raster: JsValue,
    pixels: &Uint8Array,
    #[wasm_bindgen(unchecked_param_type = "Transform")] transform: JsValue,
    #[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue,
    sink: &PixelSink,
) -> Result<()> {
    let pipeline =
        Pipeline::new(from_js("image", raster)?, &from_js("options", transform)?, &from_js("limits", limits)?)?;
    begin_output(sink, pipeline.output_raster())?;
    let mut read = |start, strip: &mut [u8]| pixels.subarray(start as u32, (start + strip.len()) as u32).copy_to(strip);
    pipeline.run(&mut read, &mut |offset, bytes| sink.write(offset, bytes))
}

/// See [`ProcessorConfig::to_transform`].
#[wasm_bindgen(js_name = parseProcessorConfig, unchecked_return_type = "Transform")]
pub fn parse_processor_config(config: JsValue) -> Result<JsValue> {
    Ok(to_js(&from_js::<ProcessorConfig>("invalid setting", config)?.to_transform()?))
}
