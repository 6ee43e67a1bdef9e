//! Compute pipelines, compiled on first use.

use std::cell::OnceCell;
use std::rc::Rc;

use super::shader::link_library;

/// A compute shader with the entry point `main`. Binding 0 is a uniform buffer, binding 1 is a read-write storage
/// buffer, and the remaining bindings are read-only storage buffers.
#[derive(serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct ShaderSource {
    /// The WGSL source.
    pub code: String,
    /// The number of read-only storage bindings.
    pub input_count: usize,
}

pub struct CompiledPipeline {
    pub bind_group_layout: wgpu::BindGroupLayout,
    pub compute_pipeline: wgpu::ComputePipeline,
}

pub struct Pipeline {
    /// WGSL without the library functions that it calls.
    code: Rc<str>,
    input_count: usize,
    compiled: OnceCell<CompiledPipeline>,
}

impl Pipeline {
    pub fn new(code: Rc<str>, input_count: usize) -> Pipeline {
        Pipeline { code, input_count, compiled: OnceCell::new() }
    }

    pub fn is_compiled(&self) -> bool {
        self.compiled.get().is_some()
    }

    pub fn link_source(&self) -> ShaderSource {
        ShaderSource { code: link_library(&self.code), input_count: self.input_count }
    }

    pub fn get_or_compile(&self, device: &wgpu::Device) -> &CompiledPipeline {
        self.compiled.get_or_init(|| {
            let entries: Vec<_> = (0..self.input_count as u32 + 2).map(create_layout_entry).collect();
            let bind_group_layout =
                device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&bind_group_layout)],
                ..Default::default()
            });
            let source = wgpu::ShaderSource::Wgsl(self.link_source().code.into());
            let compute_pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
                entry_point: Some("main"),
                compilation_options: Default::default(),
                cache: None,
            });
            CompiledPipeline { bind_group_layout, compute_pipeline }
        })
    }
}

fn create_layout_entry(binding: u32) -> wgpu::BindGroupLayoutEntry {
    let buffer_type = match binding {
        0 => wgpu::BufferBindingType::Uniform,
        _ => wgpu::BufferBindingType::Storage { read_only: binding > 1 },
    };
    let ty = wgpu::BindingType::Buffer { ty: buffer_type, has_dynamic_offset: false, min_binding_size: None };
    wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
}
