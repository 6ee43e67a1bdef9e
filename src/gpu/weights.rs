//! The weights that shaders read. A weight is split into chunks if it exceeds one binding, repacked if a kernel is
//! faster with another layout, and kept in 16 bits if the file stores it in 16 bits.

use std::ops::Range;

use super::buffer::Buffer;
use super::device::Gpu;
use super::encoding::generate_repack;
use super::kernels;
use super::matrix_layout::{MatrixLayout, list_matrix_operands};
use super::recorder::{DispatchCommand, Recorder};
use super::shader::{ShaderVariant, Target};
use crate::graph::plan::{BufferId, Plan, Role, Step, View};
use crate::graph::{Data, Kernel, Op, ScalarOp, SymInt};
use crate::tensor::{CastOptions, DType, cast};
use crate::{Result, error};

/// The two layouts of a convolution weight. ONNX stores the output channels outermost, so the values that one vec4
/// load needs are far apart.
#[derive(Clone)]
struct Repacking {
    /// The layout in the file.
    source: View,
    /// The layout on the GPU, with the output channels innermost.
    packed: View,
}

/// Each field has one entry per plan buffer.
pub struct WeightStore {
    /// Empty until the weight is loaded.
    chunks: Vec<Vec<Buffer>>,
    /// Present for a convolution weight that has no other consumer.
    repackings: Vec<Option<Box<Repacking>>>,
    /// See [`Target::half_dtypes`].
    half_dtypes: Vec<Option<DType>>,
    /// See [`Target::matrix_layouts`].
    matrix_layouts: Vec<Option<MatrixLayout>>,
}

/// For each buffer, its layout if it is a weight that every step reads as the same encoded matrix, and if one shader can
/// bind all of its chunks.
fn find_matrix_layouts(gpu: &Gpu, plan: &Plan) -> Vec<Option<MatrixLayout>> {
    let mut layouts = vec![None; plan.buffers.len()];
    let mut other_read_counts = vec![0usize; plan.buffers.len()];
    for step in &plan.steps {
        step.reads().for_each(|view| other_read_counts[view.buffer] += 1);
        for (view, layout) in list_matrix_operands(step) {
            let buffer_bytes = plan.buffers[view.buffer].ty.static_byte_size();
            let is_supported = plan.is_weight(view.buffer)
                && buffer_bytes == Some(layout.column_count * layout.column_bytes)
                && layout.stored_bytes() <= u64::from(u32::MAX)
                && gpu.limits().split_into_chunks(layout.stored_bytes()).count() < gpu.limits().max_storage_buffers;
            if is_supported && *layouts[view.buffer].get_or_insert(layout) == layout {
                other_read_counts[view.buffer] -= 1;
            }
        }
    }
    layouts.into_iter().zip(other_read_counts).map(|(layout, count)| layout.filter(|_| count == 0)).collect()
}

/// For each buffer, the 16-bit float type that it is cast from, if it is a weight that is only used as the rhs of
/// matmuls and convolutions.
fn find_half_dtypes(plan: &Plan) -> Vec<Option<DType>> {
    let find_source_dtype = |role: &Role| {
        let Role::Weight(graph) = role else { return None };
        let cast_node =
            graph.nodes.last().filter(|node| node.op == Op::Scalar(ScalarOp::Cast) && node.ty.dtype == DType::F32)?;
        Some(graph.nodes[cast_node.inputs[0]].ty.dtype).filter(|dtype| matches!(dtype, DType::F16 | DType::BF16))
    };
    let mut half_dtypes: Vec<_> = plan.buffers.iter().map(|buffer| find_source_dtype(&buffer.role)).collect();
    for step in &plan.steps {
        let is_matmul = matches!(step.kernel, Kernel::MatMul | Kernel::Convolution { .. });
        for (operand_index, view) in step.reads().enumerate() {
            if !(is_matmul && operand_index == 1 && view.dtype == DType::F32) {
                half_dtypes[view.buffer] = None;
            }
        }
    }
    half_dtypes
}

/// Returns a dense view with the shape of `view` in which axis 0 has stride 1.
fn pack_output_channels_innermost(view: &View) -> View {
    let compute_stride =
        |axis: usize| if axis == 0 { 1.into() } else { SymInt::product(&view.shape[axis + 1..]) * &view.shape[0] };
    View { offset: 0.into(), strides: (0..view.shape.len()).map(compute_stride).collect(), ..view.clone() }
}

