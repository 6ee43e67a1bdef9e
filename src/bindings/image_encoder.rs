//! The `image-encoder` module, which a program that only reads images never loads.

use wasm_bindgen::prelude::*;

use super::from_js;
use crate::Result;
use crate::media::image::{self, ImageEncoding};

/// See [`image::encode_image`].
#[wasm_bindgen(js_name = encodeImage)]
pub fn encode_image(
    #[wasm_bindgen(unchecked_param_type = "Raster")] raster: JsValue,
    pixels: Vec<u8>,
    format: &str,
    quality: Option<f64>,
) -> Result<Vec<u8>> {
    image::encode_image(from_js("image", raster)?, pixels, ImageEncoding::from_name(format, quality)?)
}

/// See [`image::deflate_size`].
#[wasm_bindgen(js_name = deflateSize)]
pub fn deflate_size(bytes: &[u8]) -> f64 {
    image::deflate_size(bytes) as f64
}
