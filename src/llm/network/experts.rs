//! A mixture of experts, in which each token runs only the feed-forward blocks that a router selects for it.

use super::layer::Layer;
use super::matrix::project_experts;
use crate::Result;
use crate::graph::nn::route_tokens;
use crate::graph::{GateActivation, Value};

impl<'g> Layer<'_, 'g> {
    /// Applies the RMS norm `norm_name` and the selected experts to `x`. Their weights sum to 1.
    pub fn apply_experts(self, x: Value<'g>, norm_name: &str, activation: GateActivation) -> Result<Value<'g>> {
        let config = self.network.config;
        let width = self.network.width;
        let expert_count = config.get_count("expert_count")?;
        let selected_count = config.get_layer_count("expert_used_count", self.index)?;
        let hidden_size = match config.find_layer_count("expert_feed_forward_length", self.index)? {
            Some(size @ 1..) => size,
            _ => config.get_layer_count("feed_forward_length", self.index)? / selected_count,
        };
        let get_stack = |name: &str, row_count: usize, column_count: usize| {
            let name = self.qualify_name(name) + ".weight";
            self.network.weights.get_stack(&name, expert_count, Some(row_count), column_count)
        };
        let gate_and_up =
            [get_stack("ffn_gate_exps", hidden_size, width)?, get_stack("ffn_up_exps", hidden_size, width)?];
        let down = get_stack("ffn_down_exps", width, hidden_size)?;

        let x = self.apply_rms_norm(x, norm_name)?;
        let routing = route_tokens(self.project(x, &[("ffn_gate_inp", expert_count)], None)?, selected_count, true)?;
        self.network.graph.set_origin(&self.qualify_name("ffn_exps"));
        let hidden = project_experts(x.unsqueeze(1)?, &gate_and_up, routing.expert_ids, hidden_size, Some(activation))?;
        routing.combine(project_experts(hidden, &[down], routing.expert_ids, width, None)?)
    }
}
