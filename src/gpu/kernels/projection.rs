//! `MatMulQuantized` and `GatherQuantized`. Their templates are the same for every format; see `gpu::encoding`.

use super::variants::generate_variants;
use crate::gpu::encoding::define_matrices;
use crate::gpu::matrix_layout::{MatrixLayout, TILE_COLUMNS, list_matrix_operands};
use crate::gpu::shader::{MEMORY_ACCESS_COST, ShaderBuilder, ShaderVariant, TILING_COUNT, Target, is_multiple, wgsl};
use crate::graph::plan::{Step, View};
use crate::graph::{GateActivation, Projection, SymInt};
use crate::tensor::DType;

/// Above this row count, staging the decoded weights in workgroup memory is faster than a matvec for each row.
const MAX_MATVEC_ROWS: i64 = 8;
/// The same threshold for a stack of experts, as the mean number of rows for each expert.
const MAX_MATVEC_ROWS_PER_EXPERT: i64 = 4;
/// With fewer large tiles than this, most of a GPU would be idle.
const MIN_LARGE_TILE_COUNT: i64 = 128;

#[derive(Clone, Copy)]
enum Algorithm {
    Matvec,
    Tiled(TileConfig),
}

/// See `projection_tiled.wgsl`. The workgroup size must be a multiple of `tile_columns`.
#[derive(Clone, Copy)]
struct TileConfig {
    tile_rows: usize,
    tile_columns: usize,
    thread_rows: usize,
    k_block: usize,
    /// Either 1 or `thread_rows`.
    k_splits: usize,
}

/// The `[tile_rows, tile_columns, thread_rows]` of each tiling. The tilings of a variant share `k_block` and `k_splits`,
/// which determine the summation order.
type TileShapes = [[usize; 3]; TILING_COUNT];

const SMALL_TILES: TileShapes = [[32, 32, 4], [16, 32, 4], [32, 16, 4], [16, 16, 4]];
const LARGE_TILES: TileShapes = [[64, 64, 4], [64, 64, 8], [32, 64, 4], [32, 64, 2]];

impl TileConfig {
    fn new([tile_rows, tile_columns, thread_rows]: [usize; 3], k_block: usize, k_splits: usize) -> Self {
        TileConfig { tile_rows, tile_columns, thread_rows, k_block, k_splits }
    }

    fn small(tiling_index: usize) -> Self {
        Self::new(SMALL_TILES[tiling_index], 64, 4)
    }

    fn large(tiling_index: usize) -> Self {
        Self::new(LARGE_TILES[tiling_index], 32, 1)
    }
}

/// See [`crate::gpu::Limits::minimizes_compile_time`].
const MINIMAL_TILE: TileConfig =
    TileConfig { tile_rows: 16, tile_columns: 16, thread_rows: 2, k_block: 16, k_splits: 1 };

/// Returns the matrices of `step`, or `None` if the GPU does not store one in the layout that its format requires.
fn find_matrices<'a>(target: Target<'_>, step: &'a Step) -> Option<Vec<(&'a View, MatrixLayout)>> {
    let matrices = list_matrix_operands(step);
    matrices.iter().all(|(view, layout)| target.matrix_layouts[view.buffer] == Some(*layout)).then_some(matrices)
}

struct ProjectionProblem<'a> {
    step: &'a Step,
    projection: &'a Projection,
    matrices: Vec<(&'a View, MatrixLayout)>,
    /// The number of rows of the output.
    row_count: SymInt,
    k: u64,
}

