//! An open device and the pipeline cache that its graphs share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::buffer::Buffer;
use super::limits::{Features, Limits};
use super::pipeline::{CompiledPipeline, Pipeline, ShaderSource};
use super::shader::TILING_COUNT;
use crate::{Result, error};

/// When the cache reaches this size, pipelines that no graph references are evicted.
const PIPELINE_CACHE_CAPACITY: usize = 512;

/// The number of calls of each kind that a device has received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallCounts {
    /// Command buffers submitted.
    pub submits: usize,
    /// Dispatches recorded.
    pub dispatches: usize,
    /// Buffers created.
    pub buffers: usize,
    /// Bind groups created.
    pub bind_groups: usize,
    /// Pipelines compiled.
    pub pipelines: usize,
}

/// A handle to an open device. Clones refer to the same device.
#[derive(Clone)]
pub struct Gpu {
    state: Rc<DeviceState>,
    features: Features,
    fixed_tiling: Option<usize>,
}

/// See [`Gpu::set_background_compiler`].
type BackgroundCompiler = Box<dyn Fn(ShaderSource) -> bool>;

struct DeviceState {
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: Limits,
    /// Keyed by shader code.
    pipeline_cache: RefCell<HashMap<Rc<str>, Rc<Pipeline>>>,
    background_compiler: RefCell<Option<BackgroundCompiler>>,
    call_counts: Cell<CallCounts>,
    allocated_bytes: Rc<Cell<u64>>,
}

