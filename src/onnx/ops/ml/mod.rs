//! The operators of `ai.onnx.ml`, which the converters of scikit-learn, XGBoost and LightGBM write.
//!
//! A string is an int32 index into the model's string table, so a list of strings arrives here as a tensor.

mod attributes;
mod forest;
pub(super) mod linear;
pub(super) mod preprocessing;
mod scores;
pub(super) mod svm;
pub(super) mod trees;
