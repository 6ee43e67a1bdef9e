//! The compute-bound primitives: matmul, sliding windows over channels-last data, and attention.

use super::state::{Builder, Value};
use super::value::IntoValue;
use crate::graph::ir::Kernel;
use crate::graph::kernel_attributes::{AttentionOptions, PoolKind, Window};
use crate::graph::sym::SymInt;
use crate::tensor::DType;
use crate::{Result, ensure};

/// A convolution allocates a table entry for each kernel offset. Empty or broadcast weights can declare any kernel size
/// in a small file, so the size needs its own limit.
const MAX_KERNEL_VOLUME: usize = 1 << 18;

/// `window` must have passed `validate_window`, which rules out an overflow of the product.
fn check_kernel_volume(window: &Window) -> Result<()> {
    let volume: usize = window.kernel.iter().product();
    ensure!(
        volume <= MAX_KERNEL_VOLUME,
        LimitExceeded,
        "the kernel shape {:?} has {volume} elements, which is over the limit of {MAX_KERNEL_VOLUME}",
        window.kernel
    );
    Ok(())
}

impl<'g> Value<'g> {
    /// Multiplies by `rhs`, with the rules of NumPy's `matmul` for vectors and batch axes.
    pub fn matmul(self, rhs: Value<'g>) -> Result<Value<'g>> {
        ensure!(
            self.dtype() == rhs.dtype(),
            DtypeMismatch,
            "expected matmul operands of the same dtype, got {} and {}",
            self.ty(),
            rhs.ty()
        );
        ensure!(
            self.rank().min(rhs.rank()) > 0,
            ShapeMismatch,
            "expected matmul operands of rank 1 or more, got {} and {}",
            self.ty(),
            rhs.ty()
        );
        if let Some(result) = self.try_quantized_matmul(rhs) {
            return result;
        }
        if rhs.rank() == 1 {
            return self.matmul(rhs.unsqueeze(1)?)?.squeeze(-1);
        }
        if self.rank() == 1 {
            return self.unsqueeze(0)?.matmul(rhs)?.squeeze(-2);
        }
        let lhs = self.upcast_to_f32()?;
        let rhs = rhs.upcast_to_f32()?;
        lhs.require_inner_dim(&rhs.dim(-2)?)?;
        if lhs.dtype() != DType::F32 {
            return lhs.matmul_exact(rhs);
        }
        let get_batch_shape = |matrix: Value<'g>| matrix.shape()[..matrix.rank() - 2].into();
        let batch_shape = self.builder.broadcast_shape(&[get_batch_shape(lhs), get_batch_shape(rhs)]);
        let prepend_batch = |matrix_shape: &[SymInt]| [&batch_shape, matrix_shape].concat();
        let expand_batch = |matrix: Value<'g>| matrix.expand(&prepend_batch(&matrix.shape()[matrix.rank() - 2..]));
        let inputs = [expand_batch(lhs)?, expand_batch(rhs)?];
        let shape = prepend_batch(&[lhs.dim(-2)?, rhs.dim(-1)?]);
        self.builder.add_kernel(Kernel::MatMul, &inputs, Vec::new(), DType::F32, shape)?.cast(self.dtype())
    }

    /// Computes the int32 matmul of `self - zero_point` and `rhs - rhs_zero_points`; see [`Kernel::MatMulInteger`].
    pub fn matmul_integer(
        self,
        rhs: Value<'g>,
        zero_point: Value<'g>,
        rhs_zero_points: Value<'g>,
    ) -> Result<Value<'g>> {
        for (operand, zero_point) in [(self, zero_point), (rhs, rhs_zero_points)] {
            ensure!(
                operand.is_8bit_integer() && zero_point.dtype() == operand.dtype(),
                DtypeMismatch,
                "expected an int8 or uint8 operand with a zero point of the same dtype, got {} and {}",
                operand.dtype(),
                zero_point.dtype()
            );
        }
        let [k, column_count] = rhs.dims()?;
        self.require_inner_dim(&k)?;
        let inputs =
            [self, rhs, zero_point.reshape(&[])?, rhs_zero_points.expand(std::slice::from_ref(&column_count))?];
        let shape = self.replace_last_dim(column_count);
        self.builder.add_kernel(Kernel::MatMulInteger, &inputs, Vec::new(), DType::I32, shape)
    }

