//! The intermediate representation: a topologically sorted list of primitive nodes, each with one output tensor.
//!
//! A node may call a [`Kernel`], and a loop kernel contains a [`Graph`], so these types are defined together.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::decoder_attributes::{
    CachedAttentionOptions, CausalConvOptions, DeltaRuleOptions, HeadTransform, KvCacheLayout, Projection, WeightFormat,
};
use super::fake::FakeTensor;
use super::guard::{Guard, SymbolSource};
use super::host_kernel::HostKernel;
use super::kernel_attributes::{AttentionOptions, GatedCellOptions, Norm, PoolKind, Reduction, Window};
use super::scalar::{Binary, Program, ScalarOp};
use super::sym::SymInt;

/// An index into [`Graph::nodes`].
#[cfg_attr(feature = "bindings", tsify::declare)]
pub type NodeId = usize;

/// A byte range in one of a model's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct StoredRange {
    /// The index of the file, which the importer assigns.
    pub file: u32,
    /// The offset of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub length: u64,
}

/// The location of a constant's packed, little-endian elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    /// In memory.
    Inline(Arc<[u8]>),
    /// In a file range, which is read when the weights are loaded.
    Stored(StoredRange),
}

/// How the output of a gather, or the updates of a scatter, address the data tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// For each output axis, the data axis that takes the same coordinate, if any.
    pub data_axes: Vec<Option<usize>>,
    /// For each index tensor, the data axis that it indexes.
    pub indexed_axes: Vec<usize>,
}

/// The operation of a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph input with this index.
    Input(usize),
    /// A constant tensor.
    Constant(Data),
    /// A view of the input's elements with the node's shape.
    Reshape,
    /// A view whose axis `i` is the input's axis `order[i]`.
    Permute(Vec<usize>),
    /// A view of a range of this axis. `params` is `[start, step]`.
    Slice(usize),
    /// A view of the input, broadcast to the node's shape.
    Expand,
    /// A view of the input's bytes with the node's dtype and shape.
    Bitcast,
    /// The concatenation of the inputs along this axis.
    Concat(usize),
    /// An elementwise operation on the broadcast inputs.
    Scalar(ScalarOp),
    /// The inputs are `[data, indices...]`. The indices are broadcast to the node's shape.
    Gather(Indexing),
    /// The inputs are `[data, updates, indices...]`. The result is a copy of `data` with the updates applied.
    Scatter(Indexing, Option<Binary>),
    /// The inputs are `[rows]` or `[rows, state]`: copies `rows` to a state buffer, from row `params[0]`, and returns that
    /// buffer. Without `state` it is a new one. Its other rows keep their contents between the runs of a session.
    WriteState,
    /// One kernel call.
    Kernel(Kernel),
}

impl Op {
    /// Whether the operation only changes how its input is addressed, and so moves no data.
    pub fn is_view(&self) -> bool {
        matches!(self, Op::Reshape | Op::Permute(_) | Op::Slice(_) | Op::Expand | Op::Bitcast)
    }

    /// Whether the result depends only on the node's inputs and params, and computing it has no side effect.
    pub(super) fn is_pure(&self) -> bool {
        match self {
            // The inputs and size reads of a body are internal to the loop.
            Op::Kernel(Kernel::Loop(body)) => body
                .graph
                .nodes
                .iter()
                .all(|node| matches!(node.op, Op::Input(_) | Op::Kernel(Kernel::ReadSizes(_))) || node.op.is_pure()),
            Op::Kernel(Kernel::Host(kernel)) => kernel.is_pure,
            Op::Input(_) | Op::WriteState | Op::Kernel(Kernel::ReadSizes(_) | Kernel::AppendKv(..)) => false,
            _ => true,
        }
    }
}

