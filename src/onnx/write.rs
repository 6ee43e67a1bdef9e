//! Computes the file layout for a model header without reading weights: the inverse of [`super::ModelHeaderParser`].
//!
//! It operates on the encoded form, so all fields other than tensor locations are preserved byte for byte.

use prost::Message;
use prost::encoding::WireType;

use super::document::Document;
use super::model_header::Kind;
use super::proto::TensorProto;
use super::proto::tensor_proto::DataLocation;
use super::tensor::{Elements, RAW_DATA, create_external_reference};
use super::wire::{FieldHeader, encode_delimited_header};
use crate::{Result, ensure, error};

/// The maximum size of a protobuf message.
const MAX_MESSAGE_BYTES: u64 = i32::MAX as u64;
/// Smaller tensors stay in the model, where shape inference can read them.
const MIN_EXTERNAL_BYTES: u64 = 1024;
const EXTERNAL_DATA: u32 = 13;
const DATA_LOCATION: u32 = 14;

/// A weight's offset in an output file, and the range that it is copied from.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The offset in the output file.
    pub output_offset: u64,
    /// The location of the source file, which is empty for the model file itself.
    pub location: String,
    /// The offset in the source file.
    pub offset: u64,
    /// The number of bytes.
    pub length: u64,
}

/// A file to write.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct FileLayout {
    /// The file's length.
    pub size: u64,
    /// The weights, in order.
    pub weights: Vec<Placement>,
    /// The concatenation of all bytes that are not part of `weights`.
    #[serde(with = "serde_bytes")]
    #[cfg_attr(feature = "bindings", tsify(type = "Uint8Array"))]
    pub inline_bytes: Vec<u8>,
}

/// The files that hold a model.
#[derive(Clone, Debug, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ModelLayout {
    /// The `.onnx` file.
    pub model: FileLayout,
    /// Its external data, if it has any.
    pub data: Option<FileLayout>,
}

impl FileLayout {
    fn push(&mut self, bytes: &[u8]) {
        self.inline_bytes.extend_from_slice(bytes);
        self.size = self.size.saturating_add(bytes.len() as u64);
    }

    fn push_weight(&mut self, weight: Placement) {
        let output_offset = self.size;
        self.size = output_offset.saturating_add(weight.length);
        self.weights.push(Placement { output_offset, ..weight });
    }

    fn push_message(&mut self, field: u32, message: FileLayout) {
        self.push(&encode_delimited_header(field, message.size));
        let start = self.size;
        self.weights.extend(
            message
                .weights
                .into_iter()
                .map(|item| Placement { output_offset: item.output_offset.saturating_add(start), ..item }),
        );
        self.inline_bytes.extend(message.inline_bytes);
        self.size = start.saturating_add(message.size);
    }
}

/// One encoded field.
struct Field<'a> {
    number: u32,
    encoded: &'a [u8],
    /// The content, if the field is length-delimited.
    content: Option<&'a [u8]>,
}

fn split_fields(mut bytes: &[u8]) -> Result<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let mut read_field = || {
            let start = bytes;
            let FieldHeader { number, wire_type, length } = FieldHeader::decode(&mut bytes)?;
            let content = bytes.split_off(..usize::try_from(length).ok()?)?;
            let content = Some(content).filter(|_| wire_type == WireType::LengthDelimited);
            Some(Field { number, encoded: &start[..start.len() - bytes.len()], content })
        };
        fields.push(
            read_field().ok_or_else(|| error!(CorruptFile, "the model is corrupt: a field is not valid protobuf"))?,
        );
    }
    Ok(fields)
}

struct Writer<'a> {
    /// The location of the external data file, or `None` if weights stay inline.
    location: Option<&'a str>,
    data: FileLayout,
}