    /// Convolves `[N, spatial..., C]` with `weights` of shape `[O, kernel..., C / group_count]`. For each spatial axis,
    /// `padding` is the leading zero padding and `output_dims` is the output size, which implies the trailing padding.
    pub fn convolve(
        self,
        weights: Value<'g>,
        window: &Window,
        group_count: usize,
        padding: &[SymInt],
        output_dims: &[SymInt],
    ) -> Result<Value<'g>> {
        let builder = self.builder;
        ensure!(group_count > 0, InvalidArgument, "expected a group count of at least 1, got 0");
        ensure!(
            weights.dtype() == self.dtype(),
            DtypeMismatch,
            "expected weights with the input's dtype {}, got {}",
            self.dtype(),
            weights.dtype()
        );
        ensure!(
            weights.rank() == self.rank(),
            ShapeMismatch,
            "expected weights with the input's rank {}, got rank {}",
            self.rank(),
            weights.rank()
        );
        let mut padding = padding.to_vec();
        let image = if builder.optimize { self.absorb_zero_padding(&mut padding)? } else { self };
        image.validate_window(window, &padding, output_dims, 2)?;
        let image = image.cast(DType::F32)?;
        check_kernel_volume(window)?;
        let output_channels = weights.dim(0)?;
        let groups = SymInt::from(group_count as i64);
        let expected_channels = weights.dim(-1)? * &groups;
        builder.require_equal(&expected_channels, &self.dim(-1)?, "the weights expect {} input channels, got {}")?;
        builder.require(
            (output_channels.div_floor(&groups) * &groups).equals(&output_channels),
            "the output channel count {} is not divisible by the group count {}",
            &[&output_channels, &groups],
        )?;
        for (dim, &kernel_size) in weights.shape()[1..].iter().zip(&window.kernel) {
            builder.require_equal(&(kernel_size as i64).into(), dim, "expected weights of kernel size {}, got {}")?;
        }
        let kernel = Kernel::Convolution { window: window.clone(), groups: group_count };
        let shape = [&[self.dim(0)?], output_dims, &[output_channels]].concat();
        builder.add_kernel(kernel, &[image, weights.cast(DType::F32)?], padding, DType::F32, shape)?.cast(self.dtype())
    }

    /// Pools `[N, spatial..., C]`. `padding` and `output_dims` are as for [`Self::convolve`].
    pub fn pool(
        self,
        kind: PoolKind,
        window: &Window,
        padding: &[SymInt],
        output_dims: &[SymInt],
    ) -> Result<Value<'g>> {
        self.validate_window(window, padding, output_dims, 2)?;
        self.add_window_kernel(Kernel::Pool(kind, window.clone()), padding, output_dims)
    }

    /// Accumulates `[N, windows..., kernel_volume, C]` into an image of shape `[N, image_dims..., C]` (col2im).
    pub fn col2im(self, window: &Window, padding: &[SymInt], image_dims: &[SymInt]) -> Result<Value<'g>> {
        self.validate_window(window, padding, image_dims, 3)?;
        check_kernel_volume(window)?;
        let kernel_volume = SymInt::from(window.kernel.iter().product::<usize>() as i64);
        self.builder.require_equal(&kernel_volume, &self.dim(-2)?, "expected {} elements per window, got {}")?;
        self.add_window_kernel(Kernel::Col2Im(window.clone()), padding, image_dims)
    }

    /// Adds a float32 `kernel` that preserves the batch and channel axes, and casts its result back to the input's
    /// dtype.
    fn add_window_kernel(self, kernel: Kernel, padding: &[SymInt], output_dims: &[SymInt]) -> Result<Value<'g>> {
        let shape = [&[self.dim(0)?], output_dims, &[self.dim(-1)?]].concat();
        let input = self.cast(DType::F32)?;
        self.builder.add_kernel(kernel, &[input], padding.to_vec(), DType::F32, shape)?.cast(self.dtype())
    }

    /// Checks `window` against this tensor, which must have `non_spatial_rank` axes besides the spatial ones.
    fn validate_window(
        self,
        window: &Window,
        padding: &[SymInt],
        output_dims: &[SymInt],
        non_spatial_rank: usize,
    ) -> Result<()> {
        let rank = window.kernel.len();
        ensure!((1..=3).contains(&rank), Unsupported, "expected a window over 1 to 3 spatial axes, got {rank}");
        let expected_rank = rank + non_spatial_rank;
        ensure!(
            self.rank() == expected_rank,
            ShapeMismatch,
            "expected an input of rank {expected_rank} for a window over {rank} axes, got rank {}",
            self.rank()
        );
        let lengths = [window.strides.len(), window.dilations.len(), padding.len(), output_dims.len()];
        ensure!(
            lengths == [rank; 4],
            InvalidArgument,
            "expected {rank} strides, dilations, pads and output sizes, got {lengths:?}"
        );
        let mut sizes = window.kernel.iter().chain(&window.strides).chain(&window.dilations);
        let kernel_volume = window.kernel.iter().fold(1u64, |volume, &size| volume.saturating_mul(size as u64));
        ensure!(
            sizes.all(|size| (1..=SymInt::MAX_DIM as usize).contains(size)) && kernel_volume <= SymInt::MAX_DIM as u64,
            InvalidArgument,
            "expected kernel sizes, strides and dilations from 1 to {}, got {:?}, {:?} and {:?}",
            SymInt::MAX_DIM,
            window.kernel,
            window.strides,
            window.dilations
        );
        for pad in padding {
            let is_in_range = pad.less(SymInt::MAX_DIM) * SymInt::from(-SymInt::MAX_DIM).less(pad);
            self.builder.require(is_in_range, "expected a padding of magnitude below 2147483647, got {}", &[pad])?;
        }
        let dtype = self.dtype();
        let is_exact_in_float32 = dtype.bits() < 32 || dtype == DType::F32;
        ensure!(is_exact_in_float32, Unsupported, "sliding windows over {dtype} are not supported; cast to float32");
        Ok(())
    }

    /// Requires the last dimension of this left matmul operand to equal `k`.
    pub(super) fn require_inner_dim(self, k: &SymInt) -> Result<()> {
        self.builder.require_equal(&self.dim(-1)?, k, "expected equal inner dimensions in a matmul, got {} and {}")
    }

    /// Returns this tensor's shape with `dim` as its last dimension.
    pub(super) fn replace_last_dim(self, dim: SymInt) -> Vec<SymInt> {
        [&self.shape()[..self.rank() - 1], &[dim]].concat()
    }
}

