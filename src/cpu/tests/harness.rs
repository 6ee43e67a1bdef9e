//! Builds and runs small graphs on the CPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::array::Array;
use crate::Result;
use crate::cpu::constants::{compute_weight, evaluate_constant};
use crate::cpu::executor::CpuExecutor;
use crate::cpu::tasks::ThreadPool;
use crate::graph::plan::{Plan, PlanOptions, Role, View};
use crate::graph::{Builder, FakeTensor, Graph, Shape, Value};
use crate::tensor::DType;

/// Uses real threads, so that the tests cover how kernels partition their work.
fn parallel_for(thread_count: usize, task_count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
    let next_index = &AtomicUsize::new(0);
    let claim_task = move || Some(next_index.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < task_count);
    std::thread::scope(|scope| {
        for thread_index in 0..thread_count {
            scope.spawn(move || std::iter::from_fn(claim_task).for_each(|index| task(index, thread_index)));
        }
    });
}

/// Creates an executor for `graph`, whose constants must be inline.
pub fn load_graph(graph: &Graph) -> Result<CpuExecutor> {
    let plan = Arc::new(Plan::new(graph, PlanOptions { fuse: true, fold: true }));
    let mut executor = CpuExecutor::new(plan.clone());
    executor.set_thread_pool(ThreadPool { thread_count: 3, parallel_for });
    for buffer in plan.weights() {
        let Role::Weight(weight) = &plan.buffers[buffer].role else { unreachable!() };
        executor.load_weight(buffer, compute_weight(weight, Vec::new())?)?;
    }
    Ok(executor)
}

pub fn run_executor(executor: &mut CpuExecutor, inputs: &[&Array]) -> Result<Vec<Array>> {
    executor.begin(&inputs.iter().map(|input| &input.shape).collect::<Vec<_>>())?;
    inputs.iter().enumerate().for_each(|(index, input)| executor.bytes_mut(index).copy_from_slice(&input.bytes()));
    executor.run()?;
    let read_output = |(index, (_, view)): (usize, &(String, View))| {
        let (shape, bytes) = executor.output(index);
        Array::from_bytes(view.dtype, shape, bytes)
    };
    Ok(executor.plan().outputs.iter().enumerate().map(read_output).collect())
}

/// Creates an executor for `model`. Each dimension in `inputs` is a number or the name of a dynamic size.
pub fn compile_model(
    inputs: &[(DType, Vec<&str>)],
    model: impl for<'g> Fn(&'g Builder, &[Value<'g>]) -> Result<Value<'g>>,
) -> Result<CpuExecutor> {
    let builder = Builder::new(evaluate_constant, true, []);
    let mut values = Vec::new();
    for (index, (dtype, dims)) in inputs.iter().enumerate() {
        let parse_dim = |(axis, dim): (usize, &&str)| {
            dim.parse::<i64>().map_or_else(|_| builder.get_or_add_input_dim(dim, axis), Into::into)
        };
        values.push(builder.add_input(
            &format!("x{index}"),
            FakeTensor::new(*dtype, dims.iter().enumerate().map(parse_dim).collect::<Shape>()),
        )?);
    }
    builder.add_output("y", model(&builder, &values)?);
    load_graph(&builder.finish())
}

/// Runs `model` once. The last `weight_count` of `arrays` are weights, and the others are inputs.
pub fn try_run_model(
    arrays: &[&Array],
    weight_count: usize,
    model: impl for<'g> Fn(&'g Builder, &[Value<'g>]) -> Result<Value<'g>>,
) -> Result<Array> {
    let builder = Builder::new(evaluate_constant, true, []);
    let (inputs, weights) = arrays.split_at(arrays.len() - weight_count);
    let values = inputs
        .iter()
        .map(|input| builder.add_input("x", input.ty()))
        .chain(weights.iter().map(|weight| weight.constant(&builder)));
    builder.add_output("y", model(&builder, &values.collect::<Result<Vec<_>>>()?)?);
    Ok(run_executor(&mut load_graph(&builder.finish())?, inputs)?.remove(0))
}

#[track_caller]
pub fn run_model(
    arrays: &[&Array],
    weight_count: usize,
    model: impl for<'g> Fn(&'g Builder, &[Value<'g>]) -> Result<Value<'g>>,
) -> Array {
    try_run_model(arrays, weight_count, model).unwrap()
}
