//! Lowers a graph's nodes to steps. A view becomes strides, and is copied only if a kernel requires contiguous data.

use super::fuse::{FusionDecision, FusionGroup, decide_fusion};
use super::{Buffer, Plan, PlanOptions, Role, Step, View};
use crate::graph::{FakeTensor, Graph, Kernel, NodeId, Op, SymInt};

pub(super) struct Lowering<'a> {
    pub graph: &'a Graph,
    options: PlanOptions,
    pub plan: Plan,
    /// The location of each node's result, once the node has been lowered.
    pub views: Vec<Option<View>>,
}

pub(super) fn lower(graph: &Graph, options: PlanOptions) -> Plan {
    let plan = Plan { symbols: graph.symbols.clone(), guards: graph.guards.clone(), ..Plan::default() };
    let mut lowering = Lowering { graph, options, plan, views: vec![None; graph.nodes.len()] };
    for port in &graph.inputs {
        let ty = &graph.nodes[port.node].ty;
        lowering.plan.inputs.push((port.name.clone(), ty.clone()));
        lowering.views[port.node] = Some(lowering.allocate_buffer(ty, Role::Input));
    }
    let decisions = decide_fusion(graph, options.fuse, options.fold);
    if !graph.cached_inputs.is_empty() {
        lowering.lower_cached_inputs(&find_input_consumers(graph, &decisions));
    }
    for (id, decision) in decisions.iter().enumerate() {
        let view = match decision {
            FusionDecision::Unused | FusionDecision::Fused => continue,
            FusionDecision::Standalone => lowering.lower_node(id),
            FusionDecision::GroupRoot(group) => Some(lowering.lower_group(id, group)),
        };
        lowering.views[id] = view;
    }
    for (index, port) in graph.outputs.iter().enumerate() {
        let view = lowering.lower_cached_output(index).unwrap_or_else(|| lowering.lower_output(port.node));
        lowering.plan.outputs.push((port.name.clone(), view));
    }
    lowering.finish()
}

/// Returns the live consumers of each input, with one entry per use. An input that is also an output consumes itself.
fn find_input_consumers(graph: &Graph, decisions: &[FusionDecision]) -> Vec<Vec<NodeId>> {
    let mut consumers = vec![Vec::new(); graph.inputs.len()];
    let live_nodes = graph.nodes.iter().enumerate().filter(|&(id, _)| !matches!(decisions[id], FusionDecision::Unused));
    let edges = live_nodes.flat_map(|(id, node)| node.inputs.iter().map(move |&input| (id, input)));
    for (consumer, producer) in edges.chain(graph.outputs.iter().map(|port| (port.node, port.node))) {
        if let Op::Input(index) = graph.nodes[producer].op {
            consumers[index].push(consumer);
        }
    }
    consumers
}

