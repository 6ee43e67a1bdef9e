//! Stride arithmetic without heap allocation. Strides and offsets count elements.

use crate::graph::MAX_RANK;

/// Returns the offset of the element whose row-major position in `shape` is `flat_index`.
pub fn get_strided_offset(mut flat_index: usize, shape: &[usize], strides: &[isize]) -> isize {
    let mut offset = 0;
    for (&dim, &stride) in shape.iter().zip(&strides[..shape.len()]).rev() {
        offset += (flat_index % dim) as isize * stride;
        flat_index /= dim;
    }
    offset
}

/// The fewest axes that traverse several operands in the same order as their common shape. There is at least one.
pub struct MergedAxes {
    rank: usize,
    shape: [usize; MAX_RANK],
    /// For each merged axis, the innermost original axis in it. `None` if the shape has a single element.
    source_axes: [Option<u8>; MAX_RANK],
}

impl MergedAxes {
    /// Merges the adjacent axes of `shape` that are evenly spaced under each of `operand_strides`.
    pub fn new<'a>(shape: &[usize], operand_strides: impl Iterator<Item = &'a [isize]> + Clone) -> MergedAxes {
        let mut merged = MergedAxes { rank: 1, shape: [1; MAX_RANK], source_axes: [None; MAX_RANK] };
        for (axis, &dim) in shape.iter().enumerate().filter(|&(_, &dim)| dim != 1) {
            let is_mergeable = merged.source_axes[merged.rank - 1].is_none_or(|outer_axis| {
                let is_evenly_spaced = |strides: &[isize]| {
                    strides[axis].checked_mul(dim as isize) == Some(strides[usize::from(outer_axis)])
                };
                operand_strides.clone().all(is_evenly_spaced)
            });
            merged.rank += usize::from(!is_mergeable);
            merged.shape[merged.rank - 1] *= dim;
            merged.source_axes[merged.rank - 1] = Some(axis as u8);
        }
        merged
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// Returns an operand's stride along `merged_axis`, given its original `strides`. It is 0 past the last axis.
    #[inline]
    pub fn get_stride(&self, strides: &[isize], merged_axis: usize) -> isize {
        self.source_axes[merged_axis].map_or(0, |axis| strides[usize::from(axis)])
    }

    /// Returns an operand's offset at the start of `row`, where a row spans the last merged axis.
    pub fn get_row_offset(&self, strides: &[isize], mut row: usize) -> isize {
        let mut offset = 0;
        for axis in (0..self.rank - 1).rev() {
            offset += (row % self.shape[axis]) as isize * self.get_stride(strides, axis);
            row /= self.shape[axis];
        }
        offset
    }
}
