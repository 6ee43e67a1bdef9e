//! Times the GPU kernels with timestamp queries: `cargo bench --bench gpu -- [--software] [--plain] [FILTER...]`.
//! A filter is a substring of a case name. `--plain` disables the optional features.

use std::sync::Arc;

use tensorspan::gpu::{BlockingRunner, Gpu, Limits};
use tensorspan::graph::plan::{Plan, PlanOptions};
use tensorspan::graph::{
    ActivationPrecision, AttentionOptions, Builder, Data, EncodedMatrix, FakeTensor, NanPolicy, Norm, PoolKind, SymInt,
    Value, WeightFormat, Window,
};
use tensorspan::tensor::DType::{self, F16, F32, I8, U8};
use tensorspan::{Result, cpu, ensure};

const TUNED_FORMATS: [WeightFormat; 9] = {
    use WeightFormat::{Blocks, Float};
    use tensorspan::tensor::BlockType::*;
    [
        Blocks(Q4_0),
        Blocks(Q4K),
        Blocks(Q5_0),
        Blocks(Q5K),
        Blocks(Q6K),
        Blocks(Q8_0),
        Blocks(Iq4Nl),
        Blocks(Iq4Xs),
        Float(F16),
    ]
};

type BuildGraph = dyn for<'g> Fn(&[Value<'g>]) -> Result<Value<'g>>;

/// A graph whose first operand is an input and whose other operands are weights.
struct Case {
    name: String,
    operands: Vec<(DType, Vec<usize>)>,
    /// The number of arithmetic operations. A multiply-add counts as two.
    operation_count: usize,
    build_graph: Box<BuildGraph>,
}

fn create_case<const N: usize>(
    name: String,
    operands: [(DType, &[usize]); N],
    operation_count: usize,
    build_graph: impl for<'g> Fn(&[Value<'g>]) -> Result<Value<'g>> + 'static,
) -> Case {
    Case {
        name,
        operands: operands.map(|(dtype, shape)| (dtype, shape.to_vec())).into(),
        operation_count,
        build_graph: Box::new(build_graph),
    }
}

fn to_dims(shape: &[usize]) -> Vec<SymInt> {
    shape.iter().map(|&dim| SymInt::from(dim as i64)).collect()
}

fn create_square_window(kernel_size: usize, stride: usize) -> Window {
    Window { kernel: vec![kernel_size; 2], strides: vec![stride; 2], dilations: vec![1; 2] }
}

fn create_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for [m, k, n] in [[2048, 2048, 2048], [128, 384, 1536], [16, 1536, 384], [1, 4096, 4096]] {
        let format_name = |kind: &str| format!("{kind} {m}x{k}x{n}");
        let operation_count = 2 * m * k * n;
        let float = [(F32, &[m, k][..]), (F32, &[k, n]), (F32, &[n])];
        cases.push(create_case(format_name("matmul"), float, operation_count, |x| x[0].matmul(x[1])?.add(x[2])));
        let half = [(F32, &[m, k][..]), (F16, &[k, n])];
        cases.push(create_case(format_name("matmul float16"), half, operation_count, |x| x[0].matmul(x[1].cast(F32)?)));
        let integer = [(U8, &[m, k][..]), (I8, &[k, n]), (U8, &[]), (I8, &[n])];
        cases.push(create_case(format_name("matmul int8"), integer, operation_count, |x| {
            x[0].matmul_integer(x[1], x[2], x[3])
        }));
        let blocks = [(F32, &[m, k][..]), (U8, &[n, k / 32, 16]), (F32, &[n, k / 32]), (F32, &[])];
        cases.push(create_case(format_name("matmul int4"), blocks, operation_count, |x| {
            x[0].matmul_blocks(x[1], x[2], x[3], 4, ActivationPrecision::Int16)
        }));
    }
    // The feed-forward matrices of Llama 3.2 1B, for one token and for a prompt.
    for format in TUNED_FORMATS {
        for [m, k, n] in [[1, 2048, 8192], [1, 8192, 2048], [128, 2048, 8192], [512, 8192, 2048]] {
            let row_bytes = format.get_row_bytes(k as u64).expect("`k` is a whole number of blocks") as usize;
            let operands = [(F32, &[m, k][..]), (U8, &[n, row_bytes])];
            cases.push(create_case(format!("projection {format:?} {m}x{k}x{n}"), operands, 2 * m * k * n, move |x| {
                x[0].matmul_quantized(&[EncodedMatrix { bytes: x[1], format }], None, None)
            }));
        }
    }
    for [image_size, channels, output_channels, kernel_size, groups] in
        [[56, 64, 64, 3, 1], [7, 512, 512, 3, 1], [14, 1024, 256, 1, 1], [112, 96, 96, 3, 96]]
    {
        cases.push(create_case(
            format!("convolution {kernel_size}x{kernel_size} of {image_size}x{image_size}x{channels} to {output_channels}, groups {groups}"),
            [(F32, &[1, image_size, image_size, channels]), (F32, &[output_channels, kernel_size, kernel_size, channels / groups])],
            2 * image_size * image_size * output_channels * kernel_size * kernel_size * channels / groups,
            move |x| {
                x[0].convolve(x[1], &create_square_window(kernel_size, 1), groups, &to_dims(&[kernel_size / 2; 2]), &to_dims(&[image_size; 2]))?.max(0.0)
            },
        ));
    }
    for [heads, queries, keys, head_size] in [[6, 1500, 1500, 64], [12, 128, 128, 32], [32, 1, 2048, 128]] {
        let cache = [1, heads, keys, head_size];
        cases.push(create_case(
            format!("attention {heads} heads of {queries}x{keys}x{head_size}"),
            [(F32, &[1, heads, queries, head_size]), (F32, &cache), (F32, &cache)],
            4 * heads * queries * keys * head_size,
            |x| {
                let options =
                    AttentionOptions { scale: 0.125.into(), is_causal: false, nan_policy: NanPolicy::Propagate };
                x[0].builder().attention([x[0], x[1], x[2]], None, options, 0.into())?.permute(&[0, 2, 1, 3])
            },
        ));
    }
    let rows = || [(F32, &[4096, 1024][..])];
    cases.extend([
        create_case("layer norm 4096x1024".into(), rows(), 0, |x| x[0].normalize(Norm::Layer(1e-5.into()))),
        create_case("softmax 4096x1024".into(), rows(), 0, |x| x[0].normalize(Norm::Softmax)),
        create_case("sum of rows 4096x1024".into(), rows(), 0, |x| x[0].sum(&[1])),
        create_case("sum of all 4096x1024".into(), rows(), 0, |x| x[0].sum(&[0, 1])),
        create_case("elementwise 4096x1024".into(), rows(), 0, |x| x[0].sigmoid()?.mul(x[0])),
        create_case("transpose 4096x1024".into(), rows(), 0, |x| x[0].transpose()),
        create_case("max pool 3x3 of 112x112x64".into(), [(F32, &[1, 112, 112, 64])], 0, |x| {
            x[0].pool(PoolKind::Max, &create_square_window(3, 2), &to_dims(&[1; 2]), &to_dims(&[56; 2]))
        }),
    ]);
    cases
}

