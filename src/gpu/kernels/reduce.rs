//! Kernels that work along an axis: reductions, scans and normalization.

use std::ops::Range;

use super::variants::generate_variants;
use crate::gpu::shader::{
    MEMORY_ACCESS_COST, ReductionGroups, ScalarType, ShaderBuilder, ShaderVariant, Target, format_operation,
    is_multiple, wgsl,
};
use crate::graph::plan::Step;
use crate::graph::{Binary, Norm, Reduction, ScalarOp, SymInt};
use crate::tensor::DType;

/// The longest axis that a single thread reduces.
const MAX_SERIAL_LENGTH: i64 = 32;
/// A scan along a longer fixed axis runs on the host. One thread scans the whole axis, so no split of the dispatch
/// could keep it within the GPU's watchdog timeout.
const MAX_SCAN_LENGTH: i64 = 1 << 20;

const THREAD_PER_RESULT: ReductionGroups = ReductionGroups { group_count: 64, lane_count: 1 };
const WORKGROUP_PER_RESULT: ReductionGroups = ReductionGroups { group_count: 1, lane_count: 64 };
const LARGE_WORKGROUP_PER_RESULT: ReductionGroups = ReductionGroups { group_count: 1, lane_count: 256 };
const STRIDED_AXIS_GROUPS: ReductionGroups = ReductionGroups { group_count: 16, lane_count: 16 };

/// Returns the element counts of the axes before, within and after `axes`.
fn split_shape(shape: &[SymInt], axes: &Range<usize>) -> [SymInt; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(SymInt::product)
}

/// Completes a shader that has `result_count` reduction groups, each with `access_count` loads and stores. See
/// [`ShaderBuilder::define_shuffled_reduction`] for `shuffled_value`.
fn finish_reduction(
    mut shader: ShaderBuilder<'_>,
    groups: ReductionGroups,
    shuffled_value: &str,
    result_count: &SymInt,
    access_count: SymInt,
) -> Option<ShaderVariant> {
    shader.define_shuffled_reduction(groups, shuffled_value);
    let group_count = groups.group_count as i64;
    let workgroup_cost = access_count * (group_count * MEMORY_ACCESS_COST);
    shader.finish(groups.workgroup_size(), result_count.div_ceil(group_count), workgroup_cost)
}

/// Returns expressions for the minimum and the maximum value of `dtype`.
fn format_value_range(dtype: DType) -> Option<[String; 2]> {
    let range: [i64; 2] = match dtype {
        DType::F32 => return Some(["-f32_infinity()".into(), "f32_infinity()".into()]),
        DType::Bool => [0, 1],
        DType::U8 | DType::U16 | DType::U32 => [0, (1 << dtype.bits()) - 1],
        DType::I8 | DType::I16 | DType::I32 => [-1 << (dtype.bits() - 1), (1 << (dtype.bits() - 1)) - 1],
        _ => return None,
    };
    Some(range.map(|value| format!("Scalar({value})")))
}

/// Defines `Scalar`, `get_identity`, `merge_accumulators` and `get_result` for `reduce.wgsl`.
fn define_reduction(shader: &mut ShaderBuilder<'_>, reduction: Reduction, dtype: DType) -> Option<()> {
    let (op, identity) = match reduction {
        Reduction::Mean if dtype != DType::F32 => return None,
        Reduction::Sum | Reduction::Mean => (Binary::Add, "Scalar(0)".into()),
        Reduction::Product => (Binary::Mul, "Scalar(1)".into()),
        Reduction::Min | Reduction::ArgMin => (Binary::Min, format_value_range(dtype).map(|[_, max]| max)?),
        Reduction::Max | Reduction::ArgMax => (Binary::Max, format_value_range(dtype).map(|[min, _]| min)?),
    };
    let scalar_type = ScalarType::from_dtype(dtype).filter(|&scalar_type| scalar_type != ScalarType::I64)?;
    wgsl!(shader, "alias Scalar = {};\nfn get_identity() -> Scalar {{ return {identity}; }}", scalar_type.name());
    wgsl!(shader, "fn merge_accumulators(a: Accumulator, b: Accumulator) -> Accumulator {{");
    if matches!(reduction, Reduction::ArgMin | Reduction::ArgMax) {
        let comparison = if op == Binary::Min { "a < b" } else { "a > b" };
        let nan_check =
            if scalar_type == ScalarType::F32 { "if !are_ordered(a, b) { return !is_nan(b); }" } else { "" };
        wgsl!(shader, "if is_preferred(a.value, b.value) || (a.index < b.index && !is_preferred(b.value, a.value)) {{");
        wgsl!(shader, "return a; }}\nreturn b; }}");
        wgsl!(shader, "fn is_preferred(a: Scalar, b: Scalar) -> bool {{ {nan_check} return {comparison}; }}");
        wgsl!(shader, "fn get_result(total: Accumulator) -> vec2u {{ return vec2u(total.index, 0u); }}");
    } else {
        let merged = format_operation(ScalarOp::Binary(op), &["a.value", "b.value"], dtype, dtype)?;
        let division = if reduction == Reduction::Mean { " / f32(params.axis_length)" } else { "" };
        wgsl!(shader, "return Accumulator({merged}, 0u); }}");
        wgsl!(shader, "fn get_result(total: Accumulator) -> Scalar {{ return total.value{division}; }}");
    }
    Some(())
}

