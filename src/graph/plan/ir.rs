//! The types that describe a plan.

use std::ops::Range;
use std::sync::Arc;

use super::view::{BufferId, View};
use crate::graph::{Data, FakeTensor, Graph, Guard, Kernel, Op, Program, StoredRange, SymInt, SymbolSource};

/// The steps of a run, and every buffer that they access.
#[derive(Debug, Default)]
pub struct Plan {
    /// The name and type of each input. Input `i` is buffer `i`.
    pub inputs: Vec<(String, FakeTensor)>,
    /// The outputs: dense views, possibly of an input, a weight or another output's buffer.
    pub outputs: Vec<(String, View)>,
    /// The kernel calls, in execution order.
    pub steps: Vec<Step>,
    /// The memory that steps read and write.
    pub buffers: Vec<Buffer>,
    /// Ranges of steps whose sizes are all known before the first step. Each but the last ends in `ReadSizes`.
    pub segments: Vec<Range<usize>>,
    /// The inputs that an executor can keep between runs, in the order of `inputs`.
    pub states: Vec<StateBinding>,
    pub(super) symbols: Vec<SymbolSource>,
    pub(super) guards: Vec<Guard>,
}

impl Plan {
    /// Creates a plan without steps, in which the symbol with each ID has a fixed value.
    pub fn with_symbol_values(values: &[i64]) -> Plan {
        Plan { symbols: values.iter().map(|&value| SymbolSource::Derived(value.into())).collect(), ..Plan::default() }
    }

    /// The source of each symbol, indexed by symbol ID.
    pub fn symbols(&self) -> &[SymbolSource] {
        &self.symbols
    }

    /// The weights that a step or an output reads.
    pub fn weights(&self) -> impl Iterator<Item = BufferId> {
        (0..self.buffers.len()).filter(|&id| self.is_weight(id) && !self.buffers[id].live_range.is_empty())
    }

    /// Whether `buffer` has the role [`Role::State`].
    pub fn is_state(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].role, Role::State)
    }

    /// Whether `buffer` is the cache of a [`Kernel::AppendKv`] step.
    pub fn is_kv_cache(&self, buffer: BufferId) -> bool {
        self.is_state(buffer) && self.states.iter().all(|state| state.buffer != Some(buffer))
    }

    /// Whether `buffer` has the role [`Role::Weight`].
    pub fn is_weight(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].role, Role::Weight(_))
    }
}

/// A dense block of elements.
#[derive(Debug)]
pub struct Buffer {
    /// Its dtype and shape.
    pub ty: FakeTensor,
    /// The source of its contents.
    pub role: Role,
    /// The steps during which it is live. An output's range ends past the last step.
    pub live_range: Range<usize>,
}

impl Buffer {
    /// Returns the file ranges that a weight is computed from, in the order of its graph's nodes.
    pub fn list_stored_ranges(&self) -> Vec<StoredRange> {
        let Role::Weight(graph) = &self.role else { return Vec::new() };
        let ranges = graph.nodes.iter().filter_map(|node| match node.op {
            Op::Constant(Data::Stored(range)) => Some(range),
            _ => None,
        });
        ranges.collect()
    }
}

/// The source of a [`Buffer`]'s contents.
#[derive(Debug)]
pub enum Role {
    /// Written by the caller before each run.
    Input,
    /// Computed once, as the only output of this constant graph.
    Weight(Graph),
    /// Written by one or more steps in each run.
    Temporary,
    /// Written by steps, and preserved between the runs of a session, including when the buffer grows.
    State,
}

/// One kernel call, with symbolic sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// The kernel to call. Each [`Kernel`] variant documents its operands.
    pub kernel: Kernel,
    /// The input operands.
    pub inputs: Vec<View>,
    /// The output operands, which never share a buffer with `inputs` or `extras`.
    pub outputs: Vec<View>,
    /// The kernel's integer parameters.
    pub params: Vec<SymInt>,
    /// Runs on each result before it is stored, as float32. `Input(0)` is the result, and `Input(1 + i)` is
    /// `extras[i]`.
    pub epilogue: Option<Program>,
    /// The epilogue's float32 operands, as `[rows, columns]` views, where columns are the output's last axis. Each is
    /// dense, or one dense row repeated (strides `[0, 1]`), or one element repeated (strides `[0, 0]`).
    pub extras: Vec<View>,
    /// The names of the model's nodes that this step computes.
    pub origins: Vec<Arc<str>>,
}

impl Step {
    /// Every operand that the step reads.
    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(&self.extras)
    }
}

/// The options of [`Plan::new`].
#[derive(Clone, Copy, Debug)]
pub struct PlanOptions {
    /// Whether chains of elementwise nodes become one step, or an epilogue.
    pub fuse: bool,
    /// Whether constant nodes become weights. It is false for a weight's own graph.
    pub fold: bool,
}

/// How a plan keeps one cached input between runs.
#[derive(Clone, Copy, Debug)]
pub struct StateBinding {
    /// The input's index.
    pub input: usize,
    /// The state buffer, or `None` if the plan never reads the input.
    pub buffer: Option<BufferId>,
    /// The index of the output that `buffer` stores after a run, if the plan appends to `buffer`.
    pub output: Option<usize>,
    /// The sequence axis. It is outermost in a buffer that is appended to.
    pub axis: usize,
}

/// A [`SymbolSource::RunParameter`] symbol of a model's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunParameter {
    /// 1 if the outputs that state buffers hold are not copied out, else 0.
    InSession,
    /// 1 if a decoder's logits are computed for the last position alone, else 0.
    LastPositionOnly,
    /// The number of tokens that the KV caches of [`Kernel::AppendKv`] hold before the run.
    Position,
    /// The number of the run's last tokens for which a language model returns logits.
    LogitRows,
    /// The slot of each recurrent state buffer that the run reads.
    SourceSlot,
    /// The slot of each recurrent state buffer that the run writes.
    TargetSlot,
    /// 1 if the input with this index is not copied in, because its state buffer holds it, else 0.
    Resident(usize),
}

impl RunParameter {
    /// The parameter that `SymbolSource::RunParameter(index)` refers to.
    pub fn from_index(index: usize) -> RunParameter {
        match index {
            0 => RunParameter::InSession,
            1 => RunParameter::LastPositionOnly,
            2 => RunParameter::Position,
            3 => RunParameter::LogitRows,
            4 => RunParameter::SourceSlot,
            5 => RunParameter::TargetSlot,
            _ => RunParameter::Resident(index - 6),
        }
    }

    /// The inverse of [`Self::from_index`].
    pub fn to_index(self) -> usize {
        match self {
            RunParameter::InSession => 0,
            RunParameter::LastPositionOnly => 1,
            RunParameter::Position => 2,
            RunParameter::LogitRows => 3,
            RunParameter::SourceSlot => 4,
            RunParameter::TargetSlot => 5,
            RunParameter::Resident(input) => 6 + input,
        }
    }
}
