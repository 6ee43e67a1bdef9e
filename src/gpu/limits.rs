//! The device limits and optional features that buffer layouts, shaders and submits depend on.

use std::ops::Range;

use super::buffer::Buffer;

/// The limits that determine how tensors are laid out and how work is submitted.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The maximum size of one storage buffer binding.
    pub max_binding_bytes: u64,
    /// The maximum size of one buffer.
    pub max_buffer_bytes: u64,
    /// The maximum number of storage buffers in one shader.
    pub max_storage_buffers: usize,
    /// The maximum number of workgroups along one dimension of a dispatch.
    pub max_workgroups_per_dimension: u32,
    /// The maximum estimated cost of one submit, in multiply-adds. Operating systems reset a GPU on which one submit
    /// runs for about 2 seconds.
    pub max_submit_cost: u64,
    /// Whether kernels should use little workgroup memory and little unrolling. SwiftShader takes 2 seconds to compile the
    /// zero-initialization of 16 KiB, and as long for an unrolled matvec.
    pub minimizes_compile_time: bool,
    /// The GPU time that one graph may spend on measuring tilings. With 0, every step uses its default tiling.
    pub tuning_budget_seconds: f64,
}

impl Limits {
    /// WebGPU's default limits, which every device supports. `max_submit_cost` corresponds to 0.43 seconds on an
    /// integrated GPU that sustains 40 GFLOP/s and 5 GB/s.
    pub const DEFAULT: Limits = Limits {
        max_binding_bytes: 128 << 20,
        max_buffer_bytes: 256 << 20,
        max_storage_buffers: 8,
        max_workgroups_per_dimension: 65_535,
        max_submit_cost: 1 << 33,
        minimizes_compile_time: false,
        tuning_budget_seconds: 0.0,
    };

    const HARDWARE_TUNING_BUDGET_SECONDS: f64 = 0.3;

    pub(super) fn from_device(device: &wgpu::Device, adapter: &wgpu::AdapterInfo) -> Limits {
        let device_limits = device.limits();
        let is_software = adapter.device_type == wgpu::DeviceType::Cpu;
        Limits {
            max_binding_bytes: device_limits.max_storage_buffer_binding_size,
            max_buffer_bytes: device_limits.max_buffer_size,
            max_storage_buffers: device_limits.max_storage_buffers_per_shader_stage as usize,
            max_workgroups_per_dimension: device_limits.max_compute_workgroups_per_dimension,
            minimizes_compile_time: is_software,
            tuning_budget_seconds: if is_software { 0.0 } else { Self::HARDWARE_TUNING_BUDGET_SECONDS },
            ..Self::DEFAULT
        }
    }

    /// The size of the largest buffer that can be bound in full.
    pub(super) fn max_chunk_bytes(self) -> u64 {
        self.max_binding_bytes.min(self.max_buffer_bytes) & !(Buffer::SIZE_ALIGNMENT - 1)
    }

    /// Splits a weight of `byte_length` bytes into one byte range per binding. Yields at least one range.
    pub(super) fn split_into_chunks(self, byte_length: u64) -> impl Iterator<Item = Range<u64>> {
        let chunk_bytes = self.max_chunk_bytes();
        let chunk_count = byte_length.div_ceil(chunk_bytes).max(1);
        (0..chunk_count).map(move |index| index * chunk_bytes..byte_length.min((index + 1) * chunk_bytes))
    }
}

/// The optional WGSL features that shaders may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Whether the `f16` type is available.
    pub has_f16: bool,
    /// The size of a workgroup that consists of one subgroup, or `None` if shaders must not use subgroups.
    pub subgroup_size: Option<usize>,
}

impl Features {
    /// Workgroups with fewer threads than this leave a hardware GPU with too low an occupancy.
    const MIN_WORKGROUP_SIZE: u32 = 32;

    pub(super) fn from_device(device: &wgpu::Device, adapter: &wgpu::AdapterInfo) -> Features {
        // Barriers are so expensive on a software adapter that any subgroup size is faster.
        let is_faster =
            adapter.subgroup_min_size >= Self::MIN_WORKGROUP_SIZE || adapter.device_type == wgpu::DeviceType::Cpu;
        let uses_subgroups = device.features().contains(wgpu::Features::SUBGROUP) && is_faster;
        Features {
            has_f16: device.features().contains(wgpu::Features::SHADER_F16),
            subgroup_size: uses_subgroups.then_some(adapter.subgroup_min_size.min(Self::MIN_WORKGROUP_SIZE) as usize),
        }
    }
}
