//! The options of an import.

use super::custom::CustomOperators;
use super::inputs::InputSpec;
use crate::source::Limits;

/// Options that control how a document becomes a graph.
#[derive(Clone, Debug, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase", default)]
pub struct ImportOptions {
    /// Shapes that replace the declared ones.
    pub specs: Vec<InputSpec>,
    /// Whether to fuse known patterns into single kernels.
    pub optimize: bool,
    /// Whether tensors that depend only on the sizes that `specs` fix are stored as weights, regardless of their size.
    pub specialize: bool,
    /// Whether an input that feeds a convolution or pooling has a channels-last layout.
    pub channels_last_inputs: bool,
    /// Whether an output of a convolution or pooling has a channels-last layout.
    pub channels_last_outputs: bool,
    /// The maximum bytes of resident weights. The remaining weights are streamed in each run.
    pub weight_budget: Option<u64>,
    /// See [`crate::graph::Builder::exact_zeros`]. A run that needs it fails with [`crate::ErrorCode::SpeculationFailed`].
    pub exact_zeros: bool,
    /// The limits on the size of the graph.
    pub limits: Limits,
    /// The user-defined operators.
    #[serde(skip)]
    pub custom: CustomOperators,
}

impl Default for ImportOptions {
    fn default() -> Self {
        ImportOptions {
            specs: Vec::new(),
            optimize: true,
            specialize: false,
            channels_last_inputs: false,
            channels_last_outputs: false,
            weight_budget: None,
            exact_zeros: false,
            limits: Limits::default(),
            custom: CustomOperators::default(),
        }
    }
}