impl ProjectionProblem<'_> {
    /// The matrices whose columns are the output's.
    fn output_matrices(&self) -> &[(&View, MatrixLayout)] {
        if self.projection.gate.is_some() { &self.matrices[..1] } else { &self.matrices }
    }

    /// The number of columns of a matrix that contribute to one row of the output.
    fn count_columns(&self, layout: &MatrixLayout) -> u64 {
        self.projection.expert_rows.map_or(layout.column_count, |count| count as u64)
    }

    /// The number of experts in each matrix, if the matrices are stacks.
    fn count_experts(&self) -> Option<i64> {
        Some(self.matrices[0].1.column_count as i64 / self.projection.expert_rows? as i64)
    }

    fn count_column_tiles(&self, tile_columns: u64) -> i64 {
        self.output_matrices().iter().map(|(_, layout)| self.count_columns(layout).div_ceil(tile_columns) as i64).sum()
    }

    /// For experts, this is the number of tiles that `projection_group_rows.wgsl` writes.
    fn count_row_tiles(&self, tile_rows: usize) -> SymInt {
        match self.count_experts() {
            Some(expert_count) => self.row_count.div_floor(tile_rows as i64) + (expert_count + 1),
            None => self.row_count.div_ceil(tile_rows as i64),
        }
    }

    /// The number of matrices that contribute to each result.
    fn matrices_per_result(&self) -> usize {
        self.matrices.len() / self.output_matrices().len()
    }

    fn count_tiles(&self, config: TileConfig) -> SymInt {
        let output_columns = config.tile_columns / self.matrices_per_result();
        self.count_row_tiles(config.tile_rows) * self.count_column_tiles(output_columns as u64)
    }

    /// Defines `load_expert(row)`, which returns the index in the stack of the expert of an output row, or
    /// `params.expert_count` if the stack does not have that expert. Without experts it returns 0.
    fn define_expert_load(&self, shader: &mut ShaderBuilder<'_>) -> Option<()> {
        let expert_count = self.count_experts();
        shader.add_params([("row_count", &self.row_count), ("expert_count", &expert_count.unwrap_or(1).into())]);
        let mut expert = "0u";
        if expert_count.is_some() {
            shader.define_scalar_load("expert_ids", self.step.inputs.last()?)?;
            shader.add_params([("first_expert", &self.step.params[0])]);
            expert = "min(u32(load_expert_ids(row)) - params.first_expert, params.expert_count)";
        }
        wgsl!(shader, "const HAS_EXPERTS = {};", expert_count.is_some());
        wgsl!(shader, "fn load_expert(row: u32) -> u32 {{ return {expert}; }}");
        Some(())
    }

    fn generate_row_grouping(&self, target: Target<'_>, tile_rows: usize) -> Option<ShaderVariant> {
        let mut shader = ShaderBuilder::new(target);
        shader.bind_output("u32");
        self.define_expert_load(&mut shader)?;
        shader.define_constants([("TILE_ROWS", tile_rows)]);
        shader.append_template(include_str!("projection_group_rows.wgsl"), &[]);
        shader.finish_per_thread(&(self.count_experts()? + 1).into(), self.row_count.clone())
    }

    /// Defines what `projection.wgsl` provides, for a kernel that reads `k` in multiples of `k_step`.
    fn begin_shader<'a>(&self, target: Target<'a>, k_step: usize) -> Option<ShaderBuilder<'a>> {
        let Projection { formats, norm_epsilon, gate, .. } = self.projection;
        let k = SymInt::from(self.k as i64);
        let mut shader = ShaderBuilder::new(target);
        shader.define_vec4_load("x", &self.step.inputs[0], &1.into(), is_multiple(&k, 4))?;
        match norm_epsilon {
            Some(_) => shader.define_vec4_load("norm_weight", self.step.inputs.last()?, &1.into(), true)?,
            None => wgsl!(shader, "fn load_norm_weight(k: u32) -> vec4f {{ return vec4f(1.0); }}"),
        }
        define_matrices(&mut shader, &self.matrices);
        let is_aligned = self.matrices.iter().all(|(_, layout)| layout.column_count.is_multiple_of(4));
        shader.define_epilogue_store(self.step, DType::F32, &if is_aligned { 4 } else { 1 }.into())?;
        self.define_expert_load(&mut shader)?;
        let outputs_per_x_row = match self.count_experts() {
            Some(_) => self.step.outputs[0].shape[1].div_floor(self.step.inputs[0].shape[1].maximum(1)).maximum(1),
            None => 1.into(),
        };
        shader.add_params([("k", &k), ("outputs_per_x_row", &outputs_per_x_row)]);
        shader.add_float_param("epsilon", norm_epsilon.map_or(0.0, |epsilon| epsilon.get()));
        for (index, (_, layout)) in self.matrices.iter().enumerate() {
            shader.add_params([(&format!("column_count_{index}"), &(self.count_columns(layout) as i64).into())]);
        }
        // Both activations are the argument times a sigmoid.
        let gate_logits = match gate {
            Some(GateActivation::GeluTanh) => "gate * (1.5957691 + 0.071354816 * gate * gate)",
            _ => "gate",
        };
        wgsl!(shader, "fn get_gate_logits(gate: vec4f) -> vec4f {{ return {gate_logits}; }}");
        wgsl!(shader, "const HAS_NORM = {};\nconst IS_GATED = {};", norm_epsilon.is_some(), gate.is_some());
        wgsl!(shader, "const HAS_MIXED_FORMATS = {};", formats.iter().any(|format| *format != formats[0]));
        wgsl!(shader, "const IS_K_ALIGNED = {};", is_multiple(&k, k_step as i64));
        shader.append_template(include_str!("projection.wgsl"), &[("$n", self.matrices.len())]);
        Some(shader)
    }

    fn generate_matvec(&self, target: Target<'_>) -> Option<ShaderVariant> {
        let mut shader = self.begin_shader(target, 32)?;
        let chunk_count = self.matrices[0].1.chunk_count() as usize;
        let (lane_count, unrolled_columns) = match target.limits.minimizes_compile_time {
            true => (select_lane_count(1), 1),
            false => (select_lane_count(chunk_count), 4),
        };
        let shuffle_count = shader.enable_subgroups().map_or(0, |size| (size / 4).ilog2() as usize);
        shader.define_constants([
            ("LANE_COUNT", lane_count),
            ("PARTIAL_COUNT", lane_count >> shuffle_count),
            ("UNROLLED_COLUMNS", unrolled_columns),
        ]);
        let matrix_count = self.matrices.len();
        for index in 0..matrix_count {
            let template = include_str!("projection_chunk.wgsl").replace("$m", &index.to_string());
            shader.append_template(&template, &[("$h", 2), ("$v", unrolled_columns)]);
        }
        let template = include_str!("projection_matvec.wgsl").replace("$l", &(matrix_count - 1).to_string());
        shader.append_template(&template, &[("$n", matrix_count), ("$v", 4), ("$s", shuffle_count)]);
        let weight_count = (self.k + 1) * TILE_COLUMNS * self.matrices_per_result() as u64;
        let workgroup_count = &self.row_count * self.count_column_tiles(TILE_COLUMNS);
        shader.finish(4 * lane_count, workgroup_count, (weight_count as i64 * self.estimate_weight_cost()).into())
    }

    /// The cost of loading and decoding one weight, in multiply-adds.
    fn estimate_weight_cost(&self) -> i64 {
        let is_quantized = |layout: &MatrixLayout| layout.planes().is_some_and(|planes| planes.quant_count <= 2);
        if self.matrices.iter().all(|(_, layout)| is_quantized(layout)) {
            MEMORY_ACCESS_COST / 3
        } else {
            MEMORY_ACCESS_COST
        }
    }

    fn generate_tiled(&self, target: Target<'_>, config: TileConfig) -> Option<ShaderVariant> {
        let TileConfig { tile_rows, tile_columns, thread_rows, k_block, k_splits } = config;
        let workgroup_size = tile_rows / thread_rows * (tile_columns / 8) * k_splits;
        let mut shader = self.begin_shader(target, k_block)?;
        shader.define_constants([
            ("TILE_ROWS", tile_rows),
            ("TILE_COLUMNS", tile_columns),
            ("THREAD_ROWS", thread_rows),
            ("K_BLOCK", k_block),
            ("K_SPLITS", k_splits),
        ]);
        let row_tile_count = self.count_row_tiles(tile_rows);
        shader.add_params([("row_tile_count", &row_tile_count)]);
        let mut row = "row_tile * TILE_ROWS + index";
        if self.count_experts().is_some() {
            shader.bind_scratch("u32");
            row = "scratch[row_tile * TILE_ROWS + index]";
        }
        wgsl!(shader, "fn get_output_row(row_tile: u32, index: u32) -> u32 {{ return {row}; }}");
        let unroll_counts = [
            ("$n", self.matrices.len()),
            ("$v", 4),
            ("$r", thread_rows),
            ("$c", 2),
            ("$a", tile_rows * k_block / 4 / workgroup_size),
            ("$b", tile_columns * k_block / 16 / workgroup_size),
        ];
        shader.append_template(include_str!("projection_tiled.wgsl"), &unroll_counts);
        let column_cost = (self.k as i64 + MEMORY_ACCESS_COST) * (tile_rows as i64 + self.estimate_weight_cost());
        let workgroup_cost = (column_cost * tile_columns as i64).into();
        let variant = shader.finish(workgroup_size, self.count_tiles(config), workgroup_cost)?;
        if self.count_experts().is_none() {
            return Some(ShaderVariant { is_tunable: !target.limits.minimizes_compile_time, ..variant });
        }
        let scratch_bytes = row_tile_count * (4 * tile_rows as i64);
        Some(variant.with_prepass(self.generate_row_grouping(target, tile_rows)?, scratch_bytes))
    }
}

