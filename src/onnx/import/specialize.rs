//! Without `specialize`, tensors that depend only on fixed input shapes, such as masks and position tables, are
//! computed in each run. They then occupy the arena briefly instead of being stored as weights.

use std::collections::HashSet;

use crate::graph::{Graph, Kernel, Op};
use crate::onnx::document::{Document, ValueInfo};
use crate::onnx::names::get_node_name;

/// Returns the names of the nodes that depend on the inputs only through shapes that `compiled` fixes.
fn find_shape_dependent_nodes<'d>(document: &'d Document, compiled: &'d [ValueInfo]) -> HashSet<&'d str> {
    let mut data_dependent: HashSet<&str> = document.required_inputs().map(|input| input.name()).collect();
    let inputs = document.required_inputs().zip(compiled);
    let pinned = inputs.filter(|(declared, compiled)| ValueInfo::from_proto(declared).shape != compiled.shape);
    let mut pinned: HashSet<&str> = pinned.map(|(input, _)| input.name()).collect();
    let mut nodes = HashSet::new();
    for node in document.graph.sorted_nodes().unwrap_or_default() {
        let reads_any = |names: &HashSet<&str>| node.dependencies().any(|name| names.contains(name));
        let is_data_dependent = reads_any(&data_dependent) && !matches!(node.op_type(), "Shape" | "Size");
        if is_data_dependent {
            data_dependent.extend(node.output_names());
        }
        if reads_any(&pinned) {
            pinned.extend(node.output_names());
            nodes.extend((!is_data_dependent).then(|| get_node_name(node)));
        }
    }
    nodes
}

/// Marks the nodes of `graph` that are constant only because `compiled` fixes input shapes as computed at run time.
/// Small constants have already been folded, and are unaffected.
pub(super) fn defer_shape_constants(graph: &mut Graph, document: &Document, compiled: &[ValueInfo]) {
    // A loop body has already been extracted, with its constants fixed.
    if graph.nodes.iter().any(|node| matches!(node.op, Op::Kernel(Kernel::Loop(_)))) {
        return;
    }
    let deferred = find_shape_dependent_nodes(document, compiled);
    for (id, node) in graph.nodes.iter().enumerate().filter(|(_, node)| !matches!(node.op, Op::Constant(_))) {
        let is_deferred = graph.origins[id].iter().any(|origin| deferred.contains(&**origin));
        graph.is_constant[id] &= !is_deferred && node.inputs.iter().all(|&input| graph.is_constant[input]);
    }
}
