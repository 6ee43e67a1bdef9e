//! Adds nodes to a graph: its inputs, constants and outputs, and the path that every primitive takes.

use std::cell::RefCell;
use std::sync::Arc;

use super::state::{Builder, BuilderState, EvaluateFn, Value};
use super::value::IntoValue;
use crate::graph::fake::{FakeTensor, MAX_RANK, Shape};
use crate::graph::host_kernel::{HostKernel, HostTensor};
use crate::graph::ir::{Data, Graph, Kernel, Node, NodeId, Op, Port};
use crate::graph::sym::SymInt;
use crate::source::Limits;
use crate::tensor::DType;
use crate::{Result, bail, ensure};

/// A graph may have `BASE_PRIMITIVE_COUNT + PRIMITIVES_PER_NODE * limits.nodes` primitives.
const BASE_PRIMITIVE_COUNT: u64 = 4096;
const PRIMITIVES_PER_NODE: u64 = 2;
/// Requests have a limit of the same form. A request for an existing primitive adds no node, so without it a short
/// unrolled loop could make requests forever.
const BASE_REQUEST_COUNT: u64 = 1 << 16;
const REQUESTS_PER_NODE: u64 = 16;

impl Builder {
    /// Creates an empty graph. `specialization_key` holds the results of the earlier specialization probes, in order;
    /// see [`Value::specialize_bytes`]. If `optimize` is false, no pattern is replaced with a fused kernel.
    pub fn new(
        evaluate: EvaluateFn,
        optimize: bool,
        specialization_key: impl IntoIterator<Item = Arc<[u8]>>,
    ) -> Builder {
        let specialization_key = specialization_key.into_iter().collect();
        let state = RefCell::new(BuilderState { specialization_key, ..BuilderState::default() });
        Builder { evaluate, optimize, limits: Limits::default(), exact_zeros: false, state }
    }

    /// Continues a finished graph, to which more inputs, nodes and outputs can then be added.
    pub fn resume(graph: Graph, evaluate: EvaluateFn) -> Builder {
        let builder = Builder::new(evaluate, true, []);
        builder.state.borrow_mut().graph = graph;
        builder
    }

