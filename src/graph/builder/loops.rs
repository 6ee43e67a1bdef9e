//! Loops. A body whose shapes are the same in every iteration is built once on placeholders and extracted as a
//! subgraph, so that the iteration count can change between runs. Any other body is unrolled.

use std::collections::{BTreeMap, BTreeSet};

use super::state::{Builder, BuilderState, LoopScope, Value};
use crate::graph::fake::FakeTensor;
use crate::graph::guard::SymbolSource;
use crate::graph::ir::{Data, Graph, Kernel, Loop, LoopBody, Node, NodeId, Op, Port, StoredRange};
use crate::graph::sym::SymInt;
use crate::sorting::collect_set;
use crate::source::Limits;
use crate::tensor::DType;
use crate::{Result, Status, ensure};

/// The results of one iteration of a loop body.
pub struct Iteration<'g> {
    /// The state for the next iteration.
    pub state: Vec<Value<'g>>,
    /// The values to stack over all iterations.
    pub outputs: Vec<Value<'g>>,
    /// A bool that ends the loop when it is false.
    pub condition: Option<Value<'g>>,
}

/// Builds one iteration from the int64 iteration index and the state. It may capture outer values, and may be called
/// more than once.
pub type BuildIteration<'a, 'g> = &'a mut dyn FnMut(Value<'g>, &[Value<'g>]) -> Result<Iteration<'g>>;
/// The final state, and each output stacked along a new first axis.
pub type LoopResults<'g> = (Vec<Value<'g>>, Vec<Value<'g>>);

/// The operation of a body parameter, and of a node that was removed from the outer graph.
const PLACEHOLDER: Op = Op::Input(usize::MAX);

/// A loop body as a subgraph, with the outer nodes and symbols that it uses.
struct ExtractedGraph {
    graph: Graph,
    captured_nodes: Vec<NodeId>,
    captured_symbols: Vec<SymInt>,
}

/// A loop body with the operands and output types of its calls.
struct ExtractedLoop<'g> {
    body: Loop,
    captured_values: Vec<Value<'g>>,
    captured_symbols: Vec<SymInt>,
    output_types: Vec<FakeTensor>,
}

impl BuilderState {
    /// Returns the ID of the first symbol that the body reads from a tensor. It and all later symbols may differ
    /// between iterations.
    fn find_first_variant_symbol(&self, scope: LoopScope) -> usize {
        let symbols = &self.graph.symbols;
        let is_read = |id: &usize| matches!(symbols[*id], SymbolSource::Read(_));
        (scope.first_symbol..symbols.len()).find(is_read).unwrap_or(symbols.len())
    }

    /// Returns the nodes whose values may differ between iterations.
    pub(super) fn find_loop_variant_nodes(&self, scope: LoopScope) -> BTreeSet<NodeId> {
        let first_variant_symbol = Some(self.find_first_variant_symbol(scope));
        let mut variant_nodes = BTreeSet::new();
        for (id, node) in self.graph.nodes.iter().enumerate().skip(scope.first_node) {
            if !node.op.is_pure()
                || node.inputs.iter().any(|input| variant_nodes.contains(input))
                || node.ty.shape.iter().chain(&node.params).any(|size| size.max_symbol_id() >= first_variant_symbol)
            {
                variant_nodes.insert(id);
            }
        }
        variant_nodes
    }

    /// Removes the body's size reads from the outer graph, with every cache entry and guard that depends on them.
    fn close_loop_scope(&mut self, scope: LoopScope) {
        self.loop_scopes.pop();
        let first_variant_symbol = Some(self.find_first_variant_symbol(scope));
        if first_variant_symbol == Some(self.graph.symbols.len()) {
            return;
        }
        // An operation on outer values may have been folded to symbols that the body read from those values.
        let variant_nodes = self.find_loop_variant_nodes(scope);
        let is_invariant = |size: &SymInt| size.max_symbol_id() < first_variant_symbol;
        self.node_cache.retain(|_, id| !variant_nodes.contains(id));
        self.guarded_conditions.retain(is_invariant);
        self.graph.guards.retain(|guard| is_invariant(&guard.condition));
        self.read_sizes.retain(|_, sizes| sizes.iter().all(is_invariant));
        for node in &mut self.graph.nodes[scope.first_node..] {
            if matches!(node.op, Op::Kernel(Kernel::ReadSizes(_))) {
                node.op = PLACEHOLDER;
            }
        }
    }

