//! Complete runs: placement, call counts, submit bounds, memory use, limits and errors.

use tensorspan::cpu::CpuBackend;
use tensorspan::gpu::{CallCounts, Gpu, Limits};
use tensorspan::graph::{AttentionOptions, Binary, Builder, FakeTensor, NanPolicy, Norm, Value};
use tensorspan::runtime::{Input, LoadedPlan, RunInputs, block_on};
use tensorspan::tensor::DType;
use tensorspan::{Result, Status};

use crate::support::{ExecutorPair, Tensor, borrow_inputs, open_gpu, open_gpu_with, random_floats};

register_tests![
    small_run_is_one_submit_and_new_length_compiles_nothing,
    out_of_range_index_fails_like_the_cpu_and_next_run_succeeds,
    run_reads_back_only_where_the_host_needs_results,
    large_weights_are_chunked_and_large_grids_use_two_dimensions,
    each_step_is_timed_and_verified_separately,
    submits_are_bounded_by_cost_and_give_the_same_results,
    every_kernel_can_be_split_into_single_workgroups,
    scan_along_a_very_long_axis_runs_on_the_host,
    short_run_releases_the_buffers_of_a_long_run,
];

const VOCABULARY_SIZE: usize = 50;

/// A transformer layer over token ids and an int64 mask, of any length.
fn build_encoder(builder: &Builder) -> Result<Vec<Value<'_>>> {
    let length = builder.get_or_add_input_dim("length", 0);
    let input = |name| builder.add_input(name, FakeTensor::new(DType::I64, [length.clone()]));
    let ids = input("ids")?;
    let mask = input("mask")?;
    let weight = |shape: &[usize]| random_floats(shape).to_constant(builder);
    builder.set_origin("embedding");
    let x = weight(&[VOCABULARY_SIZE, 16])?.take(0, ids)?;
    builder.set_origin("layer");
    let project_heads = || {
        x.matmul(weight(&[16, 16])?)?.reshape(&[1.into(), length.clone(), 2.into(), 8.into()])?.permute(&[0, 2, 1, 3])
    };
    let bias = mask.cast(DType::F32)?.sub_from(1.0)?.mul(-1e4)?;
    let options = AttentionOptions { scale: 0.3.into(), is_causal: false, nan_policy: NanPolicy::Propagate };
    let attended =
        builder.attention([project_heads()?, project_heads()?, project_heads()?], Some(bias), options, 0.into())?;
    let merged = attended.permute(&[0, 2, 1, 3])?.reshape(&x.shape())?;
    Ok(vec![merged.matmul(weight(&[16, 16])?)?.add(x)?.normalize(Norm::Layer(1e-5.into()))?])
}

fn create_tokens(length: usize) -> [Tensor; 2] {
    [VOCABULARY_SIZE, 2].map(|end| {
        Tensor::new(DType::I64, &[length], &(0..length).map(|index| ((index * 7 + 1) % end) as f64).collect::<Vec<_>>())
    })
}

fn count_calls(gpu: &Gpu, action: impl FnOnce()) -> CallCounts {
    let before = gpu.call_counts();
    action();
    let after = gpu.call_counts();
    CallCounts {
        submits: after.submits - before.submits,
        dispatches: after.dispatches - before.dispatches,
        buffers: after.buffers - before.buffers,
        bind_groups: after.bind_groups - before.bind_groups,
        pipelines: after.pipelines - before.pipelines,
    }
}

fn small_run_is_one_submit_and_new_length_compiles_nothing() {
    let gpu = open_gpu();
    fastrand::seed(1);
    let mut pair = ExecutorPair::new(&gpu, build_encoder);
    assert_eq!(pair.list_host_steps(), ["elementwise"]);
    for length in [9, 2, 40, 0] {
        assert_eq!(count_calls(&gpu, || pair.assert_outputs_match(&create_tokens(length))).pipelines, 0);
    }
    pair.assert_outputs_match(&create_tokens(40));
    for length in [40, 11] {
        assert_eq!(
            count_calls(&gpu, || pair.assert_outputs_match(&create_tokens(length))),
            CallCounts { submits: 1, dispatches: 7, ..CallCounts::default() }
        );
    }
}

