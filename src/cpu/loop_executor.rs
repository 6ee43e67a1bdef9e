//! Runs a loop's body on a separate executor.

use std::sync::Arc;

use super::buffers::BufferTable;
use crate::Result;
use crate::graph::plan::{Call, Plan, PlanOptions};
use crate::graph::{LoopBody, Op, StoredRange};
use crate::runtime::{Executor, Location, Progress, RunMode, RunSetup};
use crate::source::Limits;
use crate::tensor::AlignedBytes;

/// The executor of a loop's body, and the progress of the current call. The loop's state is in the call's output.
pub(super) struct LoopExecutor {
    pub executor: Box<dyn Executor>,
    /// For each input of the body after the iteration number, the index of the loop step's operand that fills it.
    operands: Vec<usize>,
    iteration: i64,
    /// Whether the call yielded inside an iteration.
    is_in_iteration: bool,
}

/// The arguments of one call of a loop step.
pub(super) struct LoopCall<'a> {
    pub body: &'a LoopBody,
    pub call: &'a Call,
    pub buffers: BufferTable<'a>,
    /// The whole buffer of the step's output.
    pub output: &'a mut [u8],
}

impl LoopExecutor {
    /// Plans `body`, and loads its weights from the operands of `call` into the result of `create_executor`.
    pub fn new(
        body: &LoopBody,
        call: &Call,
        buffers: BufferTable<'_>,
        create_executor: impl FnOnce(Arc<Plan>) -> Box<dyn Executor>,
    ) -> Result<LoopExecutor> {
        let plan = Arc::new(Plan::new(&body.graph, PlanOptions { fuse: true, fold: true }));
        let mut executor = create_executor(plan.clone());
        let read_range = |range: StoredRange| {
            let operand = &call.inputs[body.state_count + range.file as usize];
            Ok((range, AlignedBytes::from_slice(buffers.dense_elements(operand))?))
        };
        for buffer in plan.weights() {
            executor.store_weight(
                buffer,
                plan.buffers[buffer].list_stored_ranges().into_iter().map(read_range).collect::<Result<_>>()?,
            )?;
        }
        let captured =
            body.graph.inputs[1 + body.state_count..].iter().map(|port| match body.graph.nodes[port.node].op {
                Op::Input(index) => body.state_count + index,
                _ => unreachable!("a port is an input"),
            });
        Ok(LoopExecutor {
            executor,
            operands: (0..body.state_count).chain(captured).collect(),
            iteration: 0,
            is_in_iteration: false,
        })
    }

    /// Runs until the loop ends or `should_yield` returns true, and returns whether it ended. With `resumes`, it
    /// continues the call that yielded.
    pub fn run(
        &mut self,
        arguments: LoopCall<'_>,
        resumes: bool,
        should_yield: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        let LoopExecutor { executor, operands, iteration, is_in_iteration } = self;
        let LoopCall { body, call, buffers, output } = arguments;
        let max_iterations = call.params[0];
        let stacks_outputs = call.params[1] != 0;
        let check_iterations =
            |count: i64| Limits::check(count.max(0) as u64, "iterations", body.max_iterations, "iterations");
        if !body.has_condition {
            check_iterations(max_iterations)?;
        }
        let get_operand = |index: usize| -> &[u8] { buffers.dense_elements(&call.inputs[operands[index]]) };
        let get_shape =
            |input: usize| input.checked_sub(1).map_or(&[][..], |index| &call.inputs[operands[index]].shape);
        let get_parameter = |index: usize| call.params.get(2 + index).copied().unwrap_or(0);
        let setup =
            RunSetup { get_shape: &get_shape, get_parameter: &get_parameter, session: 0, mode: RunMode::HostOutputs };

        let (iteration_count, rest) = output.split_at_mut(size_of::<i64>());
        let (state, stacked) = rest.split_at_mut((0..body.state_count).map(|index| get_operand(index).len()).sum());
        if !resumes {
            *iteration = 0;
            *is_in_iteration = false;
            concatenate_into(state, (0..body.state_count).map(get_operand));
        }
        while *iteration < max_iterations {
            if !*is_in_iteration {
                check_iterations(*iteration + 1)?;
                executor.start_run(&setup)?;
                executor.write_input(0, &iteration.to_le_bytes());
                let mut remaining_state = &*state;
                for index in 0..body.state_count {
                    let bytes =
                        remaining_state.split_off(..get_operand(index).len()).expect("the state has every tensor");
                    executor.write_input(1 + index, bytes);
                }
                if *iteration == 0 {
                    (body.state_count..operands.len())
                        .for_each(|index| executor.write_input(1 + index, get_operand(index)));
                }
            }
            *is_in_iteration = executor.resume(should_yield)? != Progress::Finished;
            if *is_in_iteration {
                return Ok(false);
            }
            let get_output = |index: usize| match executor.locate_output(index) {
                Location::Host(bytes) => bytes,
                _ => unreachable!("a loop's body runs on the CPU"),
            };
            concatenate_into(state, (0..body.state_count).map(get_output));
            let mut offset = 0;
            for bytes in (0..body.stacked_output_count)
                .filter(|_| stacks_outputs)
                .map(|index| get_output(body.state_count + index))
            {
                stacked[offset + *iteration as usize * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
                offset += max_iterations as usize * bytes.len();
            }
            *iteration += 1;
            if body.has_condition && get_output(body.state_count + body.stacked_output_count) == [0] {
                break;
            }
            if should_yield() {
                return Ok(false);
            }
        }
        iteration_count.copy_from_slice(&iteration.to_le_bytes());
        Ok(true)
    }
}

fn concatenate_into<'a>(mut target: &mut [u8], parts: impl Iterator<Item = &'a [u8]>) {
    for part in parts {
        target.split_off_mut(..part.len()).expect("the target has room for every part").copy_from_slice(part);
    }
}