    /// Extracts the subgraph that computes `results` from the first `parameter_count` nodes of `scope` and from outer
    /// values. A view of an outer value is copied into the subgraph, so that it is not materialized.
    fn extract_body(&self, scope: LoopScope, parameter_count: usize, results: &[NodeId]) -> ExtractedGraph {
        let outer = &self.graph;
        let variant_nodes = self.find_loop_variant_nodes(scope);
        let parameters = scope.first_node..scope.first_node + parameter_count;
        let belongs_to_body = |id: NodeId| {
            let op = &outer.nodes[id].op;
            variant_nodes.contains(&id) || op.is_view() || matches!(op, Op::Constant(Data::Inline(_)))
        };
        let reads_sizes = |id: &&NodeId| matches!(outer.nodes[**id].op, Op::Kernel(Kernel::ReadSizes(_)));
        let mut pending: Vec<NodeId> =
            results.iter().chain(variant_nodes.iter().filter(reads_sizes)).copied().collect();
        let mut members = collect_set(parameters.clone());
        while let Some(id) = pending.pop() {
            if members.insert(id) && belongs_to_body(id) {
                pending.extend(&outer.nodes[id].inputs);
            }
        }
        let members: Vec<NodeId> = members.into_iter().collect();
        let remap_id = |id: &NodeId| members.partition_point(|member| member < id);
        let create_port = |id: &NodeId| Port { name: String::new(), node: remap_id(id) };
        let mut body = Graph { outputs: results.iter().map(create_port).collect(), ..Graph::default() };
        body.inputs.extend(parameters.map(|id| create_port(&id)));
        let mut captured_nodes = Vec::new();
        for id in &members {
            let node = &outer.nodes[*id];
            let create_leaf = |op: Op| Node { op, inputs: Vec::new(), params: Vec::new(), ty: node.ty.clone() };
            let capture_index = captured_nodes.len();
            let copy = if belongs_to_body(*id) {
                Node { inputs: node.inputs.iter().map(remap_id).collect(), ..node.clone() }
            } else if let Some(length) = node.ty.static_byte_size().filter(|_| outer.is_constant[*id]) {
                captured_nodes.push(*id);
                create_leaf(Op::Constant(Data::Stored(StoredRange { file: capture_index as u32, offset: 0, length })))
            } else {
                captured_nodes.push(*id);
                body.inputs.push(create_port(id));
                // The arena does not reuse an output's memory, so the capture is copied in once, not in each iteration.
                body.outputs.push(create_port(id));
                create_leaf(Op::Input(capture_index))
            };
            body.is_constant.push(body.is_foldable(&copy));
            body.origins.push(outer.origins[*id].clone());
            body.nodes.push(copy);
        }
        let captured_symbols = self.copy_body_symbols(scope, &mut body);
        ExtractedGraph { graph: body, captured_nodes, captured_symbols }
    }

    /// Copies the loop-variant symbols and their guards to `body`, with unchanged IDs. Returns the outer symbols that
    /// `body` uses, which become its run parameters in that order.
    fn copy_body_symbols(&self, scope: LoopScope, body: &mut Graph) -> Vec<SymInt> {
        let first_variant_symbol = self.find_first_variant_symbol(scope);
        let variant_guards =
            self.graph.guards.iter().filter(|guard| guard.condition.max_symbol_id() >= Some(first_variant_symbol));
        body.guards = variant_guards.cloned().collect();
        body.symbols = vec![SymbolSource::Derived(0.into()); first_variant_symbol];
        body.symbols.extend_from_slice(&self.graph.symbols[first_variant_symbol..]);
        let derived_sizes = body
            .symbols
            .iter()
            .filter_map(|source| if let SymbolSource::Derived(size) = source { Some(size) } else { None });
        let guard_sizes = body.guards.iter().flat_map(|guard| guard.message_arguments.iter().chain([&guard.condition]));
        let node_sizes = body.nodes.iter().flat_map(|node| node.ty.shape.iter().chain(&node.params));
        let mut used_symbols = BTreeMap::new();
        node_sizes.chain(derived_sizes).chain(guard_sizes).for_each(|size| size.collect_symbols(&mut used_symbols));
        used_symbols.retain(|&id, _| id < first_variant_symbol);
        used_symbols.keys().enumerate().for_each(|(index, &id)| body.symbols[id] = SymbolSource::RunParameter(index));
        used_symbols.into_values().collect()
    }
}

