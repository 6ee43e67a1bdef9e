//! Validates a document, and completes it with inferred types.

use std::collections::{HashMap, HashSet};

use super::document::canonical_domain;
use super::document::{Dim, Document, ValueInfo};
use super::import::ImportOptions;
use super::names::describe_node;
use super::proto::{NodeProto, ValueInfoProto, type_proto};
use super::tensor::Elements;
use crate::graph::{EvaluateFn, format_shape};
use crate::{Error, Result, Status};

/// The maximum number of problems that one error lists.
const MAX_LISTED_PROBLEMS: usize = 20;

fn report_problems(status: Status, problems: &[String]) -> Result<()> {
    let suffix = match problems.len() {
        0 => return Ok(()),
        1..=MAX_LISTED_PROBLEMS => String::new(),
        count => format!("; and {} more", count - MAX_LISTED_PROBLEMS),
    };
    Err(Error::new(status, problems[..problems.len().min(MAX_LISTED_PROBLEMS)].join("; ") + &suffix))
}

impl ValueInfoProto {
    /// Whether it has what the specification requires of a model input or output: a type and, for a tensor, a rank.
    pub(super) fn is_complete(&self) -> bool {
        match self.r#type.as_ref().and_then(|ty| ty.value.as_ref()) {
            Some(type_proto::Value::TensorType(tensor)) => tensor.elem_type() != 0 && tensor.shape.is_some(),
            other => other.is_some(),
        }
    }
}

/// Whether one tensor could have both types.
fn are_compatible(a: &ValueInfo, b: &ValueInfo) -> bool {
    let is_conflict = |pair: (&Dim, &Dim)| matches!(pair, (Dim::Size(a), Dim::Size(b)) if a != b);
    let shapes = a.shape.as_ref().zip(b.shape.as_ref());
    a.dtype.zip(b.dtype).is_none_or(|(a, b)| a == b)
        && shapes.is_none_or(|(a, b)| a.len() == b.len() && !a.iter().zip(b).any(is_conflict))
}

