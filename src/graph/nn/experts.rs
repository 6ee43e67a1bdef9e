//! The routing of a mixture of experts. [`Value::matmul_experts`] computes the selected experts.

use crate::Result;
use crate::graph::Value;

/// The experts that each token uses.
#[derive(Clone, Copy)]
pub struct Routing<'g> {
    /// int32 `[token_count, selected_count]`.
    pub expert_ids: Value<'g>,
    /// The float32 factor of each selected expert's result.
    pub weights: Value<'g>,
}

/// Selects the `count` experts with the largest `logits: [token_count, expert_count]`. Their weights are a softmax over
/// the selected experts if `normalizes`, and otherwise over all experts.
pub fn route_tokens(logits: Value<'_>, count: usize, normalizes: bool) -> Result<Routing<'_>> {
    let logits = logits.upcast_to_f32()?;
    let (scores, expert_ids) = if normalizes { logits } else { logits.softmax(-1)? }.select_experts(count)?;
    Ok(Routing { expert_ids, weights: if normalizes { scores.softmax(-1)? } else { scores } })
}

impl<'g> Routing<'g> {
    /// Returns the weighted sum of `results: [token_count, selected_count, width]` over the selected experts.
    pub fn combine(self, results: Value<'g>) -> Result<Value<'g>> {
        self.weights.unsqueeze(1)?.matmul(results)?.squeeze(1)
    }
}
