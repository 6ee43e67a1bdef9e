//! Finds every unsupported operator, so that one error lists all of them.

use std::collections::{BTreeMap, HashSet};

use super::custom::{CustomOperators, get_qualified_name};
use super::importer::Functions;
use super::structural;
use crate::onnx::document::Document;
use crate::onnx::document::canonical_domain;
use crate::onnx::ops::{MAX_OPSET, ONNX_DOMAIN, find_operator};
use crate::onnx::order::sort_required_nodes;
use crate::onnx::proto::{GraphProto, NodeProto};
use crate::{Result, ensure};

pub(super) fn check_operators_supported(document: &Document, custom: &CustomOperators) -> Result<()> {
    for opset in document.model.opset_import.iter().filter(|opset| canonical_domain(opset.domain()) == ONNX_DOMAIN) {
        let version = opset.version();
        ensure!(
            version <= MAX_OPSET,
            Unsupported,
            "opset {version} is newer than {MAX_OPSET}, the maximum: export the model with an older opset"
        );
    }
    let unsupported = count_unsupported_nodes(document, custom)?;
    let list: Vec<String> = unsupported
        .iter()
        .map(|(name, count)| format!("{name} ({count} node{})", if *count == 1 { "" } else { "s" }))
        .collect();
    ensure!(list.is_empty(), UnsupportedOperator, "these operators are not supported: {}", list.join(", "));
    Ok(())
}

/// Counts the nodes of each unsupported operator. A function's nodes count once, regardless of the number of calls.
fn count_unsupported_nodes(document: &Document, custom: &CustomOperators) -> Result<BTreeMap<String, usize>> {
    fn get_required_nodes(graph: &GraphProto) -> Result<Vec<&NodeProto>> {
        let mut produced_names = HashSet::new();
        for name in graph.node.iter().flat_map(NodeProto::output_names) {
            ensure!(produced_names.insert(name), InvalidArgument, "tensor {name:?} is an output of more than one node");
        }
        sort_required_nodes(&graph.node, graph.output_names())
    }
    let functions = Functions::new(document);
    let mut visited = HashSet::new();
    let mut unsupported = BTreeMap::new();
    let mut pending = get_required_nodes(&document.graph)?;
    while let Some(node) = pending.pop() {
        let domain = canonical_domain(node.domain());
        let name = node.op_type();
        let is_structural = structural::find_lowering(domain, name).is_some();
        if custom.contains(node) {
            continue;
        } else if let Some(function) = functions.find(node) {
            if visited.insert(std::ptr::from_ref(function)) {
                pending.extend(&function.node);
            }
        } else if !is_structural && find_operator(domain, name).is_none() {
            *unsupported.entry(get_qualified_name(node)).or_default() += 1;
        }
        for graph in node.subgraphs() {
            pending.extend(get_required_nodes(graph)?);
        }
    }
    Ok(unsupported)
}