fn format_type(value: &ValueInfo) -> String {
    let parts = [value.dtype.map(|dtype| dtype.to_string()), value.shape.as_deref().map(format_shape)];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

impl Document {
    /// Records and returns the type of every tensor that can be inferred. Outputs keep their declared types.
    pub fn infer_shapes(&mut self, options: &ImportOptions, evaluate: EvaluateFn) -> Result<Vec<ValueInfo>> {
        let inference = self.infer_types(options, evaluate)?;
        report_problems(Status::InvalidArgument, &inference.get_messages(Status::InvalidArgument))?;
        self.complete_outputs(&inference.values);
        let graph = &mut self.graph;
        let declared: HashSet<&str> = graph.input_and_initializer_names().chain(graph.output_names()).collect();
        let intermediates = inference.values.iter().filter(|value| !declared.contains(value.name.as_str()));
        let intermediates: Vec<ValueInfoProto> = intermediates.map(ValueInfo::to_proto).collect();
        let mut existing_indices: HashMap<String, usize> =
            graph.value_info.iter().enumerate().map(|(index, value)| (value.name().into(), index)).collect();
        for value in intermediates {
            match existing_indices.remove(value.name()) {
                Some(index) => graph.value_info[index].r#type = value.r#type,
                None => graph.value_info.push(value),
            }
        }
        Ok(inference.values)
    }

    /// Checks the graph's structure, each node against its operator, and the outputs against their declarations.
    /// One error lists every problem. It is `Unsupported` if the only problems are unsupported standard nodes.
    pub fn validate(mut self, options: &ImportOptions, evaluate: EvaluateFn) -> Result<()> {
        report_problems(Status::InvalidArgument, &self.find_structural_problems())?;
        let inference = self.infer_types(options, evaluate)?;
        let mut problems = inference.get_messages(Status::InvalidArgument);
        let inferred: HashMap<&str, _> = inference.values.iter().map(|value| (value.name.as_str(), value)).collect();
        for declared in self.graph.output.iter().map(ValueInfo::from_proto) {
            if let Some(actual) =
                inferred.get(declared.name.as_str()).filter(|actual| !are_compatible(&declared, actual))
            {
                problems.push(format!(
                    "output {:?} is declared as {}, but its inferred type is {}",
                    actual.name,
                    format_type(&declared),
                    format_type(actual)
                ));
            }
        }
        report_problems(Status::InvalidArgument, &problems)?;
        report_problems(Status::Unsupported, &inference.get_messages(Status::Unsupported))?;
        self.complete_outputs(&inference.values);
        report_problems(Status::InvalidArgument, &self.find_untyped_ports(ValueInfoProto::is_complete))
    }

    /// Prepares an edited document for saving: checks its structure, sorts its nodes and infers missing output types.
    pub fn finish(mut self, options: &ImportOptions, evaluate: EvaluateFn) -> Result<Document> {
        report_problems(Status::InvalidArgument, &self.find_structural_problems())?;
        self.graph.node = self.graph.sorted_nodes()?.into_iter().cloned().collect();
        let mut causes = Vec::new();
        if !self.graph.output.iter().all(ValueInfoProto::is_complete) {
            let inference = self.infer_types(options, evaluate)?;
            self.complete_outputs(&inference.values);
            causes = inference.get_messages(Status::InvalidArgument);
        }
        // A rank is not required, because runtimes accept its absence and some exporters omit it.
        let untyped = self.find_untyped_ports(|port| port.r#type.is_some());
        if !untyped.is_empty() {
            report_problems(Status::InvalidArgument, &[causes, untyped].concat())?;
        }
        if self.graph.name().is_empty() {
            self.graph.name = Some("main".into());
        }
        Ok(self)
    }

    fn complete_outputs(&mut self, inferred: &[ValueInfo]) {
        let inferred: HashMap<&str, _> = inferred.iter().map(|value| (value.name.as_str(), value)).collect();
        for output in self.graph.output.iter_mut().filter(|output| !output.is_complete()) {
            if let Some(value) = inferred.get(output.name()) {
                output.r#type = value.to_proto().r#type;
            }
        }
    }

    fn find_untyped_ports(&self, is_typed: fn(&ValueInfoProto) -> bool) -> Vec<String> {
        let inputs = self.graph.input.iter().map(|port| ("input", port));
        let ports = inputs.chain(self.graph.output.iter().map(|port| ("output", port)));
        let untyped = ports.filter(|(_, port)| !is_typed(port));
        untyped.map(|(kind, port)| format!("{kind} {:?} needs a dtype and a shape", port.name())).collect()
    }

    fn find_structural_problems(&self) -> Vec<String> {
        let graph = &self.graph;
        let mut problems = Vec::new();
        let mut defined: HashSet<&str> = graph.input_and_initializer_names().collect();
        for name in graph.node.iter().flat_map(NodeProto::output_names).filter(|name| !defined.insert(name)) {
            problems.push(format!("tensor {name:?} is defined twice"));
        }
        let domains: HashSet<&str> =
            self.model.opset_import.iter().map(|opset| canonical_domain(opset.domain())).collect();
        for node in &graph.node {
            for name in node.dependencies().filter(|name| !defined.contains(name)) {
                problems.push(format!("{} reads {name:?}, which is not defined", describe_node(node)));
            }
            if !domains.contains(canonical_domain(node.domain())) {
                problems.push(format!(
                    "{}: the model imports no opset for domain {:?}",
                    describe_node(node),
                    node.domain()
                ));
            }
        }
        for name in graph.output_names().filter(|name| !defined.contains(name)) {
            problems.push(format!("output {name:?} is not defined"));
        }
        problems.extend(graph.sorted_nodes().err().map(|cycle| cycle.message));
        for tensor in &graph.initializer {
            let length = match tensor.elements() {
                Ok(Elements::Inline(bytes)) => bytes.len() as u64,
                Ok(Elements::External { length, .. }) => length,
                Err(_) => continue,
            };
            if let Some(ty) = tensor.ty().ok().filter(|ty| ty.static_byte_size() != Some(length)) {
                problems.push(format!("initializer {:?} is {ty} but has {length} bytes", tensor.name()));
            }
        }
        problems
    }
}
