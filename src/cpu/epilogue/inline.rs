//! The inline stage of an epilogue, which a kernel applies to a register tile.
#![allow(unsafe_code)]

use wide::f32x4;

use crate::tensor::simd::F32x4Ext;

/// The operands of the inline stage. Rows and columns are indices into the whole output. The default does nothing.
#[derive(Clone, Copy, Default)]
pub struct InlineStage<'a> {
    pub(super) scale: Option<&'a [f32]>,
    pub(super) bias: Option<&'a [f32]>,
    pub(super) residual: Option<&'a [f32]>,
    /// The number of floats between the rows of `residual`.
    pub(super) row_stride: usize,
    pub(super) min: Option<f32x4>,
    pub(super) max: Option<f32x4>,
}

impl InlineStage<'_> {
    /// Whether the stage leaves every result unchanged.
    pub fn is_empty(&self) -> bool {
        self.scale.or(self.bias).or(self.residual).is_none() && self.min.or(self.max).is_none()
    }

    /// Panics unless the operands cover the first `column_count` columns of the first `row_count` rows, which must be
    /// at least 1.
    #[inline(always)]
    pub fn check_bounds(&self, row_count: usize, column_count: usize) {
        let covers = |operand: Option<&[f32]>, len: usize| operand.is_none_or(|operand| len <= operand.len());
        assert!(
            covers(self.scale, column_count)
                && covers(self.bias, column_count)
                && covers(self.residual, (row_count - 1) * self.row_stride + column_count)
        );
    }

    /// Applies the stage to a tile of `ROWS` by `4 * VECTORS` results at `row` and `column`.
    ///
    /// # Safety
    /// The tile must lie inside a region that has passed [`Self::check_bounds`].
    #[inline(always)]
    pub unsafe fn apply_to_tile<const ROWS: usize, const VECTORS: usize>(
        &self,
        tile: &mut [[f32x4; VECTORS]; ROWS],
        row: usize,
        column: usize,
    ) {
        // SAFETY: guaranteed by the caller.
        let load = |operand: &[f32], offset: usize| unsafe {
            operand.as_ptr().add(offset).cast::<[f32x4; VECTORS]>().read_unaligned()
        };
        #[inline(always)]
        fn combine<const N: usize>(results: &mut [f32x4; N], operand: [f32x4; N], op: impl Fn(f32x4, f32x4) -> f32x4) {
            (0..N).for_each(|index| results[index] = op(results[index], operand[index]));
        }
        if let Some(scale) = self.scale {
            let scale = load(scale, column);
            tile.iter_mut().for_each(|results| combine(results, scale, |a, b| a * b));
        }
        if let Some(bias) = self.bias {
            let bias = load(bias, column);
            tile.iter_mut().for_each(|results| combine(results, bias, |a, b| a + b));
        }
        if let Some(residual) = self.residual {
            for (index, results) in tile.iter_mut().enumerate() {
                combine(results, load(residual, (row + index) * self.row_stride + column), |a, b| a + b);
            }
        }
        self.clamp(tile.as_flattened_mut());
    }

    /// Applies the stage to one result.
    #[inline(always)]
    pub fn apply_to_scalar(&self, mut result: f32, row: usize, column: usize) -> f32 {
        result = self.scale.map_or(result, |scale| result * scale[column]);
        result = self.bias.map_or(result, |bias| result + bias[column]);
        result = self.residual.map_or(result, |residual| result + residual[row * self.row_stride + column]);
        let mut results = [f32x4::splat(result)];
        self.clamp(&mut results);
        results[0].first_lane()
    }

    #[inline(always)]
    fn clamp(&self, results: &mut [f32x4]) {
        if let Some(min) = self.min {
            results.iter_mut().for_each(|result| *result = result.pmax(min));
        }
        if let Some(max) = self.max {
            results.iter_mut().for_each(|result| *result = result.pmin(max));
        }
    }

    /// Applies the stage to `source`, and writes `target`, which are `len` results of `row` from `column` on.
    ///
    /// # Safety
    /// They must lie inside a region that has passed [`Self::check_bounds`]. `source` must be readable and `target`
    /// writable, and they must either coincide or be disjoint.
    #[inline(always)]
    pub unsafe fn apply_to_row(&self, source: *const f32, target: *mut f32, [row, column, len]: [usize; 3]) {
        let mut offset = 0;
        // SAFETY: guaranteed by the caller.
        unsafe {
            while offset + 16 <= len {
                let mut tile = [source.add(offset).cast::<[f32x4; 4]>().read_unaligned()];
                self.apply_to_tile(&mut tile, row, column + offset);
                target.add(offset).cast::<[f32x4; 4]>().write_unaligned(tile[0]);
                offset += 16;
            }
            if offset < len {
                self.apply_to_remainder(source.add(offset), target.add(offset), [row, column + offset, len - offset]);
            }
        }
    }

    /// Like [`Self::apply_to_row`], in less code for a few results.
    ///
    /// # Safety
    /// As for [`Self::apply_to_row`].
    #[inline(never)]
    pub unsafe fn apply_to_remainder(&self, source: *const f32, target: *mut f32, [row, column, len]: [usize; 3]) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            for offset in (0..len / 4).map(|index| 4 * index) {
                let mut tile = [[f32x4::load_unchecked(source.add(offset))]];
                self.apply_to_tile(&mut tile, row, column + offset);
                tile[0][0].store_unchecked(target.add(offset));
            }
            for offset in len / 4 * 4..len {
                *target.add(offset) = self.apply_to_scalar(*source.add(offset), row, column + offset);
            }
        }
    }
}
