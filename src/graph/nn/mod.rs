//! Neural network layers as plain functions over [`super::Value`]s. They are format-independent, so every importer and
//! architecture builds the same primitives, and gets the same fusions and kernels.

mod activation;
mod attention;
mod experts;
mod mlp;
mod norm;
mod recurrent;
mod rope;
#[cfg(all(test, feature = "cpu"))]
mod tests;

pub use activation::{Activation, apply_log_softmax, apply_prelu, apply_softcap};
pub use attention::{
    AttentionInputs, AttentionScores, apply_attention, compute_attention_scores, get_default_scale, merge_heads,
    split_heads,
};
pub use experts::{Routing, route_tokens};
pub use mlp::{add_bias, apply_gated_mlp, apply_glu, apply_linear, apply_mlp};
pub use norm::{
    GroupNormAffine, apply_affine, apply_gated_rms_norm, apply_group_norm, apply_layer_norm, apply_rms_norm,
    reshape_per_channel,
};
pub use recurrent::{CausalConv, DeltaRuleInputs, apply_causal_conv, apply_delta_rule};
pub use rope::apply_rope;
