//! Lets one plan compute a decoder's logits either for every position or for the last alone.
//!
//! The selection is a slice whose bounds depend on [`RunParameter::LastPositionOnly`]. It is moved from the output to the
//! input of the output projection, so that the other positions' logits are never computed or stored.

use std::collections::HashMap;

use super::source::{DecoderSignature, HostCall};
use crate::graph::plan::RunParameter;
use crate::graph::{FakeTensor, Graph, Kernel, Node, NodeId, Op, Projection, SymInt, SymbolSource};

/// Bounds the recursion. An output projection is within a few nodes of the output.
const MAX_DEPTH: usize = 32;

/// Rewrites the logits of `decoder` to those of its last `count` positions. Without `count`, each run selects the last
/// position or all of them. Logits with fewer than three axes have no axis of positions, and stay as they are.
pub fn select_last_positions(
    graph: &mut Graph,
    decoder: &DecoderSignature,
    calls: &[HostCall],
    count: Option<&SymInt>,
) {
    let Some(output) = decoder.logits else { return };
    let logits = graph.outputs[output].node;
    let shape = graph.nodes[logits].ty.shape.clone();
    let Some(axis) = find_position_axis(graph, decoder, &shape).filter(|&axis| !shape[axis].equals_constant(1)) else {
        return;
    };
    let start = if let Some(count) = count {
        (&shape[axis] - count).maximum(0)
    } else {
        graph.symbols.push(SymbolSource::RunParameter(RunParameter::LastPositionOnly.to_index()));
        let flag = SymInt::symbol(graph.symbols.len() - 1, "last_position_only", (0, 1));
        flag * (shape[axis].clone() - 1).maximum(0)
    };
    let rows = &shape[..shape.len() - 1];
    let mut selected_rows = rows.to_vec();
    selected_rows[axis] = &shape[axis] - &start;
    let node_count = graph.nodes.len();
    let is_shared = vec![false; node_count];
    let mut selector = RowSelector { graph, rows, selected_rows, axis, start, is_shared, rewritten: HashMap::new() };
    selector.graph.outputs[output].node = selector.select_rows(logits, 0);

    // A node that was copied and is still live would be computed twice. The second pass slices such nodes instead.
    selector.is_shared = mark_live_nodes(selector.graph, calls);
    selector.rewritten.clear();
    selector.graph.nodes.truncate(node_count);
    selector.graph.origins.truncate(node_count);
    selector.graph.is_constant.truncate(node_count);
    selector.graph.outputs[output].node = selector.select_rows(logits, 0);
}

/// The inner axis of `logits_shape` whose size is the number of new tokens, or else its last inner axis.
fn find_position_axis(graph: &Graph, decoder: &DecoderSignature, logits_shape: &[SymInt]) -> Option<usize> {
    let token_count = decoder.tokens.first().and_then(|&input| graph.nodes[graph.inputs[input].node].ty.shape.get(1));
    let mut inner_axes = 1..logits_shape.len().saturating_sub(1);
    inner_axes.clone().find(|&axis| Some(&logits_shape[axis]) == token_count).or_else(|| inner_axes.next_back())
}

/// For each node, whether an output or a host call depends on it.
fn mark_live_nodes(graph: &Graph, calls: &[HostCall]) -> Vec<bool> {
    let mut is_live = vec![false; graph.nodes.len()];
    let arguments = calls.iter().flat_map(|call| &call.arguments).flatten().copied();
    graph.outputs.iter().map(|port| port.node).chain(arguments).for_each(|id| is_live[id] = true);
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        if is_live[id] {
            node.inputs.iter().for_each(|&input| is_live[input] = true);
        }
    }
    is_live
}

/// Appends copies of nodes that compute only the selected rows. The originals become dead.
struct RowSelector<'a> {
    graph: &'a mut Graph,
    /// All the dimensions of the logits but the last.
    rows: &'a [SymInt],
    /// `rows` after the selection.
    selected_rows: Vec<SymInt>,
    /// The index of the positions in `rows`.
    axis: usize,
    /// The first selected position.
    start: SymInt,
    /// For each original node, whether all its rows are computed in any case. Such a node is sliced and not copied.
    is_shared: Vec<bool>,
    rewritten: HashMap<NodeId, NodeId>,
}