impl WeightStore {
    pub fn new(gpu: &Gpu, plan: &Plan) -> WeightStore {
        let mut store = WeightStore {
            chunks: plan.buffers.iter().map(|_| Vec::new()).collect(),
            repackings: vec![None; plan.buffers.len()],
            half_dtypes: find_half_dtypes(plan),
            matrix_layouts: find_matrix_layouts(gpu, plan),
        };
        let mut consumer_counts = vec![0; plan.buffers.len()];
        plan.steps.iter().flat_map(Step::reads).for_each(|view| consumer_counts[view.buffer] += 1);
        for step in plan.steps.iter().filter(|step| matches!(step.kernel, Kernel::Convolution { .. })) {
            let view = &step.inputs[1];
            let buffer = view.buffer;
            let buffer_type = &plan.buffers[buffer].ty;
            let can_repack = plan.is_weight(buffer)
                && consumer_counts[buffer] == 1
                && view
                    .to_constant_operand()
                    .is_some_and(|view| Some(view.numel() as u64) == buffer_type.static_numel())
                && view.dtype == buffer_type.dtype
                && store.create_target(gpu, plan).count_chunks(buffer) == 1;
            if can_repack {
                let source = View { dtype: store.half_dtypes[buffer].unwrap_or(view.dtype), ..view.clone() };
                let packed = pack_output_channels_innermost(&source);
                store.repackings[buffer] = Some(Box::new(Repacking { source, packed }));
            }
        }
        store
    }

    /// Returns the code generation target for shaders that read these weights.
    pub fn create_target<'a>(&'a self, gpu: &Gpu, plan: &'a Plan) -> Target<'a> {
        Target {
            plan,
            limits: gpu.limits(),
            features: gpu.features(),
            tiling_index: gpu.fixed_tiling().unwrap_or(0),
            half_dtypes: &self.half_dtypes,
            matrix_layouts: &self.matrix_layouts,
        }
    }

    /// Returns `step` with the dtype and layout that its weight has on the GPU, or `None` if they are the plan's.
    pub fn rewrite_weight_view(&self, step: &Step) -> Option<Step> {
        let planned_view = step.inputs.get(1)?;
        let gpu_view = match &self.repackings[planned_view.buffer] {
            Some(repacking) => repacking.packed.clone(),
            None => View { dtype: self.half_dtypes[planned_view.buffer]?, ..planned_view.clone() },
        };
        Some(Step { inputs: vec![step.inputs[0].clone(), gpu_view], ..step.clone() })
    }

    /// Returns the byte length of a weight that can be uploaded directly from one file range, with no computation.
    pub fn get_direct_upload_length(&self, plan: &Plan, buffer: BufferId) -> Option<usize> {
        let Role::Weight(graph) = &plan.buffers[buffer].role else { return None };
        let nodes = if self.half_dtypes[buffer].is_some() { graph.nodes.split_last()?.1 } else { &graph.nodes };
        let [node] = nodes else { return None };
        let Op::Constant(Data::Stored(range)) = node.op else { return None };
        usize::try_from(range.length).ok()
    }

    /// Uploads a weight. `data` is the output of the weight's constant graph.
    pub fn upload_weight(&mut self, gpu: &Gpu, plan: &Plan, buffer: BufferId, data: &[u8]) -> Result<()> {
        let mut half_data = Vec::new();
        let data = match self.half_dtypes[buffer] {
            Some(dtype) => {
                half_data.resize(data.len() / 2, 0);
                cast(DType::F32, data, dtype, &mut half_data, data.len() / 4, CastOptions::default())?;
                &half_data
            }
            None => data,
        };
        for (chunk, range) in self.allocate_chunks(gpu, buffer, data.len()) {
            gpu.write_buffer(chunk, 0, &data[range]);
        }
        self.finish_upload(gpu, plan, buffer)
    }

