//! Computation graphs, independent of file formats and backends.
//!
//! An operator describes itself to a [`Builder`] in terms of a few primitives, whose shapes are
//! [`SymInt`]s. The resulting [`Graph`] becomes a [`plan::Plan`]: a flat list of kernel calls for a backend to replay.

mod builder;
mod decoder_attributes;
mod fake;
mod guard;
mod host_kernel;
mod ir;
mod kernel_attributes;
pub mod nn;
pub mod plan;
mod scalar;
mod sym;

pub use builder::{
    BlockLayout, Builder, EncodedMatrix, EvaluateFn, GatedCellInputs, Heads, IntoValue, Iteration, KvCacheValue,
    LoopResults, MAX_DELTA_RULE_KEY_SIZE, RmsNorm, Value, VisibleKeys, resolve_index,
};
pub use decoder_attributes::{
    ActivationPrecision, AffineFormat, CachedAttentionOptions, CausalConvOptions, DeltaRuleOptions,
    EXPERT_ROW_MULTIPLE, GateActivation, HeadTransform, KeyMask, KvCacheLayout, KvCacheType, MAX_PROJECTION_MATRICES,
    Projection, RopeLayout, SampleSettings, TOKEN_CAPACITY_STEP, WeightFormat,
};
pub use fake::{FakeTensor, MAX_RANK, Shape, format_shape};
pub use guard::{Guard, SymbolSource};
pub use host_kernel::{HostKernel, HostTensor};
pub use ir::{CachedInput, Data, Graph, Indexing, Kernel, Loop, LoopBody, Node, NodeId, Op, Port, StoredRange};
pub use kernel_attributes::{
    AttentionOptions, FloatBits, GATED_CELL_PANEL_WIDTH, GatedCell, GatedCellOptions, MIN_TRANSFORMED_CHANNELS,
    NanPolicy, Norm, PoolKind, Reduction, Window,
};
pub use scalar::{Binary, Instruction, Program, ScalarOp, Unary};
pub use sym::SymInt;

#[cfg(all(test, feature = "cpu"))]
mod tests;
