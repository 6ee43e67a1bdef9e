//! The inverse transforms of a 4×4 block (RFC 6386, sections 14.3 and 14.4).

use bytemuck::cast;
use wide::{i16x8, i32x4, u8x16};

use super::macroblock::transpose_subblocks;
use crate::tensor::simd::{interleave, interleave_halves, narrow_to_i16};

/// The dequantized coefficients of a block, in row-major order.
pub type Coefficients = [i16; 16];

/// √2 cos(π/8) − 1 and √2 sin(π/8), with 16 fraction bits.
const COSINE_MINUS_ONE: i32 = 20091;
const SINE: i32 = 35468;

/// Applies `transform` to the columns and then to the rows, and divides by 8 after adding `bias`. The result is
/// row-major.
#[inline(always)]
fn transform_block(block: Coefficients, bias: i32, transform: impl Fn([i32x4; 4]) -> [i32x4; 4]) -> [i16x8; 2] {
    let [upper, lower]: [i32x4; 2] = cast(block);
    let [row0, row1] = interleave::<2, _>(upper, upper);
    let [row2, row3] = interleave::<2, _>(lower, lower);
    let rows = transform([row0 >> 16, row1 >> 16, row2 >> 16, row3 >> 16]);
    let mut columns: [i32x4; 4] = cast(transpose_subblocks(cast(rows)));
    columns[0] += i32x4::splat(bias);
    let [a, b, c, d] = transform(columns);
    let column_major = cast([narrow_to_i16(a >> 3, b >> 3), narrow_to_i16(c >> 3, d >> 3)]);
    cast(interleave_halves::<2, 2>(interleave_halves::<2, 2>(column_major)))
}

/// Returns the DC coefficient of each luma subblock.
pub fn invert_walsh_hadamard(block: Coefficients) -> Coefficients {
    cast(transform_block(
        block,
        3,
        #[inline(always)]
        |[a, b, c, d]| [(a + d) + (b + c), (a - d) + (b - c), (a + d) - (b + c), (a - d) - (b - c)],
    ))
}

#[inline(always)]
fn invert_dct_axis([a, b, c, d]: [i32x4; 4]) -> [i32x4; 4] {
    let cosine = i32x4::splat(COSINE_MINUS_ONE);
    let sine = i32x4::splat(SINE);
    let inner = ((b * sine) >> 16) - (d + ((d * cosine) >> 16));
    let outer = (b + ((b * cosine) >> 16)) + ((d * sine) >> 16);
    [a + c + outer, a - c + inner, a - c - inner, a + c - outer]
}

/// Adds the inverse DCT of `block` to the 4×4 `prediction`, and clears `block`.
#[inline(always)]
pub fn add_residual(prediction: u8x16, block: &mut Coefficients, has_ac: bool) -> u8x16 {
    let [upper, lower] = match has_ac {
        true => transform_block(*block, 4, invert_dct_axis),
        false => [i16x8::splat(((i32::from(block[0]) + 4) >> 3) as i16); 2],
    };
    *block = [0; 16];
    u8x16::narrow_i16x8(i16x8::from_u8x16_low(prediction) + upper, i16x8::from_u8x16_high(prediction) + lower)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transform_naively(block: Coefficients, bias: i32, transform: fn([i32; 4]) -> [i32; 4]) -> [i32; 16] {
        let columns: [_; 4] = std::array::from_fn(|x| transform(std::array::from_fn(|y| block[4 * y + x].into())));
        std::array::from_fn(|index| (transform(columns.map(|column| column[index / 4]))[index % 4] + bias) >> 3)
    }

    #[test]
    fn transforms_match_scalar_references() {
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..2000 {
            let has_ac = round % 4 != 0;
            let max = 1 << random.u32(..13);
            let mut block = std::array::from_fn(|index| if has_ac || index == 0 { random.i16(-max..max) } else { 0 });
            let hadamard = |[a, b, c, d]: [i32; 4]| [a + b + c + d, a + b - c - d, a - b - c + d, a - b + c - d];
            assert_eq!(invert_walsh_hadamard(block).map(i32::from), transform_naively(block, 3, hadamard));

            let residuals = transform_naively(block, 4, |[a, b, c, d]| {
                let [cos_b, cos_d] = [b, d].map(|value| ((i64::from(value) * 85627) >> 16) as i32);
                let [sin_b, sin_d] = [b, d].map(|value| (value * 35468) >> 16);
                [a + c + cos_b + sin_d, a - c + sin_b - cos_d, a - c - sin_b + cos_d, a + c - cos_b - sin_d]
            });
            let prediction: [u8; 16] = std::array::from_fn(|_| random.u8(..));
            let expected = std::array::from_fn(|i| (i32::from(prediction[i]) + residuals[i]).clamp(0, 255) as u8);
            assert_eq!(add_residual(cast(prediction), &mut block, has_ac).to_array(), expected);
            assert_eq!(block, [0; 16]);
        }
    }
}
