//! One layer's view of a network: its tensors, its projections and its feed-forward block.

use super::context::Network;
use super::matrix::{Matrix, project, project_gated};
use crate::graph::nn::{Activation, add_bias, apply_gated_mlp, apply_rms_norm};
use crate::graph::{GateActivation, RmsNorm, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

/// One layer of a [`Network`]. A `name` parameter omits the layer's prefix `blk.N.` and the suffix `.weight`.
#[derive(Clone, Copy)]
pub struct Layer<'n, 'g> {
    /// The network.
    pub network: &'n Network<'g>,
    /// The layer's index.
    pub index: usize,
}

impl<'g> Network<'g> {
    /// Iterates over the layers.
    pub fn layers(&self) -> impl Iterator<Item = Layer<'_, 'g>> {
        (0..self.layer_count).map(|index| Layer { network: self, index })
    }
}

impl<'g> Layer<'_, 'g> {
    /// Returns `name` with the layer's prefix.
    pub fn qualify_name(self, name: &str) -> String {
        format!("blk.{}.{name}", self.index)
    }

    /// Whether the layer has the weight `name`.
    pub fn contains(self, name: &str) -> bool {
        self.network.weights.contains(&(self.qualify_name(name) + ".weight"))
    }

    fn has_bias(self, name: &str) -> bool {
        self.network.weights.contains(&(self.qualify_name(name) + ".bias"))
    }

    /// Returns the RMS norm `name` over `size` elements.
    pub fn get_rms_norm(self, name: &str, size: usize) -> Result<RmsNorm<'g>> {
        self.network.get_rms_norm(&self.qualify_name(name), size)
    }

    /// Applies the RMS norm `name` to the hidden states `x`.
    pub fn apply_rms_norm(self, x: Value<'g>, name: &str) -> Result<Value<'g>> {
        let RmsNorm { weight, epsilon } = self.get_rms_norm(name, self.network.width)?;
        apply_rms_norm(x, weight, -1, epsilon)
    }

    /// Returns the matrix `name` that maps the last axis of `x` to `row_count` outputs.
    pub fn get_matrix(self, name: &str, row_count: usize, x: Value<'g>) -> Result<Matrix> {
        let column_count = self.network.graph.specialize_size(&x.dim(-1)?)? as usize;
        self.network.weights.get_matrix(&(self.qualify_name(name) + ".weight"), Some(row_count), column_count)
    }

    /// Returns two matrices, each by its name and output size, or their rows of `fused_name` if the layer has that.
    pub fn get_matrix_pair(self, fused_name: &str, outputs: [(&str, usize); 2], x: Value<'g>) -> Result<[Matrix; 2]> {
        let [(first_name, first_size), (second_name, second_size)] = outputs;
        if !self.contains(fused_name) || (self.contains(first_name) && self.contains(second_name)) {
            return Ok([self.get_matrix(first_name, first_size, x)?, self.get_matrix(second_name, second_size, x)?]);
        }
        let fused = self.get_matrix(fused_name, first_size + second_size, x)?;
        Ok([fused.slice_rows(0, first_size as u64), fused.slice_rows(first_size as u64, second_size as u64)])
    }

    /// Applies `norm` and then linear layers to `x`, in one kernel, and concatenates the results. Each of `outputs` is a
    /// layer's name and its output size. A layer's bias is added if the file has one.
    pub fn project(self, x: Value<'g>, outputs: &[(&str, usize)], norm: Option<RmsNorm<'g>>) -> Result<Value<'g>> {
        let Network { graph, weights, .. } = self.network;
        graph.set_origin(&self.qualify_name(outputs[0].0));
        let matrices = outputs.iter().map(|&(name, size)| self.get_matrix(name, size, x));
        let result = project(x, &matrices.collect::<Result<Vec<_>>>()?, norm)?;
        let get_bias =
            |&(name, size): &(&str, usize)| match weights.find_vector(&(self.qualify_name(name) + ".bias"), size)? {
                Some(bias) => Ok(bias),
                None => graph.full(&[(size as i64).into()], 0.0, DType::F32),
            };
        let has_bias = outputs.iter().any(|(name, _)| self.has_bias(name));
        let bias = has_bias.then(|| graph.concat(&outputs.iter().map(get_bias).collect::<Result<Vec<_>>>()?, 0));
        add_bias(result, bias.transpose()?)
    }

    /// Applies the RMS norm `norm_name` and the gated feed-forward block to `x`.
    pub fn apply_gated_mlp(self, x: Value<'g>, norm_name: &str, activation: GateActivation) -> Result<Value<'g>> {
        let expert_count = self.network.config.find_count("expert_count")?.unwrap_or(0);
        ensure!(expert_count == 0, Unsupported, "this architecture is not supported with {expert_count} experts");
        let width = self.network.width;
        let hidden_size = self.network.config.get_layer_count("feed_forward_length", self.index)?;
        let norm = Some(self.get_rms_norm(norm_name, width)?);
        let project_down = |hidden| self.project(hidden, &[("ffn_down", width)], None);
        if self.has_bias("ffn_gate") || self.has_bias("ffn_up") {
            let activation = match activation {
                GateActivation::Silu => Activation::Silu,
                GateActivation::GeluTanh => Activation::GeluTanh,
            };
            let create_projection = |name| move |x| self.project(x, &[(name, hidden_size)], norm);
            return apply_gated_mlp(
                x,
                activation,
                create_projection("ffn_gate"),
                create_projection("ffn_up"),
                project_down,
            );
        }
        self.network.graph.set_origin(&self.qualify_name("ffn_gate"));
        let matrices = self.get_matrix_pair("ffn_up", [("ffn_gate", hidden_size), ("ffn_up", hidden_size)], x)?;
        project_down(project_gated(x, matrices, norm, activation)?)
    }

    /// From the last layer with a cache or a state on, returns only the rows of `x` that reach the logits. Later work on the others has no effect.
    pub fn select_needed_rows(self, x: Value<'g>) -> Result<Value<'g>> {
        if self.index + 1 >= self.network.stateful_layer_count.get() {
            self.network.select_output_rows(x)
        } else {
            Ok(x)
        }
    }

    /// Returns `residual + update`, for the rows that [`Self::select_needed_rows`] keeps.
    pub fn add_residual(self, residual: Value<'g>, update: Value<'g>) -> Result<Value<'g>> {
        self.select_needed_rows(update)?.add(self.select_needed_rows(residual)?)
    }
}
