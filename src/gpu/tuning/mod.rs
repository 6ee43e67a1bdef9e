//! Chooses the tiling of each matmul by measuring the candidates on the device.
//!
//! The tilings of a shader variant add the same products in the same order, so the choice does not change any result. A
//! trial takes the place of a step's dispatch in an ordinary run. [`selector`] decides which trials run and what they
//! mean, and [`tuner`] records them and reads their results without blocking.

mod selector;
mod tuner;

pub use selector::ProblemKey;
pub use tuner::TilingTuner;
