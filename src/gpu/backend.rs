//! The GPU's implementation of the runtime's [`Backend`].

use std::sync::Arc;

use super::device::Gpu;
use super::executor::GpuExecutor;
use super::limits::Features;
use crate::cpu::CpuBackend;
use crate::graph::plan::{MAX_TENSOR_BYTES, Plan};
use crate::runtime::{Backend, Device, Executor};

impl Backend for Gpu {
    fn device(&self) -> Device {
        Device::Gpu
    }

    fn create_executor(&self, plan: Arc<Plan>) -> Box<dyn Executor> {
        Box::new(GpuExecutor::new(self, plan))
    }

    fn get_max_buffer_bytes(&self) -> u64 {
        self.limits().max_chunk_bytes().min(MAX_TENSOR_BYTES)
    }

    fn create_reference_backend(&self) -> Option<Box<dyn Backend>> {
        Some(Box::new(CpuBackend::default()))
    }

    fn create_plain_backend(&self) -> Option<Box<dyn Backend>> {
        (self.features() != Features::default()).then(|| Box::new(self.without_features()) as _)
    }
}
