//! Decodes the storage forms of a `TensorProto`.

use std::sync::Arc;

use super::proto::tensor_proto::DataLocation;
use super::proto::{StringStringEntryProto, TensorProto};
use crate::graph::{FakeTensor, Shape};
use crate::onnx::ops::dtype_from_code;
use crate::tensor::DType;
use crate::{Result, ensure, error};

/// The field number of `raw_data`.
pub(super) const RAW_DATA: u32 = 9;

/// A tensor's packed elements, or their location.
pub(super) enum Elements<'a> {
    Inline(Arc<[u8]>),
    /// An empty `location` is the model file itself.
    External {
        location: &'a str,
        offset: u64,
        length: u64,
    },
}

/// Creates a tensor that has only the external data fields.
pub(super) fn create_external_reference(location: &str, offset: u64, length: u64) -> TensorProto {
    let entries = [("location", location.to_owned()), ("offset", offset.to_string()), ("length", length.to_string())];
    let entry = |(key, value): (&str, String)| StringStringEntryProto { key: Some(key.into()), value: Some(value) };
    let data_location = Some(DataLocation::External.into());
    TensorProto { external_data: entries.map(entry).into(), data_location, ..TensorProto::default() }
}

/// Creates a reference to the content of `field` in the model file itself. It does not set `data_location`.
pub(super) fn create_self_reference(field: u32, offset: u64, length: u64) -> TensorProto {
    let mut external_data = create_external_reference("", offset, length).external_data;
    external_data.push(StringStringEntryProto { key: Some("field".into()), value: Some(field.to_string()) });
    TensorProto { external_data, ..TensorProto::default() }
}

impl TensorProto {
    /// The number of the field that [`create_self_reference`] replaced, unless that was `raw_data`.
    pub(super) fn original_field(&self) -> Option<u32> {
        self.get_external_entry("field")?.parse().ok().filter(|field| matches!(field, 4 | 10))
    }

    pub(super) fn ty(&self) -> Result<FakeTensor> {
        ensure!(
            self.dims.iter().all(|&dim| dim >= 0),
            CorruptFile,
            "the shape {:?} has a negative dimension",
            self.dims
        );
        Ok(FakeTensor::new(
            dtype_from_code(self.data_type().into())?,
            self.dims.iter().map(|&dim| dim.into()).collect::<Shape>(),
        ))
    }

    /// The location of the external data, if the tensor has any.
    pub(super) fn location(&self) -> Option<&str> {
        self.get_external_entry("location")
            .filter(|location| location.is_empty() || self.data_location() == DataLocation::External)
    }

    pub(super) fn elements(&self) -> Result<Elements<'_>> {
        let ty = self.ty()?;
        if let Some(location) = self.location() {
            let parse_entry = |key: &str| {
                let parse_number = |text: &str| {
                    let number = text.trim().parse().ok().filter(|&number: &u64| number < 1 << 52);
                    number.ok_or_else(|| {
                        error!(
                            CorruptFile,
                            "the external data {key} must be an integer from 0 to 2^52 - 1, got {text:?}"
                        )
                    })
                };
                self.get_external_entry(key).map(parse_number).transpose()
            };
            let length = parse_entry("length")?.or(ty.static_byte_size()).unwrap_or(u64::MAX);
            return Ok(Elements::External { location, offset: parse_entry("offset")?.unwrap_or(0), length });
        }
        if let Some(raw) = &self.raw_data {
            return Ok(Elements::Inline(raw[..].into()));
        }
        let element_bytes = ty.dtype.bits().div_ceil(8);
        Ok(Elements::Inline(match ty.dtype {
            DType::F32 | DType::C64 => bytemuck::cast_slice(&self.float_data).into(),
            DType::F64 | DType::C128 => bytemuck::cast_slice(&self.double_data).into(),
            DType::I64 => bytemuck::cast_slice(&self.int64_data).into(),
            DType::U32 | DType::U64 => {
                self.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(element_bytes)).collect()
            }
            _ => self.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(element_bytes)).collect(),
        }))
    }

    fn get_external_entry(&self, key: &str) -> Option<&str> {
        self.external_data.iter().rfind(|entry| entry.key() == key).map(StringStringEntryProto::value)
    }
}
