//! Partitions a graph into stages that run in order, each a complete graph to an executor. The host can then run its
//! own operators between two stages, and weights can be loaded for one stage at a time.
//!
//! A stage is a range of consecutive nodes. Constants and views are free to repeat, so only computed tensors cross.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::source::HostCall;
use crate::graph::{FakeTensor, Graph, Kernel, Node, NodeId, Op, Port, Shape, SymInt, SymbolSource};
use crate::sorting::collect_set;
use crate::tensor::DType;

/// How many stages' worth of weights streaming holds at once: the running stage's weights, the next stage's bytes, and
/// the copy of the weight that is being packed.
const STAGES_IN_FLIGHT: u64 = 3;
/// A streamed stage takes the budget divided by this, unless one node needs more.
const STAGES_PER_BUDGET: u64 = 8;
/// The weights of a streamed stage when the budget is zero.
const UNBUDGETED_STAGE_BYTES: u64 = 16 << 20;

/// The source of one input of a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StageInput {
    /// An input of the source graph, or an output of an earlier stage.
    pub node: NodeId,
    /// If present, the stage takes only the size of this axis, as an empty uint8 tensor of shape `[0, size]`.
    pub axis: Option<usize>,
}

/// A part of a graph. The node ids outside `graph` are those of the source graph.
#[derive(Clone, Debug)]
pub struct Stage {
    /// The part, as a complete graph.
    pub graph: Graph,
    /// The first node that it may compute.
    pub(super) start: NodeId,
    pub(super) inputs: Vec<StageInput>,
    pub(super) outputs: Vec<NodeId>,
    /// Whether its weights stay loaded between runs.
    pub(super) is_resident: bool,
}

/// Where a graph must be split, and how its weights are held.
#[derive(Clone, Copy, Debug)]
struct PartitionOptions<'a> {
    /// How many of the inputs exist from the start. The host supplies each of the others just before its node.
    input_count: usize,
    /// The nodes before which the host must run, in order.
    breaks: &'a [NodeId],
    /// The maximum bytes of weights to hold at once.
    budget: Option<u64>,
}

/// The bytes of weights that a streamed stage takes under a weight budget of `budget` bytes.
pub fn get_stage_bytes(budget: u64) -> u64 {
    if budget == 0 { UNBUDGETED_STAGE_BYTES } else { budget / STAGES_PER_BUDGET }
}

/// Returns the stages in order, or none if `graph` needs no split. The first checks the shape of every model input.
/// The first `input_count` inputs are the model's, and `calls` produce the others. `budget` is in bytes of weights.
pub fn partition_graph(graph: &Graph, input_count: usize, calls: &[HostCall], budget: Option<u64>) -> Vec<Stage> {
    if calls.is_empty() && budget.is_none() {
        return Vec::new();
    }
    let breaks: Vec<NodeId> = calls.iter().map(|call| call.results[0]).collect();
    let options = PartitionOptions { input_count, breaks: &breaks, budget };
    let arguments = calls.iter().flat_map(|call| &call.arguments).flatten().copied();
    let exposed = collect_set(graph.outputs.iter().map(|port| port.node).chain(arguments));
    let starts = find_stage_starts(graph, options, &exposed);
    if starts.len() == 1 {
        return Vec::new();
    }
    let mut required = collect_set(exposed.into_iter().filter(|&id| !is_input(graph, id)));
    let reads_sizes = |id: &NodeId| matches!(graph.nodes[*id].op, Op::Kernel(Kernel::ReadSizes(_)));
    let size_reads: Vec<NodeId> = (0..graph.nodes.len()).filter(reads_sizes).collect();
    let mut stages = Vec::new();
    let mut end = graph.nodes.len();
    for (index, &(start, is_resident)) in starts.iter().enumerate().rev() {
        let outputs: Vec<NodeId> = required.split_off(&start).into_iter().collect();
        if index == 0 || !outputs.is_empty() {
            // A stage obtains the sizes that earlier stages read by reading them again.
            let (earlier_reads, later_reads) = size_reads.split_at(size_reads.partition_point(|&id| id < end));
            let checked_inputs = graph.inputs.iter().take(if index == 0 { options.input_count } else { 0 });
            let roots = outputs.iter().chain(earlier_reads).copied().chain(checked_inputs.map(|input| input.node));
            let mut builder = StageBuilder::new(graph, start, options.input_count);
            builder.copy_symbols(end, later_reads.first().copied());
            builder.copy_ancestors(roots.collect());
            let (stage_graph, inputs) = builder.finish(&outputs);
            required.extend(inputs.iter().map(|input| input.node).filter(|&id| !is_input(graph, id)));
            stages.push(Stage { graph: stage_graph, start, inputs, outputs, is_resident });
        }
        end = start;
    }
    stages.reverse();
    stages
}

