//! The builder, its mutable state, and the handle to a node.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use crate::Result;
use crate::graph::ir::{Graph, Node, NodeId};
use crate::graph::sym::SymInt;
use crate::source::Limits;

/// Computes the only output of a constant graph whose data is all inline. An executor provides it.
pub type EvaluateFn = fn(&Graph) -> Result<Vec<u8>>;

/// For block quantization, `(axis, block_size)`: each run of `block_size` elements along `axis` shares one scale.
pub type BlockLayout = Option<(usize, i64)>;

/// A graph under construction. Each [`Value`] borrows it, so that operators can be written as expressions.
pub struct Builder {
    pub(super) evaluate: EvaluateFn,
    pub(super) optimize: bool,
    /// The limits on the size of the graph and on the iteration counts of its loops.
    pub limits: Limits,
    /// Makes [`Self::speculate`] assume nothing. The graph is then valid for all sizes, but its shapes are more
    /// complex.
    pub exact_zeros: bool,
    pub(super) state: RefCell<BuilderState>,
}

/// A tensor in a [`Builder`]. Its methods add nodes, and return an error for incompatible shapes or dtypes.
#[derive(Clone, Copy)]
pub struct Value<'g> {
    pub(super) builder: &'g Builder,
    pub(super) id: NodeId,
}

#[derive(Default)]
pub(super) struct BuilderState {
    pub graph: Graph,
    /// The result of each pure node that was requested, for common subexpression elimination.
    pub node_cache: HashMap<Node, NodeId>,
    /// The symbols of the input dimensions, by name.
    pub named_dims: HashMap<String, SymInt>,
    /// The derived symbol that replaces each long expression.
    pub derived_symbols: HashMap<SymInt, SymInt>,
    /// The conditions that already have a guard.
    pub guarded_conditions: HashSet<SymInt>,
    /// The symbols for the elements of each node that a `ReadSizes` kernel reads.
    pub read_sizes: HashMap<NodeId, Vec<SymInt>>,
    /// The casts from float32 to a 16-bit float that later arithmetic may bypass.
    pub elidable_casts: HashSet<NodeId>,
    /// The operands of each dequantized node.
    pub dequantizations: HashMap<NodeId, Dequantization>,
    /// The concrete value of each node that the graph has been specialized on.
    pub specialized_values: HashMap<NodeId, Arc<[u8]>>,
    /// The entries of the specialization key that have not been consumed yet.
    pub specialization_key: VecDeque<Arc<[u8]>>,
    /// The node whose value was required after the specialization key ran out.
    pub probe_output: Option<NodeId>,
    /// The loop bodies under construction, outermost first.
    pub loop_scopes: Vec<LoopScope>,
    /// The name of the model node that is being lowered.
    pub origin: Arc<str>,
    /// The number of nodes requested so far, including cache hits.
    pub request_count: u64,
}

/// The operands of `(quants - zero_point) * scale`.
#[derive(Clone, Copy)]
pub(super) struct Dequantization {
    pub quants: NodeId,
    pub scale: NodeId,
    pub zero_point: NodeId,
    pub blocks: BlockLayout,
}

/// The first node and the first symbol of a loop body under construction.
#[derive(Clone, Copy)]
pub(super) struct LoopScope {
    pub first_node: NodeId,
    pub first_symbol: usize,
}
