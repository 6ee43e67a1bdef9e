//! Kernels that are Rust closures, for operators that do not decompose efficiently into primitives.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::Result;
use crate::tensor::DType;

/// A contiguous operand of a [`HostKernel`], aligned for its dtype.
#[derive(Clone, Copy, Debug)]
pub struct HostTensor<'a> {
    /// The element type.
    pub dtype: DType,
    /// The dimensions.
    pub shape: &'a [usize],
    /// The packed elements.
    pub bytes: &'a [u8],
}

impl<'a> HostTensor<'a> {
    /// The elements. `T` must be the Rust type of `dtype`.
    pub fn elements<T: bytemuck::Pod>(&self) -> &'a [T] {
        bytemuck::cast_slice(self.bytes)
    }
}

type HostFunction = dyn Fn(&[HostTensor<'_>], &mut [u8]) -> Result<()> + Send + Sync;

/// A kernel that always runs on the CPU. Two host kernels are equal only if they share one closure.
#[derive(Clone)]
pub struct HostKernel {
    /// Reads the operands and writes every byte of the output.
    pub run: Arc<HostFunction>,
    /// Whether equal operands give equal results, which permits constant folding.
    pub is_pure: bool,
}

impl fmt::Debug for HostKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostKernel")
    }
}

impl PartialEq for HostKernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.run, &other.run)
    }
}

impl Eq for HostKernel {}

impl Hash for HostKernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.run).cast::<()>().hash(state);
    }
}