    /// Returns the input with this index.
    pub fn get_input(&self, index: usize) -> Value<'_> {
        self.get_value(self.state.borrow().graph.inputs[index].node)
    }

    /// Returns the output with this index.
    pub fn get_output(&self, index: usize) -> Value<'_> {
        self.get_value(self.state.borrow().graph.outputs[index].node)
    }

    /// Attributes the following nodes and guards to the model node `name`.
    pub fn set_origin(&self, name: &str) {
        self.state.borrow_mut().origin = name.into();
    }

    /// Whether new nodes belong to a loop body.
    pub fn is_in_loop(&self) -> bool {
        !self.state.borrow().loop_scopes.is_empty()
    }

    /// Adds an input. Each symbolic dimension of `ty` must come from [`Self::get_or_add_input_dim`].
    pub fn add_input(&self, name: &str, ty: FakeTensor) -> Result<Value<'_>> {
        let index = self.state.borrow().graph.inputs.len();
        let value = self.add_node(Op::Input(index), &[], Vec::new(), ty)?;
        self.state.borrow_mut().graph.inputs.push(Port { name: name.into(), node: value.id });
        Ok(value)
    }

    /// Marks `value` as the output `name`.
    pub fn add_output(&self, name: &str, value: Value<'_>) {
        self.state.borrow_mut().graph.outputs.push(Port { name: name.into(), node: value.id });
    }

    /// Adds a constant whose packed elements are `data`.
    pub fn add_constant(&self, ty: FakeTensor, data: Data) -> Result<Value<'_>> {
        let byte_count = match &data {
            Data::Inline(bytes) => bytes.len() as u64,
            Data::Stored(range) => range.length,
        };
        ensure!(
            ty.static_byte_size() == Some(byte_count),
            InvalidArgument,
            "expected {} bytes of data for the constant {ty}, got {byte_count}",
            ty.byte_size()
        );
        self.add_node(Op::Constant(data), &[], Vec::new(), ty)
    }

    /// Adds a constant vector. `T` must be the Rust type of `dtype`.
    pub fn add_vector<T: bytemuck::Pod>(&self, dtype: DType, elements: &[T]) -> Result<Value<'_>> {
        let ty = FakeTensor::new(dtype, [SymInt::from(elements.len() as i64)]);
        self.add_constant(ty, Data::Inline(bytemuck::cast_slice(elements).into()))
    }

    /// Adds a tensor of `shape` and `dtype` that is filled with `value`.
    pub fn full<'g>(&'g self, shape: &[SymInt], value: impl IntoValue<'g>, dtype: DType) -> Result<Value<'g>> {
        value.into_value(self, dtype)?.expand(shape)
    }

    /// Adds the int64 vector 0, 1, ..., `count - 1`.
    pub fn iota(&self, count: impl Into<SymInt>) -> Result<Value<'_>> {
        self.add_kernel(Kernel::Iota, &[], Vec::new(), DType::I64, [count.into()])
    }

    /// Adds a tensor of type `ty` that the pure `function` computes on the CPU from `inputs`.
    pub fn add_host_kernel<'g>(
        &'g self,
        inputs: &[Value<'g>],
        ty: FakeTensor,
        function: impl Fn(&[HostTensor<'_>], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Value<'g>> {
        let kernel = HostKernel { run: Arc::new(function), is_pure: true };
        self.add_node(Op::Kernel(Kernel::Host(kernel)), inputs, Vec::new(), ty)
    }

    /// Like [`Self::add_host_kernel`], for a `function` whose result differs between calls. It is never folded or
    /// deduplicated.
    pub fn add_impure_host_kernel<'g>(
        &'g self,
        inputs: &[Value<'g>],
        ty: FakeTensor,
        function: impl Fn(&[HostTensor<'_>], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Value<'g>> {
        let kernel = HostKernel { run: Arc::new(function), is_pure: false };
        self.add_node(Op::Kernel(Kernel::Host(kernel)), inputs, Vec::new(), ty)
    }

    /// Whether building stopped because the graph's structure depends on a value that only a run can compute.
    pub fn needs_specialization(&self) -> bool {
        self.state.borrow().probe_output.is_some()
    }

    /// Returns the graph. If [`Self::needs_specialization`] is true, it is a specialization probe, whose only output is
    /// the required value.
    pub fn finish(self) -> Graph {
        let BuilderState { mut graph, probe_output, .. } = self.state.into_inner();
        if let Some(node) = probe_output {
            graph.outputs = vec![Port { name: String::new(), node }];
        }
        graph.enforce_folding_budget();
        graph
    }

    pub(super) fn add_kernel<'g>(
        &'g self,
        kernel: Kernel,
        inputs: &[Value<'g>],
        params: Vec<SymInt>,
        dtype: DType,
        shape: impl Into<Shape>,
    ) -> Result<Value<'g>> {
        self.add_node(Op::Kernel(kernel), inputs, params, FakeTensor::new(dtype, shape))
    }

    /// Adds a node whose shape rule the caller has checked. Returns that node, or a simpler equivalent.
    pub(super) fn add_node<'g>(
        &'g self,
        op: Op,
        inputs: &[Value<'g>],
        params: Vec<SymInt>,
        ty: FakeTensor,
    ) -> Result<Value<'g>> {
        self.state.borrow_mut().request_count += 1;
        let node_count = self.state.borrow().request_count.saturating_sub(BASE_REQUEST_COUNT) / REQUESTS_PER_NODE;
        Limits::check(node_count, "nodes, estimated from repeated primitives", self.limits.nodes, "nodes")?;
        validate_node(&op, inputs, &ty)?;
        let ty = FakeTensor::new(ty.dtype, ty.shape.iter().map(|dim| self.abbreviate_size(dim)).collect::<Shape>());
        let params = params.iter().map(|param| self.abbreviate_size(param)).collect();
        let node = Node { op, inputs: inputs.iter().map(|input| input.id).collect(), params, ty };
        if let Some(&id) = self.state.borrow().node_cache.get(&node) {
            return Ok(self.get_value(id));
        }
        let mut value = match self.fold_node(&node, inputs)? {
            Some(folded) => folded,
            None => self.push_node(node.clone())?,
        };
        if self.optimize
            && let Some(fused) = value.fuse_pattern()?
        {
            self.inherit_origins(value.id, fused.id);
            value = fused;
        }
        if node.op.is_pure() {
            self.state.borrow_mut().node_cache.insert(node, value.id);
        }
        Ok(value)
    }

    /// Appends `node` without deduplication, folding or fusion.
    pub(super) fn push_node(&self, node: Node) -> Result<Value<'_>> {
        let BuilderState { graph, origin, .. } = &mut *self.state.borrow_mut();
        let node_count = (graph.nodes.len() as u64).saturating_sub(BASE_PRIMITIVE_COUNT) / PRIMITIVES_PER_NODE;
        Limits::check(node_count, "nodes, estimated from primitives", self.limits.nodes, "nodes")?;
        graph.is_constant.push(graph.is_foldable(&node));
        graph.origins.push(vec![origin.clone()]);
        graph.nodes.push(node);
        Ok(self.get_value(graph.nodes.len() - 1))
    }

    pub(super) fn get_value(&self, id: NodeId) -> Value<'_> {
        Value { builder: self, id }
    }

    /// Attributes the kernel that produces `replacement` to the model nodes that computed `original` from its inputs.
    fn inherit_origins(&self, original: NodeId, replacement: NodeId) {
        const MAX_PATTERN_NODES: usize = 16;
        let graph = &mut self.state.borrow_mut().graph;
        let skip_views = |mut id: NodeId| {
            while graph.nodes[id].op.is_view() {
                id = graph.nodes[id].inputs[0];
            }
            id
        };
        let fused = skip_views(replacement);
        let fused_inputs: Vec<NodeId> = graph.nodes[fused].inputs.iter().map(|&input| skip_views(input)).collect();
        let mut replaced = Vec::new();
        let mut pending = vec![original];
        while let Some(id) = pending.pop().map(skip_views).filter(|_| replaced.len() < MAX_PATTERN_NODES) {
            if !graph.is_constant[id] && !fused_inputs.contains(&id) && !replaced.contains(&id) {
                replaced.push(id);
                pending.extend(&graph.nodes[id].inputs);
            }
        }
        replaced.sort_unstable();
        let mut origins: Vec<Arc<str>> = replaced.iter().flat_map(|&id| graph.origins[id].clone()).collect();
        origins.dedup();
        if fused > original {
            graph.origins[fused] = origins;
        }
    }
}

/// Checks the limits that apply to every node: its rank, its static dimensions and its use of sub-byte dtypes.
fn validate_node(op: &Op, inputs: &[Value<'_>], ty: &FakeTensor) -> Result<()> {
    let rank = ty.shape.len();
    ensure!(rank <= MAX_RANK, Unsupported, "expected at most {MAX_RANK} dimensions, got {rank} in {ty}");
    match ty.shape.iter().filter_map(SymInt::as_constant).find(|dim| !(0..=SymInt::MAX_DIM).contains(dim)) {
        Some(..0) => bail!(ShapeMismatch, "expected non-negative dimensions, got {ty}"),
        Some(_) => bail!(LimitExceeded, "{ty} has a dimension over the limit of {}", SymInt::MAX_DIM),
        None => {}
    }
    let supports_sub_byte_inputs = matches!(
        op,
        Op::Reshape | Op::Bitcast | Op::Kernel(Kernel::Convert { .. } | Kernel::Host(_) | Kernel::Loop(_))
    );
    if !supports_sub_byte_inputs && let Some(dtype) = inputs.iter().map(Value::dtype).find(|dtype| dtype.bits() < 8) {
        bail!(Unsupported, "a tensor of {dtype} can only be reshaped or cast; cast it to a dtype of at least 8 bits");
    }
    Ok(())
}
