//! The `checkpoint` module.

use js_sys::{Array, Float64Array, Object, Uint8Array, Uint32Array};
use serde::Serialize;
use serde_wasm_bindgen::preserve;
use tsify::Tsify;
use wasm_bindgen::prelude::*;

use super::source::supply_bytes;
use super::{from_js, to_js};
use crate::Result;
use crate::checkpoint::gguf::{self, DecodedValue};
use crate::checkpoint::{
    self, ElementType, FlatTable, Format, GgufMetadata, GgufPair, Header, Metadata, Negation, Split, Value, ZipMember,
    npy, safetensors,
};
use crate::source::Parser;

/// A [`Header`] whose tensors are a [`FlatTable`].
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
struct FlatHeader {
    /// Absent for a shard index.
    format: Option<Format>,
    names: String,
    #[serde(with = "preserve")]
    #[tsify(type = "Float64Array")]
    records: Float64Array,
    dtypes: Vec<&'static str>,
    zip_members: Vec<ZipMember>,
    files: Vec<String>,
    foreign_names: Vec<String>,
    /// The metadata of every format except GGUF.
    #[serde(with = "preserve")]
    #[tsify(type = "[string, unknown][]")]
    values: Array,
    gguf: Option<FlatGguf>,
}

/// See [`GgufMetadata`].
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
struct FlatGguf {
    #[serde(with = "preserve")]
    #[tsify(type = "Uint8Array")]
    bytes: Uint8Array,
    is_big_endian: bool,
    /// Each pair's key, type, array length, and the start and end of its value in `bytes`.
    pairs: Vec<(String, String, Option<u64>, usize, usize)>,
    split: Option<Split>,
}

impl From<Header> for FlatHeader {
    fn from(Header { format, entries, metadata, index, foreign_names }: Header) -> Self {
        let FlatTable { names, records, dtypes, zip_members, files } = FlatTable::new(entries, index);
        let (values, gguf) = match metadata {
            Metadata::Plain(pairs) => (pairs_to_js(&pairs), None),
            Metadata::Gguf(metadata) => (Array::new(), Some(metadata.into())),
        };
        Self { format, names, records: records[..].into(), dtypes, zip_members, files, foreign_names, values, gguf }
    }
}

impl From<GgufMetadata> for FlatGguf {
    fn from(GgufMetadata { bytes, is_big_endian, pairs, split }: GgufMetadata) -> Self {
        let to_tuple =
            |pair: GgufPair| (pair.key, pair.value_type.to_string(), pair.length, pair.range.start, pair.range.end);
        Self { bytes: bytes[..].into(), is_big_endian, pairs: pairs.into_iter().map(to_tuple).collect(), split }
    }
}

