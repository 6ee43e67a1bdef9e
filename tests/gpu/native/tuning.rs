//! Checks that every tiling computes the same bits, and that measuring the tilings does not affect a run's results.

use std::cell::Cell;
use std::rc::Rc;

use tensorspan::Result;
use tensorspan::gpu::{Gpu, Limits, TILING_COUNT};
use tensorspan::graph::{Value, Window};
use tensorspan::tensor::DType;

use crate::support::{ExecutorPair, Tensor, open_gpu, open_gpu_with, random_floats, to_dims};

register_tests![
    all_matmul_tilings_give_identical_results,
    all_convolution_tilings_give_identical_results,
    trials_do_not_change_results,
    trials_wait_for_the_background_compiler,
];

const TUNING_LIMITS: Limits = Limits { tuning_budget_seconds: 3600.0, ..Limits::DEFAULT };
/// The number of runs up to and including the first that may compare tilings.
const RUNS_UNTIL_COMPARISON: usize = 7;

/// Asserts that each tiling matches the CPU, has a shader of its own, and gives the same bits as the default.
fn assert_tilings_match(inputs: &[Tensor], build_graph: impl for<'g> Fn(&[Value<'g>]) -> Result<Vec<Value<'g>>>) {
    let gpu = open_gpu();
    let mut default_outputs = None;
    for tiling_index in 0..TILING_COUNT {
        let pipeline_count = gpu.call_counts().pipelines;
        let mut pair = ExecutorPair::with_fixed_shapes(&gpu.with_fixed_tiling(tiling_index), inputs, &build_graph);
        assert!(gpu.call_counts().pipelines > pipeline_count, "tiling {tiling_index} has no shader of its own");
        let actual = pair.run_on_gpu(inputs).unwrap();
        let expected = pair.run_on_cpu(inputs).unwrap();
        pair.assert_outputs_close(&actual, &expected);
        assert!(*default_outputs.get_or_insert(actual.clone()) == actual, "tiling {tiling_index} changes the results");
    }
}

fn all_matmul_tilings_give_identical_results() {
    fastrand::seed(1);
    // The sizes select the small and the large tiles, and leave partial tiles along every axis.
    for [m, k, n] in [[35, 134, 33], [2700, 37, 132]] {
        let inputs = [random_floats(&[m, k]), random_floats(&[k, n]), random_floats(&[n])];
        assert_tilings_match(&inputs, |x| Ok(vec![x[0].matmul(x[1])?.add(x[2])?]));
    }
}

fn all_convolution_tilings_give_identical_results() {
    fastrand::seed(2);
    let window = Window { kernel: vec![3, 3], strides: vec![1, 1], dilations: vec![1, 1] };
    // These weights are contiguous along `k`, unlike the `rhs` of the matmul test.
    for size in [7, 65] {
        let inputs = [Tensor::random(DType::F32, &[1, size, size, 8]), random_floats(&[72, 3, 3, 4])];
        assert_tilings_match(&inputs, |x| {
            Ok(vec![x[0].convolve(x[1], &window, 2, &to_dims(&[1, 1]), &to_dims(&[size, size]))?])
        });
    }
}

/// Loads two chained matmuls with the same sizes, which share their trials.
fn load_matmuls(gpu: &Gpu, inputs: &[Tensor]) -> ExecutorPair {
    ExecutorPair::with_fixed_shapes(gpu, inputs, |x| Ok(vec![x[0].matmul(x[1])?.matmul(x[1])?]))
}

fn generate_matmul_inputs() -> [Tensor; 2] {
    [random_floats(&[70, 68]), random_floats(&[68, 68])]
}

fn trials_do_not_change_results() {
    fastrand::seed(3);
    // The second limit splits each dispatch over several submits.
    for max_submit_cost in [Limits::DEFAULT.max_submit_cost, 1 << 19] {
        let gpu = open_gpu_with(Some(Limits { max_submit_cost, ..TUNING_LIMITS }));
        let mut tuned = load_matmuls(&gpu, &generate_matmul_inputs());
        let mut untuned = load_matmuls(&gpu.with_fixed_tiling(0), &generate_matmul_inputs());
        for run_index in 1..=3 * RUNS_UNTIL_COMPARISON {
            let inputs = generate_matmul_inputs();
            assert!(tuned.run_on_gpu(&inputs).unwrap() == untuned.run_on_gpu(&inputs).unwrap(), "run {run_index}");
            if run_index < RUNS_UNTIL_COMPARISON {
                assert_eq!(gpu.call_counts().pipelines, 1, "run {run_index}");
            }
        }
        assert_eq!(gpu.call_counts().pipelines, TILING_COUNT);
    }
}

fn trials_wait_for_the_background_compiler() {
    fastrand::seed(4);
    let gpu = open_gpu_with(Some(TUNING_LIMITS));
    let is_compiled = Rc::new(Cell::new(false));
    let compiler_state = is_compiled.clone();
    gpu.set_background_compiler(move |_| compiler_state.get());
    let inputs = generate_matmul_inputs();
    let mut pair = load_matmuls(&gpu, &inputs);
    let run_count = 2 * RUNS_UNTIL_COMPARISON;
    (0..run_count).for_each(|_| pair.assert_outputs_match(&inputs));
    assert_eq!((gpu.call_counts().pipelines, gpu.call_counts().dispatches), (1, 2 * run_count));

    is_compiled.set(true);
    (0..run_count).for_each(|_| pair.assert_outputs_match(&inputs));
    assert_eq!(gpu.call_counts().pipelines, TILING_COUNT);
    assert!(gpu.call_counts().dispatches >= 4 * run_count + TILING_COUNT - 1);
}
