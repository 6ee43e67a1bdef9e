//! Recovers a convolution's weights from their 1-D Winograd transform, so that the originals need not be kept.
//!
//! The inverse transform rounds. That is harmless for finite inputs, but the product with an infinity depends on whether
//! a weight is positive, negative or exactly zero. Those two bits of each weight are therefore stored.

use wide::f32x4;

use super::filter::Filter;
use crate::Result;
use crate::tensor::AlignedBytes;
use crate::tensor::simd::F32x4Ext;

/// No transform of weights below this magnitude overflows.
const MAX_WEIGHT: f32 = 1e36;

/// Whether the transform of `weights` can be inverted. It is false if one of them is NaN.
pub fn is_recoverable(weights: &[f32]) -> bool {
    #[inline(never)]
    fn are_in_range(weights: &[f32]) -> bool {
        weights.iter().fold(true, |all, weight| all & (weight.abs() < MAX_WEIGHT))
    }
    // Short calls let V8 replace its baseline code.
    weights.len().is_multiple_of(4) && weights.chunks(1 << 14).all(are_in_range)
}

/// Writes one byte for each four `weights`: a bit for each positive one, and above those a bit for each negative one.
pub fn encode_signs(weights: &[f32], signs: &mut [u8]) {
    for (byte, group) in signs.iter_mut().zip(weights.as_chunks::<4>().0) {
        let group = f32x4::load(group);
        *byte = (group.simd_gt(f32x4::ZERO).to_bitmask() | group.simd_lt(f32x4::ZERO).to_bitmask() << 4) as u8;
    }
}

/// Returns a buffer with the layout that `filter` addresses. `invert` takes an input channel and an output channel, and
/// writes their approximate weight at each kernel index.
pub fn recover_weights(
    filter: Filter<'_>,
    signs: &[u8],
    invert: impl Fn(usize, usize, &mut [f32]),
) -> Result<AlignedBytes> {
    let mut buffer = AlignedBytes::zeroed(signs.len() as u64 * 16)?;
    let weights = buffer.elements_mut::<f32>();
    let matrices: Vec<_> = (0..filter.kernel_size).map(|kernel_index| filter.get_matrix(kernel_index)).collect();
    let mut kernel = vec![0.0; filter.kernel_size];
    for output_channel in 0..filter.output_channels {
        for input_channel in 0..filter.input_channels {
            invert(input_channel, output_channel, &mut kernel);
            for (matrix, value) in matrices.iter().zip(&kernel) {
                let index = matrix.get_index(input_channel, output_channel);
                let bits = signs[index / 4] >> (index % 4);
                weights[index] = value.abs().max(f32::MIN_POSITIVE) * (f32::from(bits & 1) - f32::from(bits >> 4 & 1));
            }
        }
    }
    Ok(buffer)
}
