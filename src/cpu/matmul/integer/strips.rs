//! Packs the `lhs` of an integer matmul into strips of four rows.

use wide::i32x4;

use super::arithmetic::{Arithmetic, get_sign_flip};
use super::byte_pairs::{self, STRIP_ROWS, Splitter};
use super::panels::PanelLayout;
use super::tile::{self, PanelRow};
use crate::tensor::DType;
use crate::tensor::simd::create_array;

/// The vectors before the body of a strip: the sum of each row minus the zero point, and whether the body is int16.
const HEADER_LEN: usize = 2;

/// Packs rows as their difference from a center.
pub struct StripPacker {
    layout: PanelLayout,
    dtype: DType,
    /// As uint8, like `center`.
    zero_point: u8,
    center: u8,
}

impl StripPacker {
    /// `zero_point` holds the bits of a value of `dtype`.
    pub fn new(layout: PanelLayout, dtype: DType, zero_point: u8) -> StripPacker {
        let zero_point = zero_point ^ get_sign_flip(dtype, DType::U8);
        let center = match layout.arithmetic {
            Arithmetic::ByteQuads(dot_dtype) => get_sign_flip(dot_dtype, DType::U8),
            Arithmetic::BytePairs => byte_pairs::choose_center(zero_point),
            Arithmetic::Int16 => zero_point,
        };
        StripPacker { layout, dtype, zero_point, center }
    }

    /// The zero point of the packed values.
    pub fn packed_zero_point(&self) -> i32 {
        i32::from(self.zero_point) - i32::from(self.center)
    }

    /// The number of vectors in a strip.
    pub fn strip_len(&self) -> usize {
        HEADER_LEN
            + match self.layout.arithmetic {
                Arithmetic::ByteQuads(_) => self.layout.step_count,
                Arithmetic::BytePairs => byte_pairs::get_strip_len(self.layout.step_count),
                Arithmetic::Int16 => 2 * self.layout.step_count,
            }
    }

    /// Writes the first `row_count` rows of `lhs`, which have `k` elements, to `strip`. Their sums are written only if
    /// `needs_row_sums`.
    pub fn pack_strip(&self, lhs: &[u8], row_count: usize, k: usize, needs_row_sums: bool, strip: &mut [i32x4]) {
        let StripPacker { layout: PanelLayout { arithmetic, step_count }, dtype, zero_point, center } = *self;
        let (header, body) = strip.split_at_mut(HEADER_LEN);
        let sign_flip = get_sign_flip(dtype, DType::U8);
        let is_packed =
            arithmetic == Arithmetic::BytePairs && Splitter { sign_flip, center }.pack_strip(lhs, row_count, k, body);
        header[1] = i32x4::splat((!is_packed && !matches!(arithmetic, Arithmetic::ByteQuads(_))).into());
        let words: &mut [i32] = bytemuck::cast_slice_mut(body);
        for (index, row_sum) in bytemuck::cast_slice_mut::<_, i32>(header)[..row_count].iter_mut().enumerate() {
            let quants = &lhs[index * k..][..k];
            if let Arithmetic::ByteQuads(_) = arithmetic {
                tile::pack_lhs_row_i8(quants, sign_flip ^ center, &mut words[index * step_count..][..step_count]);
            } else if !is_packed {
                tile::pack_lhs_row_i16(
                    quants,
                    sign_flip,
                    center,
                    &mut words[index * 2 * step_count..][..2 * step_count],
                );
            }
            if needs_row_sums {
                let sum = quants.iter().fold(0, |sum: i32, quant| sum.wrapping_add((quant ^ sign_flip).into()));
                *row_sum = sum.wrapping_sub(i32::from(zero_point).wrapping_mul(k as i32));
            }
        }
    }
}

/// A result of [`StripPacker::pack_strip`].
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub row_sums: [i32; STRIP_ROWS],
    /// Whether it needs panels from [`PanelLayout::widen_panels`].
    pub is_widened: bool,
    layout: PanelLayout,
    body: &'a [i32x4],
}

impl<'a> Strip<'a> {
    pub fn new(layout: PanelLayout, strip: &'a [i32x4]) -> Strip<'a> {
        let [row_sums, flags] = create_array(|index| strip[index].to_array());
        Strip { row_sums, is_widened: flags[0] != 0, layout, body: &strip[HEADER_LEN..] }
    }

    /// Multiplies `ROWS` rows, from `first_row` on, with each of `panels`.
    #[inline(always)]
    pub fn compute_tiles<const ROWS: usize>(
        &self,
        first_row: usize,
        panels: &[PanelRow],
        tiles: &mut [[PanelRow; ROWS]],
    ) {
        let widening_factor = if self.is_widened { 2 } else { 1 };
        let panels = panels.chunks_exact(widening_factor * self.layout.panel_len());
        let word_count = widening_factor * self.layout.step_count;
        let compute_tiles = match self.layout.arithmetic {
            _ if self.is_widened => tile::compute_tiles::<ROWS, false>,
            Arithmetic::BytePairs => byte_pairs::compute_tiles,
            _ => tile::compute_tiles::<ROWS, true>,
        };
        compute_tiles(self.body, first_row, panels, word_count, tiles);
    }
}
