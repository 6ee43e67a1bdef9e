//! The kernels of a KV cache, whose layout `cache_layout.wgsl` describes.

use super::flash::FlashAttention;
use crate::gpu::shader::{ShaderBuilder, ShaderVariant, Target, wgsl};
use crate::graph::plan::{Step, View};
use crate::graph::{
    CachedAttentionOptions, HeadTransform, KeyMask, KvCacheLayout, KvCacheType, NanPolicy, RopeLayout, SymInt,
    TOKEN_CAPACITY_STEP,
};

/// Defines `heads.wgsl` for input 0 of `step`. In both kernels that have a transform, its operands start at input 2.
fn define_heads(shader: &mut ShaderBuilder<'_>, step: &Step, transform: HeadTransform) -> Option<()> {
    let heads = &step.inputs[0];
    let mut operands = step.inputs[2..].iter();
    shader.define_axis_load("heads", heads, 2)?;
    match transform.norm_epsilon {
        Some(_) => shader.define_scalar_load("norm_weight", operands.next()?)?,
        None => wgsl!(shader, "fn load_norm_weight(index: u32) -> f32 {{ return 1.0; }}"),
    }
    let mut pair_count = SymInt::from(0);
    if transform.rope.is_some() {
        let rotations = operands.next()?;
        pair_count = rotations.shape[1].div_floor(2);
        shader.define_scalar_load("rotations", rotations)?;
    } else {
        wgsl!(shader, "fn load_rotations(index: u32) -> f32 {{ return 0.0; }}");
    }
    shader.add_params([("token_stride", &heads.strides[0]), ("pair_count", &pair_count)]);
    shader.add_float_param("norm_epsilon", transform.norm_epsilon.map_or(0.0, |epsilon| epsilon.get()));
    wgsl!(shader, "const HAS_NORM = {};", transform.norm_epsilon.is_some());
    wgsl!(shader, "const IS_INTERLEAVED = {};", transform.rope == Some(RopeLayout::Interleaved));
    shader.append_template(include_str!("heads.wgsl"), &[]);
    Some(())
}

/// Defines `cache_layout.wgsl` for the tokens of `step`.
fn define_layout(shader: &mut ShaderBuilder<'_>, step: &Step, cache: &View, layout: KvCacheLayout) {
    let position = &step.params[0];
    let end_position = position + &step.inputs[0].shape[0];
    let capacity = cache.shape[0].maximum(1);
    let ring_start = (&end_position - 1).div_floor(&capacity) * &capacity;
    shader.add_params([
        ("position", position),
        ("end_position", &end_position),
        ("capacity", &capacity),
        ("ring_start", &ring_start),
    ]);
    shader.define_constants([
        ("HEAD_SIZE", layout.head_size),
        ("KV_HEAD_COUNT", layout.head_count),
        ("HEAD_BYTES", layout.head_bytes()),
        ("STEP_SLOTS", TOKEN_CAPACITY_STEP),
    ]);
    let is_quantized = layout.cache_type == KvCacheType::Q8_0;
    wgsl!(shader, "const IS_QUANTIZED = {is_quantized};");
    shader.append_template(include_str!("cache_layout.wgsl"), &[]);
    let storage_type = if is_quantized { "u32" } else { "vec2u" };
    wgsl!(shader, "alias CacheElement = {storage_type};");
    wgsl!(
        shader,
        "fn to_cache_element(words: vec2u) -> CacheElement {{ return words{}; }}",
        if is_quantized { ".x" } else { "" }
    );
}

pub fn generate_append_kv(
    target: Target<'_>,
    step: &Step,
    layout: KvCacheLayout,
    transform: HeadTransform,
) -> Option<ShaderVariant> {
    let values = &step.inputs[1];
    let mut shader = ShaderBuilder::new(target);
    define_heads(&mut shader, step, transform)?;
    shader.define_axis_load("values", values, 2)?;
    shader.add_params([("value_stride", &values.strides[0])]);
    define_layout(&mut shader, step, &step.outputs[0], layout);
    shader.bind_output("CacheElement");
    shader.append_template(include_str!("append_kv.wgsl"), &[]);
    let thread_count = SymInt::product(&values.shape[..2]) * (layout.head_size as i64 / 2);
    shader.finish_per_thread(&thread_count, 16.into())
}

