//! The primitives of recurrent layers: their kernels, and the buffers that keep their state between runs.

use super::state::{Builder, Value};
use crate::graph::decoder_attributes::{CausalConvOptions, DeltaRuleOptions};
use crate::graph::fake::FakeTensor;
use crate::graph::ir::{Kernel, Op};
use crate::graph::sym::SymInt;
use crate::tensor::DType;
use crate::{Result, ensure};

/// The largest key whose rows of the state a GPU's threads hold in registers.
pub const MAX_DELTA_RULE_KEY_SIZE: i64 = 256;

impl Builder {
    /// Creates a float32 state buffer of `shape`. Each run first sets the `reset_count` rows from `reset_row` to 0.
    pub fn add_state(&self, shape: &[SymInt], reset_row: &SymInt, reset_count: SymInt) -> Result<Value<'_>> {
        let zeros = self.full(&[&[reset_count], &shape[1..]].concat(), 0, DType::F32)?;
        self.add_node(Op::WriteState, &[zeros], vec![reset_row.clone()], FakeTensor::new(DType::F32, shape))
    }

    /// Adds a [`Kernel::CausalConv`]. Each of `operands` is broadcast to the shape that the first and third determine.
    pub(in crate::graph) fn add_causal_conv<'g>(
        &'g self,
        operands: &[Value<'g>],
        options: CausalConvOptions,
    ) -> Result<Value<'g>> {
        let [batch_size, token_count, channel_count] = operands[0].dims()?;
        let kernel_size = self.specialize_size(&operands[2].dim(0)?)?;
        ensure!(kernel_size > 0, ShapeMismatch, "expected a kernel size of at least 1, got 0");
        let state_length = SymInt::from(kernel_size - 1) * options.dilation as i64;
        let get_shape = |length: &SymInt| [batch_size.clone(), length.clone(), channel_count.clone()];
        let x_shape = get_shape(&token_count);
        let shapes: [&[SymInt]; 5] =
            [&x_shape, &get_shape(&state_length), &[kernel_size.into(), channel_count.clone()], &x_shape, &x_shape];
        let inputs = self.broadcast_operands(operands, &shapes)?;
        let shape = get_shape(&(state_length + token_count));
        self.add_kernel(Kernel::CausalConv(options), &inputs, Vec::new(), DType::F32, shape)
    }

    /// Adds a [`Kernel::DeltaRule`], and returns its results and its last state.
    pub(in crate::graph) fn add_delta_rule<'g>(
        &'g self,
        operands: [Value<'g>; 6],
        options: DeltaRuleOptions,
    ) -> Result<(Value<'g>, Value<'g>)> {
        let value_shape: [SymInt; 4] = operands[2].dims()?;
        let [batch_size, token_count, head_count, value_size] = value_shape.clone();
        let head_count = self.specialize_size(&head_count)?;
        let key_size = self.specialize_size(&operands[1].dim(3)?)?;
        let get_key_shape = |heads: Value<'g>| {
            let count = self.specialize_size(&heads.dim(2)?)?;
            ensure!(
                count > 0 && head_count % count == 0 && (1..=MAX_DELTA_RULE_KEY_SIZE).contains(&key_size),
                Unsupported,
                "expected key heads of 1 to {MAX_DELTA_RULE_KEY_SIZE} elements whose count divides {head_count}, got {}",
                heads.ty()
            );
            Ok([batch_size.clone(), token_count.clone(), count.into(), key_size.into()])
        };
        let state_shape = [batch_size.clone(), head_count.into(), key_size.into(), value_size];
        let gate_shape = &value_shape[..3];
        let shapes: [&[SymInt]; 6] = [
            &get_key_shape(operands[0])?,
            &get_key_shape(operands[1])?,
            &value_shape,
            gate_shape,
            gate_shape,
            &state_shape,
        ];
        let inputs = self.broadcast_operands(&operands, &shapes)?;
        let state_length = SymInt::product(&state_shape);
        let result_length = SymInt::product(&value_shape);
        let shape = [&state_length + &result_length];
        let output = self.add_kernel(Kernel::DeltaRule(options), &inputs, Vec::new(), DType::F32, shape)?;
        let results = output.narrow(0, &state_length, result_length)?.reshape(&value_shape)?;
        Ok((results, output.narrow(0, 0, state_length)?.reshape(&state_shape)?))
    }

    fn broadcast_operands<'g>(&self, operands: &[Value<'g>], shapes: &[&[SymInt]]) -> Result<Vec<Value<'g>>> {
        let mut inputs = Vec::new();
        for (operand, shape) in operands.iter().zip(shapes) {
            self.require_broadcast(&operand.shape(), shape)?;
            inputs.push(operand.cast(DType::F32)?.expand(shape)?);
        }
        Ok(inputs)
    }
}

impl<'g> Value<'g> {
    /// Copies `rows` to this result of [`Builder::add_state`], from `first_row`, for later runs to read.
    pub fn write_state(self, first_row: &SymInt, rows: Value<'g>) -> Result<()> {
        self.builder.add_node(Op::WriteState, &[rows, self], vec![first_row.clone()], self.ty()).map(drop)
    }
}
