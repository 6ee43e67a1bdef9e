//! Decodes packed elements to float64.

use crate::tensor::cast::{CastOptions, cast};
use crate::tensor::dtype::{DType, DTypeKind};
use crate::tensor::quant::BlockType;
use crate::{Result, ensure, error};

/// Decodes packed elements of any dtype into buffers that it reuses.
#[derive(Default)]
pub struct Decoder {
    f32_values: Vec<f32>,
    f64_values: Vec<f64>,
}

impl Decoder {
    /// Decodes `count` elements of the dense dtype or block format named `dtype`. A complex element gives two values.
    pub fn decode(&mut self, dtype: &str, bytes: &[u8], count: usize) -> Result<&[f64]> {
        let options = CastOptions::default();
        let (dense_dtype, count) = match DType::from_name(dtype) {
            Some(DType::C64) => (Some(DType::F32), 2 * count),
            Some(DType::C128) => (Some(DType::F64), 2 * count),
            dense_dtype => (dense_dtype, count),
        };
        self.f32_values.resize(count, 0.0);
        self.f64_values.resize(count, 0.0);
        match dense_dtype {
            // float32 represents these exactly, and the casts to it are vectorized.
            Some(dtype) if dtype.bits() <= 16 || (dtype.bits() == 32 && dtype.kind() == DTypeKind::Float) => {
                cast(dtype, bytes, DType::F32, bytemuck::cast_slice_mut(&mut self.f32_values), count, options)?;
            }
            Some(dtype) => {
                cast(dtype, bytes, DType::F64, bytemuck::cast_slice_mut(&mut self.f64_values), count, options)?;
                return Ok(&self.f64_values);
            }
            None => {
                let format =
                    BlockType::from_name(dtype).ok_or_else(|| error!(Unsupported, "unsupported dtype {dtype}"))?;
                let block_size = format.elements();
                ensure!(
                    count.is_multiple_of(block_size),
                    InvalidArgument,
                    "the element count of {dtype} must be a multiple of its block size {block_size}, got {count}"
                );
                format.dequantize(bytes, &mut self.f32_values)?;
            }
        }
        for (target, &value) in self.f64_values.iter_mut().zip(&self.f32_values) {
            *target = value.into();
        }
        Ok(&self.f64_values)
    }
}