/// The kernel families, which are all that an executor implements.
///
/// Each variant lists its operands in order. An operand is contiguous and row-major unless it is called strided, and a
/// float operand is float32 unless any dtype is allowed. `params` are integers that may depend on run-time sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// `[source]`, strided: copies it to a strided output of the same shape. Any dtype of at least 8 bits.
    Copy,
    /// `[source]`: converts it to the output's dtype. At least one of the two dtypes is unsupported by [`Program`]s.
    Convert {
        /// Whether a value outside a float8's range becomes its largest finite value.
        saturate: bool,
    },
    /// No operands: writes `params` as int64, int32 or bool.
    Sizes,
    /// `[values]`, int64: assigns the values to the symbols with these IDs. It has no output.
    ReadSizes(Range<usize>),
    /// No operands: writes 0, 1, 2, ... as int64.
    Iota,
    /// Runs the program on strided operands of the output's shape.
    Elementwise(Program),
    /// `[x]`, any dtype: reduces these axes to size 1.
    Reduce(Reduction, Range<usize>),
    /// `[x]`, any dtype: the inclusive prefix sum (`Add`) or prefix product (`Mul`) along this axis.
    PrefixScan(Binary, usize),
    /// `[x]`, any dtype: the int64 indices of a stable sort of the last axis. NaN sorts as the largest value.
    Sort {
        /// Whether the largest value comes first.
        descending: bool,
    },
    /// `[x]`: normalizes the last axis. Supports an epilogue.
    Normalize(Norm),
    /// `[lhs: [..., M, K], rhs: [..., K, N]]`, strided, with the output's batch dimensions. Supports an epilogue.
    MatMul,
    /// `[lhs: [..., K], rhs: [K, N] strided, lhs_zero_point: [], rhs_zero_points: [N] strided]`, int8 or uint8: the
    /// int32 matmul of the operands minus their zero points. The accumulator wraps. Supports an epilogue.
    MatMulInteger,
    /// `[x: [..., K], matrices: uint8 [N, row_bytes]..., norm_weight?: [K]]`: the matmul of `x` and the transpose of each
    /// decoded matrix. Each matrix is a whole weight buffer that only this kernel and `GatherQuantized` read, so an
    /// executor may repack it. For a block format, `x` may be rounded to [`Projection::precision`].
    /// Sums are float32. Supports an epilogue.
    MatMulQuantized(Projection),
    /// `[indices: int32 [T], matrix: uint8 [N, row_bytes]]` to `[T, K]`: decodes row `indices[t] - params[0]`. A row
    /// outside the matrix gives zeros, so the results for the parts of a split table can be added.
    GatherQuantized(WeightFormat),
    /// `[keys: [T, G, D], values: [T, G, D], transform operands...]`: stores the transformed keys and the values at the
    /// positions from `params[0]`. The output is a state buffer, whose other slots keep their contents. `keys` and
    /// `values` may have any offset and any stride along their first axis.
    AppendKv(KvCacheLayout, HeadTransform),
    /// `[queries: [T, H, D], cache, transform operands..., key_ranges?]` to `[T, H * D]`: attention over the output of an
    /// `AppendKv` step, which runs on the same device. Query `t` has position `params[0] + t`, and query head `h` reads
    /// KV head `h / (H / G)`. `queries` may have any offset and any stride along its first axis.
    CachedAttention(CachedAttentionOptions),
    /// `[logits: [R, V], settings: [R, 5], adjustments: [0 or V, 2]]` to int32 `[R]`: the token that each row of
    /// [`super::SampleSettings`] selects. With the adjustment `[penalty, bias]`, a logit first becomes
    /// `(if logit > 0 { logit / penalty } else { logit * penalty }) + bias`. A bias of `f32::MIN` or less excludes the
    /// token. The result is -1 if a logit of the row is not finite before that, or if every token is excluded.
    Sample,
    /// `[x: [B, T, C], state: [B, L, C], weights: [K, C], input_gate?, output_gate?]` to `[B, L + T, C]`, where
    /// `L = (K - 1) * dilation`: the last `L` rows of the concatenation of `state` and `x`, followed by its depthwise
    /// convolution. The operands may have any strides along all but their last axis.
    CausalConv(CausalConvOptions),
    /// `[queries: [B, T, G, D], keys: [B, T, G', D], values: [B, T, H, E], log_decay: [B, T, H], beta: [B, T, H],
    /// state: [B, H, D, E]]` to a vector: the last state, followed by the results `[B, T, H, E]`. For each token, a head's
    /// state `S` is multiplied by `exp(log_decay)` and then gains `key ⊗ beta * (value - key·S)`. The result is
    /// `scale * query·S`. The operands may have any strides along all but their last axis.
    DeltaRule(DeltaRuleOptions),
    /// `[inputs: [T, B, D, G * W], weights: [D, G * W / 8, H, 8], bias: [D, G * W], states: [S, D, B, W], lengths: int64
    /// [B]]` to `[S + T, D, B, W]`: the final states of an LSTM or a GRU with `D` directions and `G` gates, followed by
    /// the hidden state at each time. `inputs` are already projected, and `W` is `H` rounded up to a multiple of 8. From
    /// its length on, a sequence keeps its states and yields zeros. It always runs on the CPU.
    GatedCell(GatedCellOptions),
    /// `[x: [R, N]]` to `[2, R, count]`: the largest `count` elements of each row in descending order, and then their
    /// indices as floats. Of equal elements, the first comes first. It takes time `N²` for each row.
    TopK,
    /// `[x: [N, spatial..., C], weights: [O, kernel..., C / groups] strided]` to `[N, spatial..., O]`, with 1 to 3
    /// spatial axes. `params` is the leading zero padding of each spatial axis. Supports an epilogue.
    Convolution {
        /// The kernel size, strides and dilations.
        window: Window,
        /// The number of independent channel groups.
        groups: usize,
    },
    /// `[x: [N, spatial..., C]]`: reduces the elements of each window that lie inside `x`. `params` is as for
    /// `Convolution`.
    Pool(PoolKind, Window),
    /// `[x: [N, windows..., kernel_volume, C]]` to `[N, spatial..., C]`, also known as col2im: adds each element to the
    /// location that a convolution would read it from. `params` is as for `Convolution`. Supports an epilogue.
    Col2Im(Window),
    /// `[q: [B, H, Q, D], k: [B, G, K, D], v: [B, G, K, E], mask?: [B, H, Q, K]]`, all strided, to `[B, Q, H, E]`:
    /// `softmax(scale * q·k + mask)·v`, where query head `h` reads KV head `h / (H / G)`.
    Attention(AttentionOptions),
    /// `[table, indices...]`, strided, any dtype of at least 8 bits. The int64 or int32 indices have the output's
    /// shape, and `table` has that shape followed by one axis for each index tensor. A negative index counts from the
    /// end. An index that is out of range is an `InvalidArgument` error.
    Gather,
    /// `[updates, indices...]`, strided: the inverse of `Gather`. The output has the layout of `table` and is already
    /// initialized. The updates are applied in order, and replace the old element or are combined with it.
    Scatter(Option<Binary>),
    /// `[state..., captures...]`, any dtypes: runs the body `params[0]` times, or until its condition is false. The
    /// output is bytes: the int64 iteration count, the final state and, if `params[1]` is 1, each stacked output. The
    /// remaining `params` are the body's run parameters. It always runs on the CPU.
    Loop(Loop),
    /// A Rust closure. It always runs on the CPU.
    Host(HostKernel),
}

