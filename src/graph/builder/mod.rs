//! Builds a graph one primitive at a time. The shape rule of each primitive is here, and every operator inherits it.
//!
//! As each node is added, the builder eliminates common subexpressions, folds small constants and shape arithmetic, and
//! replaces known patterns with fused kernels. The planner ignores the dead nodes that this leaves.
//!
//! `state.rs` defines [`Builder`] and [`Value`]. Every other file adds one group of methods to them.

mod affine;
mod decoder;
mod elementwise;
mod exact_matmul;
mod experts;
mod fold;
mod folding_budget;
mod gated_cell;
mod guards;
mod half_precision;
mod index;
mod layers;
mod layout;
mod loops;
mod nodes;
mod patterns;
mod quantized;
mod recurrent;
mod reduce;
mod sizes;
mod state;
mod value;
mod views;

pub use decoder::{EncodedMatrix, Heads, KvCacheValue, RmsNorm, VisibleKeys};
pub use gated_cell::GatedCellInputs;
pub use loops::{Iteration, LoopResults};
pub use recurrent::MAX_DELTA_RULE_KEY_SIZE;
pub use state::{BlockLayout, Builder, EvaluateFn, Value};
pub use value::{IntoValue, resolve_index};