impl Builder {
    /// Adds [`Kernel::Attention`]. The operands and the result have the layout `[batch, heads, sequence, head_dim]`.
    /// A float `mask` is added to the scores, and a bool `mask` keeps the scores where it is true. `causal_offset` is
    /// used only if `attributes.causal` is set.
    pub fn attention<'g>(
        &'g self,
        [query, key, value]: [Value<'g>; 3],
        mask: Option<Value<'g>>,
        attributes: AttentionOptions,
        causal_offset: SymInt,
    ) -> Result<Value<'g>> {
        let [batch_size, head_count, query_count, head_dim] = query.dims()?;
        let [_, kv_head_count, key_count, key_head_dim] = key.dims()?;
        let [_, _, value_count, value_head_dim] = value.dims()?;
        for operand in [query, key, value] {
            let dtype = operand.dtype();
            let is_supported = operand.is_float() && dtype.bits() <= 32;
            ensure!(
                is_supported,
                Unsupported,
                "expected attention operands of float32 or a smaller float, got {dtype}"
            );
        }
        self.require_equal(&head_dim, &key_head_dim, "expected keys with the queries' head size {}, got {}")?;
        self.require_equal(&key_count, &value_count, "expected {} values, one per key, got {}")?;
        let is_divisible = kv_head_count.equals(0).less_or_equal(head_count.equals(0))
            * (head_count.div_floor(&kv_head_count) * &kv_head_count).equals(&head_count);
        let message = "the query head count {} is not divisible by the KV head count {}";
        self.require(is_divisible, message, &[&head_count, &kv_head_count])?;
        let broadcast_kv = |operand: Value<'g>, head_dim| {
            operand.upcast_to_f32()?.expand(&[batch_size.clone(), kv_head_count.clone(), key_count.clone(), head_dim])
        };
        let mut inputs = vec![
            query.upcast_to_f32()?,
            broadcast_kv(key, key_head_dim)?,
            broadcast_kv(value, value_head_dim.clone())?,
        ];
        if let Some(mask) = mask {
            let bias = match mask.dtype() {
                DType::Bool => mask.select(0.0.into_value(self, DType::F32)?, f64::NEG_INFINITY)?,
                _ => mask.cast(DType::F32)?,
            };
            inputs.push(bias.expand(&[batch_size.clone(), head_count.clone(), query_count.clone(), key_count])?);
        }
        let shape = [batch_size, query_count, head_count, value_head_dim];
        let output = self.add_kernel(Kernel::Attention(attributes), &inputs, vec![causal_offset], DType::F32, shape)?;
        output.permute(&[0, 2, 1, 3])?.cast(query.dtype())
    }
}