/// Returns the number of threads that divide `chunk_count` chunks: a multiple of 8 that leaves few of them idle.
fn select_lane_count(chunk_count: usize) -> usize {
    let max_lane_count = if chunk_count <= 64 { 32 } else { 64 };
    let iteration_count = chunk_count.div_ceil(max_lane_count).max(1);
    chunk_count.div_ceil(iteration_count).max(1).next_multiple_of(8)
}

pub fn generate_projection(target: Target<'_>, step: &Step, projection: &Projection) -> Option<Vec<ShaderVariant>> {
    let matrices = find_matrices(target, step)?;
    let row_count = SymInt::product(step.outputs[0].shape.split_last()?.1);
    let problem = ProjectionProblem { step, projection, k: matrices[0].1.k, matrices, row_count };
    let (max_matvec_rows, is_narrow) = match problem.count_experts() {
        Some(expert_count) => (MAX_MATVEC_ROWS.max(MAX_MATVEC_ROWS_PER_EXPERT * expert_count), 1.into()),
        None => (MAX_MATVEC_ROWS, problem.row_count.less_or_equal(TileConfig::small(0).tile_rows as i64)),
    };
    // The prepass of a stack of experts depends on the tile, so it keeps the default.
    let tiling_index = problem.count_experts().map_or(target.tiling_index, |_| 0);
    let candidates = [
        (problem.row_count.less_or_equal(max_matvec_rows), Algorithm::Matvec),
        (i64::from(target.limits.minimizes_compile_time).into(), Algorithm::Tiled(MINIMAL_TILE)),
        (
            problem.count_tiles(TileConfig::large(0)).less(MIN_LARGE_TILE_COUNT).maximum(is_narrow),
            Algorithm::Tiled(TileConfig::small(tiling_index)),
        ),
        (1.into(), Algorithm::Tiled(TileConfig::large(tiling_index))),
    ];
    generate_variants(candidates, |algorithm| match algorithm {
        Algorithm::Matvec => problem.generate_matvec(target),
        Algorithm::Tiled(config) => problem.generate_tiled(target, config),
    })
}

pub fn generate_row_gather(target: Target<'_>, step: &Step) -> Option<ShaderVariant> {
    let matrices = find_matrices(target, step)?;
    let [token_count, k] = &step.outputs[0].shape[..] else { return None };
    let group_count = k.div_ceil(16);
    let mut shader = ShaderBuilder::new(target);
    shader.define_scalar_load("indices", &step.inputs[0])?;
    define_matrices(&mut shader, &matrices);
    shader.define_epilogue_store(step, DType::F32, k)?;
    shader.add_params([
        ("k", k),
        ("group_count", &group_count),
        ("row_count", &matrices[0].0.shape[0]),
        ("first_index", &step.params[0]),
    ]);
    shader.append_template(include_str!("projection_gather.wgsl"), &[("$v", 4)]);
    shader.finish_per_thread(&(token_count * group_count), 16.into())
}