impl Kernel {
    /// The name of the kernel family, as `explain()` reports it.
    pub fn family(&self) -> &'static str {
        match self {
            Kernel::Copy => "copy",
            Kernel::Sizes | Kernel::ReadSizes(_) => "shape",
            Kernel::Convert { .. } | Kernel::Iota | Kernel::Elementwise(_) => "elementwise",
            Kernel::Reduce(..) | Kernel::PrefixScan(..) => "reduce",
            Kernel::Sort { .. } | Kernel::TopK => "sort",
            Kernel::Normalize(_) => "normalize",
            Kernel::MatMul | Kernel::MatMulInteger | Kernel::MatMulQuantized(_) => "matmul",
            Kernel::Convolution { .. } | Kernel::Col2Im(_) | Kernel::CausalConv(_) => "convolution",
            Kernel::Pool(..) => "pool",
            Kernel::Attention(_) | Kernel::AppendKv(..) | Kernel::CachedAttention(_) | Kernel::DeltaRule(_) => {
                "attention"
            }
            Kernel::Sample => "sample",
            Kernel::Gather | Kernel::GatherQuantized(_) => "gather",
            Kernel::Scatter(_) => "scatter",
            Kernel::Loop(_) | Kernel::GatedCell(_) => "loop",
            Kernel::Host(_) => "host",
        }
    }

    /// Whether the operand at `operand_index` may have arbitrary strides.
    pub fn supports_strided_operand(&self, operand_index: usize) -> bool {
        match self {
            Kernel::Copy | Kernel::Elementwise(_) | Kernel::MatMul | Kernel::Attention(_) => true,
            Kernel::Gather | Kernel::Scatter(_) | Kernel::CausalConv(_) | Kernel::DeltaRule(_) => true,
            Kernel::MatMulInteger => operand_index == 1 || operand_index == 3,
            Kernel::Convolution { .. } => operand_index == 1,
            Kernel::AppendKv(..) => operand_index < 2,
            Kernel::CachedAttention(_) => operand_index == 0,
            _ => false,
        }
    }

    /// Whether the kernel can apply an elementwise program to its results before it stores them.
    pub fn supports_epilogue(&self) -> bool {
        use Kernel::*;
        matches!(self, Normalize(_) | MatMul | MatMulInteger | MatMulQuantized(_) | Convolution { .. } | Col2Im(_))
    }
}

