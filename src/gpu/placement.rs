//! Assigns each step to the GPU or the host, and derives the sequence of actions that a run performs.

use crate::graph::plan::{BufferId, Plan, Role, Step, View};
use crate::graph::{Kernel, Reduction};
use crate::sorting::sort_by_key;

/// Up to this many elements, computing a tensor on the host is cheaper than reading it back from the GPU.
const MAX_HOST_ELEMENTS: u64 = 1 << 16;

/// One operation of a run.
#[derive(Debug)]
pub enum Action {
    /// Evaluates the sizes of the segment with this index, which is never the first.
    BindSegment(usize),
    /// Runs the step with this index on the host.
    RunOnHost(usize),
    /// Uploads a buffer that the host computed. The write may take effect before any dispatch that was recorded since
    /// the last `Readback`.
    Upload(BufferId),
    /// Records the step with this index.
    Dispatch(usize),
    /// Submits the recorded dispatches, and pauses until these buffers are on the host.
    Readback(Vec<BufferId>),
}

/// Returns the index operands of a gather or scatter. The host validates them even if the step runs on the GPU.
pub fn get_index_operands(step: &Step) -> &[View] {
    if matches!(step.kernel, Kernel::Gather | Kernel::Scatter(_)) { &step.inputs[1..] } else { &[] }
}

fn count_data_operands(step: &Step) -> usize {
    step.reads().count() - get_index_operands(step).len()
}

fn is_compute_intensive(step: &Step) -> bool {
    matches!(step.kernel.family(), "matmul" | "convolution" | "attention" | "normalize")
}

/// Steps on 64-bit data are mostly shape and index arithmetic, which is faster on the host.
fn prefers_host(step: &Step) -> bool {
    let is_arg_reduction = matches!(step.kernel, Kernel::Reduce(Reduction::ArgMin | Reduction::ArgMax, _));
    let data_operands = step.reads().take(count_data_operands(step));
    !is_arg_reduction && data_operands.chain(&step.outputs).any(|view| view.dtype.bits() == 64)
}

/// Returns, for each step, whether it runs on the GPU. `has_shader` tells whether the step with a given index can.
/// All steps that write one buffer get the same device.
pub fn assign_devices(plan: &Plan, has_shader: impl Fn(usize) -> bool) -> Vec<bool> {
    let buffer_count = plan.buffers.len();
    let mut producers: Vec<Vec<usize>> = vec![Vec::new(); buffer_count];
    for (step_index, step) in plan.steps.iter().enumerate() {
        step.outputs.iter().for_each(|output| producers[output.buffer].push(step_index));
    }
    let mut computed_buffers: Vec<BufferId> =
        (0..buffer_count).filter(|&buffer| !producers[buffer].is_empty()).collect();
    sort_by_key(&mut computed_buffers, |&buffer| producers[buffer].last());
    let get_producers = |buffer: BufferId| producers[buffer].iter().map(|&index| &plan.steps[index]);
    let get_sources = |buffer: BufferId| get_producers(buffer).flat_map(Step::reads).map(|view| view.buffer);
    let is_small =
        |buffer: BufferId| plan.buffers[buffer].ty.static_numel().is_none_or(|count| count <= MAX_HOST_ELEMENTS);

    let mut is_on_gpu = vec![false; buffer_count];
    // Whether the host could compute the buffer with little work and no readback.
    let mut is_cheap_on_host = vec![false; buffer_count];
    for &buffer in &computed_buffers {
        let has_gpu_source = get_sources(buffer).any(|source| is_on_gpu[source]);
        is_on_gpu[buffer] = producers[buffer].iter().all(|&index| has_shader(index))
            && (has_gpu_source || !get_producers(buffer).any(prefers_host));
        is_cheap_on_host[buffer] = is_small(buffer)
            && !get_producers(buffer).any(is_compute_intensive)
            && get_sources(buffer).all(|source| is_small(source) && (!is_on_gpu[source] || is_cheap_on_host[source]));
    }

    let mut is_read_by_host = vec![false; buffer_count];
    for step in &plan.steps {
        let host_operands = if step.outputs.is_empty() { &step.inputs } else { get_index_operands(step) };
        host_operands.iter().for_each(|view| is_read_by_host[view.buffer] = true);
    }
    for &buffer in computed_buffers.iter().rev() {
        is_on_gpu[buffer] &= !(is_read_by_host[buffer] && is_cheap_on_host[buffer]);
        if !is_on_gpu[buffer] {
            get_sources(buffer).for_each(|source| is_read_by_host[source] = true);
        }
    }
    plan.steps.iter().map(|step| step.outputs.first().is_some_and(|output| is_on_gpu[output.buffer])).collect()
}

/// Lists the actions of a run, given the result of [`assign_devices`]. Steps keep the plan's order, and a `Readback`
/// occurs only before a step for which the host needs a GPU result.
pub fn schedule_actions(plan: &Plan, is_on_gpu: &[bool]) -> Vec<Action> {
    let get_host_reads = |step_index: usize| {
        let step = &plan.steps[step_index];
        let gpu_only_count = if is_on_gpu[step_index] { count_data_operands(step) } else { 0 };
        step.reads().skip(gpu_only_count).map(|view| view.buffer)
    };
    let mut is_read_by_host = vec![false; plan.buffers.len()];
    let mut last_producers = vec![0; plan.buffers.len()];
    for (step_index, step) in plan.steps.iter().enumerate() {
        get_host_reads(step_index).for_each(|buffer| is_read_by_host[buffer] = true);
        step.outputs.iter().for_each(|output| last_producers[output.buffer] = step_index);
    }
    let mut is_resident: Vec<bool> =
        plan.buffers.iter().map(|buffer| !matches!(buffer.role, Role::Temporary | Role::State)).collect();
    let mut actions = Vec::new();
    let mut pending_readbacks = Vec::new();
    for (segment, step_indices) in plan.segments.iter().enumerate() {
        actions.extend((segment > 0).then_some(Action::BindSegment(segment)));
        for step_index in step_indices.clone() {
            if get_host_reads(step_index).any(|buffer| pending_readbacks.contains(&buffer)) {
                actions.push(Action::Readback(std::mem::take(&mut pending_readbacks)));
            }
            if !is_on_gpu[step_index] {
                actions.push(Action::RunOnHost(step_index));
                continue;
            }
            let step = &plan.steps[step_index];
            for view in step.reads() {
                if !std::mem::replace(&mut is_resident[view.buffer], true) {
                    actions.push(Action::Upload(view.buffer));
                }
            }
            actions.push(Action::Dispatch(step_index));
            let output = step.outputs[0].buffer;
            is_resident[output] = true;
            if is_read_by_host[output] && last_producers[output] == step_index {
                pending_readbacks.push(output);
            }
        }
    }
    actions
}