fn is_input(graph: &Graph, id: NodeId) -> bool {
    matches!(graph.nodes[id].op, Op::Input(_))
}

/// The factor by which a kernel's packed weights may exceed the stored ones.
fn get_packing_factor(op: &Op) -> u64 {
    match op {
        // The 1-D Winograd transform.
        Op::Kernel(Kernel::Convolution { window, groups: 1 })
            if matches!((&window.kernel[..], &window.strides[..]), ([3..=64], [1])) =>
        {
            3
        }
        Op::Kernel(Kernel::MatMulInteger) => 2,
        _ => 1,
    }
}

/// The weights that node `id` reads, or that it is if `is_exposed`, each with its bytes once loaded. `view_sources`
/// maps each node to the node that it is a view of.
fn list_node_weights(graph: &Graph, id: NodeId, is_exposed: bool, view_sources: &[NodeId]) -> Vec<(NodeId, u64)> {
    let node = &graph.nodes[id];
    let get_weight = |id: NodeId| {
        let source = view_sources[id];
        let bytes = graph.nodes[source].ty.static_byte_size().filter(|_| graph.is_constant[source])?;
        Some((source, bytes.saturating_mul(get_packing_factor(&node.op))))
    };
    match graph.is_constant[id] || node.op.is_view() {
        true => get_weight(id).filter(|_| is_exposed).into_iter().collect(),
        false => node.inputs.iter().copied().filter_map(get_weight).collect(),
    }
}

fn sum_weight_bytes<'a>(weights: impl IntoIterator<Item = &'a (NodeId, u64)>) -> u64 {
    weights.into_iter().map(|&(_, bytes)| bytes).fold(0, u64::saturating_add)
}

/// Returns each stage's first node, and whether it is resident. The earliest weights are resident, the rest streamed.
fn find_stage_starts(graph: &Graph, options: PartitionOptions<'_>, exposed: &BTreeSet<NodeId>) -> Vec<(NodeId, bool)> {
    let mut view_sources: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in graph.nodes.iter().enumerate() {
        view_sources.push(if node.op.is_view() { view_sources[node.inputs[0]] } else { id });
    }
    let weights_by_node: Vec<_> =
        (0..graph.nodes.len()).map(|id| list_node_weights(graph, id, exposed.contains(&id), &view_sources)).collect();
    let distinct_weights: HashMap<NodeId, u64> = weights_by_node.iter().flatten().copied().collect();
    let total_bytes = distinct_weights.into_values().fold(0, u64::saturating_add);
    let max_node_bytes = weights_by_node.iter().map(sum_weight_bytes).max().unwrap_or(0);
    let (stage_bytes, mut remaining_bytes) = match options.budget.filter(|&budget| budget < total_bytes) {
        None => (0, u64::MAX),
        Some(budget) => {
            // The margin keeps a bias in the stage of its layer.
            let stage_bytes = get_stage_bytes(budget).max(max_node_bytes.saturating_add(max_node_bytes / 16));
            (stage_bytes, budget.saturating_sub(stage_bytes.saturating_mul(STAGES_IN_FLIGHT)))
        }
    };

    let mut starts = vec![(0, true)];
    let mut is_resident = true;
    let mut loaded = HashSet::new();
    let mut breaks = options.breaks.iter().peekable();
    for (id, weights) in weights_by_node.iter().enumerate() {
        if breaks.next_if_eq(&&id).is_some() {
            starts.push((id, is_resident));
            loaded.clear();
        }
        let mut added_bytes = sum_weight_bytes(weights.iter().filter(|(weight, _)| !loaded.contains(weight)));
        if added_bytes > remaining_bytes {
            is_resident = false;
            remaining_bytes = stage_bytes;
            added_bytes = sum_weight_bytes(weights);
            starts.push((id, is_resident));
            loaded.clear();
        }
        loaded.extend(weights.iter().map(|&(weight, _)| weight));
        remaining_bytes = remaining_bytes.saturating_sub(added_bytes);
    }
    starts
}

/// Builds the graph of one stage.
struct StageBuilder<'a> {
    source_graph: &'a Graph,
    start: NodeId,
    input_count: usize,
    graph: Graph,
    inputs: Vec<StageInput>,
    /// Maps a node of `source_graph` to its copy in `graph`.
    copies: HashMap<NodeId, NodeId>,
}

impl<'a> StageBuilder<'a> {
    fn new(source_graph: &'a Graph, start: NodeId, input_count: usize) -> Self {
        StageBuilder {
            source_graph,
            start,
            input_count,
            graph: Graph::default(),
            inputs: Vec::new(),
            copies: HashMap::new(),
        }
    }