/// The body of a [`Kernel::Loop`].
#[derive(Debug)]
pub struct LoopBody {
    /// Maps the iteration index, the state and the captures to the next state, the outputs to stack and, if the loop
    /// has one, the bool condition. `Op::Input(i)` and a constant stored in file `i` both refer to capture `i`.
    pub graph: Graph,
    /// The number of state tensors.
    pub state_count: usize,
    /// The number of outputs to stack.
    pub stacked_output_count: usize,
    /// Whether the body computes a condition that ends the loop when it is false.
    pub has_condition: bool,
    /// The maximum number of iterations in one call.
    pub max_iterations: u64,
}

/// A shared [`LoopBody`] that is compared and hashed by identity.
#[derive(Clone, Debug)]
pub struct Loop(Arc<LoopBody>);

impl From<LoopBody> for Loop {
    fn from(body: LoopBody) -> Self {
        Loop(Arc::new(body))
    }
}

impl std::ops::Deref for Loop {
    type Target = LoopBody;
    fn deref(&self) -> &LoopBody {
        &self.0
    }
}

impl PartialEq for Loop {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Loop {}

impl Hash for Loop {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// One primitive operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// The operation.
    pub op: Op,
    /// The nodes that produce the operands. They precede this node.
    pub inputs: Vec<NodeId>,
    /// The integer parameters of `op`, which may be symbolic.
    pub params: Vec<SymInt>,
    /// The dtype and shape of the output.
    pub ty: FakeTensor,
}

/// A named input or output of a graph.
#[derive(Clone, Debug)]
pub struct Port {
    /// The name in the model.
    pub name: String,
    /// The node that produces the tensor.
    pub node: NodeId,
}

/// An input that receives an output of an earlier run, such as a decoder's past keys.
#[derive(Clone, Copy, Debug)]
pub struct CachedInput {
    /// The index of the input.
    pub input: usize,
    /// The index of the output that holds the next value, or `None` if the value does not change.
    pub output: Option<usize>,
    /// The sequence axis.
    pub axis: usize,
}

/// A computation graph.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The nodes in topological order. Some may be dead.
    pub nodes: Vec<Node>,
    /// For each node, the names of the model nodes that it implements.
    pub origins: Vec<Vec<Arc<str>>>,
    /// For each node, whether its value is the same in every run.
    pub is_constant: Vec<bool>,
    /// The inputs of a run.
    pub inputs: Vec<Port>,
    /// The outputs of a run.
    pub outputs: Vec<Port>,
    /// The inputs that an executor may cache between runs.
    pub cached_inputs: Vec<CachedInput>,
    /// The source of each symbol, indexed by symbol ID.
    pub symbols: Vec<SymbolSource>,
    /// The conditions that the symbols must satisfy.
    pub guards: Vec<Guard>,
}

impl Graph {
    /// Creates a graph whose only node and output is a constant.
    pub fn from_constant(ty: FakeTensor, data: Data) -> Graph {
        Graph {
            nodes: vec![Node { op: Op::Constant(data), inputs: Vec::new(), params: Vec::new(), ty }],
            origins: vec![Vec::new()],
            is_constant: vec![true],
            outputs: vec![Port { name: String::new(), node: 0 }],
            ..Graph::default()
        }
    }

    /// Extracts the constant node `root` and its ancestors as a graph whose only output is `root`.
    pub fn extract_ancestor_subgraph(&self, root: NodeId) -> Graph {
        let mut ancestors = BTreeSet::new();
        let mut pending = vec![root];
        while let Some(id) = pending.pop() {
            if ancestors.insert(id) {
                pending.extend(&self.nodes[id].inputs);
            }
        }
        let ancestors: Vec<NodeId> = ancestors.into_iter().collect();
        let remap_id = |id: &NodeId| ancestors.partition_point(|ancestor| ancestor < id);
        let copy_node = |node: &Node| Node { inputs: node.inputs.iter().map(remap_id).collect(), ..node.clone() };
        Graph {
            nodes: ancestors.iter().map(|&id| copy_node(&self.nodes[id])).collect(),
            origins: ancestors.iter().map(|&id| self.origins[id].clone()).collect(),
            is_constant: vec![true; ancestors.len()],
            outputs: vec![Port { name: String::new(), node: remap_id(&root) }],
            ..Graph::default()
        }
    }

    /// Whether `node`, whose inputs are in this graph, can be computed once instead of in every run.
    pub(super) fn is_foldable(&self, node: &Node) -> bool {
        // A loop may run for any length of time, and only a run can be aborted.
        !matches!(node.op, Op::Kernel(Kernel::Loop(_) | Kernel::GatedCell(_)))
            && node.op.is_pure()
            && node.inputs.iter().all(|&input| self.is_constant[input])
            && node.ty.shape.iter().chain(&node.params).all(|size| size.as_constant().is_some())
    }
}
