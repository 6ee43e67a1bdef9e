//! Builds an LSTM or a GRU as one matmul for the inputs of all time steps, and one kernel for the recurrence.

use super::state::{Builder, Value};
use crate::Result;
use crate::graph::ir::Kernel;
use crate::graph::kernel_attributes::{GATED_CELL_PANEL_WIDTH, GatedCell, GatedCellOptions};
use crate::graph::sym::SymInt;
use crate::tensor::DType;

/// A larger layer spends its time in matmuls, which a loop divides among all threads.
const MAX_HIDDEN_SIZE: i64 = 512;

/// The float32 operands of a layer with `D` directions, `G` gates and a hidden size of `H`, in ONNX's order of gates.
pub struct GatedCellInputs<'g> {
    /// `[T, B, I]`.
    pub x: Value<'g>,
    /// `[D, G * H, I]`.
    pub input_weights: Value<'g>,
    /// `[D, G * H, H]`.
    pub recurrent_weights: Value<'g>,
    /// `[D, 2 * G * H]`: the input bias, and then the recurrent bias.
    pub biases: Value<'g>,
    /// The hidden state and, for an LSTM, the cell state. Each broadcasts to `[D, B, H]`.
    pub states: Vec<Value<'g>>,
    /// int64 that broadcasts to `[B]`: the length of each sequence.
    pub lengths: Value<'g>,
}

impl Builder {
    /// Returns the hidden states `[T, D, B, H]`, followed by each final state `[D, B, H]`. Returns `None` if the layer
    /// should be a loop instead. `starts_reversed` is as in [`GatedCellOptions`].
    pub fn try_add_gated_cell<'g>(
        &'g self,
        inputs: GatedCellInputs<'g>,
        cell: GatedCell,
        starts_reversed: bool,
    ) -> Result<Option<Vec<Value<'g>>>> {
        let [step_count, batch_size, _] = inputs.x.dims()?;
        let [direction_count, _, hidden_size] = inputs.recurrent_weights.dims()?;
        let (Some(size @ 1..=MAX_HIDDEN_SIZE), Some(directions @ 1..=2), true) =
            (hidden_size.as_constant(), direction_count.as_constant(), self.optimize)
        else {
            return Ok(None);
        };
        let gate_count = cell.gate_count() as i64;
        let panel_width = GATED_CELL_PANEL_WIDTH as i64;
        let padding = (size as u64).next_multiple_of(panel_width as u64) as i64 - size;
        let width = SymInt::from(size + padding);
        let gates_width = &width * gate_count;
        let pad_gates = |x: Value<'g>, group_count: i64| {
            let shape = [(directions * group_count).into(), hidden_size.clone(), x.dim(-1)?];
            x.reshape(&shape)?.pad(1, 0, padding, 0)?.flatten(0..2)
        };
        let biases = pad_gates(inputs.biases.unsqueeze(-1)?, 2 * gate_count)?;
        let biases = biases.reshape(&[direction_count.clone(), 2.into(), gates_width.clone()])?;
        let projected = inputs.x.matmul(pad_gates(inputs.input_weights, gate_count)?.transpose()?)?;
        let projected = projected.add(biases.select_index(1, 0)?.flatten(0..2)?)?.split_axis(2, directions)?;
        let panels_shape =
            [direction_count.clone(), gates_width.div_floor(panel_width), panel_width.into(), size.into()];
        let panels = pad_gates(inputs.recurrent_weights, gate_count)?.reshape(&panels_shape)?.permute(&[0, 1, 3, 2])?;
        let mut states = Vec::new();
        for state in inputs.states {
            states.push(state.expand(&[direction_count.clone(), batch_size.clone(), size.into()])?);
        }
        let state_count = states.len() as i64;
        let operands = [
            projected,
            panels,
            biases.select_index(1, 1)?,
            self.stack(&states, 0)?.pad(3, 0, padding, 0)?,
            inputs.lengths.expand(std::slice::from_ref(&batch_size))?,
        ];
        let shape = [&step_count + state_count, direction_count, batch_size, width];
        let options = GatedCellOptions { cell, starts_reversed, max_step_count: self.limits.iterations };
        let output = self.add_kernel(Kernel::GatedCell(options), &operands, Vec::new(), DType::F32, shape)?;
        let output = output.narrow(3, 0, size)?;
        let mut results = vec![output.narrow(0, state_count, step_count)?];
        for index in 0..state_count {
            results.push(output.select_index(0, index)?);
        }
        Ok(Some(results))
    }
}
