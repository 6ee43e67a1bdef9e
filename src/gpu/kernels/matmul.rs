//! Matrix multiplication. Float and integer matmuls and convolution share their kernels and differ
//! only in how they load `lhs` and `rhs`; see `matmul.wgsl`.

use super::variants::generate_variants;
use crate::gpu::shader::{
    MEMORY_ACCESS_COST, ReductionGroups, ScalarType, ShaderBuilder, ShaderVariant, TILING_COUNT, Target, is_multiple,
    merge_axes, wgsl,
};
use crate::graph::SymInt;
use crate::graph::plan::{Step, View};
use crate::tensor::DType;

/// Up to this row count and `k`, cooperation between threads costs more than it saves.
const MAX_NAIVE_DIM: i64 = 64;
/// Above this row count, staging `rhs` in workgroup memory is faster than a matvec.
const MAX_MATVEC_ROWS: i64 = 4;
/// With fewer large tiles than this, most of a GPU would be idle.
const MIN_LARGE_TILE_COUNT: i64 = 128;
/// The extent along `k` of one iteration of `matvec.wgsl`.
const MATVEC_K_STEP: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum MatmulAlgorithm {
    /// A matvec in which each thread computes its four results alone.
    Naive,
    Matvec,
    Tiled(TileConfig),
}

/// See `matmul_tiled.wgsl`.
#[derive(Clone, Copy, PartialEq)]
pub struct TileConfig {
    /// The output rows of one workgroup.
    tile_rows: usize,
    /// The output columns of one workgroup.
    tile_columns: usize,
    /// The output rows of one thread.
    thread_rows: usize,
    /// The vec4s that one thread computes in each of its rows.
    thread_vec4s: usize,
    /// The extent along `k` that is staged at a time.
    k_block: usize,
    /// The number of threads that divide a `k_block` between them.
    k_splits: usize,
}

/// The `[tile_rows, tile_columns, thread_rows, thread_vec4s]` of each tiling. The tilings of a variant share `k_block`
/// and `k_splits`, which determine the summation order.
type TileShapes = [[usize; 4]; TILING_COUNT];

const SMALL_TILES: TileShapes = [[32, 32, 8, 1], [32, 32, 4, 1], [16, 32, 4, 1], [16, 16, 2, 1]];
const LARGE_TILES: TileShapes = [[64, 64, 8, 1], [128, 128, 8, 2], [128, 64, 8, 2], [32, 64, 4, 1]];

impl TileConfig {
    fn new([tile_rows, tile_columns, thread_rows, thread_vec4s]: [usize; 4], k_block: usize, k_splits: usize) -> Self {
        TileConfig { tile_rows, tile_columns, thread_rows, thread_vec4s, k_block, k_splits }
    }

    fn small(tiling_index: usize) -> Self {
        Self::new(SMALL_TILES[tiling_index], 64, 4)
    }

    fn large(tiling_index: usize) -> Self {
        Self::new(LARGE_TILES[tiling_index], 16, 1)
    }
}

/// A batch of multiplications of `[row_count, k]` by `[k, column_count]`.
pub struct MatmulProblem {
    pub batch_count: SymInt,
    pub row_count: SymInt,
    pub k: SymInt,
    pub column_count: SymInt,
    pub accumulator_dtype: DType,
    /// Whether the batches are concatenated along the output's columns, like convolution groups, instead of its rows.
    pub is_grouped: bool,
}

/// How a shader loads `rhs`.
pub struct RhsAccess {
    /// Whether `rhs` is contiguous along `k`.
    pub is_transposed: bool,
}

