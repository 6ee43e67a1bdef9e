//! Decides which elementwise nodes share a step, and which of those groups become the epilogue of another kernel.

use crate::graph::fake::FakeTensor;
use crate::graph::ir::{Data, Graph, Kernel, NodeId, Op};
use crate::graph::scalar::{Instruction, Program};
use crate::tensor::DType;

/// With one output, these operands fit in the eight storage buffers that WebGPU guarantees.
const MAX_GROUP_OPERANDS: usize = 6;
/// These fit too, together with one output and the operands of a kernel that supports an epilogue.
const MAX_EPILOGUE_OPERANDS: usize = 3;
/// The limit on the operands of a kernel and of its epilogue together.
const MAX_STEP_OPERANDS: usize = 7;
const MAX_GROUP_NODES: usize = 32;

/// Elementwise nodes of one shape. Only the last of them, the root, has consumers outside the group.
#[derive(Debug, Default)]
pub(super) struct FusionGroup {
    /// The nodes, in execution order.
    pub nodes: Vec<NodeId>,
    /// The values that the nodes read from outside the group, excluding literals. `producer` is the first, if present.
    pub operands: Vec<NodeId>,
    /// The kernel whose epilogue this group is.
    pub producer: Option<NodeId>,
}

/// How a node is lowered.
#[derive(Debug)]
pub(super) enum FusionDecision {
    /// The node is dead, or is needed only to compute a weight.
    Unused,
    /// The node is lowered on its own.
    Standalone,
    /// The node is lowered as part of the group that consumes it.
    Fused,
    /// The node is the root of this group.
    GroupRoot(FusionGroup),
}

/// The consumers of a node that have been visited so far.
#[derive(Clone, Copy, PartialEq)]
enum Consumers {
    None,
    /// All consumers belong to the group with this root.
    SingleGroup(NodeId),
    /// The node must be stored in a buffer.
    Materialized,
}

