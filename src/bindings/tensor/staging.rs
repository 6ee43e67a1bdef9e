//! Copies, casts and color conversion between two staging buffers.

use std::sync::{Mutex, MutexGuard, PoisonError};

use wasm_bindgen::prelude::*;

use crate::tensor::{self, CastOptions, DType, YuvCoefficients, YuvPlane};
use crate::{Result, error};

#[repr(align(64))]
pub(super) struct Buffer(pub [u8; 4 << 20]);

/// Static, so that no call allocates or clears them. Pages that are never touched use no physical memory.
static BUFFERS: [Mutex<Buffer>; 2] = [const { Mutex::new(Buffer([0; size_of::<Buffer>()])) }; 2];

/// An input and an output buffer, through which JavaScript passes bulk data one chunk at a time.
#[wasm_bindgen]
pub struct Staging {
    pub(super) input: MutexGuard<'static, Buffer>,
    pub(super) output: MutexGuard<'static, Buffer>,
}

pub(super) fn parse_dtype(name: &str) -> Result<DType> {
    DType::from_name(name).ok_or_else(|| error!(InvalidArgument, "unknown dtype {name}"))
}

/// Returns the fixed-point coefficients for `yuvToRgb` and for the equivalent shader.
#[wasm_bindgen(js_name = yuvCoefficients)]
pub fn get_yuv_coefficients(matrix: &str, range: &str) -> Result<Vec<i32>> {
    Ok(YuvCoefficients::new(matrix, range)?.0.map(i32::from).to_vec())
}

#[wasm_bindgen]
impl Staging {
    /// Locks the buffers until the object is freed.
    #[wasm_bindgen(constructor)]
    #[allow(clippy::new_without_default, reason = "only JavaScript constructs it")]
    pub fn new() -> Self {
        let [input, output] = BUFFERS.each_ref().map(|buffer| buffer.lock().unwrap_or_else(PoisonError::into_inner));
        Self { input, output }
    }

    /// The address of the input buffer.
    pub fn input(&mut self) -> *mut u8 {
        self.input.0.as_mut_ptr()
    }

    /// The address of the output buffer.
    pub fn output(&mut self) -> *mut u8 {
        self.output.0.as_mut_ptr()
    }

    /// Runs a strided copy from the input to the output. The offset and the strides count bytes.
    pub fn copy(
        &mut self,
        element_size: usize,
        shape: &[usize],
        source_offset: usize,
        source_strides: &[isize],
        target_strides: &[usize],
    ) -> Result<()> {
        tensor::copy_strided(
            element_size,
            shape,
            &self.input.0,
            source_offset,
            source_strides,
            &mut self.output.0,
            target_strides,
        )
    }

    /// Casts `count` elements from the input to the output.
    pub fn cast(&mut self, from: &str, to: &str, count: usize, saturate: bool) -> Result<()> {
        let options = CastOptions { saturate, ..CastOptions::default() };
        tensor::cast(parse_dtype(from)?, &self.input.0, parse_dtype(to)?, &mut self.output.0, count, options)
    }

    /// Converts `row_count` rows of the planes at `offsets` in the input to RGB in the output.
    #[wasm_bindgen(js_name = yuvToRgb)]
    pub fn yuv_to_rgb(
        &mut self,
        width: usize,
        row_count: usize,
        offsets: &[usize],
        strides: &[usize],
        coefficients: &[i32],
    ) -> Result<()> {
        let get_plane = |(&offset, &stride)| YuvPlane { bytes: &self.input.0[offset..], stride };
        let planes: Vec<YuvPlane> = offsets.iter().zip(strides).map(get_plane).collect();
        let coefficients = YuvCoefficients(std::array::from_fn(|index| coefficients[index] as i16));
        tensor::yuv_to_rgb(&planes, width, coefficients, &mut self.output.0[..row_count * width * 3])
    }

    /// Unpacks `count` elements of `bits` bits from the input into one byte each in the output.
    pub fn unpack(&mut self, bits: usize, count: usize) {
        tensor::unpack_bits(bits, &self.input.0, &mut self.output.0[..count]);
    }

    /// The inverse of `unpack`.
    pub fn pack(&mut self, bits: usize, count: usize) {
        tensor::pack_bits(bits, &self.input.0[..count], &mut self.output.0[..(count * bits).div_ceil(8)]);
    }
}
