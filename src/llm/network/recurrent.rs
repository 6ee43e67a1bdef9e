//! The state of recurrent layers, which stays on the device. See [`crate::llm::state_slots`] for how runs use its slots.

use super::context::Network;
use super::layer::Layer;
use crate::graph::nn::{CausalConv, apply_causal_conv};
use crate::graph::{SymInt, Value};
use crate::llm::state_slots::SLOT_COUNT;
use crate::{Result, ensure};

/// The state of one kernel in one run.
pub struct RecurrentState<'g> {
    buffer: Value<'g>,
    target_slot: SymInt,
    /// The state before the run's tokens, with a batch axis of size 1.
    pub value: Value<'g>,
}

impl<'g> RecurrentState<'g> {
    /// Stores the state after the run's tokens.
    pub fn store(self, next_value: Value<'g>) -> Result<()> {
        self.buffer.write_state(&self.target_slot, next_value)
    }
}

impl<'g> Network<'g> {
    /// Creates a state of `shape`, which is 0 before the first token.
    pub fn add_state(&self, shape: &[SymInt]) -> Result<RecurrentState<'g>> {
        ensure!(self.packing.is_none(), Unsupported, "embeddings from a model with recurrent layers are not supported");
        let [source_slot, target_slot] = self.state_slots.clone();
        let buffer_shape = [&[(SLOT_COUNT as i64).into()], shape].concat();
        let buffer = self.graph.add_state(&buffer_shape, &source_slot, self.cached_count.equals(0))?;
        let byte_size = buffer.ty().static_byte_size().unwrap_or(u64::MAX);
        self.state_bytes.set(self.state_bytes.get().saturating_add(byte_size));
        Ok(RecurrentState { buffer, target_slot, value: buffer.narrow(0, source_slot, 1)? })
    }
}

impl<'g> Layer<'_, 'g> {
    /// Applies the causal convolution `name` to `x: [token_count, channel_count]`. It has SiLU unless it has `gates`; see
    /// [`CausalConv::gates`].
    pub fn convolve(
        self,
        x: Value<'g>,
        name: &str,
        kernel_size: usize,
        gates: Option<[Value<'g>; 2]>,
    ) -> Result<Value<'g>> {
        let Network { graph, weights, .. } = self.network;
        graph.set_origin(&self.qualify_name(name));
        let channel_count = x.dim(1)?;
        let weight_shape = [graph.specialize_size(&channel_count)? as usize, kernel_size];
        let weights = weights.get_tensor(&(self.qualify_name(name) + ".weight"), &weight_shape)?.transpose()?;
        let state = self.network.add_state(&[(kernel_size as i64 - 1).into(), channel_count])?;
        let conv = CausalConv { weights, bias: None, dilation: 1, has_silu: gates.is_none(), gates };
        let (results, next_state) = apply_causal_conv(x.unsqueeze(0)?, state.value, conv)?;
        state.store(next_state)?;
        results.squeeze(0)
    }
}