impl MatmulProblem {
    /// `define_operands` must define the functions and types that `matmul.wgsl` lists, except `store_results`.
    pub fn generate_shaders(
        &self,
        target: Target<'_>,
        step: &Step,
        define_operands: impl Fn(&mut ShaderBuilder<'_>, MatmulAlgorithm) -> Option<RhsAccess>,
    ) -> Option<Vec<ShaderVariant>> {
        let MatmulProblem { batch_count, row_count, k, column_count, .. } = self;
        let is_narrow = row_count.minimum(column_count).less_or_equal(32);
        let prefers_small_tiles = self.count_tiles(TileConfig::large(0)).less(MIN_LARGE_TILE_COUNT).maximum(is_narrow);
        let prefers_naive = (batch_count * row_count).bounds().1.max(k.bounds().1) <= MAX_NAIVE_DIM;
        let candidates = [
            (i64::from(prefers_naive).into(), MatmulAlgorithm::Naive),
            (row_count.less_or_equal(MAX_MATVEC_ROWS), MatmulAlgorithm::Matvec),
            (prefers_small_tiles, MatmulAlgorithm::Tiled(TileConfig::small(target.tiling_index))),
            (1.into(), MatmulAlgorithm::Tiled(TileConfig::large(target.tiling_index))),
        ];
        generate_variants(candidates, |algorithm| {
            let mut shader = ShaderBuilder::new(target);
            let rhs = define_operands(&mut shader, algorithm)?;
            shader.define_epilogue_store(step, self.accumulator_dtype, column_count)?;
            shader.add_params([("row_count", row_count), ("k", k), ("column_count", column_count)]);
            let output_position = match self.is_grouped {
                true => "row, batch * params.column_count + column",
                false => "batch * params.row_count + row, column",
            };
            let k_step = if let MatmulAlgorithm::Tiled(config) = algorithm { config.k_block } else { MATVEC_K_STEP };
            wgsl!(shader, "alias Scalar = {};", ScalarType::from_dtype(self.accumulator_dtype)?.name());
            wgsl!(shader, "const IS_RHS_TRANSPOSED = {};", rhs.is_transposed);
            wgsl!(shader, "const IS_K_ALIGNED = {};", is_multiple(k, k_step as i64));
            wgsl!(shader, "fn store_results(batch: u32, row: u32, column: u32, results: Vec4) {{");
            wgsl!(shader, "store_with_epilogue({output_position}, results, params.column_count - column); }}");
            shader.append_template(include_str!("matmul.wgsl"), &[("$v", 4)]);
            match algorithm {
                MatmulAlgorithm::Naive => {
                    self.finish_matvec(shader, ReductionGroups { group_count: 32, lane_count: 1 })
                }
                MatmulAlgorithm::Matvec => self.finish_matvec(shader, select_matvec_groups(target, &rhs)),
                MatmulAlgorithm::Tiled(config) => self.finish_tiled(shader, config),
            }
        })
    }

    fn count_tiles(&self, config: TileConfig) -> SymInt {
        &self.batch_count
            * self.row_count.div_ceil(config.tile_rows as i64)
            * self.column_count.div_ceil(config.tile_columns as i64)
    }

    fn finish_tiled(&self, mut shader: ShaderBuilder<'_>, config: TileConfig) -> Option<ShaderVariant> {
        let TileConfig { tile_rows, tile_columns, thread_rows, thread_vec4s, k_block, k_splits } = config;
        let workgroup_size = tile_rows / thread_rows * (tile_columns / 4 / thread_vec4s) * k_splits;
        shader.define_constants([
            ("TILE_ROWS", tile_rows),
            ("TILE_COLUMNS", tile_columns),
            ("THREAD_ROWS", thread_rows),
            ("THREAD_VEC4S", thread_vec4s),
            ("K_BLOCK", k_block),
            ("K_SPLITS", k_splits),
        ]);
        let k_block_count = self.k.div_ceil(k_block as i64);
        shader.add_params([("k_block_count", &k_block_count)]);
        let lhs_loads = tile_rows * k_block / 4 / workgroup_size;
        let rhs_loads = tile_columns * k_block / 4 / workgroup_size;
        let unroll_counts =
            [("$v", 4), ("$r", thread_rows), ("$c", thread_vec4s), ("$a", lhs_loads), ("$b", rhs_loads)];
        shader.append_template(include_str!("matmul_tiled.wgsl"), &unroll_counts);
        let workgroup_cost = (k_block_count * k_block as i64 + MEMORY_ACCESS_COST) * (tile_rows * tile_columns) as i64;
        let variant = shader.finish(workgroup_size, self.count_tiles(config), workgroup_cost)?;
        Some(ShaderVariant { is_tunable: true, ..variant })
    }

    fn finish_matvec(&self, mut shader: ShaderBuilder<'_>, groups: ReductionGroups) -> Option<ShaderVariant> {
        shader.define_constants([("K_STEP", MATVEC_K_STEP)]);
        shader.define_lane_reduction(groups, Some("subgroupAdd(partial)"));
        shader.append_template(include_str!("matvec.wgsl"), &[("$v", 4)]);
        let workgroup_columns = 4 * groups.group_count as i64;
        let workgroup_count = &self.batch_count * &self.row_count * self.column_count.div_ceil(workgroup_columns);
        let workgroup_cost = (&self.k + 1) * (workgroup_columns * MEMORY_ACCESS_COST);
        shader.finish(groups.workgroup_size(), workgroup_count, workgroup_cost)
    }
}

/// A subgroup serves as a reduction group only if `rhs` is transposed, because its loads are not coalesced otherwise.
fn select_matvec_groups(target: Target<'_>, rhs: &RhsAccess) -> ReductionGroups {
    match target.features.subgroup_size {
        _ if !rhs.is_transposed => ReductionGroups { group_count: 8, lane_count: 32 },
        Some(lane_count) => ReductionGroups { group_count: 1, lane_count },
        None => ReductionGroups { group_count: 4, lane_count: 64 },
    }
}

/// Defines `lhs` as the rows of `view`, minus the scalar `zero_point` if there is one.
fn define_lhs(shader: &mut ShaderBuilder<'_>, view: &View, zero_point: Option<&View>) -> Option<()> {
    let k_axis = view.shape.len().checked_sub(1)?;
    shader.define_axis_load("lhs_data", view, k_axis)?;
    shader.define_offset_function("row", &view.shape[..k_axis], &view.strides[..k_axis]);
    let mut values = format!("load_lhs_data(lhs_row + k * {})", shader.format_size(&view.strides[k_axis]));
    if let Some(zero_point) = zero_point {
        shader.define_scalar_load("lhs_zero_point", zero_point)?;
        values += " - load_lhs_zero_point(0u)";
    }
    wgsl!(shader, "alias LhsRow = u32;");
    wgsl!(shader, "fn locate_lhs_row(batch: u32, row: u32) -> LhsRow {{");
    wgsl!(shader, "return get_row_offset(batch * params.row_count + row); }}");
    wgsl!(shader, "fn load_lhs(lhs_row: LhsRow, k: u32) -> Vec4 {{ return {values}; }}");
    Some(())
}

/// Defines `rhs` from `view`, which has `batch_rank` batch axes, then any number of axes that form `k`, and then the
/// column axis. `zero_points` has one value to subtract from each column.
pub fn define_rhs(
    shader: &mut ShaderBuilder<'_>,
    view: &View,
    batch_rank: usize,
    zero_points: Option<&View>,
) -> Option<RhsAccess> {
    let column_axis = view.shape.len() - 1;
    let k_shape = &view.shape[batch_rank..column_axis];
    let k_strides = &view.strides[batch_rank..column_axis];
    let is_transposed = matches!(&merge_axes(k_shape, k_strides)[..], [(_, stride)] if stride.equals_constant(1));
    shader.define_offset_function("batch", &view.shape[..batch_rank], &view.strides[..batch_rank]);
    shader.define_offset_function("k", k_shape, k_strides);
    if is_transposed {
        let is_aligned = |axis: usize| view.shape[axis].equals_constant(1) || is_multiple(&view.strides[axis], 4);
        shader.define_vec4_load("rhs_data", view, &1.into(), (0..batch_rank).chain([column_axis]).all(is_aligned))?;
    } else {
        shader.define_axis_load("rhs_data", view, column_axis)?;
    }
    let column_stride = shader.format_size(&view.strides[column_axis]);
    let mut values = format!("load_rhs_data(get_batch_offset(batch) + get_k_offset(k) + column * {column_stride})");
    if let Some(zero_points) = zero_points {
        match is_transposed {
            true => shader.define_scalar_load("rhs_zero_point", zero_points)?,
            false => shader.define_axis_load("rhs_zero_point", zero_points, 0)?,
        }
        values += &format!(" - load_rhs_zero_point(column * {})", shader.format_size(&zero_points.strides[0]));
    }
    wgsl!(shader, "alias PackedRhs = Vec4;\nfn unpack_rhs(packed: PackedRhs, k: u32) -> Vec4 {{ return packed; }}");
    wgsl!(shader, "fn load_rhs(batch: u32, k: u32, column: u32) -> PackedRhs {{ return {values}; }}");
    Some(RhsAccess { is_transposed })
}

/// Describes `step` as a single matmul in which all leading axes of `lhs` are rows.
fn create_flattened_problem(step: &Step, accumulator_dtype: DType) -> Option<MatmulProblem> {
    let (k, row_shape) = step.inputs[0].shape.split_last()?;
    Some(MatmulProblem {
        batch_count: 1.into(),
        row_count: SymInt::product(row_shape),
        k: k.clone(),
        column_count: step.outputs[0].shape.last()?.clone(),
        accumulator_dtype,
        is_grouped: false,
    })
}

pub fn generate_float_matmul(target: Target<'_>, step: &Step) -> Option<Vec<ShaderVariant>> {
    let lhs = &step.inputs[0];
    let rhs = &step.inputs[1];
    let batch_rank = rhs.shape.len() - 2;
    let mut problem = create_flattened_problem(step, DType::F32)?;
    if (0..batch_rank).any(|axis| !rhs.shape[axis].equals_constant(1) && !rhs.strides[axis].equals_constant(0)) {
        problem.batch_count = SymInt::product(&lhs.shape[..batch_rank]);
        problem.row_count = lhs.shape[batch_rank].clone();
    }
    problem.generate_shaders(target, step, |shader, _| {
        define_lhs(shader, lhs, None)?;
        define_rhs(shader, rhs, batch_rank, None)
    })
}

pub fn generate_integer_matmul(target: Target<'_>, step: &Step) -> Option<Vec<ShaderVariant>> {
    let [lhs, rhs, lhs_zero_point, rhs_zero_points] = &step.inputs[..] else { return None };
    create_flattened_problem(step, DType::I32)?.generate_shaders(target, step, |shader, _| {
        define_lhs(shader, lhs, Some(lhs_zero_point))?;
        define_rhs(shader, rhs, 0, Some(rhs_zero_points))
    })
}
