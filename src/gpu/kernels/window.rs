//! Sliding-window kernels on channels-last data: convolution, pooling and fold (col2im).

use super::matmul::{MatmulProblem, define_rhs};
use crate::gpu::shader::{ShaderBuilder, ShaderVariant, Target, is_multiple, join_components, wgsl};
use crate::graph::plan::{Step, View};
use crate::graph::{PoolKind, SymInt, Window};
use crate::tensor::DType;

/// A larger stride or dilation could overflow 32-bit coordinates, so the step runs on the host.
const MAX_STRIDE_OR_DILATION: usize = 1 << 16;

/// Defines what `window.wgsl` requires. The spatial axes of `image` are the ones that the window slides over, and those
/// of `grid` count the window's positions.
fn define_window(
    shader: &mut ShaderBuilder<'_>,
    step: &Step,
    window: &Window,
    image: &View,
    grid: &View,
) -> Option<()> {
    let rank = window.kernel.len();
    if window.strides.iter().chain(&window.dilations).any(|&distance| distance > MAX_STRIDE_OR_DILATION) {
        return None;
    }
    let constants = [("KERNEL_SHAPE", &window.kernel), ("STRIDES", &window.strides), ("DILATIONS", &window.dilations)];
    for (name, values) in constants {
        let components: Vec<String> = values.iter().map(|value| format!("{value}u")).collect();
        wgsl!(shader, "const {name} = vec3u({}{});", "1u, ".repeat(3 - rank), components.join(", "));
    }
    let getters = [
        ("get_image_shape", "1u, ", &image.shape[1..=rank]),
        ("get_grid_shape", "1u, ", &grid.shape[1..=rank]),
        ("get_padding", "0u, ", &step.params),
    ];
    for (name, unused_axis, values) in getters {
        let components: Vec<String> = values.iter().map(|value| shader.format_size(value)).collect();
        let unused_axes = unused_axis.repeat(3 - rank);
        wgsl!(shader, "fn {name}() -> vec3u {{ return vec3u({unused_axes}{}); }}", components.join(", "));
    }
    shader.append_template(include_str!("window.wgsl"), &[]);
    Some(())
}

/// Completes a shader whose `template` has one thread for every four channels of an output pixel.
fn finish_per_pixel(
    mut shader: ShaderBuilder<'_>,
    step: &Step,
    window: &Window,
    template: &str,
) -> Option<ShaderVariant> {
    let (channel_count, pixel_shape) = step.outputs[0].shape.split_last()?;
    shader.define_epilogue_store(step, DType::F32, channel_count)?;
    shader.add_params([("input_channels", step.inputs[0].shape.last()?)]);
    shader.append_template(template, &[]);
    let thread_count = SymInt::product(pixel_shape) * channel_count.div_ceil(4);
    let elements_per_thread = window.kernel.iter().fold(4i64, |count, &dim| count.saturating_mul(dim as i64));
    shader.finish_per_thread(&thread_count, elements_per_thread.min(i32::MAX.into()).into())
}

fn define_channel_load(shader: &mut ShaderBuilder<'_>, input: &View) -> Option<()> {
    shader.define_vec4_load("input", input, &1.into(), is_multiple(input.shape.last()?, 4))
}

/// Defines what `window_reduce.wgsl` requires, from expressions for the first and the next value of `total`.
fn define_window_reduction(shader: &mut ShaderBuilder<'_>, identity: &str, next_total: &str) {
    wgsl!(shader, "fn get_identity() -> f32 {{ return {identity}; }}");
    wgsl!(shader, "fn accumulate_pixel(total: vec4f, pixel_offset: u32, channel: u32, kernel_index: u32) -> vec4f {{");
    wgsl!(shader, "return {next_total}; }}");
}