impl Lowering<'_> {
    /// Adds a buffer with an empty live range, which `finish` extends over the steps that use it.
    pub(super) fn allocate_buffer(&mut self, ty: &FakeTensor, role: Role) -> View {
        let start = if matches!(role, Role::Temporary | Role::State) { usize::MAX } else { 0 };
        self.plan.buffers.push(Buffer { ty: ty.clone(), role, live_range: start..0 });
        View::dense(self.plan.buffers.len() - 1, ty)
    }

    fn allocate_temporary(&mut self, id: NodeId) -> View {
        self.allocate_buffer(&self.graph.nodes[id].ty, Role::Temporary)
    }

    fn allocate_weight(&mut self, id: NodeId) -> View {
        self.allocate_buffer(&self.graph.nodes[id].ty, Role::Weight(self.graph.extract_ancestor_subgraph(id)))
    }

    fn is_folded(&self, id: NodeId) -> bool {
        self.options.fold && self.graph.is_constant[id]
    }

    /// Appends a step that is attributed to the model nodes of node `id`.
    pub(super) fn push_step(
        &mut self,
        id: NodeId,
        kernel: Kernel,
        inputs: Vec<View>,
        output: Option<&View>,
    ) -> &mut Step {
        self.plan.steps.push_mut(Step {
            kernel,
            inputs,
            outputs: output.into_iter().cloned().collect(),
            params: Vec::new(),
            epilogue: None,
            extras: Vec::new(),
            origins: self.graph.origins[id].clone(),
        })
    }

    pub(super) fn get_view(&self, id: NodeId) -> View {
        self.views[id].clone().expect("a node is lowered before its consumers")
    }

    /// Returns a contiguous view of node `id`. If that requires a copy, later consumers use the copy too.
    fn make_contiguous(&mut self, id: NodeId) -> View {
        let view = self.get_view(id);
        if view.is_dense() {
            return view;
        }
        let contiguous = if self.is_folded(id) { self.allocate_weight(id) } else { self.copy_to_temporary(id) };
        self.views[id] = Some(contiguous.clone());
        contiguous
    }

    fn copy_to_temporary(&mut self, id: NodeId) -> View {
        let output = self.allocate_temporary(id);
        self.push_step(id, Kernel::Copy, vec![self.get_view(id)], Some(&output));
        output
    }

    /// Returns a contiguous view of node `id` outside the state buffers, which only the plan's steps may access.
    fn lower_output(&mut self, id: NodeId) -> View {
        let view = self.make_contiguous(id);
        if self.plan.is_state(view.buffer) { self.copy_to_temporary(id) } else { view }
    }

    fn broadcast_inputs(&self, inputs: &[NodeId], shape: &[SymInt]) -> Vec<View> {
        inputs.iter().map(|&input| self.get_view(input).broadcast(shape)).collect()
    }

    /// Returns the view of the node's result, or `None` if it has no result.
    fn lower_node(&mut self, id: NodeId) -> Option<View> {
        let node = &self.graph.nodes[id];
        let shape = &node.ty.shape;
        if self.is_folded(id) && !node.op.is_view() {
            return Some(self.allocate_weight(id));
        }
        Some(match &node.op {
            Op::Input(_) => self.get_view(id),
            Op::Constant(_) => self.allocate_weight(id),
            Op::Reshape => match self.get_view(node.inputs[0]).reshape(shape) {
                Some(view) => view,
                None => self
                    .make_contiguous(node.inputs[0])
                    .reshape(shape)
                    .expect("a contiguous view can be reshaped to any shape"),
            },
            Op::Permute(order) => self.get_view(node.inputs[0]).permute(order),
            Op::Slice(axis) => {
                self.get_view(node.inputs[0]).slice(*axis, &node.params[0], &node.params[1], &shape[*axis])
            }
            Op::Expand => self.get_view(node.inputs[0]).broadcast(shape),
            Op::Bitcast => {
                let mut source = self.make_contiguous(node.inputs[0]);
                if !source.offset.equals_constant(0) {
                    source = self.copy_to_temporary(node.inputs[0]);
                }
                View::dense(source.buffer, &node.ty)
            }
            Op::Concat(axis) => {
                // When appending to a state buffer, the first input is already in place.
                let state = self.allocate_append_target(id);
                let skipped_count = usize::from(state.is_some());
                let output = state.unwrap_or_else(|| self.allocate_temporary(id));
                let mut start =
                    if skipped_count > 0 { self.get_view(node.inputs[0]).shape[*axis].clone() } else { 0.into() };
                for &input in &node.inputs[skipped_count..] {
                    let source = self.get_view(input);
                    let count = source.shape[*axis].clone();
                    self.push_step(
                        id,
                        Kernel::Copy,
                        vec![source],
                        Some(&output.slice(*axis, &start, &1.into(), &count)),
                    );
                    start = start + count;
                }
                output
            }
            Op::Gather(indexing) => {
                let table = self.get_view(node.inputs[0]).to_index_table(indexing, shape);
                let inputs = [vec![table], self.broadcast_inputs(&node.inputs[1..], shape)].concat();
                let output = self.allocate_temporary(id);
                self.push_step(id, Kernel::Gather, inputs, Some(&output));
                output
            }
            Op::Scatter(indexing, reduction) => {
                let output = self.allocate_temporary(id);
                self.push_step(id, Kernel::Copy, vec![self.get_view(node.inputs[0])], Some(&output));
                let updates_shape = &self.graph.nodes[node.inputs[1]].ty.shape;
                let inputs = self.broadcast_inputs(&node.inputs[1..], updates_shape);
                self.push_step(
                    id,
                    Kernel::Scatter(*reduction),
                    inputs,
                    Some(&output.to_index_table(indexing, updates_shape)),
                );
                output
            }
            Op::WriteState => {
                let rows = self.get_view(node.inputs[0]);
                let state = match node.inputs.get(1) {
                    Some(&state) => self.get_view(state),
                    None => self.allocate_buffer(&node.ty, Role::State),
                };
                let target = state.slice(0, &node.params[0], &1.into(), &rows.shape[0]);
                self.push_step(id, Kernel::Copy, vec![rows], Some(&target));
                state
            }
            Op::Kernel(Kernel::ReadSizes(_)) => {
                self.lower_kernel(id, None);
                return None;
            }
            Op::Kernel(Kernel::AppendKv(..)) => {
                let cache = self.allocate_buffer(&node.ty, Role::State);
                self.lower_kernel(id, Some(&cache));
                cache
            }
            Op::Kernel(_) => {
                let output = self.allocate_temporary(id);
                self.lower_kernel(id, Some(&output));
                output
            }
            Op::Scalar(_) => unreachable!("an elementwise node always belongs to a fusion group"),
        })
    }

    fn lower_kernel(&mut self, id: NodeId, output: Option<&View>) -> &mut Step {
        let node = &self.graph.nodes[id];
        let Op::Kernel(kernel) = &node.op else { unreachable!("the node must be a kernel call") };
        let lower_operand = |(index, &input): (usize, &NodeId)| {
            let view = self.get_view(input);
            let needs_dense_rows = matches!(kernel, Kernel::AppendKv(..) | Kernel::CachedAttention(_));
            let needs_dense_last_axis = matches!(kernel, Kernel::CausalConv(_) | Kernel::DeltaRule(_));
            let is_supported = kernel.supports_strided_operand(index)
                && (!needs_dense_last_axis || view.strides.last().is_some_and(|stride| stride.equals_constant(1)))
                && (!needs_dense_rows || view.slice(0, &0.into(), &1.into(), &1.into()).is_dense());
            if is_supported { view } else { self.make_contiguous(input) }
        };
        let inputs = node.inputs.iter().enumerate().map(lower_operand).collect();
        let step = self.push_step(id, kernel.clone(), inputs, output);
        step.params = node.params.clone();
        step
    }

    fn lower_group(&mut self, root: NodeId, group: &FusionGroup) -> View {
        let graph = self.graph;
        let shape = &graph.nodes[root].ty.shape;
        let program = group.build_program(graph);
        let output = self.allocate_temporary(root);
        let step = if let Some(producer) = group.producer {
            let operands = group.operands[1..].iter().map(|&id| self.lower_epilogue_operand(id, shape)).collect();
            let step = self.lower_kernel(producer, Some(&output));
            step.epilogue = Some(program);
            step.extras = operands;
            step
        } else {
            let inputs = self.broadcast_inputs(&group.operands, shape);
            self.push_step(group.nodes[0], Kernel::Elementwise(program), inputs, Some(&output))
        };
        for origin in group.nodes.iter().flat_map(|&id| &graph.origins[id]) {
            if !step.origins.contains(origin) {
                step.origins.push(origin.clone());
            }
        }
        output
    }

    /// Returns node `id` as a `[row_count, column_count]` view that is broadcast over an output of `shape`.
    fn lower_epilogue_operand(&mut self, id: NodeId, shape: &[SymInt]) -> View {
        let (column_count, outer_dims) =
            shape.split_last().expect("a kernel with an epilogue has an output of rank 1 or more");
        let ty = &self.graph.nodes[id].ty;
        let strides = match ty.static_numel() {
            Some(1) => vec![0.into(), 0.into()],
            _ if ty.shape.iter().rev().skip(1).all(|dim| dim.equals_constant(1)) => vec![0.into(), 1.into()],
            _ => vec![column_count.clone(), 1.into()],
        };
        View { shape: vec![SymInt::product(outer_dims), column_count.clone()], strides, ..self.make_contiguous(id) }
    }

    /// Computes the segments and the live range of each buffer.
    fn finish(mut self) -> Plan {
        let Plan { steps, buffers, segments, outputs, .. } = &mut self.plan;
        let mut segment_start = 0;
        for (index, step) in steps.iter().enumerate() {
            for view in step.reads().chain(&step.outputs) {
                let live_range = &mut buffers[view.buffer].live_range;
                *live_range = live_range.start.min(index)..index + 1;
            }
            if matches!(step.kernel, Kernel::ReadSizes(_)) {
                segments.push(segment_start..index + 1);
                segment_start = index + 1;
            }
        }
        segments.push(segment_start..steps.len());
        for (_, view) in outputs {
            buffers[view.buffer].live_range.end = steps.len() + 1;
        }
        self.plan
    }
}
