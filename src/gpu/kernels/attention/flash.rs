//! Fused attention with an online softmax (flash attention), for any storage of its operands.

use crate::gpu::kernels::variants::generate_variants;
use crate::gpu::shader::{MEMORY_ACCESS_COST, ReductionGroups, ShaderBuilder, ShaderVariant, Target, wgsl};
use crate::graph::plan::Step;
use crate::graph::{NanPolicy, SymInt};
use crate::tensor::DType;

/// Above this query count, staging keys and values in workgroup memory is faster.
const MAX_DECODE_QUERIES: i64 = 4;
/// Up to this query and key count, a tile would be mostly empty.
const MAX_SHORT_LENGTH: i64 = 16;
/// The number of output columns that one workgroup computes. The decode kernel doubles it for wider values.
const VALUE_TILE: usize = 64;
/// The number of queries in one workgroup of the tiled kernel.
const QUERY_TILE: usize = 32;
/// The number of threads that share four queries in the tiled kernel, which is also the number of vec4s in a staged row.
const TILED_LANE_COUNT: usize = 8;
/// The number of keys that a workgroup of the decode kernel scores at a time.
const DECODE_KEY_TILE: usize = 256;
/// Up to this key count, splitting the keys saves less than its second dispatch costs.
const MAX_UNSPLIT_KEYS: i64 = 512;
/// This many workgroups occupy a GPU without a split of the keys.
const MIN_UNSPLIT_WORKGROUPS: i64 = 256;
const MAX_SPLIT_COUNT: i64 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Algorithm {
    /// See `decode.wgsl`.
    Decode,
    /// `decode.wgsl` for each split of the keys, and then `combine.wgsl`.
    SplitDecode,
    /// See `tiled.wgsl`.
    Tiled,
}

/// The sizes and options of an attention step.
pub struct FlashAttention<'a> {
    pub target: Target<'a>,
    pub step: &'a Step,
    /// `[batch_size, head_count, query_count, head_size]`.
    pub query_shape: [SymInt; 4],
    pub kv_head_count: SymInt,
    /// The largest number of keys that one query may attend to.
    pub key_count: SymInt,
    pub value_size: SymInt,
    pub scale: f32,
    pub nan_policy: NanPolicy,
    /// Defines the functions that `common.wgsl` lists. Its second argument is whether the kernel is the tiled one.
    pub define_operands: &'a dyn Fn(&mut ShaderBuilder<'_>, bool) -> Option<()>,
    /// Adds the prepass that the operands of the tiled kernel need, if there is one.
    pub add_tiled_prepass: &'a dyn Fn(ShaderVariant) -> Option<ShaderVariant>,
}