    /// Creates the GPU buffers of a weight, and returns each with the byte range of the weight that it holds.
    pub fn allocate_chunks(
        &mut self,
        gpu: &Gpu,
        buffer: BufferId,
        byte_length: usize,
    ) -> Vec<(&wgpu::Buffer, Range<usize>)> {
        // A matrix that keeps its file layout is followed by its grid.
        let layout = self.matrix_layouts[buffer].filter(|layout| layout.planes().is_none());
        let ranges = || gpu.limits().split_into_chunks(layout.map_or(byte_length as u64, MatrixLayout::stored_bytes));
        self.chunks[buffer] = ranges().map(|range| gpu.create_storage_buffer(range.end - range.start)).collect();
        let chunks = self.chunks[buffer].iter().zip(ranges());
        let chunks = chunks.map(|(chunk, range)| (&**chunk, range.start as usize..byte_length.min(range.end as usize)));
        chunks.filter(|(_, range)| !range.is_empty()).collect()
    }

    /// Repacks the weight if it needs that. Call it after writing the buffers from [`Self::allocate_chunks`].
    pub fn finish_upload(&mut self, gpu: &Gpu, plan: &Plan, buffer: BufferId) -> Result<()> {
        let target = Target { matrix_layouts: &[], ..self.create_target(gpu, plan) };
        let sources = &self.chunks[buffer];
        if let Some(layout) = self.matrix_layouts[buffer] {
            let ranges = gpu.limits().split_into_chunks(layout.stored_bytes());
            if layout.planes().is_none() {
                sources.iter().zip(ranges).for_each(|(chunk, range)| write_grid(gpu, layout, chunk, range));
                return Ok(());
            }
            let source = View::dense(buffer, &plan.buffers[buffer].ty);
            let repack = |range: Range<u64>| {
                run_repack(
                    gpu,
                    generate_repack(target, &source, layout, range.clone()),
                    sources,
                    range.end - range.start,
                )
            };
            self.chunks[buffer] = ranges.map(repack).collect::<Result<_>>()?;
        } else if let Some(Repacking { source, packed }) = self.repackings[buffer].as_deref() {
            let axis_order: Vec<usize> = (1..source.shape.len()).chain([0]).collect();
            let shader = kernels::generate_copy(target, &source.permute(&axis_order), &packed.permute(&axis_order));
            self.chunks[buffer] = vec![run_repack(gpu, shader, sources, sources[0].size())?];
        }
        Ok(())
    }

    /// Returns one GPU buffer of a weight, or `None` if the weight is not loaded.
    pub fn get_chunk(&self, buffer: BufferId, chunk_index: usize) -> Option<&wgpu::Buffer> {
        self.chunks[buffer].get(chunk_index).map(|chunk| &**chunk)
    }
}

/// Writes the part of the grid of `layout` that lies in `chunk`, which holds the bytes `chunk_range` of the matrix.
fn write_grid(gpu: &Gpu, layout: MatrixLayout, chunk: &wgpu::Buffer, chunk_range: Range<u64>) {
    let grid_offset = layout.grid_offset();
    let start = chunk_range.start.max(grid_offset);
    if start < chunk_range.end {
        let bytes = &layout.grid()[(start - grid_offset) as usize..(chunk_range.end - grid_offset) as usize];
        gpu.write_buffer(chunk, start - chunk_range.start, bytes);
    }
}

/// Submits `shader` with `sources` as its inputs, and returns its output, a new buffer of `byte_length` bytes.
fn run_repack(gpu: &Gpu, shader: Option<ShaderVariant>, sources: &[Buffer], byte_length: u64) -> Result<Buffer> {
    let shader = shader.ok_or_else(|| error!(Internal, "no shader can repack a weight of {byte_length} bytes"))?;
    let output = gpu.create_storage_buffer(byte_length);
    let mut uniform_words = Vec::new();
    let workload = shader.interface.evaluate(&|value| value.evaluate(&[]), &mut uniform_words);
    if workload.workgroup_count == 0 {
        return Ok(output);
    }
    let uniforms = gpu.create_uniform_buffer(shader.interface.uniform_bytes());
    gpu.write_buffer(&uniforms, 0, bytemuck::cast_slice(&uniform_words));
    let pipeline = gpu.get_pipeline(&shader.code, sources.len());
    let buffers = [&output].into_iter().chain(sources).map(|buffer| &**buffer);
    let bind_group = gpu.create_bind_group(&pipeline, &uniforms, 0..uniforms.size(), buffers);
    let mut recorder = Recorder::new(gpu);
    recorder.record_dispatch(&DispatchCommand {
        pipeline: &pipeline,
        bind_group: &bind_group,
        uniforms: &uniforms,
        uniform_offset: 0,
        workload,
    });
    recorder.submit(&[])?;
    Ok(output)
}
