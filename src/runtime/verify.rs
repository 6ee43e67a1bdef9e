//! Compares the results of two devices.

use crate::Result;
use crate::tensor::{CastOptions, DType, DTypeKind, cast};

/// The error of a GPU result relative to the same result on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Mismatch {
    /// The norm of the differences over the norm of the CPU's result. Infinite if only one side is NaN or infinite.
    #[serde(skip)]
    pub relative_error: f64,
    /// The index of the element that differs most, in the layout that the step writes.
    pub element: usize,
    /// That element on the CPU.
    pub cpu: f64,
    /// That element on the GPU.
    pub webgpu: f64,
}

fn cast_to_f64(dtype: DType, bytes: &[u8]) -> Result<Vec<f64>> {
    let count = (bytes.len() as u64 * 8 / dtype.bits() as u64) as usize;
    let mut values = vec![0.0; count];
    cast(dtype, bytes, DType::F64, bytemuck::cast_slice_mut(&mut values), count, CastOptions::default())?;
    Ok(values)
}

/// Compares packed elements of `dtype`, and returns `None` if they are equal. All NaNs are equal.
pub fn compare_elements(dtype: DType, cpu: &[u8], gpu: &[u8]) -> Result<Option<Mismatch>> {
    if cpu == gpu {
        return Ok(None);
    }
    let dtype = if dtype.kind() == DTypeKind::Complex { DType::F32 } else { dtype };
    let cpu = cast_to_f64(dtype, cpu)?;
    let gpu = cast_to_f64(dtype, gpu)?;
    let get_difference = |index: usize| match (cpu[index], gpu[index]) {
        (a, b) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        (a, b) if a.is_finite() && b.is_finite() => (a - b).abs(),
        _ => f64::INFINITY,
    };
    let worst_index = (0..cpu.len()).max_by(|&a, &b| get_difference(a).total_cmp(&get_difference(b)));
    let squared_error: f64 = (0..cpu.len()).map(|index| get_difference(index).powi(2)).sum();
    let squared_norm: f64 = cpu.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
    Ok(worst_index.filter(|_| squared_error > 0.0).map(|element| Mismatch {
        relative_error: (squared_error / squared_norm).sqrt(),
        element,
        cpu: cpu[element],
        webgpu: gpu[element],
    }))
}
