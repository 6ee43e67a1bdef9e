//! Shape inference: lowers every node to find its output types, and continues after nodes that fail.

use std::collections::{HashMap, HashSet};

use super::importer::Importer;
use super::inputs;
use super::options::ImportOptions;
use crate::graph::{Builder, EvaluateFn, FakeTensor, SymInt};
use crate::onnx::document::{Dim, Document, ValueInfo};
use crate::onnx::document::{canonical_domain, is_string_tensor};
use crate::onnx::names::describe_node;
use crate::onnx::ops::ONNX_DOMAIN;
use crate::{Error, Result, Status};

/// The result of shape inference.
pub(in crate::onnx) struct Inference {
    /// The inputs, initializers and nodes' results whose types are known.
    pub values: Vec<ValueInfo>,
    failures: Vec<Error>,
}

impl Inference {
    /// Returns the messages of the node failures that have `status`.
    pub fn get_messages(&self, status: Status) -> Vec<String> {
        self.failures.iter().filter(|error| error.status == status).map(|error| error.message.clone()).collect()
    }
}

impl Document {
    /// Infers tensor types. The outputs of a node that cannot be lowered have their declared types, if any.
    pub(in crate::onnx) fn infer_types(&self, options: &ImportOptions, evaluate: EvaluateFn) -> Result<Inference> {
        let graph = &self.graph;
        let mut builder = Builder::new(evaluate, false, []);
        builder.limits = options.limits;
        let mut importer = Importer::new(self, &builder, &options.custom);
        importer.enter_graph(graph);
        let mut values = Vec::new();
        let mut failures = Vec::new();
        let mut untyped_names = HashSet::new();
        for (declared, input) in self.required_inputs().zip(inputs::resolve_inputs(self, &[])?) {
            let input = if is_string_tensor(declared) { ValueInfo::from_proto(declared) } else { input };
            match inputs::add_input(&builder, &input) {
                Ok(value) => importer.bind(declared.name(), value),
                Err(_) => drop(untyped_names.insert(declared.name())),
            }
            values.push(input);
        }
        for tensor in &graph.initializer {
            values.extend(tensor.ty().map(|ty| ValueInfo::from_type(tensor.name(), &ty)));
        }
        let declared: HashMap<&str, _> =
            graph.value_info.iter().chain(&graph.output).map(|value| (value.name(), value)).collect();
        for node in graph.sorted_nodes()? {
            let has_typed_inputs = !node.dependencies().any(|name| untyped_names.contains(name));
            let lowered = has_typed_inputs
                .then(|| importer.lower_node(node).map_err(|error| error.with_context(describe_node(node))));
            match lowered {
                Some(Ok(())) => {
                    let results = node.output_names().filter_map(|name| Some((name, importer.find_tensor(name)?)));
                    values.extend(results.map(|(name, value)| ValueInfo::from_type(name, &value.ty())));
                    continue;
                }
                // An unknown operator outside the standard domain is not an error.
                Some(Err(error))
                    if error.status != Status::Unsupported || canonical_domain(node.domain()) == ONNX_DOMAIN =>
                {
                    failures.push(error)
                }
                _ => {}
            }
            for name in node.output_names() {
                let info = declared.get(name).map(|&value| ValueInfo::from_proto(value));
                match info.and_then(|info| Some((inputs::add_input(&builder, &info).ok()?, info))) {
                    Some((value, info)) => {
                        importer.bind(name, value);
                        values.push(info);
                    }
                    None => drop(untyped_names.insert(name)),
                }
            }
        }
        Ok(Inference { values, failures })
    }
}

impl ValueInfo {
    /// Describes a tensor of type `ty`. Each symbolic size is named by its expression.
    pub fn from_type(name: &str, ty: &FakeTensor) -> ValueInfo {
        let to_dim = |size: &SymInt| match size.as_constant() {
            Some(known) => Dim::Size(known.try_into().unwrap_or(u32::MAX)),
            None => Dim::Name(format!("{size:#}")),
        };
        ValueInfo { name: name.into(), dtype: Some(ty.dtype), shape: Some(ty.shape.iter().map(to_dim).collect()) }
    }
}
