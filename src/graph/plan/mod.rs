//! Execution plans. A plan is a flat list of kernel calls over numbered buffers.
//!
//! A [`Plan`] is created once and holds symbolic sizes. A [`Schedule`] evaluates them for the inputs of a run, and
//! keeps the result until the sizes change.

mod arena;
mod fuse;
mod geometry;
mod ir;
mod lower;
mod merge_projections;
mod schedule;
mod sessions;
mod state;
mod view;

pub use arena::Arena;
pub use geometry::Geometry;
pub use ir::{Buffer, Plan, PlanOptions, Role, RunParameter, StateBinding, Step};
pub use schedule::{Call, MAX_TENSOR_BYTES, Schedule};
pub use sessions::Sessions;
pub use view::{BufferId, Operand, View};

impl Plan {
    /// Plans the nodes that the outputs of `graph` depend on.
    pub fn new(graph: &super::Graph, options: PlanOptions) -> Plan {
        let merged_graph =
            (options.fuse && options.fold).then(|| merge_projections::merge_projections(graph)).flatten();
        lower::lower(merged_graph.as_ref().unwrap_or(graph), options)
    }
}