/// Returns the bytes of a one-element inline constant, which a program embeds as a literal.
fn get_literal_bytes(graph: &Graph, id: NodeId) -> Option<[u8; 8]> {
    let node = &graph.nodes[id];
    let Op::Constant(Data::Inline(bytes)) = &node.op else { return None };
    (node.ty.static_numel() == Some(1)).then(|| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

/// Whether an epilogue that computes `output` can read `operand`: a float32 scalar, row, or tensor of the same shape.
fn is_valid_epilogue_operand(operand: &FakeTensor, output: &FakeTensor) -> bool {
    let is_row = operand.shape.split_last().is_some_and(|(last, outer)| {
        outer.iter().all(|dim| dim.equals_constant(1)) && Some(last) == output.shape.last()
    });
    operand.dtype == DType::F32 && (operand.static_numel() == Some(1) || operand.shape == output.shape || is_row)
}

impl FusionGroup {
    /// Prepends the elementwise node `id`. Returns false and changes nothing if the group would exceed its limits.
    fn try_prepend(&mut self, graph: &Graph, id: NodeId) -> bool {
        let mut operands: Vec<NodeId> = self.operands.iter().copied().filter(|&operand| operand != id).collect();
        for &input in &graph.nodes[id].inputs {
            if get_literal_bytes(graph, input).is_none() && !operands.contains(&input) {
                operands.push(input);
            }
        }
        let is_within_limits = operands.len() <= MAX_GROUP_OPERANDS && self.nodes.len() < MAX_GROUP_NODES;
        if is_within_limits {
            self.operands = operands;
            self.nodes.insert(0, id);
        }
        is_within_limits
    }

    /// Makes the group, whose root is `root`, the epilogue of the kernel `producer`. Returns false and changes nothing
    /// if an epilogue cannot read the group's other operands.
    fn try_attach_as_epilogue(&mut self, graph: &Graph, producer: NodeId, root: NodeId) -> bool {
        let output = &graph.nodes[root].ty;
        let other_operands: Vec<NodeId> = self.operands.iter().copied().filter(|&id| id != producer).collect();
        let is_supported = output.dtype == DType::F32
            && other_operands.len() <= MAX_EPILOGUE_OPERANDS
            && other_operands.len() + graph.nodes[producer].inputs.len() <= MAX_STEP_OPERANDS
            && other_operands.iter().all(|&id| is_valid_epilogue_operand(&graph.nodes[id].ty, output));
        if is_supported {
            self.operands = [vec![producer], other_operands].concat();
            self.producer = Some(producer);
        }
        is_supported
    }

    /// Compiles the nodes to one program whose inputs are `operands`.
    pub fn build_program(&self, graph: &Graph) -> Program {
        let attach_dtype = |instruction, id: NodeId| (instruction, graph.nodes[id].ty.dtype);
        let operands = self.operands.iter().enumerate();
        let mut instructions: Vec<_> =
            operands.map(|(index, &id)| attach_dtype(Instruction::Input(index), id)).collect();
        let mut instruction_nodes = self.operands.clone();
        for &id in &self.nodes {
            let node = &graph.nodes[id];
            let mut arguments = Vec::new();
            for &input in &node.inputs {
                if let Some(bytes) = get_literal_bytes(graph, input).filter(|_| !instruction_nodes.contains(&input)) {
                    instructions.push(attach_dtype(Instruction::Literal(bytes), input));
                    instruction_nodes.push(input);
                }
                arguments.extend(instruction_nodes.iter().position(|&candidate| candidate == input));
            }
            let Op::Scalar(op) = node.op else { unreachable!("a fusion group contains only elementwise nodes") };
            instructions.push(attach_dtype(Instruction::Apply(op, arguments), id));
            instruction_nodes.push(id);
        }
        Program { instructions }
    }
}

/// Returns the decision for each node. It visits the nodes in reverse topological order, so every consumer has a
/// decision before its producer. If `fuses_nodes` is false, each group has one node. If `folds_constants` is true, each
/// constant node becomes a weight.
pub(super) fn decide_fusion(graph: &Graph, fuses_nodes: bool, folds_constants: bool) -> Vec<FusionDecision> {
    let mut consumers = vec![Consumers::None; graph.nodes.len()];
    for port in &graph.outputs {
        consumers[port.node] = Consumers::Materialized;
    }
    let mut decisions: Vec<FusionDecision> = graph.nodes.iter().map(|_| FusionDecision::Unused).collect();
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        if consumers[id] == Consumers::None && !matches!(node.op, Op::WriteState | Op::Kernel(Kernel::ReadSizes(_))) {
            continue;
        }
        if folds_constants && graph.is_constant[id] && !node.op.is_view() {
            decisions[id] = FusionDecision::Standalone;
            continue;
        }
        let is_elementwise = matches!(node.op, Op::Scalar(_));
        let mut joined_root = None;
        if let Consumers::SingleGroup(root) = consumers[id]
            && fuses_nodes
            && graph.nodes[root].ty.shape == node.ty.shape
            && let FusionDecision::GroupRoot(group) = &mut decisions[root]
        {
            let has_joined = match &node.op {
                // A new node could bring operands that an epilogue cannot read.
                _ if group.producer.is_some() => false,
                Op::Scalar(_) => group.try_prepend(graph, id),
                Op::Kernel(kernel) => kernel.supports_epilogue() && group.try_attach_as_epilogue(graph, id, root),
                _ => false,
            };
            joined_root = has_joined.then_some(root);
        }
        decisions[id] = match joined_root {
            Some(_) => FusionDecision::Fused,
            None if is_elementwise => {
                let mut group = FusionGroup::default();
                group.try_prepend(graph, id);
                FusionDecision::GroupRoot(group)
            }
            None => FusionDecision::Standalone,
        };
        let consumer =
            if is_elementwise { Consumers::SingleGroup(joined_root.unwrap_or(id)) } else { Consumers::Materialized };
        for &input in node.inputs.iter().filter(|&&input| !is_elementwise || get_literal_bytes(graph, input).is_none())
        {
            let is_only_consumer = [Consumers::None, consumer].contains(&consumers[input]);
            consumers[input] = if is_only_consumer { consumer } else { Consumers::Materialized };
        }
    }
    decisions
}
