//! The kernels of recurrent layers.

pub mod causal_conv;
pub mod delta_rule;
pub mod gated_cell;
mod rows;
