//! Streaming statistics of tensors and of their differences. Each accumulator takes one chunk at a time.

mod decoder;
mod difference;
mod histogram;
mod lanes;
mod logits;
mod moments;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use difference::{Comparison, ComparisonAccumulator};
pub use histogram::Histogram;
pub use logits::{Estimate, LogitsComparison, PositionComparison};
pub use moments::{Stats, StatsAccumulator};