impl Writer<'_> {
    fn lay_out_message(&mut self, kind: Kind, bytes: &[u8]) -> Result<FileLayout> {
        let mut layout = FileLayout::default();
        for field in split_fields(bytes)? {
            match kind.child(field.number).zip(field.content) {
                Some((Kind::Tensor, tensor)) => layout.push_message(field.number, self.lay_out_tensor(tensor, kind)?),
                Some((child, content)) => layout.push_message(field.number, self.lay_out_message(child, content)?),
                None => layout.push(field.encoded),
            }
        }
        Ok(layout)
    }

    fn lay_out_tensor(&mut self, bytes: &[u8], parent: Kind) -> Result<FileLayout> {
        let mut layout = FileLayout::default();
        let fields = split_fields(bytes)?;
        let has_external_data = fields.iter().any(|field| field.number == EXTERNAL_DATA);
        let tensor = has_external_data.then(|| TensorProto::decode(bytes).ok()).flatten();
        let tensor = tensor.filter(|tensor| tensor.location().is_some());
        let elements =
            tensor.as_ref().map(|item| item.elements().map_err(|error| error.with_context(item.name()))).transpose()?;
        let (Some(tensor), Some(Elements::External { location, offset, length })) = (&tensor, elements) else {
            layout.push(bytes);
            return Ok(layout);
        };
        let data_location = self.location.filter(|_| length >= MIN_EXTERNAL_BYTES && parent != Kind::Sparse);
        let mut weight = Some(Placement { output_offset: 0, location: location.into(), offset, length });
        for field in fields {
            let is_default_location = field.encoded.last() == Some(&(DataLocation::Default as u8));
            match (field.number, weight.take_if(|_| field.number == EXTERNAL_DATA), data_location) {
                (_, Some(weight), Some(name)) => {
                    // Runtimes memory-map large weights, which requires a page-aligned offset.
                    let alignment = if length >= 1 << 20 { 4096 } else { 64 };
                    self.data.push(&[0; 4096][..(self.data.size.wrapping_neg() % alignment) as usize]);
                    layout.push(&create_external_reference(name, self.data.size, length).encode_to_vec());
                    self.data.push_weight(weight);
                }
                (_, Some(weight), None) => {
                    layout.push(&encode_delimited_header(tensor.original_field().unwrap_or(RAW_DATA), length));
                    layout.push_weight(weight);
                }
                (DATA_LOCATION, _, None) if is_default_location => layout.push(field.encoded),
                (EXTERNAL_DATA | DATA_LOCATION | RAW_DATA, ..) => {}
                _ => layout.push(field.encoded),
            }
        }
        Ok(layout)
    }
}

impl ModelLayout {
    /// Lays out the files for `header`. If a single file would exceed `threshold` bytes or the protobuf limit, the
    /// weights go to external data at `location`.
    pub fn new(header: &[u8], threshold: u64, location: Option<&str>) -> Result<ModelLayout> {
        // This also bounds the depth of the recursion.
        Document::decode(header)?;
        let lay_out = |location| {
            let mut writer = Writer { location, data: FileLayout::default() };
            let model = writer.lay_out_message(Kind::Model, header)?;
            Ok(ModelLayout { model, data: Some(writer.data).filter(|data| data.size > 0) })
        };
        let mut layout: ModelLayout = lay_out(None)?;
        if let Some(name) = location.filter(|_| layout.model.size > threshold.min(MAX_MESSAGE_BYTES)) {
            crate::source::split_sibling_path(name)?;
            layout = lay_out(location)?;
        }
        let size = layout.model.size;
        let data_size = layout.data.as_ref().map_or(0, |data| data.size);
        ensure!(
            size <= MAX_MESSAGE_BYTES,
            LimitExceeded,
            "the model has {size} bytes, more than one ONNX file holds ({MAX_MESSAGE_BYTES}). \
             Save to a path, or set `externalData.target`"
        );
        ensure!(data_size < 1 << 53, CorruptFile, "the weights declare {data_size} bytes; expected less than 2^53");
        Ok(layout)
    }
}
