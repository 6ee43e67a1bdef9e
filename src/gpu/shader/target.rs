//! The plan and device properties that code generation depends on.

use crate::gpu::limits::{Features, Limits};
use crate::gpu::matrix_layout::MatrixLayout;
use crate::graph::plan::{BufferId, Plan};
use crate::tensor::DType;

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub plan: &'a Plan,
    pub limits: Limits,
    pub features: Features,
    /// The tiling that tunable variants use.
    pub tiling_index: usize,
    /// For each plan buffer, the 16-bit float type in which the GPU stores it although the plan has it as float32.
    pub half_dtypes: &'a [Option<DType>],
    /// For each plan buffer, its layout if it is an encoded matrix. It is empty for a shader that reads file layouts.
    pub matrix_layouts: &'a [Option<MatrixLayout>],
}

impl Target<'_> {
    /// Returns the number of GPU buffers that hold `buffer`. Only a weight that exceeds one binding has several.
    pub fn count_chunks(&self, buffer: BufferId) -> usize {
        if let Some(Some(layout)) = self.matrix_layouts.get(buffer) {
            return self.limits.split_into_chunks(layout.stored_bytes()).count();
        }
        match self.plan.buffers[buffer].ty.static_byte_size() {
            Some(bytes) if self.half_dtypes[buffer].is_some() => self.limits.split_into_chunks(bytes / 2).count(),
            Some(bytes) if self.plan.is_weight(buffer) => self.limits.split_into_chunks(bytes).count(),
            _ => 1,
        }
    }
}
