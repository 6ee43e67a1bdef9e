//! Dequantization, in the `tensor` module.

use wasm_bindgen::prelude::*;

use super::staging::{Staging, parse_dtype};
use crate::tensor::{self, BlockType, CastOptions, DType};
use crate::{Result, error};

fn parse_block_type(name: &str) -> Result<BlockType> {
    BlockType::from_name(name).ok_or_else(|| error!(Unsupported, "unsupported block format {name}"))
}

fn as_floats(bytes: &mut [u8], count: usize) -> Result<&mut [f32]> {
    bytemuck::try_cast_slice_mut(&mut bytes[..4 * count])
        .map_err(|_| error!(Internal, "the staging buffer is not aligned for float32"))
}

/// Returns the number of elements, and the number of bytes, in one block of `format`.
#[wasm_bindgen(js_name = blockSize)]
pub fn get_block_size(format: &str) -> Result<Vec<usize>> {
    parse_block_type(format).map(|format| vec![format.elements(), format.bytes()])
}

#[wasm_bindgen]
impl Staging {
    /// Dequantizes `block_count` blocks from the input into elements of dtype `to` in the output.
    pub fn dequantize(&mut self, format: &str, to: &str, block_count: usize) -> Result<()> {
        let format = parse_block_type(format)?;
        let to = parse_dtype(to)?;
        let blocks = &self.input.0[..block_count * format.bytes()];
        let count = block_count * format.elements();
        if to == DType::F32 {
            return format.dequantize(blocks, as_floats(&mut self.output.0, count)?);
        }
        let mut values = vec![0.0; count];
        format.dequantize(blocks, &mut values)?;
        tensor::cast(DType::F32, bytemuck::cast_slice(&values), to, &mut self.output.0, count, CastOptions::default())
    }

    /// See [`tensor::apply_scales`]. The input is `count` float32 values.
    #[wasm_bindgen(js_name = applyScales)]
    pub fn apply_scales(
        &mut self,
        count: usize,
        first_index: f64,
        group_size: f64,
        scales: &[f32],
        zero_points: &[f32],
    ) -> Result<()> {
        self.output.0[..4 * count].copy_from_slice(&self.input.0[..4 * count]);
        tensor::apply_scales(
            as_floats(&mut self.output.0, count)?,
            first_index as u64,
            group_size as u64,
            scales,
            zero_points,
        );
        Ok(())
    }
}
