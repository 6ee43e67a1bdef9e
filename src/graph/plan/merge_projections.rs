//! Merges the projections of one operand, such as the queries, keys and values of an imported model, into one kernel.

use std::collections::HashMap;

use super::fuse::{FusionDecision, decide_fusion};
use crate::graph::decoder_attributes::{MAX_PROJECTION_MATRICES, Projection};
use crate::graph::fake::FakeTensor;
use crate::graph::ir::{Graph, Kernel, Node, NodeId, Op};
use crate::graph::scalar::{Binary, ScalarOp};
use crate::graph::sym::SymInt;

/// A projection by one constant matrix, whose only epilogue is an optional constant bias.
struct Member {
    projection: NodeId,
    bias: Option<NodeId>,
    /// The node that becomes a slice of the merged result: the projection, or the addition of its bias.
    result: NodeId,
}

/// Returns the member of each projection that lowering would make a step of its own, or fuse only with a bias.
fn list_members(graph: &Graph) -> Vec<Member> {
    let find_member = |(result, decision): (NodeId, &FusionDecision)| {
        let member = match decision {
            FusionDecision::Standalone => Member { projection: result, bias: None, result },
            FusionDecision::GroupRoot(group) => {
                let [projection, bias] = group.operands[..] else { return None };
                let is_bias = group.producer.is_some()
                    && group.nodes.len() == 1
                    && graph.nodes[result].op == Op::Scalar(ScalarOp::Binary(Binary::Add))
                    && graph.is_constant[bias]
                    && graph.nodes[bias].ty.shape[..] == [get_width(&graph.nodes[result].ty).clone()];
                is_bias.then_some(Member { projection, bias: Some(bias), result })?
            }
            _ => return None,
        };
        let node = &graph.nodes[member.projection];
        let Op::Kernel(Kernel::MatMulQuantized(projection)) = &node.op else { return None };
        // An unaligned slice would make its consumers load scalars.
        let is_supported = projection.formats.len() == 1
            && projection.expert_rows.is_none()
            && graph.is_constant[node.inputs[1]]
            && !graph.is_constant[member.projection]
            && get_width(&node.ty).as_constant()? % 4 == 0;
        is_supported.then_some(member)
    };
    decide_fusion(graph, true, true).iter().enumerate().filter_map(find_member).collect()
}

fn get_width(ty: &FakeTensor) -> &SymInt {
    &ty.shape[ty.shape.len() - 1]
}

