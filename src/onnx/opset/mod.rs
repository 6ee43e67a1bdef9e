//! Converts a model between versions of the standard operator set. Every node keeps its meaning, or the conversion
//! fails.

mod attribute;
mod changes;
mod conversions;
mod model;
mod rewriter;

pub(super) use model::convert_model;
