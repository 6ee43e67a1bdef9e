//! The interface between the runtime and a model format.

use std::any::Any;
use std::rc::Rc;

use crate::Result;
use crate::graph::{Graph, NodeId};

/// Builds the graphs of one model.
///
/// Most models have one graph. Where the structure depends on input values, the source first returns probes: graphs
/// whose one output is such a value. The runtime runs each probe, appends its result to the key and asks again.
pub trait GraphSource: Any {
    /// Builds the graph or the next probe for `key`. It reads no weights. Every graph has the same inputs.
    fn build_graph(&mut self, key: &SpecializationKey) -> Result<SourceGraph>;
}

/// Lets models of several sources share one instantiation of [`super::Model`].
impl GraphSource for Box<dyn GraphSource> {
    fn build_graph(&mut self, key: &SpecializationKey) -> Result<SourceGraph> {
        (**self).build_graph(key)
    }
}

/// Identifies one graph of a [`GraphSource`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpecializationKey {
    /// See [`crate::graph::Builder::exact_zeros`].
    pub exact_zeros: bool,
    /// The probes' results, concatenated, so that rebuilding the key for each run allocates nothing.
    bytes: Vec<u8>,
    /// The end of each result in `bytes`.
    ends: Vec<usize>,
}

impl SpecializationKey {
    /// The packed elements that each probe produced, in order.
    pub fn probe_results(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let get_start = |index: usize| index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        self.ends.iter().enumerate().map(move |(index, &end)| &self.bytes[get_start(index)..end])
    }

    pub(super) fn restart(&mut self, exact_zeros: bool) {
        self.exact_zeros = exact_zeros;
        self.bytes.clear();
        self.ends.clear();
    }

    /// Appends a result of `byte_count` bytes, and returns them for the caller to fill.
    pub(super) fn push_result(&mut self, byte_count: usize) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.resize(start + byte_count, 0);
        self.ends.push(self.bytes.len());
        &mut self.bytes[start..]
    }
}

/// The result of [`GraphSource::build_graph`].
#[derive(Default)]
pub struct SourceGraph {
    /// The model's graph, or a probe. Its inputs are the model's, followed by the results of `calls`.
    pub graph: Graph,
    /// Whether `graph` is a probe.
    pub is_probe: bool,
    /// The location of each file that the graph's stored constants refer to by index.
    pub files: Vec<String>,
    /// The operators that the host runs, in order.
    pub calls: Vec<HostCall>,
    /// The roles of the inputs and outputs, if the model carries state from step to step.
    pub decoder: Option<DecoderSignature>,
}

impl SourceGraph {
    /// The number of the graph's inputs that are the model's own.
    pub fn count_model_inputs(&self) -> usize {
        self.graph.inputs.len() - self.calls.iter().map(|call| call.results.len()).sum::<usize>()
    }
}

/// One call of an operator that the host implements.
pub struct HostCall {
    /// The argument of [`super::Host::call_operator`].
    pub operator: Rc<dyn Any>,
    /// The node's name in the model.
    pub name: String,
    /// The nodes that it reads.
    pub arguments: Vec<Option<NodeId>>,
    /// The input nodes that it produces: at least one.
    pub results: Vec<NodeId>,
}

/// How a cached input changes from step to step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum CacheKind {
    /// Self-attention: it starts empty, and each step appends along the sequence axis.
    Growing,
    /// Cross-attention: the first step computes it from the encoder's output. A merged decoder's later steps output a
    /// placeholder for it, which must not replace it.
    Cross,
    /// A recurrent or convolution state: it starts as zeros, and each step replaces it.
    Fixed,
}

/// An input whose value a session carries from one step to the next.
#[derive(Clone, Debug)]
pub struct CacheInput {
    /// The input's index.
    pub input: usize,
    /// The index of the output that holds its next value, unless only the caller supplies it.
    pub output: Option<usize>,
    /// The update rule between steps.
    pub kind: CacheKind,
    /// The axis that counts tokens, unless `kind` is `Fixed`.
    pub sequence_axis: Option<usize>,
    /// The shape of its initial zeros, in which `None` is the batch size. Without it, the caller must supply the input.
    pub initial_shape: Option<Vec<Option<usize>>>,
}

/// The inputs and outputs of a decoder that a session manages. Each index is an input's, except for `logits`.
#[derive(Clone, Debug, Default)]
pub struct DecoderSignature {
    /// The inputs that the session carries.
    pub cache: Vec<CacheInput>,
    /// The inputs that may hold the new tokens as `[batch, count, ...]`, in order of preference.
    pub tokens: Vec<usize>,
    /// The inputs that keep their value until a step provides another, such as an encoder's output.
    pub persistent: Vec<usize>,
    /// `[batch, total]`: 0 for each padding token so far, else 1.
    pub attention_mask: Option<usize>,
    /// `[batch, count]`: the position of each new token, not counting padding.
    pub position_ids: Option<usize>,
    /// If present, `position_ids` has a leading axis of this size, along which it repeats. Multimodal RoPE has one.
    pub position_stream_count: Option<usize>,
    /// `[count]`: the index of each new token in the cache.
    pub cache_position: Option<usize>,
    /// `[1]`: whether the cache holds any tokens.
    pub use_cache_branch: Option<usize>,
    /// The index of the output `[..., count, vocabulary]`.
    pub logits: Option<usize>,
}
