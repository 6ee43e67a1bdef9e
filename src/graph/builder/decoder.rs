//! The primitives of language models: projections by encoded weights, attention over a KV cache, and sampling.

use super::state::{Builder, Value};
use crate::graph::decoder_attributes::{
    ActivationPrecision, CachedAttentionOptions, GateActivation, HeadTransform, KeyMask, KvCacheLayout, KvCacheType,
    MAX_PROJECTION_MATRICES, Projection, RopeLayout, SampleSettings, TOKEN_CAPACITY_STEP, WeightFormat,
};
use crate::graph::ir::Kernel;
use crate::graph::sym::SymInt;
use crate::tensor::DType;
use crate::{Result, ensure, error};

/// The largest head that the attention kernels hold in their fixed-size storage.
const MAX_HEAD_SIZE: i64 = 512;

/// A weight matrix in its stored encoding.
#[derive(Clone, Copy)]
pub struct EncodedMatrix<'g> {
    /// A uint8 constant of shape `[row_count, row_bytes]`.
    pub bytes: Value<'g>,
    /// The encoding of each row.
    pub format: WeightFormat,
}

/// The parameters of an RMS norm over the last axis.
#[derive(Clone, Copy)]
pub struct RmsNorm<'g> {
    /// The float32 vector that multiplies the normalized values.
    pub weight: Value<'g>,
    /// The term that is added to the mean square.
    pub epsilon: f32,
}

/// The queries or keys of an attention, and the operands of their [`HeadTransform`].
#[derive(Clone, Copy)]
pub struct Heads<'g> {
    /// `[token_count, head_count, head_size]`.
    pub values: Value<'g>,
    /// The norm of each head.
    pub norm: Option<RmsNorm<'g>>,
    /// The layout of RoPE, and its `rotations` operand.
    pub rope: Option<(RopeLayout, Value<'g>)>,
}

/// One layer's KV cache, after the run's tokens have been appended to it.
#[derive(Clone)]
pub struct KvCacheValue<'g> {
    buffer: Value<'g>,
    layout: KvCacheLayout,
    /// The position after the run's last token.
    end: SymInt,
}

/// The keys that each query attends to; see [`KeyMask`].
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the variants of `KeyMask`")]
pub enum VisibleKeys<'g> {
    Causal,
    SlidingWindow(usize),
    Ranges(Value<'g>),
}

impl<'g> EncodedMatrix<'g> {
    /// Returns the row count, after checking that each row has `width` elements.
    pub(super) fn validate(self, width: &SymInt) -> Result<SymInt> {
        let [row_count, row_bytes] = self.bytes.dims()?;
        let expected_bytes = width.as_constant().and_then(|width| self.format.get_row_bytes(width as u64));
        ensure!(
            self.bytes.is_constant() && expected_bytes.is_some_and(|bytes| row_bytes.equals_constant(bytes as i64)),
            ShapeMismatch,
            "expected constant weights with rows of {width} elements, got rows of {row_bytes} bytes of {:?}",
            self.format
        );
        Ok(row_count)
    }

