//! String tensors and the maps of `ZipMap`, which classical machine learning models take and return.
//!
//! A string is an int32 index into a table of all the strings in the model, so it can be moved and compared but not
//! changed. A sequence of maps is the matrix of their values.

use std::collections::HashMap;

use super::scope::Item;
use crate::graph::Value;
use crate::onnx::document::{Document, STRING_TYPE_CODE, is_string_tensor};
use crate::onnx::ops::ML_DOMAIN;
use crate::onnx::proto::{AttributeProto, GraphProto, NodeProto, TensorProto};
use crate::{Result, bail, ensure};

/// The index of a string that is not in the table.
const UNKNOWN_INDEX: i32 = -1;
/// The operators whose outputs are elements of their inputs.
const MOVING_OPS: &str =
    "ArrayFeatureExtractor Concat Expand Flatten Gather Reshape Slice Split Squeeze Tile Transpose Unsqueeze Where";

/// How to convert the inputs and outputs of a model that are not numeric tensors.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct ValueEncoding {
    /// The table that the elements of a string tensor index.
    pub strings: Vec<String>,
    /// The names of the inputs and outputs that are string tensors.
    pub string_tensor_names: Vec<String>,
    /// For each output that is a sequence of maps, its name and then the key of each column.
    pub map_keys: Vec<Vec<String>>,
}

/// The distinct strings of a model. Their order is the same for each of its graphs.
#[derive(Default)]
pub(super) struct StringTable {
    strings: Vec<String>,
    indices: HashMap<String, usize>,
}

fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Returns the strings of an attribute that holds data, as opposed to options.
pub(super) fn get_data_strings<'d>(node: &NodeProto, attribute: &'d AttributeProto) -> Option<&'d [Vec<u8>]> {
    match (&attribute.t, attribute.name()) {
        (Some(tensor), _) => get_tensor_strings(tensor),
        _ if node.domain() != ML_DOMAIN => None,
        (_, "default_string") => Some(attribute.s.as_slice()),
        (_, name) => name.ends_with("_strings").then_some(&attribute.strings),
    }
}

pub(super) fn get_tensor_strings(tensor: &TensorProto) -> Option<&[Vec<u8>]> {
    (tensor.data_type() == STRING_TYPE_CODE).then_some(&tensor.string_data)
}

impl StringTable {
    pub fn new(document: &Document) -> Self {
        let mut table = StringTable::default();
        table.add_graph(&document.graph);
        document.model.functions.iter().for_each(|function| table.add_nodes(&function.node));
        table
    }

    fn add_graph(&mut self, graph: &GraphProto) {
        graph.initializer.iter().for_each(|tensor| self.add_strings(get_tensor_strings(tensor)));
        self.add_nodes(&graph.node);
    }

    fn add_nodes(&mut self, nodes: &[NodeProto]) {
        for node in nodes {
            node.attribute.iter().for_each(|attribute| self.add_strings(get_data_strings(node, attribute)));
            node.subgraphs().for_each(|graph| self.add_graph(graph));
        }
    }

    fn add_strings(&mut self, strings: Option<&[Vec<u8>]>) {
        for text in strings.unwrap_or_default().iter().map(|bytes| decode_text(bytes)) {
            if !self.indices.contains_key(&text) {
                self.indices.insert(text.clone(), self.strings.len());
                self.strings.push(text);
            }
        }
    }

    pub fn find_indices(&self, strings: &[Vec<u8>]) -> Vec<i32> {
        let find_index = |bytes: &Vec<u8>| self.indices.get(&decode_text(bytes)).map_or(UNKNOWN_INDEX, |&it| it as i32);
        strings.iter().map(find_index).collect()
    }

    /// Describes the inputs and outputs of `graph` by their declared types.
    pub fn into_encoding(self, graph: &GraphProto) -> ValueEncoding {
        let mut encoding = ValueEncoding { strings: self.strings, ..ValueEncoding::default() };
        for port in graph.input.iter().chain(&graph.output).filter(|port| is_string_tensor(port)) {
            encoding.string_tensor_names.push(port.name().into());
        }
        for node in graph.node.iter().filter(|node| node.op_type() == "ZipMap") {
            let mut row = Vec::from_iter(node.output.first().cloned());
            for attribute in &node.attribute {
                row.extend(attribute.strings.iter().map(|bytes| decode_text(bytes)));
                row.extend(attribute.ints.iter().map(i64::to_string));
            }
            encoding.map_keys.push(row);
        }
        encoding
    }
}

/// Checks that the operator of `node` supports its `inputs`, and returns the constructor of its first output.
pub(super) fn select_output_kind<'g>(
    node: &NodeProto,
    inputs: &[Option<Item<'g>>],
) -> Result<fn(Value<'g>) -> Item<'g>> {
    let mut string_count = 0;
    for input in inputs.iter().flatten() {
        match input {
            Item::Strings(_) => string_count += 1,
            other => drop(other.tensor()?),
        }
    }
    let has_strings_in = |prefix: &str| {
        let attributes = node.attribute.iter().filter(|attribute| attribute.name().starts_with(prefix));
        attributes.filter_map(|attribute| get_data_strings(node, attribute)).any(|strings| !strings.is_empty())
    };
    let op_type = node.op_type();
    let (expected_count, returns_strings) = match op_type {
        "Equal" if string_count > 0 => (2, false),
        "ZipMap" => return Ok(Item::Maps),
        "Constant" => (0, has_strings_in("value")),
        "LabelEncoder" => (usize::from(has_strings_in("keys")), has_strings_in("values")),
        "OneHotEncoder" => (usize::from(has_strings_in("cats")), false),
        "CategoryMapper" => (string_count, string_count == 0),
        "Shape" | "Size" => (string_count, false),
        _ if string_count == 0 => (0, has_strings_in("classlabels")),
        "Concat" => (inputs.len(), true),
        "Where" => (2, true),
        _ if MOVING_OPS.split(' ').any(|name| name == op_type) => (1, true),
        _ => bail!(UnsupportedOperator, "the operator does not support string tensors"),
    };
    ensure!(
        string_count == expected_count,
        DtypeMismatch,
        "expected {expected_count} string inputs, got {string_count}"
    );
    Ok(if returns_strings { Item::Strings } else { Item::Tensor })
}
