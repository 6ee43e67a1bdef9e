//! Dequantization, and matmuls that read quantized operands directly.
//!
//! The builder records the operands of each dequantized node, so that a later matmul can bypass the float tensor.

use super::state::{BlockLayout, Dequantization, Value};
use crate::Result;
use crate::graph::decoder_attributes::{ActivationPrecision, AffineFormat};
use crate::graph::sym::SymInt;
use crate::tensor::{DType, DTypeKind};

/// The largest `k` for which a sum of `k` products of 8-bit differences, each at most 255 × 255, fits in int32.
const MAX_INT32_MATMUL_K: i64 = i32::MAX as i64 / (255 * 255);

/// A tensor whose float value is `(quants - zero_point) * scale`.
#[derive(Clone, Copy)]
struct QuantizedTensor<'g> {
    quants: Value<'g>,
    scale: Value<'g>,
    zero_point: Value<'g>,
    blocks: BlockLayout,
}

impl<'g> Value<'g> {
    /// Computes `(self - zero_point) * scale` in float32. If `blocks` is `None`, `scale` and `zero_point` broadcast
    /// against `self`. Otherwise each of their elements applies to one block.
    pub fn dequantize(self, scale: Value<'g>, zero_point: Value<'g>, blocks: BlockLayout) -> Result<Value<'g>> {
        let expand_parameter = |parameter: Value<'g>| parameter.cast(DType::F32)?.repeat_over_blocks(self, blocks);
        let mut result = self.cast(DType::F32)?;
        if zero_point.as_literal() != Some(0.0) {
            result = result.sub(expand_parameter(zero_point)?)?;
        }
        result = result.mul(expand_parameter(scale)?)?;
        let operands = Dequantization { quants: self.id, scale: scale.id, zero_point: zero_point.id, blocks };
        self.builder.state.borrow_mut().dequantizations.insert(result.id, operands);
        Ok(result)
    }

    /// Repeats each element of this per-block parameter across its block, so that it broadcasts against `data`.
    pub fn repeat_over_blocks(self, data: Value<'g>, blocks: BlockLayout) -> Result<Value<'g>> {
        let Some((axis, block_size)) = blocks.filter(|_| self.rank() > 0) else { return Ok(self) };
        let axis = axis as i64;
        let length = data.dim(axis)?;
        let message = "expected {} quantization parameters along the blocked axis, one per block, got {}";
        self.builder.require_equal(&length.div_ceil(block_size), &self.dim(axis)?, message)?;
        self.repeat_interleave(axis, length.minimum(block_size))?.narrow(axis, 0, length)
    }

    /// If this value was dequantized from int8 or uint8 without blocks, returns `[quants, scale, zero_point]`, which an
    /// integer kernel may read instead. Returns `None` if the builder does not optimize.
    pub fn match_8bit_dequantization(self) -> Option<[Value<'g>; 3]> {
        let QuantizedTensor { quants, scale, zero_point, blocks } = self.match_dequantization()?;
        // An integer kernel casts the zero point to the dtype of the quants, which must not change its value.
        let is_supported = blocks.is_none() && quants.is_8bit_integer() && zero_point.dtype() == quants.dtype();
        is_supported.then_some([quants, scale, zero_point])
    }

    /// If `rhs` is a dequantized matrix whose quants a kernel can read, builds `self · rhs` with that kernel.
    pub(super) fn try_quantized_matmul(self, rhs: Value<'g>) -> Option<Result<Value<'g>>> {
        let [k, _] = rhs.dims().ok()?;
        let weights = rhs.match_dequantization()?;
        if let Some((0, block_size)) = weights.blocks {
            let is_supported = k.as_constant()? % block_size == 0
                && block_size % *AffineFormat::BLOCK_SIZES.start() as i64 == 0
                && weights.quants.is_constant()
                && matches!(weights.quants.dtype(), DType::I8 | DType::U8 | DType::I4 | DType::U4);
            return is_supported.then(|| self.matmul_block_quantized(weights, block_size));
        }
        let [lhs_quants, lhs_scale, lhs_zero_point] = self.match_8bit_dequantization()?;
        let [rhs_quants, rhs_scale, rhs_zero_point] = rhs.match_8bit_dequantization()?;
        let is_per_column =
            |parameter: Value<'_>| parameter.shape().iter().rev().skip(1).all(|dim| dim.equals_constant(1));
        let is_supported = lhs_scale.has_one_element()
            && lhs_zero_point.has_one_element()
            && is_per_column(rhs_scale)
            && is_per_column(rhs_zero_point)
            && (k.less_or_equal(MAX_INT32_MATMUL_K).equals_constant(1)
                || self.dim(-1).ok()?.less_or_equal(MAX_INT32_MATMUL_K).equals_constant(1));
        is_supported.then(|| {
            let to_vector = |parameter: Value<'g>| parameter.flatten(0..parameter.rank());
            let scale = to_vector(rhs_scale)?.cast(DType::F32)?.mul(lhs_scale.reshape(&[])?.cast(DType::F32)?)?;
            let sums = lhs_quants.matmul_integer(rhs_quants, lhs_zero_point, to_vector(rhs_zero_point)?)?;
            sums.cast(DType::F32)?.mul(scale)
        })
    }

    /// Matches a dequantized tensor or the transpose of a dequantized matrix, if the builder optimizes.
    fn match_dequantization(self) -> Option<QuantizedTensor<'g>> {
        if !self.builder.optimize {
            return None;
        }
        let recorded = self.builder.state.borrow().dequantizations.get(&self.id).copied();
        if let Some(Dequantization { quants, scale, zero_point, blocks }) = recorded {
            let [quants, scale, zero_point] = [quants, scale, zero_point].map(|id| self.builder.get_value(id));
            return Some(QuantizedTensor { quants, scale, zero_point, blocks });
        }
        let source = self.match_permute().filter(|_| self.rank() == 2)?.0.match_dequantization()?;
        let transpose =
            |operand: Value<'g>| operand.widen_to_bytes().ok()?.expand_rank(2, false).ok()?.transpose().ok();
        Some(QuantizedTensor {
            quants: transpose(source.quants)?,
            scale: transpose(source.scale)?,
            zero_point: transpose(source.zero_point)?,
            blocks: source.blocks.map(|(axis, block_size)| (1 - axis, block_size)),
        })
    }

    fn widen_to_bytes(self) -> Result<Value<'g>> {
        match self.dtype() {
            DType::I4 => self.cast(DType::I8),
            DType::U4 => self.cast(DType::U8),
            _ => Ok(self),
        }
    }

    /// Repacks the `[K, N]` matrix `weights` for [`Self::matmul_blocks`]. `block_size` must divide `K`.
    fn matmul_block_quantized(self, weights: QuantizedTensor<'g>, block_size: i64) -> Result<Value<'g>> {
        let [k, column_count] = weights.quants.dims()?;
        self.require_inner_dim(&k)?;
        let dtype = weights.quants.dtype();
        let bits = dtype.bits();
        let sign_offset = if dtype.kind() == DTypeKind::Signed { 1i64 << (bits - 1) } else { 0 };
        let unsigned = weights.quants.cast(DType::I16)?.add(sign_offset)?.cast(DType::U8)?.transpose()?;
        let packed = if bits == 4 { unsigned.cast(DType::U4)? } else { unsigned };
        let packed_shape = [column_count, k.div_floor(block_size), SymInt::from(block_size / 8 * bits as i64)];
        let transpose = |parameter: Value<'g>| parameter.expand_rank(2, false)?.transpose();
        let scales = transpose(weights.scale.cast(DType::F32)?)?.expand(&packed_shape[..2])?;
        let zero_points = transpose(weights.zero_point.cast(DType::F32)?.add(sign_offset)?)?;
        self.matmul_blocks(
            packed.bitcast(DType::U8, &packed_shape)?,
            scales,
            zero_points,
            bits,
            ActivationPrecision::Int16,
        )
    }
}
