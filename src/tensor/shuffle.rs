//! Conversion between planar and interleaved channels by byte shuffles.

use bytemuck::{Pod, cast};
use wide::u8x16;

/// A fixed permutation of the bytes of `N` vectors. It holds the swizzle indices for each output and input vector.
#[derive(Clone, Copy)]
pub(super) struct Shuffle<const N: usize>([[u8x16; N]; N]);

impl<const N: usize> Shuffle<N> {
    /// Output byte `i` is input byte `get_source_index(i)`. Both indices count across all `N` vectors.
    #[inline(always)]
    fn new(get_source_index: impl Fn(usize) -> usize) -> Self {
        let mut indices = [[[0x80u8; 16]; N]; N];
        for target_index in 0..16 * N {
            let source_index = get_source_index(target_index);
            indices[target_index / 16][source_index / 16][target_index % 16] = (source_index % 16) as u8;
        }
        Self(indices.map(|row| row.map(cast)))
    }

    /// Converts one vector for each channel to pixels of `N` channels. `element_size` is in bytes.
    pub fn interleave(element_size: usize) -> Self {
        Self::new(|byte| byte / element_size % N * 16 + byte / element_size / N * element_size + byte % element_size)
    }

    /// The inverse of [`Self::interleave`].
    pub fn deinterleave(element_size: usize) -> Self {
        Self::new(|byte| (byte % 16 / element_size * N + byte / 16) * element_size + byte % element_size)
    }

    /// `V` is any type of 16 bytes.
    #[inline(always)]
    pub fn apply<V: Pod>(&self, inputs: [V; N]) -> [V; N] {
        let mut outputs = [V::zeroed(); N];
        for (output, indices) in outputs.iter_mut().zip(&self.0) {
            for (&input, &indices) in inputs.iter().zip(indices) {
                *output = cast(cast::<V, u8x16>(*output) | cast::<V, u8x16>(input).shuffle_zeroing(indices));
            }
        }
        outputs
    }
}