fn value_to_js(value: &Value) -> JsValue {
    match value {
        Value::Null => JsValue::NULL,
        &Value::Bool(flag) => flag.into(),
        &Value::Int(number) if number.unsigned_abs() < 1 << 53 => (number as i64 as f64).into(),
        &Value::Int(number) => number.into(),
        &Value::Float(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => Uint8Array::from(&bytes[..]).into(),
        Value::List(items) => items.iter().map(value_to_js).collect::<Array>().into(),
        Value::Map(pairs) => Object::from_entries(&pairs_to_js(pairs)).map_or(JsValue::NULL, Into::into),
    }
}

fn pairs_to_js(pairs: &[(String, Value)]) -> Array {
    pairs.iter().map(|(key, value)| Array::of2(&key.into(), &value_to_js(value))).collect()
}

/// See [`checkpoint::HeaderReader`].
#[wasm_bindgen]
pub struct HeaderReader(checkpoint::HeaderReader);

#[wasm_bindgen]
impl HeaderReader {
    /// See [`checkpoint::HeaderReader::new`].
    #[wasm_bindgen(constructor)]
    pub fn new(
        #[wasm_bindgen(unchecked_param_type = "Format | undefined")] expected_format: JsValue,
        #[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue,
        checkpoint_bytes: Option<f64>,
    ) -> Result<Self> {
        let expected_format = from_js("format", expected_format)?;
        let limits = from_js("limits", limits)?;
        Ok(Self(checkpoint::HeaderReader::new(expected_format, limits, checkpoint_bytes.map(|bytes| bytes as u64))))
    }

    /// See [`supply_bytes`].
    pub fn supply(&mut self, offset: f64, bytes: Vec<u8>, file_size: Option<f64>) -> Result<()> {
        supply_bytes(self.0.input(), offset, bytes, file_size)
    }

    /// See [`Parser::advance`].
    #[wasm_bindgen(unchecked_return_type = "ParseStep<FlatHeader>")]
    pub fn advance(&mut self) -> Result<JsValue> {
        Ok(to_js(&self.0.advance()?.map(FlatHeader::from)))
    }
}

/// See [`checkpoint::is_utf16_text`].
#[wasm_bindgen(js_name = isUtf16Text)]
pub fn is_utf16_text(prefix: &[u8]) -> bool {
    checkpoint::is_utf16_text(prefix)
}

/// See [`gguf::list_part_names`].
#[wasm_bindgen(js_name = listPartNames)]
pub fn list_part_names(file_name: &str, part_index: u32, part_count: u32, max_files: f64) -> Result<Vec<String>> {
    gguf::list_part_names(file_name, part_index, part_count, max_files as u64)
}

/// See [`ZipMember::find_data_offset`].
#[wasm_bindgen(js_name = findMemberDataOffset)]
pub fn find_member_data_offset(
    #[wasm_bindgen(unchecked_param_type = "ZipMember")] member: JsValue,
    range_prefix: &[u8],
    range_length: f64,
) -> Result<f64> {
    Ok(from_js::<ZipMember>("member", member)?.find_data_offset(range_prefix, range_length as u64)? as f64)
}

/// Returns the size of a swap unit: see [`ElementType::get_swap_layout`].
#[wasm_bindgen(js_name = getSwapUnitBytes)]
pub fn get_swap_unit_bytes(dtype: &str) -> Result<usize> {
    Ok(ElementType::from_name(dtype)?.get_swap_layout()?.0)
}

/// See [`ElementType::swap_bytes`].
#[wasm_bindgen(js_name = swapBytes)]
pub fn swap_bytes(dtype: &str, bytes: &mut [u8]) -> Result<()> {
    ElementType::from_name(dtype)?.swap_bytes(bytes)
}

/// See [`Negation::apply`]. `negation_bits` is from [`Negation::to_bits`].
#[wasm_bindgen(js_name = applyNegation)]
pub fn apply_negation(dtype: &str, negation_bits: u8, bytes: &mut [u8]) -> Result<()> {
    if let ElementType::Dense(dtype) = ElementType::from_name(dtype)? {
        Negation::from_bits(negation_bits).apply(dtype, bytes);
    }
    Ok(())
}

/// See [`gguf::convert_to_little_endian`].
#[wasm_bindgen(js_name = convertToLittleEndian)]
pub fn convert_to_little_endian(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    gguf::convert_to_little_endian(&mut bytes).map(|()| bytes)
}

/// See [`gguf::decode_value`].
#[wasm_bindgen(js_name = decodeValue, unchecked_return_type = "[value: unknown, stringEnds?: Uint32Array]")]
pub fn decode_value(bytes: &[u8]) -> Result<Array> {
    Ok(match gguf::decode_value(bytes)? {
        DecodedValue::Strings(joined, ends) => Array::of2(&joined.into(), &Uint32Array::from(&ends[..])),
        DecodedValue::Numbers(numbers) => Array::of1(&Float64Array::from(&numbers[..])),
        DecodedValue::Other(value) => Array::of1(&value_to_js(&value)),
    })
}

/// See [`gguf::encode_value`].
#[wasm_bindgen(js_name = encodeValue)]
pub fn encode_value(value: JsValue, value_type: Option<String>) -> Result<Vec<u8>> {
    gguf::encode_value(&from_js("the value", value)?, value_type.map(|text| text.parse()).transpose()?)
}

/// See [`gguf::encode_header`].
#[wasm_bindgen(js_name = encodeGgufHeader, unchecked_return_type = "[header: Uint8Array, alignment: number]")]
pub fn encode_gguf_header(
    #[wasm_bindgen(unchecked_param_type = "TensorSpec[]")] tensors: JsValue,
    keys: Vec<String>,
    values: Vec<Uint8Array>,
) -> Result<Array> {
    let pairs: Vec<_> = keys.into_iter().zip(values.iter().map(Uint8Array::to_vec)).collect();
    let (header, alignment) = gguf::encode_header(&from_js::<Vec<_>>("tensors", tensors)?, &pairs)?;
    Ok(Array::of2(&Uint8Array::from(&header[..]), &(alignment as f64).into()))
}

/// See [`safetensors::encode_header`].
#[wasm_bindgen(js_name = encodeSafetensorsHeader)]
pub fn encode_safetensors_header(
    #[wasm_bindgen(unchecked_param_type = "TensorSpec[]")] tensors: JsValue,
    keys: Vec<String>,
    values: Vec<String>,
) -> Result<Vec<u8>> {
    let pairs: Vec<_> = keys.into_iter().zip(values).collect();
    safetensors::encode_header(&from_js::<Vec<_>>("tensors", tensors)?, &pairs)
}

/// See [`npy::encode_header`].
#[wasm_bindgen(js_name = encodeNpyHeader)]
pub fn encode_npy_header(#[wasm_bindgen(unchecked_param_type = "TensorSpec")] tensor: JsValue) -> Result<Vec<u8>> {
    npy::encode_header(&from_js("the tensor", tensor)?)
}