    /// Decodes the rows at the int32 `indices: [T]` to float32 `[T, width]`; see [`Kernel::GatherQuantized`].
    pub fn gather_rows(self, indices: Value<'g>, width: i64, first_index: i64) -> Result<Value<'g>> {
        self.validate(&width.into())?;
        let [count] = indices.dims()?;
        let inputs = [indices.cast(DType::I32)?, self.bytes];
        let kernel = Kernel::GatherQuantized(self.format);
        indices.builder.add_kernel(kernel, &inputs, vec![first_index.into()], DType::F32, [count, width.into()])
    }
}

impl<'g> Heads<'g> {
    /// Appends the operands of the transform to `inputs`, and returns its attributes.
    fn append_operands(self, inputs: &mut Vec<Value<'g>>) -> Result<HeadTransform> {
        let builder = self.values.builder;
        let [token_count, _, head_size] = self.values.dims()?;
        if let Some(norm) = self.norm {
            inputs.push(norm.weight.reshape(std::slice::from_ref(&head_size))?);
        }
        if let Some((_, rotations)) = self.rope {
            let [row_count, rotary_size] = rotations.dims()?;
            builder.require_equal(&token_count, &row_count, "expected rotations for {} tokens, got {}")?;
            let is_valid = rotary_size.less_or_equal(&head_size) * (rotary_size.div_floor(2) * 2).equals(&rotary_size);
            let message = "expected an even number of rotated elements up to the head size {}, got {}";
            builder.require(is_valid, message, &[&head_size, &rotary_size])?;
            inputs.push(rotations);
        }
        Ok(HeadTransform {
            norm_epsilon: self.norm.map(|norm| norm.epsilon.into()),
            rope: self.rope.map(|(layout, _)| layout),
        })
    }
}

impl<'g> Value<'g> {
    /// Multiplies `[..., K]`, after `norm`, by the transpose of each of `matrices`; see [`Kernel::MatMulQuantized`].
    pub fn matmul_quantized(
        self,
        matrices: &[EncodedMatrix<'g>],
        norm: Option<RmsNorm<'g>>,
        gate: Option<GateActivation>,
    ) -> Result<Value<'g>> {
        self.add_projection(matrices, norm, gate, ActivationPrecision::from_format(matrices[0].format))
    }

    /// [`Self::matmul_quantized`] with an explicit `precision`.
    pub(super) fn add_projection(
        self,
        matrices: &[EncodedMatrix<'g>],
        norm: Option<RmsNorm<'g>>,
        gate: Option<GateActivation>,
        precision: ActivationPrecision,
    ) -> Result<Value<'g>> {
        assert!((1..=MAX_PROJECTION_MATRICES).contains(&matrices.len()) && (gate.is_none() || matrices.len() == 2));
        let k = self.dim(-1)?;
        let heights = matrices.iter().map(|matrix| matrix.validate(&k)).collect::<Result<Vec<_>>>()?;
        let width = if gate.is_some() {
            self.builder.require_equal(&heights[0], &heights[1], "expected {} rows, as in the gate, got {}")?;
            heights[0].clone()
        } else {
            heights.into_iter().fold(SymInt::from(0), |sum, height| sum + height)
        };
        let mut inputs = vec![self.cast(DType::F32)?];
        inputs.extend(matrices.iter().map(|matrix| matrix.bytes));
        inputs.extend(norm.map(|norm| norm.weight.reshape(&[k])).transpose()?);
        let kernel = Kernel::MatMulQuantized(Projection {
            formats: matrices.iter().map(|matrix| matrix.format).collect(),
            norm_epsilon: norm.map(|norm| norm.epsilon.into()),
            gate,
            expert_rows: None,
            precision,
        });
        self.builder.add_kernel(kernel, &inputs, Vec::new(), DType::F32, self.replace_last_dim(width))
    }

    /// Selects one token from each row of these logits; see [`Kernel::Sample`].
    pub fn sample(self, settings: Value<'g>, adjustments: Value<'g>) -> Result<Value<'g>> {
        let builder = self.builder;
        let [row_count, vocabulary_size] = self.dims()?;
        let settings = settings.reshape(&[row_count.clone(), (SampleSettings::WIDTH as i64).into()])?;
        let [adjustment_count, _] = adjustments.dims()?;
        let is_valid = (&adjustment_count * (&adjustment_count - &vocabulary_size)).equals(0);
        builder.require(is_valid, "expected 0 or {} adjustments, got {}", &[&vocabulary_size, &adjustment_count])?;
        let adjustments = adjustments.reshape(&[adjustment_count, 2.into()])?;
        builder.add_kernel(Kernel::Sample, &[self, settings, adjustments], Vec::new(), DType::I32, [row_count])
    }
}