fn out_of_range_index_fails_like_the_cpu_and_next_run_succeeds() {
    let gpu = open_gpu();
    fastrand::seed(2);
    let mut pair = ExecutorPair::new(&gpu, build_encoder);
    for index in [VOCABULARY_SIZE as f64, -1.0 - VOCABULARY_SIZE as f64, 2f64.powi(32)] {
        let inputs = [Tensor::new(DType::I64, &[2], &[0.0, index]), create_tokens(2)[1].clone()];
        let error = pair.run_on_gpu(&inputs).unwrap_err();
        assert_eq!((error.status, &error), (Status::InvalidArgument, &pair.run_on_cpu(&inputs).unwrap_err()));
    }
    pair.assert_outputs_match(&create_tokens(2));
}

fn run_reads_back_only_where_the_host_needs_results() {
    let gpu = open_gpu();
    fastrand::seed(3);
    let mut pair = ExecutorPair::with_fixed_shapes(&gpu, &[random_floats(&[6, 8]), random_floats(&[8, 8])], |x| {
        let logits = x[0].matmul(x[1])?;
        // Between two host steps, the negation stays on the host.
        let order = logits.cast(DType::F64)?.sum(&[0])?.cast(DType::F32)?.transpose()?.neg()?.argsort(0, false)?;
        let sorted = logits.take(1, order.squeeze(1)?)?;
        let count = sorted.greater(0.0)?.cast(DType::I32)?.sum(&[0, 1])?.cast(DType::I64)?.read_size()?;
        Ok(vec![sorted.flatten(0..2)?.narrow(0, 0, count)?.exp()?, logits, order, x[0]])
    });
    for _ in 0..4 {
        assert_eq!(
            count_calls(&gpu, || pair.assert_outputs_match(&[random_floats(&[6, 8]), random_floats(&[8, 8])])).submits,
            3
        );
    }
}

fn large_weights_are_chunked_and_large_grids_use_two_dimensions() {
    let gpu =
        open_gpu_with(Some(Limits { max_binding_bytes: 4096, max_workgroups_per_dimension: 3, ..Limits::DEFAULT }));
    fastrand::seed(4);
    let inputs = [Tensor::new(DType::I64, &[6], &[0.0, 31.0, 32.0, 70.0, 99.0, 64.0])];
    let create_tied_model = |rows: usize| {
        ExecutorPair::with_fixed_shapes(&gpu, &inputs, |x| {
            let table = random_floats(&[rows, 32]).to_constant(x[0].builder())?;
            let embedded = table.take(0, x[0])?;
            Ok(vec![embedded.matmul(table.narrow(0, 0, 100)?.transpose()?)?.normalize(Norm::Softmax)?])
        })
    };
    // With 300 rows the table needs more bindings than the device has.
    for (rows, expected_host_steps) in [(100, &[][..]), (300, &["gather", "matmul"])] {
        let mut pair = create_tied_model(rows);
        assert_eq!(pair.list_host_steps(), expected_host_steps);
        pair.assert_outputs_match(&inputs);
    }

    let mut pair = ExecutorPair::new(&gpu, build_encoder);
    assert_eq!(pair.run_on_gpu(&create_tokens(65)).unwrap_err().status, Status::ResourceExhausted);
    pair.assert_outputs_match(&create_tokens(3));
}

fn each_step_is_timed_and_verified_separately() {
    let gpu = open_gpu();
    fastrand::seed(5);
    let mut pair = ExecutorPair::new(&gpu, build_encoder);
    let tensors = create_tokens(6);
    let inputs = borrow_inputs(&tensors);
    let reports = pair.gpu.profile(&inputs).unwrap();
    assert_eq!(reports.len(), pair.cpu.plan().steps.len());
    assert!(reports.iter().all(|report| report.milliseconds.is_some()));

    // The CPU gets different ids, so the gather mismatches. Later steps start from the GPU's results, so they match.
    let other_tensors = [Tensor::new(DType::I64, &[6], &[0.0; 6]), tensors[1].clone()];
    let get_input = |index: usize| Input::Bytes(&tensors[index].shape, &tensors[index].bytes);
    let get_other_input = |index: usize| Input::Bytes(&other_tensors[index].shape, &other_tensors[index].bytes);
    let host = &pair.gpu.host;
    let mut reference =
        block_on(LoadedPlan::load(host, &CpuBackend::default(), pair.cpu.plan().clone(), [].into())).unwrap();
    let reports = block_on(pair.gpu.loaded.verify(
        host,
        &RunInputs::new(&get_input),
        &mut reference,
        &RunInputs::new(&get_other_input),
    ));
    let mismatches = reports.unwrap().into_iter().filter(|report| report.relative_error > Some(1e-4));
    let mismatched_kernels: Vec<_> = mismatches.map(|report| report.kind).collect();
    assert_eq!(mismatched_kernels, ["gather"]);
}