impl RowSelector<'_> {
    /// Whether the node has one row for each row of the logits.
    fn has_same_rows(&self, id: NodeId) -> bool {
        let shape = &self.graph.nodes[id].ty.shape;
        shape.split_last().is_some_and(|(_, rows)| SymInt::product(rows) == SymInt::product(self.rows))
    }

    /// Whether the node is one row or one element, which broadcasts to any rows.
    fn is_broadcast_row(&self, id: NodeId) -> bool {
        let shape = &self.graph.nodes[id].ty.shape;
        shape.len() <= self.rows.len() + 1 && shape.iter().rev().skip(1).all(|size| size.equals_constant(1))
    }

    /// Returns a node of shape `[selected_rows..., columns]`, for a node that [`Self::has_same_rows`].
    fn select_rows(&mut self, id: NodeId, depth: usize) -> NodeId {
        if let Some(&selected) = self.rewritten.get(&id) {
            return selected;
        }
        let can_recompute = depth < MAX_DEPTH && !self.graph.is_constant[id] && !self.is_shared[id];
        let selected = can_recompute.then(|| self.recompute_rows(id, depth + 1)).flatten();
        let selected = selected.unwrap_or_else(|| self.slice_rows(id));
        self.rewritten.insert(id, selected);
        selected
    }

    /// Repeats a node on the selected rows of its inputs, if each of its rows depends only on the same row of those.
    fn recompute_rows(&mut self, id: NodeId, depth: usize) -> Option<NodeId> {
        let Node { op, mut inputs, params, ty } = self.graph.nodes[id].clone();
        let (columns, rows) = ty.shape.split_last()?;
        let last_axis = rows.len();
        let op = match op {
            Op::Reshape
                if self.graph.nodes[inputs[0]].ty.shape.last() == Some(columns) && self.has_same_rows(inputs[0]) =>
            {
                return Some(self.select_rows(inputs[0], depth));
            }
            Op::Scalar(_) | Op::Kernel(Kernel::Convert { .. }) => {
                let is_aligned =
                    |input: NodeId| self.graph.nodes[input].ty.shape.split_last().is_some_and(|(_, own)| own == rows);
                inputs.iter().all(|&input| is_aligned(input) || self.is_broadcast_row(input)).then_some(())?;
                let is_selected: Vec<bool> = inputs.iter().map(|&input| is_aligned(input)).collect();
                for (input, _) in inputs.iter_mut().zip(is_selected).filter(|(_, is_selected)| *is_selected) {
                    *input = self.select_rows(*input, depth);
                }
                op
            }
            Op::Concat(axis) if axis == last_axis => {
                inputs.iter_mut().for_each(|input| *input = self.select_rows(*input, depth));
                Op::Concat(self.rows.len())
            }
            Op::Slice(axis) if axis == last_axis => {
                inputs[0] = self.select_rows(inputs[0], depth);
                Op::Slice(self.rows.len())
            }
            Op::Kernel(Kernel::Reduce(reduction, axes)) if axes == (last_axis..last_axis + 1) => {
                inputs[0] = self.select_rows(inputs[0], depth);
                Op::Kernel(Kernel::Reduce(reduction, self.rows.len()..self.rows.len() + 1))
            }
            Op::Kernel(Kernel::Normalize(_)) => {
                inputs[0] = self.select_rows(inputs[0], depth);
                op
            }
            Op::Kernel(Kernel::MatMulInteger | Kernel::MatMulQuantized(Projection { expert_rows: None, .. })) => {
                inputs[0] = self.slice_rows(inputs[0]);
                op
            }
            Op::Kernel(Kernel::MatMul) => {
                // The rhs has the lhs's batch dimensions, which must stay what they are.
                (self.axis + 1 == self.rows.len()).then_some(())?;
                if rows != self.rows {
                    let matrix = self.graph.nodes[inputs[1]].ty.shape.clone();
                    (matrix.len() == 2).then_some(())?;
                    inputs[1] = self.append_view(
                        Op::Expand,
                        inputs[1],
                        Vec::new(),
                        [&self.rows[..self.rows.len() - 1], &matrix].concat(),
                    );
                }
                inputs[0] = self.slice_rows(inputs[0]);
                op
            }
            _ => return None,
        };
        let ty = FakeTensor::new(ty.dtype, [&self.selected_rows[..], std::slice::from_ref(columns)].concat());
        Some(self.append(Node { op, inputs, params, ty }, id))
    }

    fn slice_rows(&mut self, id: NodeId) -> NodeId {
        let columns = self.graph.nodes[id].ty.shape.last().cloned().into_iter().collect::<Vec<_>>();
        let reshaped = self.append_view(Op::Reshape, id, Vec::new(), [self.rows, &columns].concat());
        let bounds = vec![self.start.clone(), 1.into()];
        self.append_view(Op::Slice(self.axis), reshaped, bounds, [&self.selected_rows[..], &columns].concat())
    }

    /// Appends a view of `input`.
    fn append_view(&mut self, op: Op, input: NodeId, params: Vec<SymInt>, shape: Vec<SymInt>) -> NodeId {
        let ty = FakeTensor::new(self.graph.nodes[input].ty.dtype, shape);
        self.append(Node { op, inputs: vec![input], params, ty }, input)
    }

    fn append(&mut self, node: Node, original: NodeId) -> NodeId {
        self.graph.origins.push(self.graph.origins[original].clone());
        self.graph.is_constant.push(false);
        self.graph.nodes.push(node);
        self.graph.nodes.len() - 1
    }
}
