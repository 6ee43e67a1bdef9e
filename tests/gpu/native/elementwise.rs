//! Elementwise programs, copies, indexing and reductions.

use tensorspan::Result;
use tensorspan::gpu::Gpu;
use tensorspan::graph::{Binary, Indexing, Reduction, Unary, Value};
use tensorspan::tensor::DType;

use crate::support::{ExecutorPair, Tensor, assert_matches_cpu, open_gpu, random_floats};

register_tests![
    float_functions_match_on_edge_values,
    division_is_correctly_rounded,
    integer_functions_are_exact,
    casts_round_like_the_cpu,
    int64_operations_on_gpu_results_are_exact,
    copies_support_any_strides_and_element_size,
    gather_and_scatter_support_negative_and_repeated_indices,
    reductions_match_along_outer_middle_and_inner_axes,
];

const EDGE_VALUES: [f64; 30] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    2.0,
    -3.0,
    1e-6,
    -1e-4,
    0.24,
    0.9999,
    1.0001,
    7.3,
    -20.5,
    88.5,
    -90.0,
    200.0,
    65519.0,
    65520.0,
    3e9,
    -1.7e12,
    1e30,
    -3e38,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

fn create_edge_tensor(dtype: DType) -> Tensor {
    let mut tensor = Tensor::new(dtype, &[EDGE_VALUES.len()], &EDGE_VALUES);
    if dtype != DType::F32 && dtype != DType::F16 && dtype != DType::BF16 {
        let random_start = tensor.bytes.len() / 30 * 20;
        tensor.bytes[random_start..].copy_from_slice(&Tensor::random(dtype, &[10]).bytes);
    }
    tensor
}

/// Compares element by element, because one large value would hide the other elements' errors in a norm.
fn assert_elements_match_cpu(
    gpu: &Gpu,
    inputs: &[Tensor],
    names: &[String],
    build_graph: impl for<'g> FnOnce(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
) {
    let mut pair = ExecutorPair::with_fixed_shapes(gpu, inputs, build_graph);
    assert_eq!(pair.list_host_steps(), [""; 0]);
    let actual = pair.run_on_gpu(inputs).unwrap_or_else(|error| panic!("{error}"));
    let mut mismatches = Vec::new();
    for ((name, actual), expected) in names.iter().zip(actual).zip(pair.run_on_cpu(inputs).unwrap()) {
        let [actual, expected] = [actual, expected].map(|(_, bytes)| bytemuck::pod_collect_to_vec::<u8, f32>(&bytes));
        for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
            // For negative inputs, `1 + erf` in GELU cancels and magnifies the rounding of a fused multiply-add.
            let absolute_tolerance = if name == "Gelu" && expected < 0.0 { 3e-7 } else { 1e-37 };
            let is_close =
                expected.is_finite() && (actual - expected).abs() <= 2e-5 * expected.abs() + absolute_tolerance;
            if !(is_close || actual == expected || (actual.is_nan() && expected.is_nan())) {
                mismatches.push(format!("{name}[{index}] is {actual}, expected {expected}"));
            }
        }
    }
    assert_eq!(mismatches, [""; 0]);
}

fn float_functions_match_on_edge_values() {
    use Unary::*;
    let gpu = open_gpu();
    let unary = [
        Abs, Neg, Sign, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Erf, Sigmoid, Gelu, Sin, Cos, Tan, Asin,
        Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    ];
    let values: Vec<f64> = EDGE_VALUES.into_iter().chain((-20..20).map(|step| f64::from(step) * 0.137)).collect();
    let input = Tensor::new(DType::F32, &[values.len()], &values);
    assert_elements_match_cpu(&gpu, &[input], &unary.map(|op| format!("{op:?}")), |x| {
        unary.iter().map(|&op| x[0].unary(op)).collect()
    });

    let binary = [
        Binary::Add,
        Binary::Mul,
        Binary::Div,
        Binary::Rem,
        Binary::Pow,
        Binary::Min,
        Binary::Max,
        Binary::Equal,
        Binary::Less,
        Binary::LessOrEqual,
    ];
    assert_elements_match_cpu(&gpu, &[create_edge_tensor(DType::F32)], &binary.map(|op| format!("{op:?}")), |x| {
        binary.iter().map(|&op| x[0].unsqueeze(1)?.binary(op, x[0])?.cast(DType::F32)).collect()
    });
}

fn division_is_correctly_rounded() {
    let gpu = open_gpu();
    fastrand::seed(7);
    let inputs = [random_floats(&[20_000]), random_floats(&[20_000])];
    let mut pair = ExecutorPair::with_fixed_shapes(&gpu, &inputs, |x| {
        Ok(vec![x[0].div(x[1])?, x[0].div(255.0)?, x[0].mul(3.0)?.div(x[0])?])
    });
    assert!(pair.run_on_gpu(&inputs).unwrap() == pair.run_on_cpu(&inputs).unwrap());
}

