//! The wasm-bindgen entry points: one file for each wasm module, and no logic.

#[cfg(feature = "module-audio")]
mod audio;
#[cfg(any(feature = "module-audio", feature = "module-opus-aac"))]
mod audio_reader;
#[cfg(feature = "module-checkpoint")]
mod checkpoint;
#[cfg(feature = "module-constraint")]
mod constraint;
mod heap;
#[cfg(feature = "module-image")]
mod image;
#[cfg(feature = "module-image-encoder")]
mod image_encoder;
#[cfg(any(feature = "module-image", feature = "module-audio", feature = "module-opus-aac"))]
mod media;
#[cfg(feature = "module-runtime")]
mod runtime;
#[cfg(any(
    feature = "module-checkpoint",
    feature = "module-image",
    feature = "module-audio",
    feature = "module-opus-aac",
    feature = "module-video",
    feature = "module-runtime"
))]
mod source;
#[cfg(feature = "module-tensor")]
mod tensor;
#[cfg(feature = "module-tokenizer")]
mod tokenizer;
#[cfg(feature = "module-video")]
mod video;

use wasm_bindgen::prelude::*;

use crate::{Error, Result, error};

/// Converts to a JS `Error` with `status` and `code` properties, which TypeScript rethrows as a `TensorspanError`.
impl From<Error> for JsValue {
    fn from(error: Error) -> JsValue {
        let thrown = js_sys::Error::new(&error.message);
        let set_property = |key: &str, value: JsValue| js_sys::Reflect::set(&thrown, &key.into(), &value).ok();
        set_property("status", to_js(&error.status));
        set_property("code", to_js(&error.code));
        if let Some(needed_bytes) = error.needed_bytes {
            set_property("neededBytes", (needed_bytes as f64).into());
        }
        thrown.into()
    }
}

/// Serializes with maps as objects. Integers must be within 2^53.
fn to_js(value: &(impl serde::Serialize + ?Sized)) -> JsValue {
    let serializer = serde_wasm_bindgen::Serializer::new().serialize_maps_as_objects(true);
    value.serialize(&serializer).unwrap_or_else(|cause| wasm_bindgen::throw_val(cause.into()))
}

/// Deserializes `value`. An error starts with `argument_name`.
#[allow(dead_code, reason = "not every module takes structured arguments")]
fn from_js<T: serde::de::DeserializeOwned>(argument_name: &str, value: JsValue) -> Result<T> {
    serde_wasm_bindgen::from_value(value).map_err(|cause| error!(InvalidArgument, "{argument_name}: {cause}"))
}

/// The crate's version, which the loader compares with its own.
#[wasm_bindgen]
pub fn version() -> String {
    env!("CARGO_PKG_VERSION").into()
}

/// Makes a panic throw a JS exception without `status`, which causes the loader to replace the instance.
#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.to_string();
        heap::record_panic(panic.location());
        wasm_bindgen::throw_str(&message)
    }));
}
