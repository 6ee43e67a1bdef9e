//! Kernels allocate nothing once their scratch memory has grown.

use fastrand::Rng;

use super::allocator::count_allocations;
use super::array::Array;
use super::harness::{compile_model, run_executor};
use crate::Result;
use crate::cpu::ThreadPool;
use crate::cpu::workspace::Workspace;
use crate::graph::{
    ActivationPrecision, AttentionOptions, Binary, Builder, EncodedMatrix, GateActivation, NanPolicy, Norm, PoolKind,
    Reduction, RmsNorm, SymInt, Value, WeightFormat, Window,
};
use crate::tensor::BlockType;
use crate::tensor::DType::{self, F32, I8, I64, U8};

/// Splits work as for three threads, but runs it on the calling thread, whose allocations are the ones counted.
const SERIAL_POOL: ThreadPool = ThreadPool {
    thread_count: 3,
    parallel_for: |thread_count, task_count, task| (0..task_count).for_each(|index| task(index, index % thread_count)),
};

/// Runs `model` with the dimension `n` at 20, and then asserts that its kernels do not allocate as `n` grows.
#[track_caller]
fn assert_no_allocation(
    inputs: &[(DType, Vec<&str>)],
    model: impl for<'g> Fn(&'g Builder, &[Value<'g>]) -> Result<Value<'g>>,
) {
    let mut random = Rng::with_seed(1);
    let mut executor = compile_model(inputs, model).unwrap();
    executor.set_thread_pool(SERIAL_POOL);
    for n in 20..23 {
        let create_input = |(dtype, dims): &(DType, Vec<&str>)| {
            let shape: Vec<usize> = dims.iter().map(|dim| dim.parse().unwrap_or(n)).collect();
            Array::random_integers(&mut random, &shape, 0..3, *dtype)
        };
        let arrays: Vec<Array> = inputs.iter().map(create_input).collect();
        if n == 20 {
            run_executor(&mut executor, &arrays.iter().collect::<Vec<_>>()).unwrap();
            continue;
        }
        executor.begin(&arrays.iter().map(|array| &array.shape).collect::<Vec<_>>()).unwrap();
        arrays.iter().enumerate().for_each(|(index, array)| executor.bytes_mut(index).copy_from_slice(&array.bytes()));
        assert_eq!(count_allocations(|| executor.run().unwrap()), 0, "allocations at n = {n}");
    }
}

fn create_weight<'g>(builder: &'g Builder, shape: &[usize], dtype: DType) -> Result<Value<'g>> {
    Array::random_integers(&mut Rng::with_seed(2), shape, 1..4, dtype).constant(builder)
}

#[test]
fn quantized_matmul_and_gather_do_not_allocate() {
    let formats = [BlockType::Q4_0, BlockType::Mxfp4].map(WeightFormat::Blocks);
    for format in formats.into_iter().chain([WeightFormat::Float(DType::F16)]) {
        assert_no_allocation(&[(I64, vec!["n"]), (F32, vec!["64"])], |builder, x| {
            let matrix = EncodedMatrix {
                bytes: create_weight(builder, &[20, format.get_row_bytes(64).unwrap() as usize], U8)?,
                format,
            };
            let norm = RmsNorm { weight: x[1], epsilon: 1e-5 };
            matrix.gather_rows(x[0], 64, 0)?.matmul_quantized(&[matrix, matrix], Some(norm), Some(GateActivation::Silu))
        });
    }
}

#[test]
fn float_matmul_does_not_allocate() {
    assert_no_allocation(&[(F32, vec!["1", "24"]), (F32, vec!["n", "40"]), (F32, vec!["40"])], |builder, x| {
        let projected = x[0].matmul(create_weight(builder, &[24, 40], F32)?)?.sigmoid()?.mul(x[2])?;
        projected.matmul(x[1].transpose()?)
    });
    assert_no_allocation(&[(F32, vec!["2", "8", "n"]), (F32, vec!["2", "8", "5"])], |_, x| {
        x[0].transpose()?.matmul(x[1])
    });
}