pub fn generate_convolution(
    target: Target<'_>,
    step: &Step,
    window: &Window,
    group_count: usize,
) -> Option<Vec<ShaderVariant>> {
    let input = &step.inputs[0];
    let weights = &step.inputs[1];
    let output = &step.outputs[0];
    let group_channels = weights.shape.last()?;
    if group_count > 1 && group_channels.equals_constant(1) {
        return Some(vec![generate_depthwise_convolution(target, step, window, group_count)?]);
    }
    let batch_count = SymInt::from(group_count as i64);
    let column_count = weights.shape[0].div_floor(group_count as i64);
    let rhs = View {
        shape: [std::slice::from_ref(&batch_count), &weights.shape[1..], std::slice::from_ref(&column_count)].concat(),
        strides: [&[&column_count * &weights.strides[0]], &weights.strides[1..], &weights.strides[..1]].concat(),
        ..weights.clone()
    };
    let problem = MatmulProblem {
        batch_count,
        row_count: SymInt::product(output.shape.split_last()?.1),
        k: SymInt::product(&weights.shape[1..]),
        column_count,
        accumulator_dtype: DType::F32,
        is_grouped: true,
    };
    problem.generate_shaders(target, step, |shader, _| {
        define_window(shader, step, window, input, output)?;
        shader.add_params([("input_channels", input.shape.last()?), ("group_channels", group_channels)]);
        shader.append_template(include_str!("convolution.wgsl"), &[]);
        let (input_type, components) = if is_multiple(group_channels, 4) {
            shader.define_vec4_load("input", input, &1.into(), true)?;
            ("vec4f", "load_padded_input(lhs_row, k)".into())
        } else {
            shader.define_scalar_load("input", input)?;
            ("f32", join_components(|component| format!("load_padded_input(lhs_row, k + {component}u)")))
        };
        wgsl!(shader, "alias InputValue = {input_type};");
        wgsl!(shader, "fn load_lhs(lhs_row: LhsRow, k: u32) -> Vec4 {{ return Vec4({components}); }}");
        define_rhs(shader, &rhs, 1, None)
    })
}

fn generate_depthwise_convolution(
    target: Target<'_>,
    step: &Step,
    window: &Window,
    group_count: usize,
) -> Option<ShaderVariant> {
    let input = &step.inputs[0];
    let weights = &step.inputs[1];
    let mut shader = ShaderBuilder::new(target);
    define_window(&mut shader, step, window, input, &step.outputs[0])?;
    let channel_multiplier = weights.shape[0].div_floor(group_count as i64);
    let input_values = if channel_multiplier.equals_constant(1) {
        define_channel_load(&mut shader, input)?;
        "load_input(pixel_offset + channel)".into()
    } else {
        shader.define_scalar_load("input", input)?;
        shader.add_params([("channel_multiplier", &channel_multiplier)]);
        join_components(|index| format!("load_input(pixel_offset + (channel + {index}u) / params.channel_multiplier)"))
    };
    shader.define_axis_load("weights", weights, 0)?;
    shader.define_offset_function("weight", &weights.shape[1..], &weights.strides[1..]);
    let channel_stride = shader.format_size(&weights.strides[0]);
    let weight_values = format!("load_weights(get_weight_offset(kernel_index) + channel * {channel_stride})");
    define_window_reduction(&mut shader, "0.0", &format!("total + vec4f({input_values}) * {weight_values}"));
    finish_per_pixel(shader, step, window, include_str!("window_reduce.wgsl"))
}

pub fn generate_pool(target: Target<'_>, step: &Step, kind: PoolKind, window: &Window) -> Option<ShaderVariant> {
    let mut shader = ShaderBuilder::new(target);
    define_window(&mut shader, step, window, &step.inputs[0], &step.outputs[0])?;
    define_channel_load(&mut shader, &step.inputs[0])?;
    let (identity, next_total) = match kind {
        PoolKind::Max => ("-f32_infinity()", "max(total, load_input(pixel_offset + channel))"),
        PoolKind::Sum => ("0.0", "total + load_input(pixel_offset + channel)"),
    };
    define_window_reduction(&mut shader, identity, next_total);
    finish_per_pixel(shader, step, window, include_str!("window_reduce.wgsl"))
}

pub fn generate_fold(target: Target<'_>, step: &Step, window: &Window) -> Option<ShaderVariant> {
    let mut shader = ShaderBuilder::new(target);
    define_window(&mut shader, step, window, &step.outputs[0], &step.inputs[0])?;
    define_channel_load(&mut shader, &step.inputs[0])?;
    finish_per_pixel(shader, step, window, include_str!("fold.wgsl"))
}
