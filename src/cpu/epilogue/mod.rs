//! Applies a step's fused elementwise epilogue while the results are in registers or the L1 cache.
//!
//! An epilogue has two stages. The inline stage is its common prefix (scale, bias, residual and clamp, in that order),
//! which a kernel applies in registers. The interpreted stage is the remainder, which runs once a task has stored all
//! of its results.

mod inline;
mod runner;
mod stages;

pub use inline::InlineStage;
pub use runner::{BoundEpilogue, EpilogueRunner};
pub use stages::Epilogue;
