//! Applies the changes between two opsets to every node: in the main graph, subgraphs, functions and training graphs.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::attribute::get_constant_value;
use super::changes::{CHANGES, Change};
use super::rewriter::{NodeRewriter, Scope};
use crate::onnx::document::{Document, ValueInfo, canonical_domain};
use crate::onnx::names::FreshNames;
use crate::onnx::names::describe_node;
use crate::onnx::ops::{MAX_OPSET, ONNX_DOMAIN};
use crate::onnx::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto};
use crate::{Result, ensure};

/// Returns `document` with its standard nodes converted to `target_opset`, and that version in every opset import.
///
/// `infer_type` returns the type of a tensor of the main graph. Without a type, a conversion adds more nodes or fails.
pub(in crate::onnx) fn convert_model(
    document: &Document,
    target_opset: i64,
    infer_type: &dyn Fn(&str) -> Option<ValueInfo>,
) -> Result<Document> {
    let mut model = document.model.clone();
    let model_opset = replace_standard_opset(&mut model.opset_import, target_opset).unwrap_or_else(|| {
        model.opset_import.push(OperatorSetIdProto { domain: Some(ONNX_DOMAIN.into()), version: Some(target_opset) });
        target_opset
    });
    let functions = document.model.functions.iter();
    let standard_functions = functions.filter(|function| canonical_domain(function.domain()) == ONNX_DOMAIN);
    let function_names = &standard_functions.map(FunctionProto::name).collect();
    let create_converter = |graph: &GraphProto, source_opset| {
        Converter::new(source_opset, target_opset, function_names, FreshNames::for_graph(graph))
    };

    let graph = create_converter(&document.graph, model_opset).convert_graph(&document.graph, None, infer_type)?;
    for training in &mut model.training_info {
        for graph in training.initialization.iter_mut().chain(&mut training.algorithm) {
            *graph = create_converter(graph, model_opset).convert_graph(graph, None, &|_| None)?;
        }
    }
    for function in &mut model.functions {
        let source_opset = replace_standard_opset(&mut function.opset_import, target_opset).unwrap_or(model_opset);
        let declare = |name: &String| ValueInfoProto { name: Some(name.clone()), ..ValueInfoProto::default() };
        let input = function.input.iter().map(declare).collect();
        let output = function.output.iter().map(declare).collect();
        let body = GraphProto { input, output, node: std::mem::take(&mut function.node), ..GraphProto::default() };
        let mut converter = create_converter(&body, source_opset);
        let converted = converter.convert_subgraphs(&mut function.attribute_proto, None);
        let converted = converted.and_then(|()| converter.convert_graph(&body, None, &|_| None));
        function.node = converted.map_err(|error| error.with_context(format!("function {:?}", function.name())))?.node;
    }
    Ok(Document { model, graph })
}

/// Sets the version of the standard domain in `imports`, and returns the previous one if it is imported.
fn replace_standard_opset(imports: &mut [OperatorSetIdProto], version: i64) -> Option<i64> {
    let mut previous = None;
    for import in imports.iter_mut().filter(|import| canonical_domain(import.domain()) == ONNX_DOMAIN) {
        previous.get_or_insert(import.version());
        import.version = Some(version);
    }
    previous
}

struct Converter<'a> {
    source_opset: i64,
    target_opset: i64,
    /// The changes between the two opsets, in the order in which they are applied.
    changes: Vec<&'static (i64, &'static str, Change)>,
    /// The operators that `changes` mention.
    changed_op_types: HashSet<&'static str>,
    /// The model's functions in the standard domain. A node that calls one is not a standard operator.
    function_names: &'a HashSet<&'a str>,
    fresh_names: FreshNames,
}

impl<'a> Converter<'a> {
    fn new(
        source_opset: i64,
        target_opset: i64,
        function_names: &'a HashSet<&'a str>,
        fresh_names: FreshNames,
    ) -> Self {
        let is_between = |opset: i64| (source_opset < opset) != (target_opset < opset);
        let mut changes: Vec<_> = CHANGES.iter().filter(|(opset, ..)| is_between(*opset)).collect();
        if target_opset < source_opset {
            changes.reverse();
        }
        let changed_op_types = changes.iter().flat_map(|(_, op_types, _)| op_types.split(' ')).collect();
        Converter { source_opset, target_opset, changes, changed_op_types, function_names, fresh_names }
    }

    fn convert_graph(
        &mut self,
        graph: &GraphProto,
        parent: Option<&Scope<'_>>,
        infer_type: &dyn Fn(&str) -> Option<ValueInfo>,
    ) -> Result<GraphProto> {
        let mut definitions: HashMap<_, _> = graph.defined_names().map(|name| (name, None)).collect();
        definitions.extend(graph.initializer.iter().map(|tensor| (tensor.name(), Some(Cow::Borrowed(tensor)))));
        for node in graph.node.iter().filter(|node| node.op_type() == "Constant" && self.is_standard(node)) {
            let value = node.attribute.first().and_then(get_constant_value);
            definitions.extend(node.output_names().next().map(|name| (name, value.map(Cow::Owned))));
        }
        let consumed_names = graph.node.iter().flat_map(NodeProto::dependencies).chain(graph.output_names()).collect();
        let scope = Scope { parent, definitions, consumed_names, infer_type };
        let mut nodes = Vec::with_capacity(graph.node.len());
        for node in &graph.node {
            nodes.extend(self.convert_node(node, &scope).map_err(|error| error.with_context(describe_node(node)))?);
        }
        Ok(GraphProto { node: nodes, ..graph.clone() })
    }

    fn convert_subgraphs(&mut self, attributes: &mut [AttributeProto], scope: Option<&Scope<'_>>) -> Result<()> {
        for graph in attributes.iter_mut().flat_map(|attribute| attribute.g.iter_mut().chain(&mut attribute.graphs)) {
            *graph = self.convert_graph(graph, scope, &|_| None)?;
        }
        Ok(())
    }

    /// Returns the nodes that replace `node`.
    fn convert_node(&mut self, node: &NodeProto, scope: &Scope<'_>) -> Result<Vec<NodeProto>> {
        let mut node = node.clone();
        self.convert_subgraphs(&mut node.attribute, Some(scope))?;
        let Converter { source_opset, target_opset, .. } = *self;
        if !self.is_standard(&node) || source_opset == target_opset {
            return Ok(vec![node]);
        }
        let failure = || format!("cannot convert from opset {source_opset} to {target_opset}");
        let is_known = source_opset.max(target_opset) <= MAX_OPSET;
        ensure!(is_known, Unsupported, "{}: the newest supported opset is {MAX_OPSET}", failure());
        if !self.changed_op_types.contains(node.op_type()) {
            return Ok(vec![node]);
        }
        let mut rewriter = NodeRewriter::new(&node, target_opset, scope, &mut self.fresh_names);
        for (opset, op_types, change) in &self.changes {
            if op_types.split(' ').any(|op_type| op_type == rewriter.node.op_type()) {
                let convert = if source_opset < target_opset { Change::upgrade } else { Change::downgrade };
                convert(change, &mut rewriter).map_err(|error| {
                    error.with_context(format!("{} across the operator's change in opset {opset}", failure()))
                })?;
            }
        }
        Ok(rewriter.into_nodes())
    }

    fn is_standard(&self, node: &NodeProto) -> bool {
        canonical_domain(node.domain()) == ONNX_DOMAIN && !self.function_names.contains(node.op_type())
    }
}