impl Gpu {
    /// Opens the high-performance adapter with its optional features and its maximum buffer limits.
    ///
    /// With `limit_override`, graphs use those limits instead of the device's, and shaders use no optional feature.
    pub async fn open(limit_override: Option<Limits>) -> Result<Gpu> {
        let shader_features = match limit_override {
            Some(_) => wgpu::Features::empty(),
            None => wgpu::Features::SHADER_F16 | wgpu::Features::SUBGROUP,
        };
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter = instance.request_adapter(&options).await;
        let adapter = adapter.map_err(|_| error!(Unavailable, "no GPU adapter is available. Use device \"cpu\"."))?;
        let adapter_limits = adapter.limits();
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & (shader_features | wgpu::Features::TIMESTAMP_QUERY),
            required_limits: wgpu::Limits {
                max_buffer_size: adapter_limits.max_buffer_size,
                max_storage_buffer_binding_size: adapter_limits.max_storage_buffer_binding_size,
                max_storage_buffers_per_shader_stage: adapter_limits.max_storage_buffers_per_shader_stage,
                ..wgpu::Limits::defaults()
            },
            ..Default::default()
        };
        let (device, queue) = adapter
            .request_device(&descriptor)
            .await
            .map_err(|cause| error!(Unavailable, "the GPU adapter rejected the device request: {cause}"))?;
        let features = Features::from_device(&device, &adapter.get_info());
        let state = DeviceState {
            limits: limit_override.unwrap_or_else(|| Limits::from_device(&device, &adapter.get_info())),
            pipeline_cache: RefCell::default(),
            background_compiler: RefCell::default(),
            call_counts: Cell::default(),
            allocated_bytes: Rc::default(),
            device,
            queue,
        };
        Ok(Gpu { state: Rc::new(state), features, fixed_tiling: None })
    }

    /// Returns a handle to the same device whose graphs use no optional feature.
    pub fn without_features(&self) -> Gpu {
        Gpu { features: Features::default(), ..self.clone() }
    }

    /// Returns a handle to the same device whose graphs use the tiling with `tiling_index` instead of measuring them.
    ///
    /// # Panics
    /// If `tiling_index` is not below [`TILING_COUNT`].
    pub fn with_fixed_tiling(&self, tiling_index: usize) -> Gpu {
        assert!(tiling_index < TILING_COUNT, "tiling_index must be below {TILING_COUNT}, got {tiling_index}");
        Gpu { fixed_tiling: Some(tiling_index), ..self.clone() }
    }

    pub(super) fn fixed_tiling(&self) -> Option<usize> {
        self.fixed_tiling
    }

    /// Sets the function that compiles the candidates of tuning. It starts compiling a shader in the background unless
    /// it has already started, and returns whether it has compiled. Without one, candidates compile during a run.
    pub fn set_background_compiler(&self, poll_compilation: impl Fn(ShaderSource) -> bool + 'static) {
        self.state.background_compiler.replace(Some(Box::new(poll_compilation)));
    }

    /// Compiles `pipeline` if that would not wait for the background compiler. Returns whether it is compiled.
    pub(super) fn poll_pipeline(&self, pipeline: &Pipeline) -> bool {
        let compiler = self.state.background_compiler.borrow();
        let is_ready = pipeline.is_compiled() || compiler.as_ref().is_none_or(|poll| poll(pipeline.link_source()));
        if is_ready {
            self.compile_pipeline(pipeline);
        }
        is_ready
    }

    pub(super) fn has_timestamp_queries(&self) -> bool {
        self.device().features().contains(wgpu::Features::TIMESTAMP_QUERY)
    }

    /// Returns the time between two resolved timestamps, or 0 if they are out of order.
    pub(super) fn get_elapsed_seconds(&self, [start, end]: [u64; 2]) -> f64 {
        end.saturating_sub(start) as f64 * f64::from(self.queue().get_timestamp_period()) * 1e-9
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.state.device
    }

    /// The device's queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.state.queue
    }

    /// The limits that graphs on this device respect.
    pub fn limits(&self) -> Limits {
        self.state.limits
    }

    /// The optional features that shaders use.
    pub fn features(&self) -> Features {
        self.features
    }

    /// The calls that all graphs on this device have made.
    pub fn call_counts(&self) -> CallCounts {
        self.state.call_counts.get()
    }

    /// The total size of the live buffers of all graphs on this device.
    pub fn allocated_bytes(&self) -> u64 {
        self.state.allocated_bytes.get()
    }

    pub(super) fn count_call(&self, select_counter: impl FnOnce(&mut CallCounts) -> &mut usize) {
        let mut counts = self.call_counts();
        *select_counter(&mut counts) += 1;
        self.state.call_counts.set(counts);
    }

    /// Creates a buffer of at least `byte_length` bytes.
    pub(super) fn create_buffer(&self, byte_length: u64, usage: wgpu::BufferUsages) -> Buffer {
        self.count_call(|counts| &mut counts.buffers);
        Buffer::new(self.device(), byte_length, usage, self.state.allocated_bytes.clone())
    }

    pub(super) fn create_storage_buffer(&self, byte_length: u64) -> Buffer {
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        self.create_buffer(byte_length, usage)
    }

    pub(super) fn create_uniform_buffer(&self, byte_length: u64) -> Buffer {
        self.create_buffer(byte_length, wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST)
    }

    /// Writes `bytes`, zero-padded to a multiple of 4. The write takes effect before the commands of the next submit.
    pub(super) fn write_buffer(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) {
        let (aligned_bytes, remainder) = bytes.split_at(bytes.len() & !3);
        if !aligned_bytes.is_empty() {
            self.queue().write_buffer(buffer, offset, aligned_bytes);
        }
        if !remainder.is_empty() {
            let last_word: [u8; 4] = std::array::from_fn(|index| remainder.get(index).copied().unwrap_or(0));
            self.queue().write_buffer(buffer, offset + aligned_bytes.len() as u64, &last_word);
        }
    }

    pub(super) fn create_encoder(&self) -> wgpu::CommandEncoder {
        self.device().create_command_encoder(&Default::default())
    }

    pub(super) fn submit(&self, encoder: wgpu::CommandEncoder) {
        self.count_call(|counts| &mut counts.submits);
        self.queue().submit([encoder.finish()]);
    }

    /// Returns the cached pipeline for `code`, or caches a new one without compiling it.
    pub(super) fn get_pipeline(&self, code: &str, input_count: usize) -> Rc<Pipeline> {
        let mut cache = self.state.pipeline_cache.borrow_mut();
        if let Some(pipeline) = cache.get(code) {
            return pipeline.clone();
        }
        if cache.len() >= PIPELINE_CACHE_CAPACITY {
            cache.retain(|_, pipeline| Rc::strong_count(pipeline) > 1);
        }
        let code: Rc<str> = code.into();
        let pipeline = Rc::new(Pipeline::new(code.clone(), input_count));
        cache.insert(code, pipeline.clone());
        pipeline
    }

    /// Compiles `pipeline` unless it is already compiled.
    pub(super) fn compile_pipeline<'a>(&self, pipeline: &'a Pipeline) -> &'a CompiledPipeline {
        if !pipeline.is_compiled() {
            self.count_call(|counts| &mut counts.pipelines);
        }
        pipeline.get_or_compile(self.device())
    }

    /// Makes later graphs recompile their shaders. Call it after an error that may have left a pipeline invalid.
    pub fn clear_pipeline_cache(&self) {
        self.state.pipeline_cache.borrow_mut().clear();
    }

    /// Binds `uniform_range` of `uniforms`, followed by each of `storage_buffers` in full. The output comes first.
    pub(super) fn create_bind_group<'a>(
        &self,
        pipeline: &Pipeline,
        uniforms: &'a wgpu::Buffer,
        uniform_range: Range<u64>,
        storage_buffers: impl IntoIterator<Item = &'a wgpu::Buffer>,
    ) -> wgpu::BindGroup {
        self.count_call(|counts| &mut counts.bind_groups);
        let uniform_binding = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: uniforms,
            offset: uniform_range.start,
            size: wgpu::BufferSize::new(uniform_range.end - uniform_range.start),
        });
        let storage_bindings = storage_buffers.into_iter().map(wgpu::Buffer::as_entire_binding);
        let resources = [uniform_binding].into_iter().chain(storage_bindings);
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        let layout = &self.compile_pipeline(pipeline).bind_group_layout;
        self.device().create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }
}