fn submits_are_bounded_by_cost_and_give_the_same_results() {
    const MAX_SUBMIT_COST: usize = 1 << 21;
    let gpu = open_gpu_with(Some(Limits { max_submit_cost: MAX_SUBMIT_COST as u64, ..Limits::DEFAULT }));
    fastrand::seed(6);
    // One dispatch that exceeds the limit is split. The second run reuses the uniforms that the first one overwrote.
    let inputs = [random_floats(&[200, 256]), random_floats(&[256, 300])];
    let mut pair = ExecutorPair::with_fixed_shapes(&gpu, &inputs, |x| Ok(vec![x[0].matmul(x[1])?]));
    for _ in 0..2 {
        let inputs = [random_floats(&[200, 256]), random_floats(&[256, 300])];
        let counts = count_calls(&gpu, || pair.assert_outputs_match(&inputs));
        assert!(counts.submits >= 200 * 256 * 300 / MAX_SUBMIT_COST, "{counts:?}");
        assert_eq!(counts.dispatches, counts.submits);
    }
    assert!(pair.gpu.profile(&borrow_inputs(&inputs)).unwrap()[0].milliseconds.is_some());

    // Dispatches below the limit share submits.
    let inputs = [random_floats(&[64, 96]), random_floats(&[96, 96])];
    let mut pair = ExecutorPair::with_fixed_shapes(&gpu, &inputs, |x| {
        Ok(vec![(0..12).try_fold(x[0], |value, _| value.matmul(x[1]))?])
    });
    let counts = count_calls(&gpu, || pair.assert_outputs_match(&inputs));
    assert_eq!(counts.dispatches, 12);
    assert!((12 * 64 * 96 * 96 / MAX_SUBMIT_COST..12).contains(&counts.submits), "{counts:?}");
}

fn every_kernel_can_be_split_into_single_workgroups() {
    let gpu = open_gpu_with(Some(Limits { max_submit_cost: 1, ..Limits::DEFAULT }));
    fastrand::seed(7);
    let mut pair = ExecutorPair::new(&gpu, build_encoder);
    for length in [70, 3, 70, 40] {
        let counts = count_calls(&gpu, || pair.assert_outputs_match(&create_tokens(length)));
        assert!(counts.submits > 7 && counts.submits == counts.dispatches, "{counts:?}");
    }
}

fn scan_along_a_very_long_axis_runs_on_the_host() {
    let gpu = open_gpu();
    let pair = ExecutorPair::new(&gpu, |builder| {
        let input = builder.add_input("x", FakeTensor::new(DType::F32, [(1i64 << 24).into()]))?;
        Ok(vec![input.prefix_scan(Binary::Add, 0)?])
    });
    assert_eq!(pair.list_host_steps().len(), 1);
}

fn short_run_releases_the_buffers_of_a_long_run() {
    const WIDTH: usize = 4096;
    let gpu = open_gpu();
    fastrand::seed(8);
    let mut pair = ExecutorPair::new(&gpu, |builder| {
        let column = builder
            .add_input("x", FakeTensor::new(DType::F32, [builder.get_or_add_input_dim("length", 0), 1.into()]))?;
        Ok(vec![column.mul(random_floats(&[WIDTH]).to_constant(builder)?)?])
    });
    pair.assert_outputs_match(&[random_floats(&[1, 1])]);
    let short_run_bytes = gpu.allocated_bytes();
    pair.run_on_gpu(&[random_floats(&[4400, 1])]).unwrap();
    assert!(gpu.allocated_bytes() < 2 * short_run_bytes, "one long run keeps nothing");
    pair.run_on_gpu(&[random_floats(&[4400, 1])]).unwrap();
    assert!(gpu.allocated_bytes() > (4400 * WIDTH * 4) as u64, "consecutive long runs keep their buffers");
    pair.assert_outputs_match(&[random_floats(&[1, 1])]);
    assert!(gpu.allocated_bytes() < 2 * short_run_bytes, "{} bytes", gpu.allocated_bytes());
    drop(pair);
    assert_eq!(gpu.allocated_bytes(), 0);
}
