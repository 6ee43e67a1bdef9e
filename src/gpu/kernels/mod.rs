//! Shader generators, one module per kernel family.

mod attention;
mod elementwise;
mod indexing;
mod matmul;
mod projection;
mod recurrent;
mod reduce;
mod sample;
mod top_k;
mod validation;
mod variants;
mod window;

pub use elementwise::generate_copy;
pub use validation::validate_call;

use super::shader::{ShaderVariant, Target};
use crate::graph::Kernel;
use crate::graph::plan::Step;

/// Generates the shader variants of `step`, or returns `None` if it must run on the host.
pub fn generate_shaders(target: Target<'_>, step: &Step) -> Option<Vec<ShaderVariant>> {
    let single = |variant: Option<ShaderVariant>| Some(vec![variant?]);
    match &step.kernel {
        Kernel::Copy => single(generate_copy(target, &step.inputs[0], &step.outputs[0])),
        Kernel::Elementwise(program) => single(elementwise::generate_elementwise(target, step, program)),
        Kernel::Gather => single(indexing::generate_gather(target, step)),
        Kernel::Scatter(reduction) => single(indexing::generate_scatter(target, step, *reduction)),
        Kernel::Reduce(reduction, axes) => reduce::generate_reduce(target, step, *reduction, axes),
        Kernel::PrefixScan(op, axis) => single(reduce::generate_scan(target, step, *op, *axis)),
        Kernel::CausalConv(options) => single(recurrent::generate_causal_conv(target, step, *options)),
        Kernel::DeltaRule(options) => single(recurrent::generate_delta_rule(target, step, *options)),
        Kernel::TopK => single(top_k::generate_top_k(target, step)),
        Kernel::Normalize(norm) => reduce::generate_normalize(target, step, *norm),
        Kernel::MatMul => matmul::generate_float_matmul(target, step),
        Kernel::MatMulInteger => matmul::generate_integer_matmul(target, step),
        Kernel::MatMulQuantized(attributes) => projection::generate_projection(target, step, attributes),
        Kernel::GatherQuantized(_) => single(projection::generate_row_gather(target, step)),
        Kernel::Convolution { window, groups } => window::generate_convolution(target, step, window, *groups),
        Kernel::Pool(kind, window) => single(window::generate_pool(target, step, *kind, window)),
        Kernel::Col2Im(window) => single(window::generate_fold(target, step, window)),
        Kernel::Attention(options) => attention::generate_attention(target, step, *options),
        Kernel::AppendKv(layout, transform) => single(attention::generate_append_kv(target, step, *layout, *transform)),
        Kernel::CachedAttention(options) => attention::generate_cached_attention(target, step, *options),
        Kernel::Sample => single(sample::generate_sample(target, step)),
        _ => None,
    }
}
