//! Token sampling in two dispatches: many workgroups encode the logits, and one for each row selects the token.

use crate::gpu::shader::{MEMORY_ACCESS_COST, ReductionGroups, ShaderBuilder, ShaderVariant, Target};
use crate::graph::plan::Step;

/// The second dispatch lists up to this many blocks of logits in workgroup memory.
const MAX_BLOCK_COUNT: usize = 2048;
/// The number of threads that encode one block. The length of a block is a multiple of this.
const BLOCK_THREADS: usize = 64;
/// The number of threads that select a token, which is also the number of bins in a histogram.
const SELECT_THREADS: usize = 256;
/// An upper bound on the number of passes that the second dispatch makes over the logits.
const MAX_PASS_COUNT: i64 = 12;

pub fn generate_sample(target: Target<'_>, step: &Step) -> Option<ShaderVariant> {
    let [logits, settings, adjustments] = &step.inputs[..] else { return None };
    let [row_count, vocabulary_size] = &logits.shape[..] else { return None };
    let block_length =
        vocabulary_size.div_ceil((MAX_BLOCK_COUNT * BLOCK_THREADS) as i64).maximum(1) * BLOCK_THREADS as i64;
    let block_count = vocabulary_size.div_ceil(&block_length).maximum(1);
    // A row of the scratch buffer has the maximum key of each block, and then the keys.
    let row_length = &block_count * &block_length + MAX_BLOCK_COUNT as i64;
    let create_shader = || {
        let mut shader = ShaderBuilder::new(target);
        shader.add_params([
            ("block_length", &block_length),
            ("block_count", &block_count),
            ("row_length", &row_length),
        ]);
        shader.define_constants([("MAX_BLOCK_COUNT", MAX_BLOCK_COUNT)]);
        shader.append_template(include_str!("sample_keys.wgsl"), &[]);
        shader
    };

    let mut encode = create_shader();
    encode.define_scalar_load("logits", logits)?;
    encode.define_scalar_load("adjustments", adjustments)?;
    encode.bind_output("u32");
    encode.add_params([("vocabulary_size", vocabulary_size), ("adjustment_count", &adjustments.shape[0])]);
    encode.define_lane_reduction(ReductionGroups { group_count: 1, lane_count: BLOCK_THREADS }, None);
    encode.append_template(include_str!("sample_encode.wgsl"), &[]);
    let encode = encode.finish(BLOCK_THREADS, row_count * &block_count, &block_length * (4 * MEMORY_ACCESS_COST))?;

    let mut select = create_shader();
    select.bind_scratch("vec4u");
    select.define_scalar_load("settings", settings)?;
    select.define_scalar_store(&step.outputs[0])?;
    select.append_template(include_str!("sample_select.wgsl"), &[]);
    let select_cost = &row_length * (MAX_PASS_COUNT * MEMORY_ACCESS_COST);
    let select = select.finish(SELECT_THREADS, row_count.clone(), select_cost)?;
    Some(select.with_prepass(encode, row_count * row_length * 4))
}