impl FlashAttention<'_> {
    pub fn generate(&self) -> Option<Vec<ShaderVariant>> {
        let query_count = &self.query_shape[2];
        let max_decode_queries = if self.is_short() { MAX_SHORT_LENGTH } else { MAX_DECODE_QUERIES };
        let prefers_decode = query_count.less_or_equal(max_decode_queries);
        let decode_workgroups = self.count_value_tiles(self.get_decode_groups().group_count * 4) * query_count;
        let prefers_split =
            self.key_count.less_or_equal(MAX_UNSPLIT_KEYS).not() * decode_workgroups.less(MIN_UNSPLIT_WORKGROUPS);
        let may_split = i64::from(!prefers_split.equals_constant(0));
        let candidates = [
            (&prefers_decode * prefers_split.not(), Algorithm::Decode),
            (&prefers_decode * may_split, Algorithm::SplitDecode),
            (1.into(), Algorithm::Tiled),
        ];
        generate_variants(candidates, |algorithm| match algorithm {
            Algorithm::Decode => self.generate_decode(None),
            Algorithm::SplitDecode => self.generate_split_decode(&decode_workgroups),
            Algorithm::Tiled => (self.add_tiled_prepass)(self.generate_tiled()?),
        })
    }

    fn is_short(&self) -> bool {
        self.query_shape[2].bounds().1.max(self.key_count.bounds().1) <= MAX_SHORT_LENGTH
    }

    /// Each reduction group of the decode kernel accumulates four output columns.
    fn get_decode_groups(&self) -> ReductionGroups {
        let is_wide = !self.is_short() && self.value_size.bounds().0 > VALUE_TILE as i64;
        let group_count = VALUE_TILE / if is_wide { 2 } else { 4 };
        ReductionGroups { group_count, lane_count: if self.is_short() { 1 } else { DECODE_KEY_TILE / group_count } }
    }

    /// Returns the number of tiles of `value_tile` columns in one query's output, over all batches and heads.
    fn count_value_tiles(&self, value_tile: usize) -> SymInt {
        &self.query_shape[0] * &self.query_shape[1] * self.value_size.div_ceil(value_tile as i64)
    }

    /// Starts a shader with `common.wgsl` and the operands, and with `store_results` if `writes_output`.
    fn create_shader(&self, is_tiled: bool, value_tile: usize, writes_output: bool) -> Option<ShaderBuilder<'_>> {
        let [_, head_count, query_count, head_size] = &self.query_shape;
        let mut shader = ShaderBuilder::new(self.target);
        (self.define_operands)(&mut shader, is_tiled)?;
        shader.add_params([
            ("head_count", head_count),
            ("heads_per_kv_head", &head_count.div_floor(&self.kv_head_count)),
            ("query_count", query_count),
            ("head_size", head_size),
            ("value_size", &self.value_size),
        ]);
        shader.add_float_param("scale", self.scale);
        shader.define_constants([("VALUE_TILE", value_tile)]);
        // A literal lets the compiler unroll loops, and costs few pipelines because a model rarely has two head sizes.
        let head_size_expression = head_size.as_constant().map_or("params.head_size".into(), |size| format!("{size}u"));
        wgsl!(shader, "fn get_head_size() -> u32 {{ return {head_size_expression}; }}");
        shader.append_template(include_str!("common.wgsl"), &[]);
        if writes_output {
            let mut step = self.step.clone();
            step.outputs[0].shape = vec![self.value_size.clone()];
            shader.define_epilogue_store(&step, DType::F32, &self.value_size)?;
            wgsl!(shader, "const ZERO_IF_FULLY_MASKED = {};", self.nan_policy == NanPolicy::ZeroIfFullyMasked);
            wgsl!(shader, "const ZERO_NAN_PROBABILITIES = {};", self.nan_policy == NanPolicy::ZeroProbabilities);
            shader.append_template(include_str!("results.wgsl"), &[]);
        }
        Some(shader)
    }

    /// `splits` is the number of splits and the number of keys in each.
    fn generate_decode(&self, splits: Option<[&SymInt; 2]>) -> Option<ShaderVariant> {
        let [_, _, query_count, head_size] = &self.query_shape;
        let groups = self.get_decode_groups();
        let value_tile = 4 * groups.group_count;
        let mut shader = self.create_shader(false, value_tile, splits.is_none())?;
        let one = SymInt::from(1);
        let [split_count, split_length] = splits.unwrap_or([&one, &self.key_count]);
        shader.add_params([("split_count", split_count), ("split_length", split_length)]);
        shader.define_lane_reduction(groups, None);
        shader.append_template(include_str!("decode.wgsl"), &[]);
        wgsl!(
            shader,
            "fn store_total(workgroup_index: u32, tile: OutputTile, group: u32, total: Accumulator, max_score: f32) {{"
        );
        if splits.is_some() {
            wgsl!(shader, "output[get_partial_index(workgroup_index, group + 1u)] = total.weighted_values;");
            wgsl!(
                shader,
                "if group == 0u {{ output[get_partial_index(workgroup_index, 0u)] = vec4f(max_score, total.weight_sum, 0.0, 0.0); }} }}"
            );
            shader.bind_output("vec4f");
        } else {
            wgsl!(
                shader,
                "store_results(tile.head, tile.query, tile.column + 4u * group, total.weighted_values, total.weight_sum); }}"
            );
        }
        let workgroup_count = self.count_value_tiles(value_tile) * query_count * split_count;
        let workgroup_cost = split_length * (head_size + value_tile as i64) * MEMORY_ACCESS_COST;
        shader.finish(groups.workgroup_size(), workgroup_count, workgroup_cost)
    }

    /// `tile_count` is the number of workgroups for each split.
    fn generate_split_decode(&self, tile_count: &SymInt) -> Option<ShaderVariant> {
        let key_tile = DECODE_KEY_TILE as i64;
        let split_length = self.key_count.div_ceil(MAX_SPLIT_COUNT * key_tile).maximum(1) * key_tile;
        let split_count = self.key_count.div_ceil(&split_length);
        let group_count = self.get_decode_groups().group_count as i64;
        let mut shader = self.create_shader(false, 4 * group_count as usize, true)?;
        shader.bind_scratch("vec4f");
        shader.add_params([("split_count", &split_count)]);
        shader.append_template(include_str!("combine.wgsl"), &[]);
        let combine = shader.finish_per_thread(&(tile_count * group_count), MAX_SPLIT_COUNT.into())?;
        // The size allows for the largest split count, so that it stays the same as the keys grow.
        let scratch_bytes = tile_count * (MAX_SPLIT_COUNT * (group_count + 1) * 16);
        Some(combine.with_prepass(self.generate_decode(Some([&split_count, &split_length]))?, scratch_bytes))
    }

    fn generate_tiled(&self) -> Option<ShaderVariant> {
        let [_, _, query_count, head_size] = &self.query_shape;
        let mut shader = self.create_shader(true, VALUE_TILE, true)?;
        let thread_vec4s = if self.value_size.bounds().1 > VALUE_TILE as i64 / 2 { 2 } else { 1 };
        shader.define_constants([
            ("QUERY_TILE", QUERY_TILE),
            ("THREAD_VEC4S", thread_vec4s),
            ("LANE_COUNT", TILED_LANE_COUNT),
        ]);
        let uses_shuffles = shader.enable_subgroups().is_some_and(|size| size >= TILED_LANE_COUNT);
        wgsl!(shader, "const USES_SHUFFLES = {uses_shuffles};");
        let shuffle_count = if uses_shuffles { TILED_LANE_COUNT.ilog2() as usize } else { 0 };
        let unroll_counts = [("$q", 4), ("$c", thread_vec4s), ("$k", 128 / QUERY_TILE), ("$s", shuffle_count)];
        shader.append_template(include_str!("tiled.wgsl"), &unroll_counts);
        let workgroup_count = self.count_value_tiles(VALUE_TILE) * query_count.div_ceil(QUERY_TILE as i64);
        let multiply_adds_per_query = &self.key_count * (head_size + VALUE_TILE as i64);
        let workgroup_cost = multiply_adds_per_query * (QUERY_TILE as i64 + MEMORY_ACCESS_COST);
        shader.finish(2 * QUERY_TILE, workgroup_count, workgroup_cost)
    }
}