fn integer_functions_are_exact() {
    use Binary::*;
    let gpu = open_gpu();
    fastrand::seed(1);
    for dtype in [DType::I8, DType::U16, DType::I32, DType::U32] {
        assert_matches_cpu(&gpu, &[create_edge_tensor(dtype)], |x| {
            let binary = [Sub, Mul, Div, Rem, Pow, Max, Xor, ShiftLeft, ShiftRight, Less];
            let binary = binary.map(|op| x[0].unsqueeze(1)?.binary(op, x[0]));
            binary
                .into_iter()
                .chain([Unary::Abs, Unary::Neg, Unary::Sign, Unary::Not].map(|op| x[0].unary(op)))
                .collect()
        });
    }
}

fn casts_round_like_the_cpu() {
    use DType::*;
    let gpu = open_gpu();
    fastrand::seed(2);
    for from in [Bool, I8, I32, U32, F16, BF16, F32] {
        assert_matches_cpu(&gpu, &[create_edge_tensor(from)], |x| {
            [Bool, U8, I16, I32, U32, F16, BF16, F32].iter().map(|&to| x[0].cast(to)).collect()
        });
    }
    let bits: Vec<u16> = (0..=u16::MAX).collect();
    let all_float16_values =
        Tensor { dtype: F16, shape: vec![bits.len()], bytes: bytemuck::cast_slice(&bits).to_vec() };
    assert_matches_cpu(&gpu, &[all_float16_values], |x| Ok(vec![x[0].cast(F32)?.mul(1.5)?.cast(F16)?]));
}

fn int64_operations_on_gpu_results_are_exact() {
    use Binary::*;
    let gpu = open_gpu();
    fastrand::seed(3);
    assert_matches_cpu(&gpu, &[create_edge_tensor(DType::F32), create_edge_tensor(DType::I64)], |x| {
        // This is a graph output, so it is a separate GPU step.
        let negated = x[0].neg()?;
        let int64 = negated.cast(DType::I64)?;
        let other = x[1].unsqueeze(1)?;
        let binary = [Add, Sub, Mul, Min, Max, Equal, Less, LessOrEqual].map(|op| int64.binary(op, other));
        let unary = [Unary::Abs, Unary::Neg, Unary::Sign].map(|op| int64.unary(op));
        let casts = [DType::F32, DType::I8, DType::Bool].map(|to| int64.sub(other)?.cast(to));
        [Ok(negated)].into_iter().chain(binary).chain(unary).chain(casts).collect()
    });
}

fn copies_support_any_strides_and_element_size() {
    let gpu = open_gpu();
    fastrand::seed(4);
    for dtype in [DType::U8, DType::F16, DType::F32] {
        assert_matches_cpu(&gpu, &[Tensor::random(dtype, &[3, 5, 8]), Tensor::random(dtype, &[3, 5, 3])], |x| {
            let builder = x[0].builder();
            let concatenated = builder.concat(&[x[1], x[0], x[1].flip(2)?], 2)?;
            let repeated = builder.concat(&[x[0]; 11], 1)?;
            Ok(vec![x[0].permute(&[2, 0, 1])?, x[0].flip(1)?.narrow(2, 4, 4)?, concatenated.narrow(0, 1, 1)?, repeated])
        });
    }
}

fn gather_and_scatter_support_negative_and_repeated_indices() {
    let gpu = open_gpu();
    fastrand::seed(5);
    for (dtype, index_type) in [(DType::F32, DType::I64), (DType::U8, DType::I32)] {
        let rows = Tensor::new(index_type, &[4], &[2.0, -1.0, 2.0, 0.0]);
        assert_matches_cpu(&gpu, &[Tensor::random(dtype, &[5, 8]), rows, Tensor::random(dtype, &[4, 8])], |x| {
            let indexing = || Indexing { data_axes: vec![None, Some(1)], indexed_axes: vec![0] };
            let scatter = |combine| x[0].scatter(indexing(), &[x[1].unsqueeze(1)?], x[2], combine);
            Ok(vec![x[0].take(0, x[1])?, x[0].take(1, x[1])?, scatter(None)?, scatter(Some(Binary::Add))?])
        });
    }
}

fn reductions_match_along_outer_middle_and_inner_axes() {
    use Reduction::*;
    let gpu = open_gpu();
    fastrand::seed(6);
    let mut input = random_floats(&[3, 70, 37]);
    input.bytes[400..404].copy_from_slice(&f32::NAN.to_le_bytes());
    assert_matches_cpu(&gpu, &[input], |x| {
        let reduce_along = |axes: &'static [i64]| [Mean, Max, ArgMin].map(|reduction| x[0].reduce(reduction, axes));
        [&[0][..], &[1], &[2], &[1, 2]]
            .into_iter()
            .flat_map(reduce_along)
            .chain([x[0].prefix_scan(Binary::Add, 1)])
            .collect()
    });
    assert_matches_cpu(&gpu, &[random_floats(&[3, 4500])], |x| {
        Ok(vec![x[0].reduce(ArgMax, &[1])?, x[0].abs()?.sum(&[0, 1])?])
    });
    assert_matches_cpu(&gpu, &[Tensor::random(DType::I8, &[2, 600]), random_floats(&[4, 0])], |x| {
        let reductions = [Sum, Product, Min, ArgMax].map(|reduction| x[0].reduce(reduction, &[1]));
        reductions.into_iter().chain([x[1].sum(&[1]), x[1].reduce(Max, &[1])]).collect()
    });
}
