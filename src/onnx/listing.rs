//! Lists a model's declarations and its main graph as plain data, which is the form in which they are edited.

use serde::{Deserialize, Serialize, Serializer};

use super::cache::CacheEntry;
use super::document::{Document, ValueInfo, canonical_domain, get_dtype_code};
use super::proto::attribute_proto::AttributeType;
use super::proto::{AttributeProto, NodeProto, OperatorSetIdProto, TensorProto};
use super::tensor::{Elements, create_external_reference};
use crate::onnx::ops::dtype_from_code;
use crate::tensor::DType;

/// An int64, which JavaScript sees as a `bigint` only beyond 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct Integer(#[cfg_attr(feature = "bindings", tsify(type = "number | bigint"))] pub i64);

impl Serialize for Integer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.unsigned_abs() < 1 << 53 {
            true => serializer.serialize_i64(self.0),
            false => serializer.serialize_i128(self.0.into()),
        }
    }
}

/// A tensor's packed elements, or their location.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum TensorData {
    /// Inline elements.
    Bytes(
        #[serde(with = "serde_bytes")]
        #[cfg_attr(feature = "bindings", tsify(type = "Uint8Array"))]
        Vec<u8>,
    ),
    /// A byte range of a file.
    Range {
        /// The file's location, which is empty for the model file itself.
        location: String,
        /// The offset of the first byte.
        offset: u64,
        /// The number of bytes.
        length: u64,
    },
}

/// A numeric tensor that is stored in the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct TensorInfo {
    /// The element type.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Vec<u32>,
    /// The elements.
    pub data: TensorData,
}

/// The value of a node's attribute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(tag = "type", content = "value", rename_all = "camelCase")]
#[allow(missing_docs, reason = "the variant names are self-explanatory")]
pub enum AttributeValue {
    Int(Integer),
    Float(f32),
    String(String),
    Ints(Vec<Integer>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    Tensor(TensorInfo),
    /// A subgraph. Edits can preserve it but not modify it.
    Graph,
    /// Any other kind, such as a type or a sparse tensor. Edits can preserve it but not modify it.
    Other,
}

/// A node of the main graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    /// The node's name, which may be empty.
    pub name: String,
    /// The operator.
    pub op_type: String,
    /// The operator's domain; empty for the standard one.
    pub domain: String,
    /// The names of the input tensors. An omitted optional input is empty.
    pub inputs: Vec<String>,
    /// The names of the output tensors.
    pub outputs: Vec<String>,
    /// The attributes, by name.
    pub attributes: Vec<(String, AttributeValue)>,
}

/// The declarations of a model.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ModelInfo {
    /// The inputs that have no initializer.
    pub inputs: Vec<ValueInfo>,
    /// The outputs.
    pub outputs: Vec<ValueInfo>,
    /// Each domain and its version.
    pub opsets: Vec<(String, u32)>,
    /// The metadata properties.
    pub metadata: Vec<(String, String)>,
    /// The inputs that carry a decoder's state.
    pub cache: Vec<CacheEntry>,
}

/// The contents of the main graph. Each list is in the file's order.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// The inputs, including those that have an initializer.
    pub inputs: Vec<ValueInfo>,
    /// The outputs.
    pub outputs: Vec<ValueInfo>,
    /// Each initializer's name and, unless it is corrupt or holds strings, its description.
    pub initializers: Vec<(String, Option<TensorInfo>)>,
    /// The names of the sparse initializers.
    pub sparse_names: Vec<String>,
    /// The nodes.
    pub nodes: Vec<NodeInfo>,
    /// The names that subgraphs define, which the main graph must not reuse.
    pub subgraph_names: Vec<String>,
}

impl TensorInfo {
    fn from_proto(tensor: &TensorProto) -> Option<TensorInfo> {
        let data = match tensor.elements().ok()? {
            Elements::Inline(bytes) => TensorData::Bytes(bytes.to_vec()),
            Elements::External { location, offset, length } => {
                TensorData::Range { location: location.into(), offset, length: length.min(1 << 52) }
            }
        };
        let shape = tensor.dims.iter().map(|&dim| dim.try_into().ok()).collect::<Option<_>>()?;
        Some(TensorInfo { dtype: dtype_from_code(tensor.data_type().into()).ok()?, shape, data })
    }

    pub(super) fn into_proto(self, name: Option<String>) -> TensorProto {
        let data = match self.data {
            TensorData::Bytes(bytes) => TensorProto { raw_data: Some(bytes), ..TensorProto::default() },
            TensorData::Range { location, offset, length } => create_external_reference(&location, offset, length),
        };
        let dims = self.shape.into_iter().map(i64::from).collect();
        TensorProto { name, dims, data_type: Some(get_dtype_code(self.dtype)), ..data }
    }
}