pub fn generate_cached_attention(
    target: Target<'_>,
    step: &Step,
    options: CachedAttentionOptions,
) -> Option<Vec<ShaderVariant>> {
    let CachedAttentionOptions { layout, transform, softcap, mask, .. } = options;
    let [token_count, head_count, head_size] = &step.inputs[0].shape[..] else { return None };
    let cache = &step.inputs[1];
    let window_size =
        if let KeyMask::SlidingWindow(size) = mask { size.min(i32::MAX as usize) as i64 } else { i32::MAX.into() };
    let define_operands = |shader: &mut ShaderBuilder<'_>, is_tiled: bool| {
        define_layout(shader, step, cache, layout);
        shader.bind_input("cache", cache, "CacheElement", 4);
        if is_tiled {
            shader.bind_scratch("vec4f");
            wgsl!(shader, "fn load_query(head: Head, query: u32, column: u32) -> vec4f {{");
            wgsl!(shader, "let row = query * params.head_count + head.query_head;");
            wgsl!(shader, "return mask_columns(scratch[(row * HEAD_SIZE + column) / 4u], column); }}");
        } else {
            define_heads(shader, step, transform)?;
            shader.append_template(include_str!("staged_query.wgsl"), &[]);
        }
        if mask == KeyMask::Ranges {
            shader.define_scalar_load("key_ranges", step.inputs.last()?)?;
        } else {
            wgsl!(shader, "fn load_key_ranges(index: u32) -> i32 {{");
            wgsl!(
                shader,
                "return i32(params.position + index / 2u + 1u - select(0u, params.window_size, index % 2u == 0u)); }}"
            );
        }
        shader.add_params([("window_size", &window_size.into())]);
        shader.add_float_param("softcap", softcap.map_or(0.0, |softcap| softcap.get()));
        wgsl!(shader, "const HAS_SOFTCAP = {};", softcap.is_some());
        wgsl!(shader, "const IS_HEAD_SIZE_ALIGNED = {};", !is_tiled || layout.head_size.is_multiple_of(32));
        shader.append_template(include_str!("cached.wgsl"), &[]);
        Some(())
    };
    // The tiled kernel loads each query many times, so the transform runs once before it.
    let add_tiled_prepass = |tiled: ShaderVariant| {
        let mut shader = ShaderBuilder::new(target);
        define_heads(&mut shader, step, transform)?;
        shader.define_constants([("HEAD_SIZE", layout.head_size)]);
        shader.add_params([("head_count", head_count)]);
        shader.bind_output("vec4f");
        wgsl!(shader, "fn run_thread(index: u32) {{ let row = index / (HEAD_SIZE / 4u);");
        wgsl!(shader, "let head = open_head(row / params.head_count, row % params.head_count);");
        wgsl!(shader, "output[index] = load_transformed(head, 4u * index % HEAD_SIZE); }}");
        let vec4_count = token_count * head_count * head_size.div_floor(4);
        Some(tiled.with_prepass(shader.finish_per_thread(&vec4_count, 16.into())?, vec4_count * 16))
    };
    let attention = FlashAttention {
        target,
        step,
        query_shape: [1.into(), head_count.clone(), token_count.clone(), head_size.clone()],
        kv_head_count: (layout.head_count as i64).into(),
        key_count: (&step.params[0] + token_count).minimum(window_size),
        value_size: head_size.clone(),
        scale: options.scale.get(),
        nan_policy: NanPolicy::Propagate,
        define_operands: &define_operands,
        add_tiled_prepass: &add_tiled_prepass,
    };
    attention.generate()
}
