//! Resizes a stream of rows in two separable passes. The output is bit-identical to Pillow's.

mod axis;
mod filter;
mod fixed_kernel;
mod fixed_pass;
mod float_pass;
mod pass;
mod plan;

pub use filter::Filter;
pub(super) use pass::{ResizePass, run_passes};
pub(super) use plan::{ResizePlan, plan_resize};