#[test]
fn quantized_matmul_does_not_allocate() {
    let inputs = [(U8, vec!["n", "24"]), (U8, vec![]), (I8, vec!["24", "40"]), (I8, vec!["40"])];
    assert_no_allocation(&inputs, |_, x| x[0].matmul_integer(x[2], x[1], x[3])?.cast(F32)?.tanh());
    for (bits, block_size) in [(4, 32), (4, 16), (8, 32)] {
        assert_no_allocation(&[(F32, vec!["n", "64"])], |builder, x| {
            let quants = create_weight(builder, &[40, 64 / block_size, block_size * bits / 8], U8)?;
            let scales = create_weight(builder, &[40, 64 / block_size], F32)?;
            x[0].matmul_blocks(quants, scales, scales, bits, ActivationPrecision::Int16)?.tanh()
        });
    }
}

#[test]
fn attention_does_not_allocate_as_the_keys_grow() {
    for query_count in ["1", "6"] {
        assert_no_allocation(
            &[(F32, vec!["1", "4", query_count, "8"]), (F32, vec!["1", "2", "n", "8"])],
            |builder, x| {
                let settings =
                    AttentionOptions { scale: 0.5.into(), is_causal: true, nan_policy: NanPolicy::Propagate };
                builder.attention([x[0], x[1], x[1]], None, settings, 10.into())
            },
        );
    }
}

#[test]
fn row_kernels_do_not_allocate() {
    let inputs = [(F32, vec!["n", "24"]), (F32, vec!["24"]), (I64, vec!["5"])];
    assert_no_allocation(&inputs, |_, x| x[0].normalize(Norm::Rms(0.1.into()))?.mul(x[1])?.tanh()?.softmax(1));
    assert_no_allocation(&inputs, |_, x| x[0].sum(&[0])?.add(x[0].reduce(Reduction::Max, &[1])?)?.transpose());
    assert_no_allocation(&inputs, |_, x| {
        x[0].prefix_scan(Binary::Add, 0)?.argsort(1, true)?.reduce(Reduction::ArgMax, &[1])
    });
    assert_no_allocation(&inputs, |_, x| x[0].take(0, x[2])?.cast(DType::F8E5M2)?.cast(F32));
    assert_no_allocation(&inputs, |_, x| {
        x[1].scatter(x[1].create_axis_indexing(0, x[2])?, &[x[2]], x[2].cast(F32)?, Some(Binary::Add))
    });
}

#[test]
fn window_kernels_do_not_allocate() {
    // Winograd 1-D, Winograd 2-D, indirect, im2col and depthwise.
    for (rank, channels, group_count) in [(1, 32, 1), (2, 16, 1), (2, 9, 1), (1, 3, 1), (1, 12, 12)] {
        let window = Window { kernel: vec![3; rank], strides: vec![1; rank], dilations: vec![1; rank] };
        let channel_dim = channels.to_string();
        let image_dims = [&["1", "n"][..], &["2"][..rank - 1], &[&channel_dim]].concat();
        let filter_shape = [&[channels][..], &window.kernel, &[channels / group_count]].concat();
        assert_no_allocation(&[(F32, image_dims)], |builder, x| {
            let padding = vec![SymInt::from(1); rank];
            let output_dims = x[0].ty().shape[1..=rank].to_vec();
            let filter = create_weight(builder, &filter_shape, F32)?;
            let convolved = x[0].convolve(filter, &window, group_count, &padding, &output_dims)?.tanh()?;
            convolved.pool(PoolKind::Max, &window, &padding, &output_dims)
        });
    }
}

#[test]
fn releasing_a_workspace_frees_all_scratch_memory() {
    let mut workspace = Workspace::default();
    workspace.set_thread_pool(SERIAL_POOL);
    workspace.tasks.run(4, 1 << 20, &|_, _| {}).unwrap();
    for buffer in [&mut workspace.staging, &mut workspace.packed_operand, &mut workspace.pixel_flags] {
        buffer.reserve_bytes(1 << 20).unwrap();
    }
    assert!(workspace.allocated_bytes() >= 6 << 20);
    workspace.release();
    assert_eq!(workspace.allocated_bytes(), 0);
    assert_eq!(workspace.thread_pool().thread_count, 3);
}