    /// Copies the symbols under the same ids, and the guards on those that are known before node `end`.
    fn copy_symbols(&mut self, end: NodeId, next_size_read: Option<NodeId>) {
        let source_graph = self.source_graph;
        let mut known_count = match next_size_read.map(|id| &source_graph.nodes[id].op) {
            Some(Op::Kernel(Kernel::ReadSizes(symbols))) => symbols.start,
            _ => source_graph.symbols.len(),
        };
        for (id, source) in source_graph.symbols.iter().enumerate() {
            let source = match *source {
                SymbolSource::Dim { input, .. }
                    if input >= self.input_count && source_graph.inputs[input].node >= end =>
                {
                    known_count = known_count.min(id);
                    SymbolSource::Derived(0.into())
                }
                SymbolSource::Dim { input, axis } => {
                    let port = &source_graph.inputs[input];
                    let carrier = self.inputs.len();
                    let size = source_graph.nodes[port.node].ty.shape[axis].clone();
                    let ty = FakeTensor::new(DType::U8, [0.into(), size]);
                    self.add_input(StageInput { node: port.node, axis: Some(axis) }, &port.name, ty);
                    SymbolSource::Dim { input: carrier, axis: 1 }
                }
                _ => source.clone(),
            };
            self.graph.symbols.push(source);
        }
        self.graph.guards = source_graph
            .guards
            .iter()
            .filter(|guard| guard.condition.max_symbol_id() < Some(known_count))
            .cloned()
            .collect();
    }

    /// Whether the node's value comes from outside the stage.
    fn is_external(&self, id: NodeId) -> bool {
        let node = &self.source_graph.nodes[id];
        let is_repeated = self.source_graph.is_constant[id]
            || node.op.is_view()
            || matches!(node.op, Op::Kernel(Kernel::Sizes | Kernel::Iota | Kernel::ReadSizes(_)));
        is_input(self.source_graph, id) || (id < self.start && !is_repeated)
    }

    /// Copies the nodes in `pending` and their ancestors, up to the external ones.
    fn copy_ancestors(&mut self, mut pending: Vec<NodeId>) {
        let mut members = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if members.insert(id) && !self.is_external(id) {
                pending.extend(&self.source_graph.nodes[id].inputs);
            }
        }
        for id in members {
            let node = &self.source_graph.nodes[id];
            let copy = match self.is_external(id) {
                true => self.import_node(id),
                false => {
                    let inputs = node.inputs.iter().map(|input| self.copies[input]).collect();
                    self.push_node(Node { inputs, ..node.clone() }, id)
                }
            };
            self.copies.insert(id, copy);
        }
    }

    fn import_node(&mut self, id: NodeId) -> NodeId {
        let node = &self.source_graph.nodes[id];
        let source = StageInput { node: id, axis: None };
        if let Op::Input(index) = node.op
            && index < self.input_count
        {
            return self.add_input(source, &self.source_graph.inputs[index].name, node.ty.clone());
        }
        // Inputs are checked before derived sizes are known, so this one accepts any shape and is then reshaped.
        let input = self.inputs.len();
        let symbols = &mut self.graph.symbols;
        let make_dynamic = |(axis, size): (usize, &SymInt)| match size.as_constant() {
            Some(_) => size.clone(),
            None => {
                symbols.push(SymbolSource::Dim { input, axis });
                SymInt::symbol(symbols.len() - 1, "size", (0, SymInt::MAX_DIM))
            }
        };
        let dynamic_type =
            FakeTensor::new(node.ty.dtype, node.ty.shape.iter().enumerate().map(make_dynamic).collect::<Shape>());
        let input = self.add_input(source, &self.source_graph.origins[id].join(", "), dynamic_type);
        self.push_node(Node { op: Op::Reshape, inputs: vec![input], params: Vec::new(), ty: node.ty.clone() }, id)
    }

    fn add_input(&mut self, source: StageInput, name: &str, ty: FakeTensor) -> NodeId {
        let node = Node { op: Op::Input(self.inputs.len()), inputs: Vec::new(), params: Vec::new(), ty };
        let node = self.push_node(node, source.node);
        self.graph.inputs.push(Port { name: name.into(), node });
        self.inputs.push(source);
        node
    }

    fn push_node(&mut self, node: Node, original: NodeId) -> NodeId {
        self.graph.is_constant.push(self.source_graph.is_constant[original]);
        self.graph.origins.push(self.source_graph.origins[original].clone());
        self.graph.nodes.push(node);
        self.graph.nodes.len() - 1
    }

    fn finish(mut self, outputs: &[NodeId]) -> (Graph, Vec<StageInput>) {
        self.graph.outputs = outputs.iter().map(|id| Port { name: String::new(), node: self.copies[id] }).collect();
        (self.graph, self.inputs)
    }
}
