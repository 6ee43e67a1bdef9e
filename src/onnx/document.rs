//! A decoded model, and the types of its inputs and outputs.

use std::collections::HashSet;

use prost::Message;

use super::proto::tensor_shape_proto::{Dimension, dimension};
use super::proto::{GraphProto, ModelProto, TensorShapeProto, TypeProto, ValueInfoProto, type_proto};
use crate::onnx::ops::{ONNX_DOMAIN, dtype_from_code};
use crate::tensor::DType;
use crate::{Result, error};

/// A model whose large tensors are references; see [`super::ModelHeaderParser`].
#[derive(Clone, Debug)]
pub struct Document {
    /// The model message without its graph.
    pub(super) model: ModelProto,
    pub(super) graph: GraphProto,
}

/// A dimension: a size, or the name of one that may change from run to run.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(untagged)]
pub enum Dim {
    /// A fixed size.
    Size(u32),
    /// A name. An unnamed dynamic size is `"?"`.
    Name(String),
}

/// The name and type of a tensor, such as a model input or output.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ValueInfo {
    /// The tensor's name.
    pub name: String,
    /// The element type, unless it is undeclared or the value is not a numeric tensor.
    pub dtype: Option<DType>,
    /// The dimensions, unless the rank is undeclared.
    pub shape: Option<Vec<Dim>>,
}

/// The `TensorProto.DataType` value of strings.
pub(super) const STRING_TYPE_CODE: i32 = 8;

/// Whether `value` is declared as a tensor of strings.
pub(super) fn is_string_tensor(value: &ValueInfoProto) -> bool {
    let ty = value.r#type.as_ref().and_then(|ty| ty.value.as_ref());
    matches!(ty, Some(type_proto::Value::TensorType(tensor)) if tensor.elem_type() == STRING_TYPE_CODE)
}

/// Maps `ai.onnx`, the standard domain's alias, to [`ONNX_DOMAIN`].
pub(super) fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { ONNX_DOMAIN } else { domain }
}

impl ValueInfo {
    pub(super) fn from_proto(value: &ValueInfoProto) -> ValueInfo {
        let tensor = match value.r#type.as_ref().and_then(|ty| ty.value.as_ref()) {
            Some(type_proto::Value::TensorType(tensor)) => Some(tensor),
            _ => None,
        };
        let to_dim = |value: Option<&dimension::Value>| match value {
            Some(dimension::Value::DimParam(name)) if !name.is_empty() => Dim::Name(name.clone()),
            Some(&dimension::Value::DimValue(size @ 0..)) => Dim::Size(size.try_into().unwrap_or(u32::MAX)),
            _ => Dim::Name("?".into()),
        };
        ValueInfo {
            name: value.name().into(),
            dtype: tensor.and_then(|tensor| dtype_from_code(tensor.elem_type().into()).ok()),
            shape: tensor
                .and_then(|tensor| tensor.shape.as_ref())
                .map(|shape| shape.dim.iter().map(|dim| to_dim(dim.value.as_ref())).collect()),
        }
    }

    /// Converts to the protobuf message.
    pub fn to_proto(&self) -> ValueInfoProto {
        let to_dimension = |dim: &Dim| Dimension {
            value: match dim {
                Dim::Size(size) => Some(dimension::Value::DimValue((*size).into())),
                Dim::Name(name) => (name != "?").then(|| dimension::Value::DimParam(name.clone())),
            },
            denotation: None,
        };
        let shape = self.shape.as_ref().map(|shape| TensorShapeProto { dim: shape.iter().map(to_dimension).collect() });
        let to_tensor_type =
            |dtype| type_proto::Value::TensorType(type_proto::Tensor { elem_type: Some(get_dtype_code(dtype)), shape });
        let r#type = self.dtype.map(|dtype| TypeProto { value: Some(to_tensor_type(dtype)), denotation: None });
        ValueInfoProto { name: Some(self.name.clone()), r#type, ..ValueInfoProto::default() }
    }
}

/// Returns the `TensorProto.DataType` value of `dtype`.
pub(super) fn get_dtype_code(dtype: DType) -> i32 {
    (1..64).find(|&code| dtype_from_code(code.into()) == Ok(dtype)).unwrap_or(0)
}

impl Document {
    /// Decodes a model header or a complete model file.
    pub fn decode(bytes: &[u8]) -> Result<Document> {
        let create_error =
            |cause: &dyn std::fmt::Display| error!(CorruptFile, "the file is corrupt or not an ONNX model: {cause}");
        let mut model = ModelProto::decode(bytes).map_err(|cause| create_error(&cause))?;
        let graph = model.graph.take().ok_or_else(|| create_error(&"it has no graph"))?;
        Ok(Document { model, graph })
    }

    /// Encodes the model header. [`super::ModelLayout`] lays out files from it.
    pub fn encode(self) -> Vec<u8> {
        ModelProto { graph: Some(self.graph), ..self.model }.encode_to_vec()
    }

    /// The inputs that have no initializer. Older files also list every initializer as an input.
    pub(super) fn required_inputs(&self) -> impl Iterator<Item = &ValueInfoProto> {
        let initializer_names: HashSet<&str> = self.graph.initializer.iter().map(|tensor| tensor.name()).collect();
        self.graph.input.iter().filter(move |input| !initializer_names.contains(input.name()))
    }
}
