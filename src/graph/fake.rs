//! The dtype and symbolic shape of a tensor, without its data.

use std::fmt::{self, Display};
use std::sync::Arc;

use super::sym::SymInt;
use crate::tensor::DType;

/// The maximum rank of a tensor in a graph.
pub const MAX_RANK: usize = 16;

/// Dimensions, outermost first.
pub type Shape = Arc<[SymInt]>;

/// A dtype and a symbolic shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FakeTensor {
    /// The element type.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Shape,
}

impl FakeTensor {
    /// Creates a description from `dtype` and `shape`.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of elements.
    pub fn numel(&self) -> SymInt {
        SymInt::product(self.shape.iter())
    }

    /// The packed size in bytes.
    pub fn byte_size(&self) -> SymInt {
        (self.numel() * self.dtype.bits() as i64).div_ceil(8)
    }

    /// The dimensions, if all are static.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.as_constant()?.try_into().ok()).collect()
    }

    /// The number of elements, if it is static. The product saturates.
    pub fn static_numel(&self) -> Option<u64> {
        self.shape.iter().try_fold(1u64, |count, dim| Some(count.saturating_mul(dim.as_constant()?.try_into().ok()?)))
    }

    /// The packed size in bytes, if it is static.
    pub fn static_byte_size(&self) -> Option<u64> {
        self.dtype.packed_bytes(self.static_numel()?)
    }
}

impl Display for FakeTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.dtype, format_shape(&self.shape))
    }
}

/// Formats dimensions as `[batch, 3]`.
pub fn format_shape(shape: &[impl Display]) -> String {
    format!("[{}]", shape.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}