impl Builder {
    /// Creates a KV cache, and stores `keys` and `values` in it from `position` on; see [`Kernel::AppendKv`]. If
    /// `max_capacity` is present, the cache is a ring of that many tokens, rounded up.
    pub fn append_kv<'g>(
        &'g self,
        keys: Heads<'g>,
        values: Value<'g>,
        position: &SymInt,
        cache_type: KvCacheType,
        max_capacity: Option<usize>,
    ) -> Result<KvCacheValue<'g>> {
        let [token_count, head_count, head_size] = keys.values.dims()?;
        ensure!(
            values.shape() == keys.values.shape(),
            Unsupported,
            "expected values with the shape of the keys, {}, got {}",
            keys.values.ty(),
            values.ty()
        );
        let head_size = head_size.as_constant().filter(|size| (1..=MAX_HEAD_SIZE).contains(size) && size % 8 == 0);
        let head_size = head_size.ok_or_else(|| {
            error!(
                Unsupported,
                "expected a head size that is a multiple of 8 up to {MAX_HEAD_SIZE}, got {}",
                values.ty()
            )
        })?;
        let head_count = self.specialize_size(&head_count)? as usize;
        let layout = KvCacheLayout { cache_type, head_count, head_size: head_size as usize };
        let step = TOKEN_CAPACITY_STEP as i64;
        let end = position + token_count;
        let mut length = end.clone();
        if let Some(max_capacity) = max_capacity {
            length = length.minimum(max_capacity as i64);
        }
        let shape = [length.div_ceil(step) * step, (layout.token_bytes() as i64).into()];
        let mut inputs = vec![keys.values, values];
        let kernel = Kernel::AppendKv(layout, keys.append_operands(&mut inputs)?);
        let buffer = self.add_kernel(kernel, &inputs, vec![position.clone()], DType::U8, shape)?;
        Ok(KvCacheValue { buffer, layout, end })
    }
}

impl<'g> KvCacheValue<'g> {
    /// The geometry of the cache.
    pub fn layout(&self) -> KvCacheLayout {
        self.layout
    }

    /// Returns the attention of `queries` over this cache, as `[token_count, head_count * head_size]`. The queries
    /// belong to the last `token_count` of the appended tokens.
    pub fn attend(
        &self,
        queries: Heads<'g>,
        scale: f32,
        softcap: Option<f32>,
        visible_keys: VisibleKeys<'g>,
    ) -> Result<Value<'g>> {
        let builder = self.buffer.builder;
        let layout = self.layout;
        let [token_count, head_count, head_size] = queries.values.dims()?;
        let key_size = SymInt::from(layout.head_size as i64);
        builder.require_equal(&key_size, &head_size, "expected queries with the keys' head size {}, got {}")?;
        ensure!(
            head_count
                .as_constant()
                .is_some_and(|count| count > 0 && (count as usize).is_multiple_of(layout.head_count)),
            ShapeMismatch,
            "the query head count {head_count} is not divisible by the KV head count {}",
            layout.head_count
        );
        let mut inputs = vec![queries.values, self.buffer];
        let transform = queries.append_operands(&mut inputs)?;
        let mask = match visible_keys {
            VisibleKeys::Causal => KeyMask::Causal,
            VisibleKeys::SlidingWindow(size) => KeyMask::SlidingWindow(size),
            VisibleKeys::Ranges(ranges) => {
                inputs.push(ranges.cast(DType::I32)?.reshape(&[token_count.clone(), 2.into()])?);
                KeyMask::Ranges
            }
        };
        let options =
            CachedAttentionOptions { layout, transform, scale: scale.into(), softcap: softcap.map(Into::into), mask };
        let position = &self.end - &token_count;
        let shape = [token_count, head_count * head_size];
        builder.add_kernel(Kernel::CachedAttention(options), &inputs, vec![position], DType::F32, shape)
    }
}
