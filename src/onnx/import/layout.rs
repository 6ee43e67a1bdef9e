//! Implements the channels-last options. Convolution and pooling run channels-last, so the planner transposes the
//! images around them. An opposite `Transpose` at a graph input or output cancels that conversion.
//!
//! Eligibility is decided from the document, so it is the same for every plan of a model.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::inputs::{self, InputSpec};
use super::options::ImportOptions;
use crate::onnx::document::{Dim, Document, ValueInfo};
use crate::onnx::listing::{AttributeValue, Integer};
use crate::onnx::names::FreshNames;
use crate::onnx::order::sort_required_nodes;
use crate::onnx::proto::{GraphProto, NodeProto, ValueInfoProto, type_proto};
use crate::{Result, ensure};

const WINDOW_OPS: &str = "AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv";
/// The operators whose output has the same axis order as their first input.
const AXIS_PRESERVING_OPS: &str = "Abs BatchNormalization Cast Celu Clip DequantizeLinear Dropout \
    DynamicQuantizeLinear Elu Erf Exp Gelu GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization \
    LeakyRelu Log LogSoftmax LRN Mish Neg Pad PRelu QuantizeLinear Relu Resize Selu Sigmoid Softmax Softplus Softsign \
    Sqrt Tanh Upsample";
/// The operators whose output has the same axis order as all of their inputs.
const VARIADIC_AXIS_PRESERVING_OPS: &str = "Add Concat Div Max Mean Min Mul Pow Sub Sum";

fn is_listed(op_types: &str, node: &NodeProto) -> bool {
    op_types.split_whitespace().any(|name| name == node.op_type())
}

/// Returns the inputs of `node` that have the same axis order as its first output.
fn get_axis_preserving_inputs(node: &NodeProto) -> &[String] {
    let count = if is_listed(VARIADIC_AXIS_PRESERVING_OPS, node) {
        node.input.len()
    } else {
        usize::from(is_listed(AXIS_PRESERVING_OPS, node))
    };
    &node.input[..count.min(node.input.len())]
}

/// Returns the tensors that reach a window operator without a change of axis order, and those that so derive from one.
fn find_image_tensors(graph: &GraphProto) -> Result<[HashSet<&str>; 2]> {
    let mut window_inputs = HashSet::new();
    let mut window_outputs = HashSet::new();
    let nodes = sort_required_nodes(&graph.node, graph.output_names())?;
    for node in nodes.iter().rev() {
        if is_listed(WINDOW_OPS, node) {
            window_inputs.extend(node.input.first().map(String::as_str));
        } else if node.output.first().is_some_and(|name| window_inputs.contains(name.as_str())) {
            window_inputs.extend(get_axis_preserving_inputs(node).iter().map(String::as_str));
        }
    }
    for node in nodes {
        if is_listed(WINDOW_OPS, node)
            || get_axis_preserving_inputs(node).iter().any(|name| window_outputs.contains(name.as_str()))
        {
            window_outputs.extend(node.output.first().map(String::as_str));
        }
    }
    Ok([window_inputs, window_outputs])
}

/// Moves axis 1 of the declared shape to the end.
fn move_channels_last(port: &mut ValueInfoProto) {
    if let Some(type_proto::Value::TensorType(tensor)) = port.r#type.as_mut().and_then(|ty| ty.value.as_mut())
        && let Some(dims) = tensor.shape.as_mut().and_then(|shape| shape.dim.get_mut(1..))
        && !dims.is_empty()
    {
        dims.rotate_left(1);
    }
}

fn create_transpose(input: &str, output: &str, permutation: impl Iterator<Item = usize>) -> NodeProto {
    let permutation = AttributeValue::Ints(permutation.map(|axis| Integer(axis as i64)).collect());
    NodeProto::new_standard("Transpose", &[input], output, vec![("perm", permutation)])
}

/// Returns `spec` in the model's layout. It is read as channels-last only if its last axis alone matches the channels.
fn to_declared_layout(spec: &InputSpec, declared: Option<&ValueInfoProto>) -> InputSpec {
    let mut spec = spec.clone();
    let channels = declared.and_then(|input| ValueInfo::from_proto(input).shape?.get(1).cloned());
    if let (Some(channels @ Dim::Size(_)), [_, first @ Dim::Size(_), .., last]) = (&channels, &spec.shape[..])
        && first != channels
        && last == channels
    {
        spec.shape[1..].rotate_right(1);
    }
    spec
}