fn generate_random_bytes(dtype: DType, shape: &[usize]) -> Vec<u8> {
    /// A prime, so that the repetition is not aligned with any row length.
    const PERIOD: usize = 65_521;
    let period: Vec<u8> = match dtype {
        F32 => (0..PERIOD).flat_map(|_| (fastrand::f32() - 0.5).to_le_bytes()).collect(),
        F16 => (0..PERIOD).flat_map(|_| half::f16::from_f32(fastrand::f32() - 0.5).to_le_bytes()).collect(),
        _ => (0..PERIOD).map(|_| fastrand::u8(..)).collect(),
    };
    let count: usize = shape.iter().product();
    let mut bytes = period.repeat(count.div_ceil(PERIOD));
    bytes.truncate(count * dtype.bits() / 8);
    bytes
}

/// Returns the median GPU time of `case` in seconds, and the total bytes of its operands and result.
fn measure_case(gpu: &Gpu, case: &Case, run_count: usize) -> Result<(f64, u64)> {
    let builder = Builder::new(cpu::evaluate_constant, true, []);
    let mut operands = Vec::new();
    for (dtype, shape) in &case.operands {
        let ty = FakeTensor::new(*dtype, to_dims(shape));
        operands.push(match operands.is_empty() {
            true => builder.add_input("x", ty)?,
            false => builder.add_constant(ty, Data::Inline(generate_random_bytes(*dtype, shape).into()))?,
        });
    }
    let result = (case.build_graph)(&operands)?;
    builder.add_output("y", result);
    let bytes = operands.iter().chain([&result]).filter_map(|value| value.ty().static_byte_size()).sum();
    let plan = Arc::new(Plan::new(&builder.finish(), PlanOptions { fuse: true, fold: true }));
    let mut runner = BlockingRunner::load(gpu, plan)?;
    let (dtype, shape) = &case.operands[0];
    let input = generate_random_bytes(*dtype, shape);
    let mut times = Vec::new();
    // A driver may defer compilation until the first run.
    runner.run(&[(shape, &input)])?;
    for _ in 0..run_count {
        let steps = runner.profile(&[(shape, &input)])?;
        times.push(steps.iter().filter_map(|step| step.milliseconds).sum::<f64>() / 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok((times[run_count / 2], bytes))
}

fn main() -> Result<()> {
    let (flags, filters): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
    let gpu = pollster::block_on(Gpu::open(flags.contains(&"--plain".into()).then_some(Limits::DEFAULT)))?;
    let adapter = gpu.device().adapter_info();
    let is_software = adapter.device_type == wgpu::DeviceType::Cpu;
    ensure!(
        !is_software || flags.iter().any(|flag| flag == "--software"),
        Unavailable,
        "{} is a software adapter, whose times do not predict those of a GPU. Pass --software to run on it anyway.",
        adapter.name
    );
    ensure!(
        gpu.device().features().contains(wgpu::Features::TIMESTAMP_QUERY),
        Unsupported,
        "this benchmark requires timestamp queries, which the GPU does not support"
    );
    println!("{}, {} {}, {:?}", adapter.name, adapter.driver, adapter.driver_info, gpu.features());
    println!("{:56} {:>10} {:>10} {:>10}", "kernel", "ms", "GFLOP/s", "GB/s");
    for case in create_cases()
        .iter()
        .filter(|case| filters.is_empty() || filters.iter().any(|filter| case.name.contains(filter)))
    {
        let (seconds, bytes) = measure_case(&gpu, case, if is_software { 1 } else { 31 })?;
        let format_rate =
            |amount: f64| if amount > 0.0 { format!("{:.2}", amount / seconds / 1e9) } else { "-".into() };
        println!(
            "{:56} {:10.3} {:>10} {:>10}",
            case.name,
            seconds * 1e3,
            format_rate(case.operation_count as f64),
            format_rate(bytes as f64)
        );
    }
    Ok(())
}
