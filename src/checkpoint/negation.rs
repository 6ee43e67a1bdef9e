//! Applies the conjugation and the negation that torch defers in a view.

use crate::tensor::{DType, DTypeKind};
use crate::{Result, ensure};

/// The components of each element whose sign changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Negation {
    /// Whether a real number, or the real part of a complex number, is negated.
    pub real: bool,
    /// Whether the imaginary part of a complex number is negated.
    pub imaginary: bool,
}

impl Negation {
    /// Fails for a `dtype` that torch cannot negate either.
    pub(super) fn new(dtype: DType, is_negated: bool, is_conjugate: bool) -> Result<Self> {
        let is_negatable = dtype.bits() >= 16 || matches!(dtype, DType::I8 | DType::U8);
        ensure!(!is_negated || is_negatable, Unsupported, "a negated view of {dtype} is not supported");
        Ok(Self { real: is_negated, imaginary: dtype.kind() == DTypeKind::Complex && is_negated != is_conjugate })
    }

    /// Encodes the two flags in the low bits, for the host.
    pub fn to_bits(self) -> u8 {
        u8::from(self.real) | u8::from(self.imaginary) << 1
    }

    /// The inverse of [`Self::to_bits`].
    pub fn from_bits(bits: u8) -> Self {
        Self { real: bits & 1 != 0, imaginary: bits & 2 != 0 }
    }

    /// Negates little-endian elements of `dtype` in place. Integers wrap around.
    pub fn apply(self, dtype: DType, bytes: &mut [u8]) {
        let width = dtype.bits().div_ceil(8);
        let is_float = matches!(dtype.kind(), DTypeKind::Float | DTypeKind::Complex);
        let real_width = if dtype.kind() == DTypeKind::Complex { width / 2 } else { width };
        for element in bytes.chunks_exact_mut(width) {
            if is_float {
                element[real_width - 1] ^= u8::from(self.real) << 7;
                element[width - 1] ^= u8::from(self.imaginary) << 7;
            } else if self.real {
                let mut carry = true;
                element.iter_mut().for_each(|byte| (*byte, carry) = (!*byte).overflowing_add(carry.into()));
            }
        }
    }
}
