//! Compiles graphs, loads their weights and runs them, for every model format, device and host.
//!
//! Three traits keep it independent of those: a [`GraphSource`] builds graphs, a [`Backend`] creates the [`Executor`]
//! of a device, and a [`Host`] performs I/O and owns the caller's tensors.
//!
//! Operations that may wait are `async` functions, used as state machines: they need no async runtime, and they suspend
//! only inside a [`Host`] method. Dropping one cancels it and leaves the [`Model`] and its sessions usable.

mod blocking;
mod check_plan;
mod execute;
mod executor;
mod host;
mod inspect;
mod kernel_check;
mod kv_cache;
mod last_position;
mod model;
mod partition;
mod plan_cache;
mod session;
mod source;
mod specialization;
mod staged;
mod verify;
mod weights;

pub use blocking::{BlockingDevice, BlockingHost, OwnedTensor, WeightFiles, block_on};
pub use execute::{Input, LoadedPlan, RunInputs};
pub use executor::{Backend, Device, Executor, InputTarget, Location, Progress, RunMode, RunSetup, SessionId};
pub use host::{Host, HostTensor, RangeReader};
pub use inspect::{Explanation, StepReport};
pub use last_position::select_last_positions;
pub use model::{Model, RunOptions};
pub use partition::{Stage, get_stage_bytes, partition_graph};
pub use session::Session;
pub use source::{CacheInput, CacheKind, DecoderSignature, GraphSource, HostCall, SourceGraph, SpecializationKey};
pub use specialization::CompileOptions;
pub use verify::{Mismatch, compare_elements};