impl AttributeValue {
    pub(super) fn from_proto(attribute: &AttributeProto) -> AttributeValue {
        let decode_text = |bytes: &[u8]| std::str::from_utf8(bytes).ok().map(str::to_owned);
        let value = match attribute.r#type() {
            AttributeType::Int => Some(Self::Int(Integer(attribute.i()))),
            AttributeType::Float => Some(Self::Float(attribute.f())),
            AttributeType::String => decode_text(attribute.s()).map(Self::String),
            AttributeType::Ints => Some(Self::Ints(attribute.ints.iter().copied().map(Integer).collect())),
            AttributeType::Floats => Some(Self::Floats(attribute.floats.clone())),
            AttributeType::Strings => {
                attribute.strings.iter().map(|item| decode_text(item)).collect::<Option<_>>().map(Self::Strings)
            }
            AttributeType::Tensor => attribute.t.as_ref().and_then(TensorInfo::from_proto).map(Self::Tensor),
            AttributeType::Graph => Some(Self::Graph),
            _ => None,
        };
        value.unwrap_or(Self::Other)
    }

    /// Converts to the protobuf message. Returns `None` for `Graph` and `Other`, which carry no value.
    pub(super) fn into_proto(self, name: &str) -> Option<AttributeProto> {
        let create_attribute = |kind: AttributeType| AttributeProto {
            name: Some(name.into()),
            r#type: Some(kind.into()),
            ..AttributeProto::default()
        };
        Some(match self {
            Self::Int(value) => AttributeProto { i: Some(value.0), ..create_attribute(AttributeType::Int) },
            Self::Float(value) => AttributeProto { f: Some(value), ..create_attribute(AttributeType::Float) },
            Self::String(text) => AttributeProto { s: Some(text.into()), ..create_attribute(AttributeType::String) },
            Self::Ints(values) => AttributeProto {
                ints: values.iter().map(|value| value.0).collect(),
                ..create_attribute(AttributeType::Ints)
            },
            Self::Floats(floats) => AttributeProto { floats, ..create_attribute(AttributeType::Floats) },
            Self::Strings(texts) => AttributeProto {
                strings: texts.into_iter().map(Vec::from).collect(),
                ..create_attribute(AttributeType::Strings)
            },
            Self::Tensor(tensor) => {
                AttributeProto { t: Some(tensor.into_proto(None)), ..create_attribute(AttributeType::Tensor) }
            }
            Self::Graph | Self::Other => return None,
        })
    }
}

impl NodeInfo {
    fn from_proto(node: &NodeProto) -> NodeInfo {
        NodeInfo {
            name: node.name().into(),
            op_type: node.op_type().into(),
            domain: canonical_domain(node.domain()).into(),
            inputs: node.input.clone(),
            outputs: node.output.clone(),
            attributes: node
                .attribute
                .iter()
                .map(|item| (item.name().into(), AttributeValue::from_proto(item)))
                .collect(),
        }
    }
}

impl NodeProto {
    /// Creates an unnamed node of the standard domain.
    pub(super) fn new_standard(
        op: &str,
        inputs: &[&str],
        output: &str,
        attributes: Vec<(&str, AttributeValue)>,
    ) -> Self {
        NodeProto {
            op_type: Some(op.into()),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            attribute: attributes.into_iter().filter_map(|(name, value)| value.into_proto(name)).collect(),
            ..NodeProto::default()
        }
    }
}

impl Document {
    /// Returns the inputs, outputs, opsets and metadata.
    pub fn info(&self) -> ModelInfo {
        let describe_opset = |opset: &OperatorSetIdProto| {
            (canonical_domain(opset.domain()).into(), opset.version().try_into().unwrap_or(0))
        };
        let properties = self.model.metadata_props.iter();
        ModelInfo {
            inputs: self.required_inputs().map(ValueInfo::from_proto).collect(),
            outputs: self.graph.output.iter().map(ValueInfo::from_proto).collect(),
            opsets: self.model.opset_import.iter().map(describe_opset).collect(),
            metadata: properties.map(|entry| (entry.key().into(), entry.value().into())).collect(),
            cache: self.cache(),
        }
    }

    /// Returns the contents of the main graph.
    pub fn listing(&self) -> Listing {
        let graph = &self.graph;
        Listing {
            inputs: graph.input.iter().map(ValueInfo::from_proto).collect(),
            outputs: graph.output.iter().map(ValueInfo::from_proto).collect(),
            initializers: graph
                .initializer
                .iter()
                .map(|item| (item.name().into(), TensorInfo::from_proto(item)))
                .collect(),
            sparse_names: graph.sparse_names().map(String::from).collect(),
            nodes: graph.node.iter().map(NodeInfo::from_proto).collect(),
            subgraph_names: graph.subgraph_names().into_iter().map(String::from).collect(),
        }
    }
}
