//! Packs the float32 `rhs` of a matmul into column panels, which the microkernel reads sequentially.

use std::ops::Range;

use wide::f32x4;

use crate::graph::plan::Operand;
use crate::tensor::simd::{F32x4Ext, create_array};

/// The number of columns in a panel.
pub const PANEL_WIDTH: usize = 8;

/// A matrix with arbitrary strides. The offset and the strides count elements.
#[derive(Clone, Copy)]
pub struct StridedMatrix<'a> {
    pub data: &'a [f32],
    pub offset: isize,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl<'a> StridedMatrix<'a> {
    /// The last two axes of `operand`, starting `batch_offset` elements after its first element.
    pub fn from_operand(data: &'a [f32], operand: &Operand, batch_offset: isize) -> StridedMatrix<'a> {
        let [.., row_stride, column_stride] = operand.strides[..] else {
            unreachable!("a matrix has at least two axes")
        };
        StridedMatrix { data, offset: operand.offset as isize + batch_offset, row_stride, column_stride }
    }

    pub fn transpose(self) -> StridedMatrix<'a> {
        StridedMatrix { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    /// Returns the submatrix that starts at `row` and `column`.
    #[inline(always)]
    pub fn offset_by(self, row: usize, column: usize) -> StridedMatrix<'a> {
        StridedMatrix {
            offset: self.offset + row as isize * self.row_stride + column as isize * self.column_stride,
            ..self
        }
    }

    /// Returns the index in `data` of the element at `row` and `column`.
    #[inline(always)]
    pub fn get_index(self, row: usize, column: usize) -> usize {
        self.offset_by(row, column).offset as usize
    }
}

/// Panels of `k` rows each. A matmul may use fewer rows than `k`, and fewer columns than were packed.
#[derive(Clone, Copy)]
pub struct PackedRhs<'a> {
    pub data: &'a [f32],
    pub k: usize,
    pub column_count: usize,
}

impl<'a> PackedRhs<'a> {
    /// `columns` must start at a panel boundary.
    pub fn slice_columns(self, columns: Range<usize>) -> PackedRhs<'a> {
        PackedRhs { data: &self.data[columns.start * self.k..], column_count: columns.len(), ..self }
    }
}

/// Returns the number of floats in a packed matrix.
pub fn get_packed_len(k: usize, column_count: usize) -> u64 {
    k as u64 * column_count.next_multiple_of(PANEL_WIDTH) as u64
}

/// Returns the index of the element at `row` and `column` in a packed matrix of `k` rows.
pub fn get_packed_index(k: usize, row: usize, column: usize) -> usize {
    (column / PANEL_WIDTH * k + row) * PANEL_WIDTH + column % PANEL_WIDTH
}

/// Writes the first `rows.len()` rows of `source` to `rows` of each panel in `panels`, which have `k` rows.
/// The last panel is padded with zeros.
pub fn pack_rhs(source: StridedMatrix<'_>, rows: Range<usize>, column_count: usize, k: usize, panels: &mut [f32]) {
    for first_column in (0..column_count).step_by(PANEL_WIDTH) {
        let panel = &mut panels[first_column * k..][rows.start * PANEL_WIDTH..rows.end * PANEL_WIDTH];
        pack_panel(
            source.offset_by(0, first_column),
            PANEL_WIDTH.min(column_count - first_column),
            panel.as_chunks_mut().0,
        );
    }
}

#[inline(never)]
fn pack_panel(source: StridedMatrix<'_>, column_count: usize, panel: &mut [[f32; PANEL_WIDTH]]) {
    let get_elements = |row: usize, column: usize| &source.data[source.get_index(row, column)..];
    let mut packed_row_count = 0;
    if column_count == PANEL_WIDTH && source.column_stride == 1 {
        for (row, packed) in panel.iter_mut().enumerate() {
            packed.copy_from_slice(&get_elements(row, 0)[..PANEL_WIDTH]);
        }
        return;
    } else if column_count == PANEL_WIDTH && source.row_stride == 1 {
        for packed_rows in panel.as_chunks_mut::<4>().0 {
            for first_column in [0, 4] {
                let columns = create_array(|index| f32x4::load(get_elements(packed_row_count, first_column + index)));
                for (packed, row) in packed_rows.iter_mut().zip(f32x4::transpose(columns)) {
                    row.store(&mut packed[first_column..]);
                }
            }
            packed_row_count += 4;
        }
    }
    for (row, packed) in panel.iter_mut().enumerate().skip(packed_row_count) {
        *packed =
            create_array(|column| if column < column_count { source.data[source.get_index(row, column)] } else { 0.0 });
    }
}
