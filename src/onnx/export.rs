//! Exports the document that is equivalent to a compiled graph.
//!
//! The document has the compiled inputs and outputs and the model's original operators. Fused kernels and packed
//! weights are specific to this library, so they are not exported.

use std::collections::HashMap;

use super::document::{Document, ValueInfo};
use super::document::{canonical_domain, get_dtype_code};
use super::import::ImportOptions;
use super::listing::{AttributeValue, Integer, TensorData, TensorInfo};
use super::names::FreshNames;
use super::proto::NodeProto;
use crate::Result;
use crate::graph::EvaluateFn;
use crate::onnx::ops::ONNX_DOMAIN;
use crate::tensor::DType;

/// The first opset with `CastLike`.
const CAST_LIKE_OPSET: i64 = 15;
/// The first opset in which `ReduceMean` takes its axes as an input.
const AXES_INPUT_OPSET: i64 = 18;

impl Document {
    /// Returns the document for the graph that is compiled with `options` and has the outputs `outputs`.
    pub fn export(&self, options: &ImportOptions, outputs: &[ValueInfo], evaluate: EvaluateFn) -> Result<Document> {
        let (document, inputs) = self.apply_io_options(options)?;
        let mut document = document.into_owned();
        let opset = document.standard_opset();
        let graph = &mut document.graph;
        for (ports, compiled) in [(&mut graph.input, &inputs[..]), (&mut graph.output, outputs)] {
            let compiled: HashMap<&str, _> = compiled.iter().map(|value| (value.name.as_str(), value)).collect();
            for port in ports {
                // Strings and maps are compiled to numeric tensors, and keep their declared types.
                let is_encoded = port.r#type.is_some() && ValueInfo::from_proto(port).dtype.is_none();
                if let Some(value) = compiled.get(port.name()).filter(|value| value.dtype.is_some() && !is_encoded) {
                    port.r#type = value.to_proto().r#type;
                }
            }
        }
        // Exporters leave incorrect types here, which runtimes ignore but `onnx.checker` rejects.
        graph.value_info.clear();
        graph.prune()?;
        let mut fresh_names = FreshNames::for_graph(graph);
        let to_standard_nodes =
            |node: NodeProto| expand_rms_norm(&node, opset, &mut fresh_names).unwrap_or_else(|| vec![node]);
        graph.node = std::mem::take(&mut graph.node).into_iter().flat_map(to_standard_nodes).collect();
        document.model.training_info.clear();
        document.finish(options, evaluate)
    }
}

/// Expands ONNX Runtime's `SimplifiedLayerNormalization`, which uses the standard domain and so fails `onnx.checker`.
fn expand_rms_norm(node: &NodeProto, opset: i64, fresh_names: &mut FreshNames) -> Option<Vec<NodeProto>> {
    let find_attribute = |name: &str| node.attribute.iter().find(|attribute| attribute.name() == name);
    let ([x, scale], [y]) = (&node.input[..], &node.output[..]) else { return None };
    let is_rms_norm =
        (canonical_domain(node.domain()), node.op_type()) == (ONNX_DOMAIN, "SimplifiedLayerNormalization");
    if !is_rms_norm || opset < CAST_LIKE_OPSET || find_attribute("axis").is_some_and(|axis| axis.i() != -1) {
        return None;
    }
    let mut nodes = Vec::new();
    let mut add_node = |op: &str, inputs: &[&str], attributes| {
        let output = fresh_names.reserve_name(format!("{y}/{op}"));
        nodes.push(NodeProto::new_standard(op, inputs, &output, attributes));
        output
    };
    let epsilon = find_attribute("epsilon").map_or(1e-5, |epsilon| epsilon.f());
    let epsilon =
        TensorInfo { dtype: DType::F32, shape: vec![], data: TensorData::Bytes(epsilon.to_le_bytes().into()) };
    let epsilon = add_node("Constant", &[], vec![("value", AttributeValue::Tensor(epsilon))]);
    let x_f32 = add_node("Cast", &[x], vec![("to", AttributeValue::Int(Integer(get_dtype_code(DType::F32).into())))]);
    let square = add_node("Mul", &[&x_f32, &x_f32], vec![]);
    let last_axis = AttributeValue::Ints(vec![Integer(-1)]);
    let mean = if opset < AXES_INPUT_OPSET {
        add_node("ReduceMean", &[&square], vec![("axes", last_axis)])
    } else {
        let axes = add_node("Constant", &[], vec![("value_ints", last_axis)]);
        add_node("ReduceMean", &[&square, &axes], vec![])
    };
    let stabilized_mean = add_node("Add", &[&mean, &epsilon], vec![]);
    let rms = add_node("Sqrt", &[&stabilized_mean], vec![]);
    let normalized = add_node("Div", &[&x_f32, &rms], vec![]);
    let cast_back = add_node("CastLike", &[&normalized, scale], vec![]);
    nodes
        .push(NodeProto { name: node.name.clone(), ..NodeProto::new_standard("Mul", &[&cast_back, scale], y, vec![]) });
    Some(nodes)
}
