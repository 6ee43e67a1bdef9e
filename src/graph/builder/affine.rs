//! Encodes block-quantized weights, whose quants and parameters are separate tensors, as [`WeightFormat::Affine`].

use super::decoder::EncodedMatrix;
use super::state::Value;
use crate::graph::decoder_attributes::{ActivationPrecision, AffineFormat, WeightFormat};
use crate::graph::sym::SymInt;
use crate::tensor::DType;
use crate::{Result, ensure};

impl<'g> EncodedMatrix<'g> {
    /// Encodes the `[N, block_count * block_size]` matrix `(quants - zero_points) * scales`. `quants` is uint8
    /// `[N, block_count, block_size * bits / 8]`, packed starting at the low bits, and `bits` is 4 or 8. `scales` has
    /// `N * block_count` elements, and `zero_points` broadcasts to `[N, block_count]`.
    ///
    /// Returns the matrix and the length of its rows, which are padded with zeros to [`AffineFormat::ROW_MULTIPLE`].
    /// Returns `None` if an operand is not constant or is empty, or if `block_size` is not a multiple of 16.
    pub fn from_affine(
        quants: Value<'g>,
        scales: Value<'g>,
        zero_points: Value<'g>,
        bits: usize,
    ) -> Result<Option<(Self, i64)>> {
        ensure!(
            quants.dtype() == DType::U8 && matches!(bits, 4 | 8),
            Unsupported,
            "expected 4-bit or 8-bit weights packed in uint8, got {bits}-bit weights packed in {}",
            quants.dtype()
        );
        let builder = quants.builder;
        let [row_count, block_count, quant_bytes] = quants.dims()?;
        let parameter_shape = [row_count.clone(), block_count.clone()];
        let scales = scales.reshape(&parameter_shape)?.cast(DType::F32)?;
        let zero_points = zero_points.cast(DType::F32)?;
        builder.require_broadcast(&zero_points.shape(), &parameter_shape)?;
        let is_constant = quants.is_constant() && scales.is_constant() && zero_points.is_constant();
        let (true, Some(1..), Some(block_count @ 1..), Some(quant_bytes @ 1..)) =
            (is_constant, row_count.as_constant(), block_count.as_constant(), quant_bytes.as_constant())
        else {
            return Ok(None);
        };

        // A block of any other size is split into sub-blocks that repeat its parameters.
        let source_block_size = quant_bytes * 8 / bits as i64;
        let block_size = 1 << source_block_size.trailing_zeros().min(AffineFormat::BLOCK_SIZES.end().ilog2());
        if !AffineFormat::BLOCK_SIZES.contains(&block_size) {
            return Ok(None);
        }
        let mut format = AffineFormat { bits, block_size, has_zero_points: false };
        format.has_zero_points = zero_points.as_literal() != Some(format.default_zero_point().into());
        let split_count = source_block_size / block_size as i64;
        let get_shape =
            |word_count: i64| [row_count.clone(), block_count.into(), split_count.into(), SymInt::from(word_count)];
        let mut fields = Vec::new();
        for parameter in [scales, zero_points].into_iter().take(1 + usize::from(format.has_zero_points)) {
            let words = parameter.bitcast(DType::U32, &parameter.shape())?;
            fields.push(words.unsqueeze(-1)?.unsqueeze(-1)?.expand(&get_shape(1))?);
        }
        fields.push(quants.bitcast(DType::U32, &get_shape(quant_bytes / split_count / 4))?);
        let mut blocks = builder.concat(&fields, 3)?;

        let source_k = block_count * source_block_size;
        let padding = (source_k as u64).next_multiple_of(AffineFormat::ROW_MULTIPLE as u64) as i64 - source_k;
        if padding > 0 {
            blocks = blocks.flatten(1..3)?.pad(1, 0, padding / block_size as i64, 0)?;
        }
        let k = source_k + padding;
        let row_bytes = SymInt::from(k / block_size as i64) * format.block_bytes() as i64;
        let bytes = blocks.bitcast(DType::U8, &[row_count, row_bytes])?;
        Ok(Some((EncodedMatrix { bytes, format: WeightFormat::Affine(format) }, k)))
    }
}

impl<'g> Value<'g> {
    /// Multiplies `[..., K]` by the transpose of the first `K` columns of the matrix that [`EncodedMatrix::from_affine`]
    /// describes, whose last block holds column `K - 1`. Weights that it cannot encode are multiplied as float32.
    pub fn matmul_blocks(
        self,
        quants: Value<'g>,
        scales: Value<'g>,
        zero_points: Value<'g>,
        bits: usize,
        precision: ActivationPrecision,
    ) -> Result<Value<'g>> {
        let builder = self.builder;
        let encoded = EncodedMatrix::from_affine(quants, scales, zero_points, bits)?;
        let [column_count, block_count, quant_bytes] = quants.dims()?;
        let k = self.dim(-1)?;
        let block_size = builder.specialize_size(&quant_bytes)? * 8 / bits as i64;
        ensure!(block_size > 0, Unsupported, "expected a block size of at least 1, got {block_size}");
        let message = "expected {} blocks of weights per column, got {}";
        builder.require_equal(&k.div_ceil(block_size), &block_count, message)?;
        let mut lhs = self.cast(DType::F32)?;

        let Some((matrix, padded_k)) = encoded else {
            let scales = scales.cast(DType::F32)?.reshape(&[column_count.clone(), block_count.clone(), 1.into()])?;
            let unpacked = match bits {
                4 => builder.stack(&[quants.rem(16)?, quants.div(16)?], 3)?.flatten(2..4)?,
                _ => quants,
            };
            let weights = unpacked.cast(DType::F32)?.sub(zero_points.cast(DType::F32)?.unsqueeze(-1)?)?.mul(scales)?;
            return lhs.matmul(weights.flatten(1..3)?.narrow(1, 0, k)?.transpose()?)?.cast(self.dtype());
        };
        if !k.equals_constant(padded_k) {
            lhs = lhs.pad(-1, 0, SymInt::from(padded_k) - k, 0)?.reshape(&lhs.replace_last_dim(padded_k.into()))?;
        }
        let (lhs, norm) = lhs.split_rms_norm();
        lhs.add_projection(&[matrix], norm, None, precision)?.cast(self.dtype())
    }
}