impl Builder {
    /// Runs `body` exactly `count` times. `body` receives the int64 iteration index and the state, and returns the next
    /// state, which is reshaped to the shapes of `state`, and the outputs to stack.
    #[allow(clippy::type_complexity, reason = "the closure's signature is the documentation")]
    pub fn scan<'g>(
        &'g self,
        count: &SymInt,
        state: &[Value<'g>],
        body: &mut dyn FnMut(Value<'g>, &[Value<'g>]) -> Result<LoopResults<'g>>,
    ) -> Result<LoopResults<'g>> {
        self.while_loop(count, state, &mut |index, state| {
            let (next_state, outputs) = body(index, state)?;
            let reshaped = next_state.iter().zip(state).map(|(next, previous)| next.reshape(&previous.shape()));
            Ok(Iteration { state: reshaped.collect::<Result<_>>()?, outputs, condition: None })
        })
    }

    /// Runs `body` until its condition is false, but at most `max_count` times.
    pub fn while_loop<'g>(
        &'g self,
        max_count: &SymInt,
        state: &[Value<'g>],
        body: BuildIteration<'_, 'g>,
    ) -> Result<LoopResults<'g>> {
        let has_iterations = SymInt::from(0).less(max_count);
        let can_speculate = !self.exact_zeros && has_iterations.as_constant().is_none();
        if !can_speculate && !self.is_in_loop() && self.specialize_size(&has_iterations)? == 0 {
            return self.skip_loop(state, body);
        }
        let (scope, first_guard) = self.open_loop_scope();
        let extracted = self.build_loop_body(scope, state, body);
        self.state.borrow_mut().close_loop_scope(scope);
        match extracted {
            Ok(extracted) => {
                if can_speculate && !self.is_in_loop() {
                    // The body's invariant guards are checked even if it never runs. Such a run needs `skip_loop`.
                    for guard in self.remove_guards_from(first_guard) {
                        self.speculate(guard.condition.maximum(&has_iterations))?;
                        self.push_guard(guard);
                    }
                }
                self.call_loop(max_count, state, &extracted)
            }
            Err(error) if self.needs_specialization() || error.status == Status::ResourceExhausted => Err(error),
            Err(_) => {
                self.remove_guards_from(first_guard);
                self.unroll_loop(max_count, state, body)
            }
        }
    }

    /// Opens a scope that starts at the next node. Returns it, and the index of the next guard.
    fn open_loop_scope(&self) -> (LoopScope, usize) {
        let BuilderState { graph, loop_scopes, .. } = &mut *self.state.borrow_mut();
        let scope = LoopScope { first_node: graph.nodes.len(), first_symbol: graph.symbols.len() };
        loop_scopes.push(scope);
        (scope, graph.guards.len())
    }

    fn add_placeholder(&self, ty: FakeTensor) -> Result<Value<'_>> {
        self.push_node(Node { op: PLACEHOLDER, inputs: Vec::new(), params: Vec::new(), ty })
    }

    /// Returns the results of a loop without iterations. Its body may be invalid for its operands, so it is built only to
    /// find the types of its outputs, and leaves no guard. A size that an iteration would compute is 0.
    fn skip_loop<'g>(&'g self, state: &[Value<'g>], body: BuildIteration<'_, 'g>) -> Result<LoopResults<'g>> {
        let (scope, first_guard) = self.open_loop_scope();
        let iteration = self.add_placeholder(FakeTensor::new(DType::I64, [])).and_then(|index| body(index, state));
        self.state.borrow_mut().close_loop_scope(scope);
        self.remove_guards_from(first_guard);
        let first_variant_symbol = Some(self.state.borrow().find_first_variant_symbol(scope));
        let mut outputs = Vec::new();
        for output in iteration?.outputs {
            let mut shape = vec![SymInt::from(0)];
            for dim in output.shape().iter() {
                shape.push(if dim.max_symbol_id() < first_variant_symbol { dim.maximum(0) } else { 0.into() });
            }
            outputs.push(self.full(&shape, 0, output.dtype())?);
        }
        Ok((state.to_vec(), outputs))
    }

    /// Like [`Self::while_loop`], but builds `body` once for each iteration.
    pub fn unroll_loop<'g>(
        &'g self,
        max_count: &SymInt,
        state: &[Value<'g>],
        body: BuildIteration<'_, 'g>,
    ) -> Result<LoopResults<'g>> {
        let mut state = state.to_vec();
        let mut outputs_by_iteration = Vec::new();
        for index in 0..self.specialize_size(max_count)? {
            Limits::check(index as u64 + 1, "iterations whose shapes change", self.limits.unrolled, "unrolled")?;
            let iteration = body(self.full(&[], index, DType::I64)?, &state)?;
            state = iteration.state;
            outputs_by_iteration.push(iteration.outputs);
            if iteration.condition.map(|condition| condition.specialize_int()).transpose()? == Some(0) {
                break;
            }
        }
        let Some(first_outputs) = outputs_by_iteration.first() else { return self.skip_loop(&state, body) };
        let stack_output = |index: usize| {
            self.stack(&outputs_by_iteration.iter().map(|outputs| outputs[index]).collect::<Vec<_>>(), 0)
        };
        Ok((state, (0..first_outputs.len()).map(stack_output).collect::<Result<_>>()?))
    }

    /// Builds `body` once on placeholders. Returns an error if its shapes change between iterations.
    fn build_loop_body<'g>(
        &'g self,
        scope: LoopScope,
        state: &[Value<'g>],
        body: BuildIteration<'_, 'g>,
    ) -> Result<ExtractedLoop<'g>> {
        let parameter_types = std::iter::once(FakeTensor::new(DType::I64, [])).chain(state.iter().map(Value::ty));
        let parameters: Vec<Value<'g>> = parameter_types.map(|ty| self.add_placeholder(ty)).collect::<Result<_>>()?;
        let iteration = body(parameters[0], &parameters[1..])?;
        let condition = iteration.condition.filter(|condition| condition.as_literal() != Some(1.0));
        let condition = condition.map(|condition| condition.reshape(&[])?.cast(DType::Bool)).transpose()?;
        let first_variant_symbol = Some(self.state.borrow().find_first_variant_symbol(scope));
        let has_invariant_shape =
            |output: &Value<'_>| output.shape().iter().all(|dim| dim.max_symbol_id() < first_variant_symbol);
        let preserves_shapes = iteration.state.iter().map(Value::ty).eq(state.iter().map(Value::ty))
            && iteration.outputs.iter().all(has_invariant_shape);
        ensure!(preserves_shapes, Unsupported, "the loop's shapes change between iterations");
        let results: Vec<NodeId> =
            iteration.state.iter().chain(&iteration.outputs).chain(&condition).map(Value::node_id).collect();
        let ExtractedGraph { graph, captured_nodes, captured_symbols } =
            self.state.borrow().extract_body(scope, parameters.len(), &results);
        let body = LoopBody {
            graph,
            state_count: state.len(),
            stacked_output_count: iteration.outputs.len(),
            has_condition: condition.is_some(),
            max_iterations: self.limits.iterations,
        };
        Ok(ExtractedLoop {
            body: body.into(),
            captured_values: captured_nodes.into_iter().map(|id| self.get_value(id)).collect(),
            captured_symbols,
            output_types: iteration.outputs.iter().map(Value::ty).collect(),
        })
    }

    fn call_loop<'g>(
        &'g self,
        max_count: &SymInt,
        state: &[Value<'g>],
        extracted: &ExtractedLoop<'g>,
    ) -> Result<LoopResults<'g>> {
        let mut count = max_count.maximum(0);
        if !extracted.output_types.is_empty() {
            if extracted.body.has_condition {
                // The length of the stacked outputs is unknown until the loop ends, so a first call only counts.
                count = self.add_loop_kernel(&count, state, extracted, false)?[0].read_dim_size()?;
            }
            let message = "expected at most 2147483647 iterations of a loop that stacks outputs, got {}";
            self.require(count.less_or_equal(SymInt::MAX_DIM), message, &[&count])?;
        }
        let results = self.add_loop_kernel(&count, state, extracted, true)?;
        Ok((results[1..=state.len()].to_vec(), results[1 + state.len()..].to_vec()))
    }

    /// Adds a [`Kernel::Loop`] and splits its output bytes into the iteration count, the final state and, if
    /// `stacks_outputs` is true, the stacked outputs.
    fn add_loop_kernel<'g>(
        &'g self,
        count: &SymInt,
        state: &[Value<'g>],
        extracted: &ExtractedLoop<'g>,
        stacks_outputs: bool,
    ) -> Result<Vec<Value<'g>>> {
        let mut result_types = vec![FakeTensor::new(DType::I64, [])];
        result_types.extend(state.iter().map(Value::ty));
        if stacks_outputs {
            let prepend_count =
                |ty: &FakeTensor| FakeTensor::new(ty.dtype, [std::slice::from_ref(count), &ty.shape].concat());
            result_types.extend(extracted.output_types.iter().map(prepend_count));
        }
        let total_bytes = result_types.iter().fold(SymInt::from(0), |total, ty| total + ty.byte_size());
        let params = [&[count.clone(), i64::from(stacks_outputs).into()], &extracted.captured_symbols[..]].concat();
        let inputs = [state, &extracted.captured_values].concat();
        let packed =
            self.add_kernel(Kernel::Loop(extracted.body.clone()), &inputs, params, DType::U8, [total_bytes])?;
        let mut offset = SymInt::from(0);
        let unpack_result = |ty: &FakeTensor| {
            let bytes = packed.slice(0, &offset, &1.into(), &ty.byte_size());
            offset = &offset + ty.byte_size();
            bytes?.bitcast(ty.dtype, &ty.shape)
        };
        result_types.iter().map(unpack_result).collect()
    }
}
