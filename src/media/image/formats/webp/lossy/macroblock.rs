//! The pixels of a macroblock as vectors, and the shuffles that transpose them.

use wide::u8x16;

use crate::tensor::simd::interleave_halves;

/// Each vector is one row. A chroma row has 8 U samples and then 8 V samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Macroblock {
    pub luma: [u8x16; 16],
    pub chroma: [u8x16; 8],
}

impl Macroblock {
    pub const fn filled(value: u8) -> Self {
        Self { luma: [u8x16::splat(value); 16], chroma: [u8x16::splat(value); 8] }
    }

    /// Returns random pixels whose values differ by at most `amplitude`.
    #[cfg(test)]
    pub fn generate(random: &mut fastrand::Rng, amplitude: u8) -> Self {
        let min = random.u8(..=255 - amplitude);
        let mut generate_row = |_| u8x16::from_array(std::array::from_fn(|_| min + random.u8(..=amplitude)));
        Self { luma: std::array::from_fn(&mut generate_row), chroma: std::array::from_fn(generate_row) }
    }
}

/// Converts four rows to four subblocks of 4×4 pixels, or the reverse.
#[inline(always)]
pub fn transpose_subblocks(vectors: [u8x16; 4]) -> [u8x16; 4] {
    interleave_halves::<4, 4>(interleave_halves::<4, 4>(vectors))
}
