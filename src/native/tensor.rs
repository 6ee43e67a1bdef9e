//! An owned, row-major tensor.

use bytemuck::Pod;

use crate::tensor::{CastOptions, DType, cast};
use crate::{Result, ensure, error};

/// A Rust type that corresponds to a [`DType`].
pub trait Element: Pod {
    /// The corresponding dtype.
    const DTYPE: DType;
}

macro_rules! impl_element {
    ($($type:ty = $dtype:ident),+) => {
        $(impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        })+
    };
}

impl_element!(i8 = I8, i16 = I16, i32 = I32, i64 = I64, u8 = U8, u16 = U16, u32 = U32, u64 = U64);
impl_element!(half::f16 = F16, half::bf16 = BF16, f32 = F32, f64 = F64);

/// Packed, little-endian elements in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// Allocates `count` zeros. Unlike `vec!`, it returns an error if the allocation fails.
pub(super) fn allocate_zeroed<T: Pod>(count: u64) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let length = usize::try_from(count).ok().filter(|&count| values.try_reserve_exact(count).is_ok());
    values.resize(length.ok_or_else(|| error!(OutOfMemory, "out of memory for {count} elements"))?, T::zeroed());
    Ok(values)
}

fn count_elements(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64))
}

impl Tensor {
    /// Copies `values`, whose length must be the element count of `shape`.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values).to_vec())
    }

    /// Creates a tensor of any dtype, such as `bool`, from the bytes of its elements.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        let expected = dtype.packed_bytes(count_elements(shape)).unwrap_or(u64::MAX);
        let actual = bytes.len() as u64;
        ensure!(actual == expected, ShapeMismatch, "{dtype} {shape:?} requires {expected} bytes, got {actual}");
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(dtype, shape, allocate_zeroed(dtype.packed_bytes(count_elements(shape)).unwrap_or(u64::MAX))?)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The bytes of the elements.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The values, converted to `T` by [`cast`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut values: Vec<T> = allocate_zeroed(count_elements(&self.shape))?;
        let count = values.len();
        cast(self.dtype, &self.bytes, T::DTYPE, bytemuck::cast_slice_mut(&mut values), count, CastOptions::default())?;
        Ok(values)
    }
}
