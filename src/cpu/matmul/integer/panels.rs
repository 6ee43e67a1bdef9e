//! Packs the `rhs` of an integer matmul into panels of eight columns.

use std::ops::Range;

use wide::i32x4;

use super::arithmetic::{Arithmetic, get_sign_flip};
use super::byte_pairs;
use super::tile::PanelRow;
use crate::Result;
use crate::cpu::matmul::packing::PANEL_WIDTH;
use crate::cpu::tasks::get_chunk;
use crate::graph::plan::Operand;
use crate::tensor::simd::{I32x4Ext, create_array};
use crate::tensor::{AlignedBytes, DType};

/// A panel holds one [`PanelRow`] for each step of four `k` indices, then the sum of each column as int8, and then,
/// for [`Arithmetic::BytePairs`], one byte for each run.
#[derive(Clone, Copy)]
pub struct PanelLayout {
    pub arithmetic: Arithmetic,
    pub step_count: usize,
}

impl PanelLayout {
    pub fn new(arithmetic: Arithmetic, k: usize) -> PanelLayout {
        PanelLayout { arithmetic, step_count: k.div_ceil(4) }
    }

    /// The number of [`PanelRow`]s in one panel.
    pub fn panel_len(self) -> usize {
        let max_run_count = if self.arithmetic == Arithmetic::BytePairs { self.step_count } else { 0 };
        self.step_count + 1 + max_run_count.div_ceil(size_of::<PanelRow>())
    }

    pub fn get_packed_len(self, column_count: usize) -> u64 {
        self.panel_len() as u64 * column_count.div_ceil(PANEL_WIDTH) as u64
    }

    pub fn pack_rhs(self, data: &[u8], rhs: &Operand, packed: &mut [PanelRow]) {
        for (index, panel) in packed.chunks_mut(self.panel_len()).enumerate() {
            let (steps, trailer) = panel.split_at_mut(self.step_count);
            trailer[0] = pack_panel(data, rhs, get_chunk(index, PANEL_WIDTH, rhs.shape[1]), steps);
            if self.arithmetic == Arithmetic::BytePairs {
                byte_pairs::convert_panel(steps, bytemuck::cast_slice_mut(&mut trailer[1..]));
            }
        }
    }

    /// Writes the even and the odd bytes of each step of `panels` to `widened`, as int16.
    #[inline(never)]
    pub fn widen_panels(self, panels: &[PanelRow], widened: &mut [[PanelRow; 2]]) {
        let sign_flip = i32x4::splat(if self.arithmetic == Arithmetic::BytePairs { byte_pairs::SIGN_BITS } else { 0 });
        for (widened, &[low, high]) in widened.iter_mut().zip(panels) {
            let [low_even, low_odd] = (low ^ sign_flip).deinterleave_i8();
            let [high_even, high_odd] = (high ^ sign_flip).deinterleave_i8();
            *widened = [[low_even, high_even], [low_odd, high_odd]];
        }
    }
}

pub fn pack_weight(data: &[u8], rhs: &Operand) -> Result<AlignedBytes> {
    let layout = PanelLayout::new(Arithmetic::detect(), rhs.shape[0]);
    let mut packed = AlignedBytes::zeroed(layout.get_packed_len(rhs.shape[1]) * size_of::<PanelRow>() as u64)?;
    layout.pack_rhs(data, rhs, packed.elements_mut());
    Ok(packed)
}

/// Writes `columns` as int8, and returns the sum of each.
#[inline(never)]
fn pack_panel(data: &[u8], rhs: &Operand, columns: Range<usize>, panel: &mut [PanelRow]) -> PanelRow {
    let k = rhs.shape[0];
    let sign_flip = get_sign_flip(rhs.dtype, DType::I8);
    let row_stride = rhs.strides[0];
    let column_stride = rhs.strides[1];
    let offset = rhs.offset as isize + columns.start as isize * column_stride;
    let get_index =
        |row: usize, column: usize| (offset + row as isize * row_stride + column as isize * column_stride) as usize;
    let i16_ones = i32x4::splat(0x10001);
    let mut column_sums = [i32x4::ZERO; 2];
    for (first_row, panel_row) in (0..k).step_by(4).zip(&mut *panel) {
        let is_full = first_row + 4 <= k && columns.len() == PANEL_WIDTH;
        // Padding becomes 0 after the sign flip.
        let mut words = [[sign_flip; 4]; PANEL_WIDTH];
        if is_full && row_stride == 1 {
            (0..PANEL_WIDTH)
                .for_each(|column| words[column].copy_from_slice(&data[get_index(first_row, column)..][..4]));
        } else if is_full && column_stride == 1 {
            let rows: [&[u8]; 4] = create_array(|index| &data[get_index(first_row + index, 0)..][..PANEL_WIDTH]);
            (0..PANEL_WIDTH).for_each(|column| words[column] = create_array(|index| rows[index][column]));
        } else {
            for (column, word) in words[..columns.len()].iter_mut().enumerate() {
                (first_row..k).zip(word).for_each(|(row, byte)| *byte = data[get_index(row, column)]);
            }
        }
        words.as_flattened_mut().iter_mut().for_each(|byte| *byte ^= sign_flip);
        *panel_row = bytemuck::cast(words);
        for (sums, words) in column_sums.iter_mut().zip(*panel_row) {
            let [even, odd] = words.deinterleave_i8();
            *sums = *sums + even.dot_i16(i16_ones) + odd.dot_i16(i16_ones);
        }
    }
    column_sums
}
