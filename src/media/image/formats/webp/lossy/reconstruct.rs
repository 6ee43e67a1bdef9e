//! Adds the residuals of each macroblock to its prediction.

use bytemuck::cast;
use wide::{u8x16, u32x4};

use super::idct::add_residual;
use super::macroblock::{Macroblock, transpose_subblocks};
use super::modes::{LumaModes, MacroblockModes, Mode};
use super::predict::{Neighbors, predict_subblock};
use super::tokens::{FIRST_CHROMA_BLOCK, Residuals};

/// The values of the pixels above the frame and to its left.
const TOP_BORDER: u8 = 127;
const LEFT_BORDER: u8 = 129;

/// Holds the neighbors of the next macroblock, which prediction reads as they were before the loop filter.
pub struct Reconstructor {
    /// The last luma row and the last chroma row of the most recent macroblock in each column.
    top_rows: Vec<[u8x16; 2]>,
    top_left: [u8x16; 2],
    left: Macroblock,
}

impl Reconstructor {
    pub fn new(column_count: usize) -> Self {
        let border = [u8x16::splat(TOP_BORDER); 2];
        Self { top_rows: vec![border; column_count], top_left: border, left: Macroblock::filled(LEFT_BORDER) }
    }

    /// Writes the macroblock at `row` and `column` to `output`. Calls must be in raster order.
    #[inline(never)]
    pub fn reconstruct(
        &mut self,
        [row, column]: [usize; 2],
        modes: &MacroblockModes,
        residuals: &mut Residuals,
        output: &mut Macroblock,
    ) {
        let has_top = row > 0;
        let has_left = column > 0;
        if !has_left {
            self.left = Macroblock::filled(LEFT_BORDER);
            self.top_left = [u8x16::splat(if has_top { LEFT_BORDER } else { TOP_BORDER }); 2];
        }
        let top = self.top_rows[column];
        let luma = Neighbors { left: &self.left.luma, top: top[0], top_left: self.top_left[0], has_left, has_top };
        match &modes.luma {
            LumaModes::Whole(mode) => {
                luma.predict(*mode, &mut output.luma);
                add_residuals(residuals, 0, &mut output.luma);
            }
            LumaModes::Subblocks(modes) => {
                let top_right = match self.top_rows.get(column + 1) {
                    Some(rows) => rows[0],
                    None => u8x16::splat(top[0].as_array()[15]),
                };
                reconstruct_subblocks(&luma, cast::<_, [u32; 4]>(top_right)[0], modes, residuals, &mut output.luma);
            }
        }
        let chroma = Neighbors { left: &self.left.chroma, top: top[1], top_left: self.top_left[1], has_left, has_top };
        chroma.predict(modes.chroma, &mut output.chroma);
        add_residuals(residuals, FIRST_CHROMA_BLOCK, &mut output.chroma);
        self.top_left = top;
        self.top_rows[column] = [output.luma[15], output.chroma[7]];
        self.left = *output;
    }
}

#[inline(always)]
fn add_block_residual(residuals: &mut Residuals, block_index: usize, prediction: u8x16) -> u8x16 {
    if (residuals.nonzero_mask >> block_index) & 1 == 0 {
        return prediction;
    }
    add_residual(prediction, &mut residuals.blocks[block_index], (residuals.ac_mask >> block_index) & 1 != 0)
}

#[inline(never)]
fn add_residuals(residuals: &mut Residuals, first_block: usize, rows: &mut [u8x16]) {
    let mut block_index = first_block;
    for rows in rows.as_chunks_mut::<4>().0 {
        if (residuals.nonzero_mask >> block_index) & 15 != 0 {
            *rows = transpose_subblocks(*rows);
            for (column, subblock) in rows.iter_mut().enumerate() {
                *subblock = add_block_residual(residuals, block_index + column, *subblock);
            }
            *rows = transpose_subblocks(*rows);
        }
        block_index += 4;
    }
}

/// The last subblock of every row takes `top_right` as the four pixels above and to its right.
#[inline(always)]
fn reconstruct_subblocks(
    neighbors: &Neighbors<16>,
    top_right: u32,
    modes: &[[Mode; 4]; 4],
    residuals: &mut Residuals,
    output: &mut [u8x16; 16],
) {
    const LAST_COLUMN: u8x16 =
        u8x16::from_array([3, 7, 11, 15, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128]);
    let mut top = neighbors.top;
    let mut top_left = neighbors.top_left;
    for (row, rows) in output.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let left_rows = neighbors.left.as_chunks::<4>().0[row];
        let [top0, top1, top2, top3]: [u32; 4] = cast(top);
        let above = [cast::<_, [u32; 4]>(top_left)[3], top0, top1, top2, top3, top_right];
        let mut subblock = transpose_subblocks(left_rows)[3];
        for column in 0..4 {
            let top_edge: u8x16 = cast(u32x4::from_array([0, above[column], above[column + 1], above[column + 2]]));
            let prediction = predict_subblock(modes[row][column], subblock.shuffle_zeroing(LAST_COLUMN) | top_edge);
            subblock = add_block_residual(residuals, 4 * row + column, prediction);
            rows[column] = subblock;
        }
        *rows = transpose_subblocks(*rows);
        top = rows[3];
        top_left = left_rows[3];
    }
}
