//! The primitives of a mixture of experts.

use super::decoder::EncodedMatrix;
use super::state::Value;
use crate::graph::decoder_attributes::{ActivationPrecision, EXPERT_ROW_MULTIPLE, GateActivation, Projection};
use crate::graph::ir::Kernel;
use crate::graph::sym::SymInt;
use crate::tensor::DType;
use crate::{Result, ensure};

/// The longest row of [`Kernel::TopK`], whose time is quadratic.
const MAX_EXPERT_COUNT: i64 = 4096;

impl<'g> Value<'g> {
    /// Returns the `count` largest of each row of these scores, and their int32 indices; see [`Kernel::TopK`].
    pub fn select_experts(self, count: usize) -> Result<(Value<'g>, Value<'g>)> {
        let [row_count, expert_count] = self.dims()?;
        let expert_count = self.builder.specialize_size(&expert_count)?;
        ensure!(
            (1..=expert_count).contains(&(count as i64)) && expert_count <= MAX_EXPERT_COUNT,
            Unsupported,
            "expected at most {MAX_EXPERT_COUNT} experts, of which 1 or more are selected, got {count} of {expert_count}"
        );
        let shape = [2.into(), row_count, (count as i64).into()];
        let result = self.builder.add_kernel(Kernel::TopK, &[self.cast(DType::F32)?], Vec::new(), DType::F32, shape)?;
        Ok((result.select_index(0, 0)?, result.select_index(0, 1)?.cast(DType::I32)?))
    }

    /// Multiplies `[T, 1 or S, K]` by the experts `expert_ids: [T, S]` of `matrices`, whose first expert has the ID
    /// `first_expert`; see [`Projection::expert_rows`].
    pub fn matmul_experts(
        self,
        matrices: &[EncodedMatrix<'g>],
        expert_ids: Value<'g>,
        expert_rows: usize,
        first_expert: usize,
        gate: Option<GateActivation>,
    ) -> Result<Value<'g>> {
        assert_eq!(matrices.len(), 1 + usize::from(gate.is_some()));
        ensure!(
            expert_rows > 0 && expert_rows.is_multiple_of(EXPERT_ROW_MULTIPLE),
            Unsupported,
            "expected experts whose output size is a multiple of {EXPERT_ROW_MULTIPLE}, got {expert_rows}"
        );
        let [token_count, selected_count] = expert_ids.dims()?;
        let [row_count, input_count, k] = self.dims()?;
        let width = SymInt::from(expert_rows as i64);
        self.builder.require_broadcast(&[input_count], std::slice::from_ref(&selected_count))?;
        self.builder.require_equal(&row_count, &token_count, "expected experts for {} tokens, got {}")?;
        let stack_rows = matrices[0].validate(&k)?.div_floor(&width) * &width;
        let mut inputs = vec![self.cast(DType::F32)?];
        for matrix in matrices {
            self.builder.require_equal(&stack_rows, &matrix.validate(&k)?, "expected {} rows of experts, got {}")?;
            inputs.push(matrix.bytes);
        }
        inputs.push(expert_ids.cast(DType::I32)?);
        let formats = matrices.iter().map(|matrix| matrix.format).collect();
        let precision = ActivationPrecision::from_format(matrices[0].format);
        let projection = Projection { formats, norm_epsilon: None, gate, expert_rows: Some(expert_rows), precision };
        let params = vec![(first_expert as i64).into()];
        let shape = [token_count, selected_count, width];
        self.builder.add_kernel(Kernel::MatMulQuantized(projection), &inputs, params, DType::F32, shape)
    }
}