pub fn generate_reduce(
    target: Target<'_>,
    step: &Step,
    reduction: Reduction,
    axes: &Range<usize>,
) -> Option<Vec<ShaderVariant>> {
    let input = &step.inputs[0];
    let [outer_size, axis_length, inner_size] = split_shape(&input.shape, axes);
    let result_count = outer_size * &inner_size;
    let is_innermost = inner_size.equals_constant(1);
    let candidates = [
        (axis_length.less_or_equal(MAX_SERIAL_LENGTH), THREAD_PER_RESULT),
        (result_count.less(16), LARGE_WORKGROUP_PER_RESULT),
        (1.into(), if is_innermost { WORKGROUP_PER_RESULT } else { STRIDED_AXIS_GROUPS }),
    ];
    generate_variants(candidates, |groups| {
        let mut shader = ShaderBuilder::new(target);
        define_reduction(&mut shader, reduction, input.dtype)?;
        let is_aligned = is_innermost && (result_count.equals_constant(1) || is_multiple(&axis_length, 4));
        shader.define_vec4_load("input", input, &inner_size, is_aligned)?;
        shader.define_scalar_store(&step.outputs[0])?;
        shader.add_params([
            ("result_count", &result_count),
            ("axis_length", &axis_length),
            ("inner_size", &inner_size),
        ]);
        let unroll_count = if groups.lane_count == LARGE_WORKGROUP_PER_RESULT.lane_count { 4 } else { 1 };
        shader.define_constants([("UNROLL_COUNT", unroll_count)]);
        wgsl!(shader, "const IS_INNERMOST = {is_innermost};");
        shader.append_template(include_str!("reduce.wgsl"), &[("$v", 4), ("$u", unroll_count)]);
        let shuffled_value =
            "Accumulator(subgroupShuffleXor(value.value, mask), subgroupShuffleXor(value.index, mask))";
        finish_reduction(shader, groups, shuffled_value, &result_count, &axis_length + 1)
    })
}

/// An inclusive scan with `op` along `axis`. One thread scans each line, so the rounding order matches the CPU's.
pub fn generate_scan(target: Target<'_>, step: &Step, op: Binary, axis: usize) -> Option<ShaderVariant> {
    let input = &step.inputs[0];
    let [outer_size, axis_length, inner_size] = split_shape(&input.shape, &(axis..axis + 1));
    if axis_length.as_constant().is_some_and(|length| length > MAX_SCAN_LENGTH) {
        return None;
    }
    let mut shader = ShaderBuilder::new(target);
    shader.define_scalar_load("input", input)?;
    shader.define_scalar_store(&step.outputs[0])?;
    shader.add_params([("axis_length", &axis_length), ("inner_size", &inner_size)]);
    let next_total =
        format_operation(ScalarOp::Binary(op), &["total", "load_input(offset)"], input.dtype, input.dtype)?;
    wgsl!(shader, "fn run_thread(thread_index: u32) {{\nlet inner_size = params.inner_size;");
    wgsl!(
        shader,
        "var offset = thread_index / inner_size * params.axis_length * inner_size + thread_index % inner_size;"
    );
    wgsl!(shader, "var total = load_input(offset);\nstore_output(offset, total);");
    wgsl!(shader, "for (var index = 1u; index < params.axis_length; index++) {{");
    wgsl!(shader, "offset += inner_size;\ntotal = {next_total};\nstore_output(offset, total); }} }}");
    shader.finish_per_thread(&(outer_size * inner_size), axis_length)
}

pub fn generate_normalize(target: Target<'_>, step: &Step, norm: Norm) -> Option<Vec<ShaderVariant>> {
    /// Up to three passes load the input, and one stores the output.
    const ACCESSES_PER_ELEMENT: i64 = 4;
    let input = &step.inputs[0];
    let (column_count, row_shape) = input.shape.split_last()?;
    let row_count = SymInt::product(row_shape);
    let candidates = [
        (column_count.less_or_equal(MAX_SERIAL_LENGTH), THREAD_PER_RESULT),
        (column_count.less_or_equal(2048), WORKGROUP_PER_RESULT),
        (1.into(), LARGE_WORKGROUP_PER_RESULT),
    ];
    generate_variants(candidates, |groups| {
        let mut shader = ShaderBuilder::new(target);
        shader.define_vec4_load("input", input, &1.into(), is_multiple(column_count, 4))?;
        shader.define_epilogue_store(step, DType::F32, column_count)?;
        shader.add_params([("row_count", &row_count), ("column_count", column_count)]);
        let shuffled_value = if let Norm::Layer(epsilon) | Norm::Rms(epsilon) = norm {
            shader.add_float_param("epsilon", epsilon.get());
            wgsl!(shader, "const SUBTRACTS_MEAN = {};", matches!(norm, Norm::Layer(_)));
            shader.append_template(include_str!("layer_norm.wgsl"), &[]);
            "subgroupShuffleXor(value, mask)"
        } else {
            shader.append_template(include_str!("softmax.wgsl"), &[]);
            "Accumulator(subgroupShuffleXor(value.max_score, mask), subgroupShuffleXor(value.sum, mask))"
        };
        finish_reduction(shader, groups, shuffled_value, &row_count, column_count * ACCESSES_PER_ELEMENT)
    })
}
