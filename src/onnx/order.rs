//! Topological sorting of nodes, and removal of those that no output depends on.

use std::collections::{HashMap, HashSet};

use super::names::describe_node;
use super::proto::{GraphProto, NodeProto};
use crate::sorting::sort_by_key;
use crate::{Result, ensure};

impl GraphProto {
    /// Returns every node in topological order.
    pub(super) fn sorted_nodes(&self) -> Result<Vec<&NodeProto>> {
        sort_required_nodes(&self.node, self.node.iter().flat_map(NodeProto::output_names))
    }

    /// Removes the nodes, initializers and annotations that no output depends on, and sorts the nodes.
    pub(super) fn prune(&mut self) -> Result<()> {
        self.node = sort_required_nodes(&self.node, self.output_names())?.into_iter().cloned().collect();
        let node_tensors = self.node.iter().flat_map(|node| node.dependencies().chain(node.output_names()));
        let used_names: HashSet<String> = node_tensors.chain(self.output_names()).map(String::from).collect();
        let initializer_names: HashSet<&str> = self.initializer.iter().map(|tensor| tensor.name()).collect();
        self.input.retain(|input| used_names.contains(input.name()) || !initializer_names.contains(input.name()));
        self.initializer.retain(|tensor| used_names.contains(tensor.name()));
        self.sparse_initializer
            .retain(|tensor| tensor.values.as_ref().is_some_and(|values| used_names.contains(values.name())));
        self.value_info.retain(|value| used_names.contains(value.name()));
        self.quantization_annotation.retain(|annotation| used_names.contains(annotation.tensor_name()));
        Ok(())
    }
}

/// Returns the nodes that `outputs` depend on in topological order, which keeps the file's order where possible.
/// The specification requires sorted nodes, but manually edited files often violate that.
pub(super) fn sort_required_nodes<'a>(
    nodes: &'a [NodeProto],
    outputs: impl Iterator<Item = &'a str>,
) -> Result<Vec<&'a NodeProto>> {
    sort_topologically(nodes, outputs, false)
}

/// Like [`sort_required_nodes`], but defers shape arithmetic until its first consumer. Exporters hoist it to the start
/// of the graph, where fewer constraints on the sizes are known and it simplifies less.
pub(super) fn sort_for_lowering<'a>(
    nodes: &'a [NodeProto],
    outputs: impl Iterator<Item = &'a str>,
) -> Result<Vec<&'a NodeProto>> {
    sort_topologically(nodes, outputs, true)
}

fn sort_topologically<'a>(
    nodes: &'a [NodeProto],
    outputs: impl Iterator<Item = &'a str>,
    defer_shape_nodes: bool,
) -> Result<Vec<&'a NodeProto>> {
    let produced_names =
        nodes.iter().enumerate().flat_map(|(index, node)| node.output.iter().map(move |name| (name.as_str(), index)));
    let producers: HashMap<&str, usize> = produced_names.filter(|(name, _)| !name.is_empty()).collect();
    let get_predecessors =
        |index: usize| nodes[index].dependencies().filter_map(|name| producers.get(name).copied()).collect::<Vec<_>>();
    let mut is_required = vec![false; nodes.len()];
    let mut pending: Vec<usize> = outputs.filter_map(|name| producers.get(name).copied()).collect();
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut is_required[index], true) {
            pending.extend(get_predecessors(index));
        }
    }

    let mut is_deferred = vec![false; nodes.len()];
    for (index, node) in nodes.iter().enumerate().filter(|_| defer_shape_nodes) {
        let predecessors = get_predecessors(index);
        is_deferred[index] = matches!(node.op_type(), "Shape" | "Constant")
            || (!predecessors.is_empty() && predecessors.iter().all(|&predecessor| is_deferred[predecessor]));
    }

    #[derive(Clone, Copy, PartialEq)]
    enum VisitState {
        Unvisited,
        InProgress,
        Done,
    }
    let mut states = vec![VisitState::Unvisited; nodes.len()];
    let mut order = Vec::new();
    let mut pending: Vec<(usize, bool)> =
        (0..nodes.len()).rev().filter(|&index| is_required[index]).map(|index| (index, false)).collect();
    sort_by_key(&mut pending, |&(index, _)| !is_deferred[index]);
    while let Some((index, are_predecessors_done)) = pending.pop() {
        if are_predecessors_done {
            states[index] = VisitState::Done;
            order.push(&nodes[index]);
        } else if states[index] != VisitState::Done {
            ensure!(
                states[index] == VisitState::Unvisited,
                InvalidArgument,
                "{} depends on its own output",
                describe_node(&nodes[index])
            );
            states[index] = VisitState::InProgress;
            pending.push((index, true));
            pending.extend(get_predecessors(index).into_iter().map(|predecessor| (predecessor, false)));
        }
    }
    Ok(order)
}