impl Document {
    /// Returns the document with the transposes that `options` allow, and its inputs as compiled.
    pub(in crate::onnx) fn apply_io_options(&self, options: &ImportOptions) -> Result<(Cow<'_, Self>, Vec<ValueInfo>)> {
        if !options.channels_last_inputs && !options.channels_last_outputs {
            return Ok((Cow::Borrowed(self), inputs::resolve_inputs(self, &options.specs)?));
        }
        ensure!(options.optimize, InvalidArgument, "the channels-last options require `optimize` to be true");
        let [mut window_inputs, mut window_outputs] = find_image_tensors(&self.graph)?;
        window_inputs.retain(|_| options.channels_last_inputs);
        window_outputs.retain(|_| options.channels_last_outputs);
        let find_image_input =
            |name: &str| self.graph.input.iter().find(|it| it.name() == name && window_inputs.contains(name));
        let specs: Vec<_> =
            options.specs.iter().map(|spec| to_declared_layout(spec, find_image_input(&spec.name))).collect();
        let mut inputs = inputs::resolve_inputs(self, &specs)?;

        let mut fresh_names = FreshNames::for_graph(&self.graph);
        let mut inner_names = HashMap::new();
        let mut create_inner_name = |name: &str| {
            let inner = fresh_names.reserve_name(format!("{name}/channels_first"));
            inner_names.insert(name.to_owned(), inner.clone());
            inner
        };
        let mut input_transposes = Vec::new();
        let mut output_transposes = Vec::new();
        let is_output = |name: &str| self.graph.output_names().any(|output| output == name);
        for input in
            inputs.iter_mut().filter(|input| window_inputs.contains(input.name.as_str()) && !is_output(&input.name))
        {
            if let Some(shape) = input.shape.as_mut().filter(|shape| shape.len() > 2) {
                shape[1..].rotate_left(1);
                let permutation = [0, shape.len() - 1].into_iter().chain(1..shape.len() - 1);
                input_transposes.push(create_transpose(&input.name, &create_inner_name(&input.name), permutation));
            }
        }
        for output in self.graph.output.iter().filter(|output| window_outputs.remove(output.name())) {
            let declared = ValueInfo::from_proto(output).shape.map(|shape| shape.len());
            if let Some(rank @ 3..) = declared.or_else(|| self.find_window_rank(output.name())) {
                output_transposes.push(create_transpose(
                    &create_inner_name(output.name()),
                    output.name(),
                    [0].into_iter().chain(2..rank).chain([1]),
                ));
            }
        }

        let mut document = self.clone();
        let graph = &mut document.graph;
        let graph_inputs = std::mem::take(&mut graph.input);
        let graph_outputs = std::mem::take(&mut graph.output);
        graph.rename(&inner_names.iter().map(|(outer, inner)| (outer.as_str(), inner.as_str())).collect());
        graph.input = graph_inputs;
        graph.output = graph_outputs;
        let ports = graph.input.iter_mut().chain(&mut graph.output);
        ports.filter(|port| inner_names.contains_key(port.name())).for_each(move_channels_last);
        graph.node.splice(..0, input_transposes);
        graph.node.extend(output_transposes);
        Ok((Cow::Owned(document), inputs))
    }

    /// Returns the rank of the window operator that `name` derives from, if its `kernel_shape` or weights determine it.
    fn find_window_rank(&self, name: &str) -> Option<usize> {
        let mut ancestors = HashSet::from([name]);
        for node in self.graph.sorted_nodes().ok()?.into_iter().rev() {
            if node.output.first().is_none_or(|output| !ancestors.contains(output.as_str())) {
                continue;
            }
            if is_listed(WINDOW_OPS, node) {
                let kernel_shape = node.attribute.iter().find(|attribute| attribute.name() == "kernel_shape");
                let weights =
                    self.graph.initializer.iter().filter(|tensor| node.input.iter().any(|name| name == tensor.name()));
                let weight_rank = weights.map(|tensor| tensor.dims.len()).max().filter(|&rank| rank > 2);
                return kernel_shape.map(|attribute| attribute.ints.len() + 2).or(weight_rank);
            }
            ancestors.extend(get_axis_preserving_inputs(node).iter().map(String::as_str));
        }
        None
    }
}
