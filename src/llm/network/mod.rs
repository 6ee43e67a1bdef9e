//! The building blocks that an architecture composes into a graph.

mod attention;
mod context;
mod experts;
mod layer;
mod matrix;
mod packing;
mod recurrent;
mod rope;
mod weights;

pub use attention::AttentionSpec;
pub use context::{CacheSize, Network, NetworkOptions};
pub use layer::Layer;
pub use matrix::{Matrix, project};
pub use packing::Packing;
pub use rope::RopeSpec;