/// Returns the groups of two or more members that differ only in their matrices and biases.
fn find_groups(graph: &Graph) -> Vec<Vec<Member>> {
    let mut groups: Vec<Vec<Member>> = Vec::new();
    let mut open_groups: HashMap<Node, usize> = HashMap::new();
    for member in list_members(graph) {
        let mut key = graph.nodes[member.projection].clone();
        // The matrix is replaced by whether there is a bias.
        key.inputs[1] = usize::from(member.bias.is_some());
        key.ty = graph.nodes[key.inputs[0]].ty.clone();
        match open_groups.get(&key).filter(|&&index| groups[index].len() < MAX_PROJECTION_MATRICES) {
            Some(&index) => groups[index].push(member),
            None => {
                open_groups.insert(key, groups.len());
                groups.push(vec![member]);
            }
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// Copies a graph node by node.
struct GraphRewriter<'a> {
    source: &'a Graph,
    target: Graph,
    /// For each node of `source` that has been copied or replaced, its ID in `target`.
    new_ids: Vec<Option<NodeId>>,
}

impl GraphRewriter<'_> {
    fn get_new_ids(&self, ids: &[NodeId]) -> Vec<NodeId> {
        ids.iter().map(|&id| self.new_ids[id].expect("a node is copied before its consumers")).collect()
    }

    /// Appends a node that implements the nodes `source_ids`.
    fn push_node(&mut self, node: Node, source_ids: &[NodeId]) -> NodeId {
        self.target.nodes.push(node);
        self.target.origins.push(source_ids.iter().flat_map(|&id| self.source.origins[id].clone()).collect());
        self.target.is_constant.push(self.source.is_constant[source_ids[0]]);
        self.target.nodes.len() - 1
    }

    fn copy_node(&mut self, id: NodeId) {
        let node = &self.source.nodes[id];
        self.new_ids[id] = Some(self.push_node(Node { inputs: self.get_new_ids(&node.inputs), ..node.clone() }, &[id]));
    }

    /// Appends the merged projection of `group`, and replaces the result of each member with a slice of it.
    fn merge_group(&mut self, group: &[Member]) {
        let nodes = &self.source.nodes;
        let projections: Vec<_> = group.iter().map(|member| member.projection).collect();
        let mut merged = nodes[projections[0]].clone();
        let axis = merged.ty.shape.len() - 1;
        let width = projections.iter().fold(SymInt::from(0), |sum, &id| sum + get_width(&nodes[id].ty));
        let ty = FakeTensor::new(merged.ty.dtype, [&merged.ty.shape[..axis], std::slice::from_ref(&width)].concat());
        merged.inputs.splice(1..2, projections.iter().map(|&id| nodes[id].inputs[1]));
        if let Op::Kernel(Kernel::MatMulQuantized(Projection { formats, .. })) = &mut merged.op {
            formats.resize(group.len(), formats[0]);
        }
        let create_node = |op, inputs, ty: &FakeTensor| Node { op, inputs, params: Vec::new(), ty: ty.clone() };
        let mut result = self.push_node(create_node(merged.op, self.get_new_ids(&merged.inputs), &ty), &projections);
        let biases: Vec<_> = group.iter().filter_map(|member| member.bias).collect();
        if !biases.is_empty() {
            let bias_type = FakeTensor::new(ty.dtype, [width]);
            let bias = self.push_node(create_node(Op::Concat(0), self.get_new_ids(&biases), &bias_type), &biases);
            let additions: Vec<_> = group.iter().map(|member| member.result).collect();
            result = self.push_node(create_node(nodes[additions[0]].op.clone(), vec![result, bias], &ty), &additions);
        }
        let mut start = SymInt::from(0);
        for member in group {
            let ty = nodes[member.result].ty.clone();
            let params = vec![start.clone(), 1.into()];
            start = start + get_width(&ty);
            let slice = Node { op: Op::Slice(axis), inputs: vec![result], params, ty };
            self.new_ids[member.result] = Some(self.push_node(slice, &[member.result]));
        }
    }
}

/// Returns `graph` with merged projections, or `None` if it has none to merge.
pub(super) fn merge_projections(graph: &Graph) -> Option<Graph> {
    let groups = Some(find_groups(graph)).filter(|groups| !groups.is_empty())?;
    let mut node_groups = vec![None; graph.nodes.len()];
    for group in &groups {
        group.iter().for_each(|member| node_groups[member.result] = Some(group));
    }
    let target = Graph { nodes: Vec::new(), origins: Vec::new(), is_constant: Vec::new(), ..graph.clone() };
    let mut rewriter = GraphRewriter { source: graph, target, new_ids: vec![None; graph.nodes.len()] };
    // The constants come first, because a merged node takes the position of its first member.
    (0..graph.nodes.len()).filter(|&id| graph.is_constant[id]).for_each(|id| rewriter.copy_node(id));
    for (id, group) in node_groups.into_iter().enumerate() {
        match group {
            _ if rewriter.new_ids[id].is_some() => {}
            Some(group) => rewriter.merge_group(group),
            None => rewriter.copy_node(id),
        }
    }
    let GraphRewriter { mut target, new_ids, .. } = rewriter;
    for port in target.inputs.iter_mut().chain(&mut target.outputs) {
        port.node = new_ids[port.node]?;
    }
    Some(target)
}
