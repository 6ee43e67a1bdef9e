//! The exports of every module that reads sources. JavaScript holds the state, so no object needs to be freed.

use wasm_bindgen::prelude::*;

use super::{from_js, to_js};
use crate::Result;
use crate::source::http::{self, HttpAction, RemoteFile, Transfer};
use crate::source::{self, ByteRange, Limits, SparseFile};

/// The state after an event, and the host's next action.
#[derive(serde::Serialize, tsify::Tsify)]
struct HttpStep {
    file: RemoteFile,
    transfer: Transfer,
    action: HttpAction,
}

/// See [`Limits::default`].
#[wasm_bindgen(js_name = defaultLimits, unchecked_return_type = "Limits")]
pub fn default_limits() -> JsValue {
    to_js(&Limits::default())
}

/// See [`Transfer::handle_event`].
#[wasm_bindgen(js_name = handleHttpEvent, unchecked_return_type = "HttpStep")]
pub fn handle_http_event(
    #[wasm_bindgen(unchecked_param_type = "RemoteFile")] file: JsValue,
    #[wasm_bindgen(unchecked_param_type = "Transfer")] transfer: JsValue,
    #[wasm_bindgen(unchecked_param_type = "HttpEvent")] event: JsValue,
    #[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue,
) -> Result<JsValue> {
    let mut file: RemoteFile = from_js("file", file)?;
    let mut transfer: Transfer = from_js("transfer", transfer)?;
    let action = transfer.handle_event(&mut file, from_js("event", event)?, &from_js("limits", limits)?)?;
    Ok(to_js(&HttpStep { file, transfer, action }))
}

/// See [`http::create_status_error`].
#[wasm_bindgen(js_name = throwStatusError)]
pub fn throw_status_error(status: u16) -> Result<()> {
    Err(http::create_status_error(status, false))
}

/// See [`source::coalesce_ranges`]. `ranges` holds each range's offset followed by its length.
#[wasm_bindgen(js_name = coalesceRanges)]
pub fn coalesce_ranges(ranges: &[f64], max_gap: f64, max_span: f64) -> Vec<u32> {
    let ranges = ranges.chunks_exact(2).map(|range| ByteRange { offset: range[0] as u64, length: range[1] as u64 });
    source::coalesce_ranges(ranges, max_gap as u64, max_span as u64)
}

/// Implements the `supply` method of every exported parser: see [`SparseFile::supply`] and [`SparseFile::set_size`].
pub(super) fn supply_bytes(file: &mut SparseFile, offset: f64, bytes: Vec<u8>, file_size: Option<f64>) -> Result<()> {
    if let Some(size) = file_size {
        file.set_size(size as u64);
    }
    file.supply(offset as u64, bytes)
}

/// See [`source::split_sibling_path`].
#[wasm_bindgen(js_name = splitSiblingPath)]
pub fn split_sibling_path(name: &str) -> Result<Vec<String>> {
    Ok(source::split_sibling_path(name)?.into_iter().map(String::from).collect())
}

/// See [`source::is_placeholder`].
#[wasm_bindgen(js_name = isPlaceholder)]
pub fn is_placeholder(prefix: &[u8]) -> bool {
    source::is_placeholder(prefix)
}
