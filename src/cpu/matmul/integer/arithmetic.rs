//! Detects which instructions multiply 8-bit integers exactly on this CPU.

use std::hint::black_box;

use wide::i32x4;

use crate::tensor::DType;
use crate::tensor::simd::{HAS_RELAXED_SIMD, I32x4Ext};

/// The fastest exact way to multiply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// One instruction accumulates four `k` indices for four columns. It reads `lhs` as this dtype.
    ByteQuads(DType),
    /// See [`super::byte_pairs`].
    BytePairs,
    /// Both operands are widened to 16 bits, and two instructions accumulate two `k` indices.
    Int16,
}

impl Arithmetic {
    pub fn detect() -> Arithmetic {
        let [signed, unsigned]: [i32x4; 2] = black_box([[0xc0u8; 16], [0xff; 16]].map(bytemuck::cast));
        let reads_unsigned = signed.relaxed_dot_i8_pairs(unsigned).to_array()[0] as i16 == -2 * 64 * 255;
        let fallback = if HAS_RELAXED_SIMD && reads_unsigned { Arithmetic::BytePairs } else { Arithmetic::Int16 };
        probe_dot_operand_dtype().map_or(fallback, Arithmetic::ByteQuads)
    }
}

/// Returns the XOR mask that converts between uint8 and int8 by shifting values by 128. The shift cancels when the
/// zero point is converted too.
pub fn get_sign_flip(source: DType, target: DType) -> u8 {
    if source == target { 0 } else { 0x80 }
}

/// Returns the dtype as which `relaxed_dot_i8` reads its second operand, if it is exact for all values of that dtype.
///
/// WebAssembly leaves this to the CPU, but fixes it for the lifetime of a program. x86 with VNNI reads uint8, ARM reads
/// int8, and older CPUs saturate a 16-bit intermediate sum, which one of these extreme inputs detects.
pub fn probe_dot_operand_dtype() -> Option<DType> {
    let compute_dot = |a: u8, b: u8| {
        let [a, b]: [i32x4; 2] = black_box([[a; 16], [b; 16]].map(bytemuck::cast));
        a.relaxed_dot_i8(b, i32x4::ZERO).to_array()[0]
    };
    match [compute_dot(0x80, 0x80), compute_dot(0x80, 0xff), compute_dot(0x7f, 0xff)] {
        [-65_536, -130_560, 129_540] => Some(DType::U8),
        [65_536, 512, -508] => Some(DType::I8),
        _ => None,
    }
}
