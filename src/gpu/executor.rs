//! Replays a plan on the GPU, with a CPU executor for the steps that stay on the host.

use std::any::Any;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::buffer::Buffer;
use super::device::Gpu;
use super::dispatch::{Dispatch, DispatchResources};
use super::kernels;
use super::pipeline::{Pipeline, ShaderSource};
use super::placement::{self, Action};
use super::pool::BufferPool;
use super::recorder::{Recorder, TIMESTAMP_RANGE};
use super::run_queue::{RESULT_BYTES, RunQueue};
use super::shader::{SCRATCH_BUFFER, ShaderVariant, Target};
use super::tuning::TilingTuner;
use super::weights::WeightStore;
use crate::Result;
use crate::cpu::{CpuExecutor, compute_plan_weight};
use crate::graph::StoredRange;
use crate::graph::plan::{BufferId, Operand, Plan, Schedule, Step};
use crate::runtime::{Device, Executor, InputTarget, Location, Progress, RunMode, RunSetup, SessionId};
use crate::sorting::sort_by_key;
use crate::tensor::AlignedBytes;

/// How dispatches access one buffer of the plan.
#[derive(Clone, Copy, Default)]
struct GpuAccess {
    is_read: bool,
    is_written: bool,
}

fn generate_step_shaders(target: Target<'_>, weights: &WeightStore, step: &Step) -> Option<Vec<ShaderVariant>> {
    kernels::generate_shaders(target, weights.rewrite_weight_view(step).as_ref().unwrap_or(step))
}

/// See [`Dispatch::add_tilings`].
fn add_step_tilings<'a>(
    dispatch: &'a mut Dispatch,
    gpu: &Gpu,
    plan: &Plan,
    weights: &WeightStore,
    step: &Step,
) -> impl Iterator<Item = &'a Pipeline> + use<'a> {
    let target = weights.create_target(gpu, plan);
    dispatch.add_tilings(gpu, &|tiling_index| generate_step_shaders(Target { tiling_index, ..target }, weights, step))
}

/// A plan on a GPU. WebGPU reports errors late, so its host surrounds the calls to it with error scopes.
pub struct GpuExecutor {
    gpu: Gpu,
    plan: Arc<Plan>,
    host: CpuExecutor,
    actions: Vec<Action>,
    /// For each step that runs on the GPU.
    dispatches: Vec<Option<Dispatch>>,
    /// Indexed by buffer.
    accesses: Vec<GpuAccess>,
    recorder: Recorder,
    tuner: TilingTuner,
    run_queue: RunQueue,
    uniforms: Buffer,
    /// Scratch space for the uniforms of one segment.
    uniform_words: Vec<u32>,
    weights: WeightStore,
    pool: BufferPool,
    /// How many segments have their uniforms written for the current sizes.
    sized_segment_count: usize,
    mode: RunMode,
    next_action: usize,
    /// The buffers that the latest submit read back, each with its range in the readback buffer.
    readbacks: Vec<(BufferId, Range<usize>)>,
    /// For each output that was read back, its range in the readback buffer.
    output_ranges: Vec<Option<Range<usize>>>,
}

impl GpuExecutor {
    /// Assigns each step to a device and generates the shaders.
    pub fn new(gpu: &Gpu, plan: Arc<Plan>) -> GpuExecutor {
        let weights = WeightStore::new(gpu, &plan);
        let target = weights.create_target(gpu, &plan);
        let is_bindable = |buffer: BufferId| {
            let bytes = plan.buffers[buffer].ty.static_byte_size();
            plan.is_weight(buffer) || bytes.is_none_or(|bytes| bytes <= target.limits.max_chunk_bytes())
        };
        let variants = plan.steps.iter().map(|step| {
            step.reads().chain(&step.outputs).all(|view| is_bindable(view.buffer)).then_some(())?;
            generate_step_shaders(target, &weights, step)
        });
        let variants: Vec<_> = variants.collect();
        let on_gpu = placement::assign_devices(&plan, |step| variants[step].is_some());
        let actions = placement::schedule_actions(&plan, &on_gpu);

        let mut accesses = vec![GpuAccess::default(); plan.buffers.len()];
        let mut host_buffers = Vec::new();
        let mut uniform_end = 0;
        let mut dispatches = Vec::new();
        for ((step, variants), &on_gpu) in plan.steps.iter().zip(variants).zip(&on_gpu) {
            dispatches.push(variants.filter(|_| on_gpu).map(|variants| {
                step.reads().for_each(|view| accesses[view.buffer].is_read = true);
                accesses[step.outputs[0].buffer].is_written = true;
                host_buffers.extend(placement::get_index_operands(step).iter().map(|view| view.buffer));
                let dispatch = Dispatch::new(gpu, variants, step.outputs[0].buffer, uniform_end);
                uniform_end = dispatch.uniform_range().end;
                dispatch
            }));
        }
        host_buffers
            .extend(plan.outputs.iter().map(|(_, view)| view.buffer).filter(|&buffer| !accesses[buffer].is_written));
        GpuExecutor {
            gpu: gpu.clone(),
            host: CpuExecutor::with_steps(plan.clone(), |step| !on_gpu[step], &host_buffers),
            pool: BufferPool::new(&plan, &actions),
            recorder: Recorder::new(gpu),
            tuner: TilingTuner::new(gpu, gpu.fixed_tiling().map_or(gpu.limits().tuning_budget_seconds, |_| 0.0)),
            run_queue: RunQueue::default(),
            uniforms: gpu.create_uniform_buffer(uniform_end),
            uniform_words: Vec::new(),
            sized_segment_count: 0,
            mode: RunMode::HostOutputs,
            next_action: actions.len(),
            readbacks: Vec::new(),
            output_ranges: Vec::new(),
            plan,
            actions,
            dispatches,
            accesses,
            weights,
        }
    }

    /// The shaders that [`Executor::finish_loading`] would compile, so that a browser can do it in the background first.
    pub fn list_uncompiled_shaders(&self) -> Vec<ShaderSource> {
        let mut pipelines: Vec<_> = self.pipelines().filter(|pipeline| !pipeline.is_compiled()).collect();
        sort_by_key(&mut pipelines, |pipeline| Rc::as_ptr(pipeline));
        pipelines.dedup_by_key(|pipeline| Rc::as_ptr(pipeline));
        pipelines.into_iter().map(|pipeline| pipeline.link_source()).collect()
    }

    fn pipelines(&self) -> impl Iterator<Item = &Rc<Pipeline>> {
        self.dispatches.iter().flatten().flat_map(Dispatch::pipelines)
    }

    /// Selects the shader variants of a bound `segment` and writes their uniforms, unless those are current.
    fn size_segment(&mut self, segment: usize, has_new_sizes: bool) -> Result<()> {
        if !has_new_sizes && segment < self.sized_segment_count {
            return Ok(());
        }
        self.sized_segment_count = segment;
        if segment == 0 {
            self.pool.clear_reservations();
        }
        let schedule = self.host.schedule();
        let mut scratch_bytes = 0;
        let mut reserve = |buffer: BufferId| self.pool.reserve(&self.gpu, buffer, schedule.buffer_bytes(buffer) as u64);
        (0..self.plan.inputs.len()).try_for_each(&mut reserve)?;
        self.uniform_words.clear();
        let mut uniform_offset = None;
        for index in self.plan.segments[segment].clone() {
            let Some(dispatch) = &mut self.dispatches[index] else { continue };
            let step = &self.plan.steps[index];
            let reserved = step.reads().chain(&step.outputs).try_for_each(|view| reserve(view.buffer));
            reserved.map_err(|error| error.with_context(step.origins.join(", ")))?;
            uniform_offset.get_or_insert(dispatch.uniform_range().start);
            let is_output_empty = schedule.call(index).outputs[0].is_empty();
            let evaluate = |size: &_| schedule.evaluate(size);
            dispatch.select_variant(&evaluate);
            let tiling_index = self.tuner.get_tiling(dispatch.problem_key());
            if tiling_index > 0 {
                _ = add_step_tilings(dispatch, &self.gpu, &self.plan, &self.weights, step);
            }
            let step_scratch_bytes =
                dispatch.append_uniforms(tiling_index, &evaluate, is_output_empty, &mut self.uniform_words);
            scratch_bytes = scratch_bytes.max(step_scratch_bytes);
        }
        self.pool.reserve(&self.gpu, SCRATCH_BUFFER, scratch_bytes)?;
        self.gpu.write_buffer(&self.uniforms, uniform_offset.unwrap_or(0), bytemuck::cast_slice(&self.uniform_words));
        self.sized_segment_count = segment + 1;
        Ok(())
    }

    fn record_step(&mut self, index: usize) -> Result<()> {
        self.host.reserve_state(index)?;
        let GpuExecutor { gpu, plan, host, pool, weights, uniforms, .. } = self;
        let step = &plan.steps[index];
        kernels::validate_call(&step.kernel, host.schedule().call(index), |buffer| host.bytes(buffer))
            .map_err(|error| error.with_context(step.origins.join(", ")))?;
        let output = step.outputs[0].buffer;
        if plan.buffers[output].live_range.start == index {
            pool.acquire(gpu, output);
        }
        let dispatch = self.dispatches[index].as_mut().expect("the step is on the GPU");
        if dispatch.uses_scratch() {
            pool.acquire(gpu, SCRATCH_BUFFER);
        }
        let resources = DispatchResources { gpu, uniforms, pool, weights };
        let key = dispatch.problem_key().filter(|_| !matches!(self.mode, RunMode::Profile | RunMode::Verify));
        let trial = key.and_then(|key| self.tuner.selector.propose_trial(key)).filter(|trial| {
            // Every pipeline is polled, so that they compile in parallel.
            trial.tiling_count == 1
                || add_step_tilings(dispatch, gpu, plan, weights, step)
                    .fold(true, |are_ready, pipeline| gpu.poll_pipeline(pipeline) & are_ready)
        });
        let Some(trial) = trial else { return dispatch.record(&mut self.recorder, &resources) };
        let schedule = host.schedule();
        let output = (pool.get(output), schedule.call(index).outputs[0].byte_range());
        self.tuner.submit_trial(trial, &mut self.recorder, output, &mut |recorder, tiling_index| {
            let mut uniform_words = Vec::new();
            dispatch.append_uniforms(tiling_index, &|size| schedule.evaluate(size), false, &mut uniform_words);
            gpu.write_buffer(uniforms, dispatch.uniform_range().start, bytemuck::cast_slice(&uniform_words));
            (0..trial.repeat_count).try_for_each(|_| dispatch.record(recorder, &resources))
        })
    }

    /// Submits the recorded commands, and returns where each of `reads` will be in the readback buffer.
    fn submit(&mut self, reads: impl Iterator<Item = (BufferId, Range<usize>)>) -> Result<Vec<Range<usize>>> {
        let reads: Vec<_> = reads.map(|(buffer, range)| (self.pool.get(buffer), range)).collect();
        let ranges = self.recorder.submit(&reads)?;
        self.pool.release_retired_buffers();
        Ok(ranges)
    }

    /// Submits the recorded commands, and reads the whole of each of `buffers` back.
    fn submit_with_readback(&mut self, buffers: Vec<BufferId>) -> Result<()> {
        let reads: Vec<_> =
            buffers.iter().map(|&buffer| (buffer, 0..self.host.schedule().buffer_bytes(buffer))).collect();
        self.readbacks = buffers.into_iter().zip(self.submit(reads.into_iter())?).collect();
        Ok(())
    }

    /// Submits the last commands of a run, and reads back the outputs that its mode requires.
    fn submit_outputs(&mut self) -> Result<()> {
        if matches!(self.mode, RunMode::Queued | RunMode::Chained) {
            let result = &self.host.schedule().outputs()[0];
            let offset = result.byte_range().start as u64;
            self.run_queue.push_result(&self.gpu, &mut self.recorder, self.pool.get(result.buffer), offset);
        }
        let get_read = |output: &Operand| {
            // A copy between GPU buffers must start at a multiple of 4.
            let is_read = self.mode == RunMode::HostOutputs
                || (self.mode == RunMode::DeviceOutputs && !output.byte_range().start.is_multiple_of(4));
            (is_read && self.accesses[output.buffer].is_written && !output.is_empty())
                .then(|| (output.buffer, output.byte_range()))
        };
        let reads: Vec<_> = self.host.schedule().outputs().iter().map(get_read).collect();
        let mut ranges = self.submit(reads.iter().flatten().cloned())?.into_iter();
        self.output_ranges = reads.iter().map(|read| read.as_ref().and_then(|_| ranges.next())).collect();
        Ok(())
    }
}

impl Executor for GpuExecutor {
    fn device(&self) -> Device {
        Device::Gpu
    }

    fn schedule(&self) -> &Schedule {
        self.host.schedule()
    }

    fn get_step_device(&self, step: usize) -> Device {
        if self.dispatches[step].is_some() { Device::Gpu } else { Device::Cpu }
    }

    fn store_weight(&mut self, buffer: BufferId, ranges: Vec<(StoredRange, AlignedBytes)>) -> Result<()> {
        let data = compute_plan_weight(&self.plan, buffer, ranges)?;
        if self.accesses[buffer].is_read {
            self.weights.upload_weight(&self.gpu, &self.plan, buffer, &data)?;
        }
        self.host.load_weight(buffer, data)
    }

    fn upload_weight(&mut self, buffer: BufferId, upload: &dyn Fn(Range<usize>, &dyn Any)) -> Result<bool> {
        let byte_count =
            self.weights.get_direct_upload_length(&self.plan, buffer).filter(|_| !self.host.has_storage_for(buffer));
        let Some(byte_count) = byte_count else { return Ok(false) };
        for (chunk, range) in self.weights.allocate_chunks(&self.gpu, buffer, byte_count) {
            upload(range, chunk);
        }
        self.weights.finish_upload(&self.gpu, &self.plan, buffer).map(|()| true)
    }

    fn finish_loading(&mut self) {
        self.pipelines().for_each(|pipeline| _ = self.gpu.compile_pipeline(pipeline));
    }

    fn force_variant(&mut self, index: usize) -> bool {
        self.sized_segment_count = 0;
        self.tuner = TilingTuner::new(&self.gpu, 0.0);
        self.dispatches.iter_mut().flatten().fold(index == 0, |exists, dispatch| dispatch.force_variant(index) | exists)
    }

    fn start_run(&mut self, setup: &RunSetup<'_, '_>) -> Result<()> {
        self.recorder.begin_run(setup.mode == RunMode::Profile);
        if self.tuner.begin_run() {
            self.sized_segment_count = 0;
        }
        self.mode = setup.mode;
        self.next_action = 0;
        self.readbacks.clear();
        self.pool.activate_session(setup.session);
        let has_new_sizes = self.host.bind_inputs(setup)?;
        self.size_segment(0, has_new_sizes)?;
        (0..self.plan.inputs.len()).for_each(|input| self.pool.acquire(&self.gpu, input));
        match setup.mode {
            RunMode::Chained => self.run_queue.copy_latest_result(&mut self.recorder, self.pool.get(0)),
            _ => self.run_queue.clear(),
        }
        Ok(())
    }

    fn get_input_target(&mut self, index: usize) -> InputTarget<'_> {
        InputTarget {
            host: self.host.has_storage_for(index).then(|| self.host.bytes_mut(index)),
            device: self.pool.contains(index).then(|| self.pool.get(index) as &dyn Any),
        }
    }

    fn write_input(&mut self, index: usize, bytes: &[u8]) {
        if self.pool.contains(index) {
            self.gpu.write_buffer(self.pool.get(index), 0, bytes);
        }
        if self.host.has_storage_for(index) {
            self.host.write_input(index, bytes);
        }
    }

    fn resume(&mut self, should_yield: &mut dyn FnMut() -> bool) -> Result<Progress> {
        let suspends_after_steps = matches!(self.mode, RunMode::Profile | RunMode::Verify);
        self.recorder.discard_readback();
        self.readbacks.clear();
        while let Some(action) = self.actions.get(self.next_action) {
            self.next_action += 1;
            match *action {
                Action::BindSegment(segment) => {
                    let has_new_sizes = self.host.bind_segment(segment)?;
                    self.size_segment(segment, has_new_sizes)?;
                }
                Action::Upload(buffer) => {
                    self.pool.acquire(&self.gpu, buffer);
                    self.gpu.write_buffer(self.pool.get(buffer), 0, self.host.bytes(buffer));
                }
                Action::Readback(ref buffers) => {
                    return self.submit_with_readback(buffers.clone()).map(|()| Progress::Readback);
                }
                Action::RunOnHost(step) => {
                    if !self.host.execute_step(step, should_yield)? {
                        self.next_action -= 1;
                        return Ok(Progress::Yield);
                    }
                    if suspends_after_steps {
                        return Ok(Progress::Step(step));
                    }
                }
                Action::Dispatch(step) => {
                    self.record_step(step)?;
                    if suspends_after_steps {
                        let result = (self.mode == RunMode::Verify).then(|| self.plan.steps[step].outputs[0].buffer);
                        return self.submit_with_readback(result.into_iter().collect()).map(|()| Progress::Step(step));
                    }
                }
            }
        }
        self.submit_outputs().map(|()| Progress::Finished)
    }

    fn get_readback(&self) -> Option<(&dyn Any, usize)> {
        self.recorder.readback().map(|(buffer, length)| (buffer as &dyn Any, length as usize))
    }

    fn can_queue_runs(&self) -> bool {
        let needs_readback = self.actions.iter().any(|action| matches!(action, Action::Readback(_)));
        let is_result_on_gpu = self.accesses[self.plan.outputs[0].1.buffer].is_written;
        is_result_on_gpu && !needs_readback && self.pool.contains(0) && !self.host.has_storage_for(0)
    }

    fn get_queued_readback(&self, index: usize) -> Option<(&dyn Any, usize)> {
        self.run_queue.get_readback_buffer(index).map(|buffer| (buffer as &dyn Any, RESULT_BYTES))
    }

    fn pop_queued_run(&mut self) {
        self.run_queue.pop_oldest();
    }

    fn apply_readback(&mut self, read: &dyn Fn(Range<usize>, &mut [u8])) {
        for (buffer, range) in &self.readbacks {
            if !range.is_empty() && self.host.has_storage_for(*buffer) {
                read(range.clone(), self.host.bytes_mut(*buffer));
            }
        }
    }

    fn locate_output(&self, index: usize) -> Location<'_> {
        let operand = &self.schedule().outputs()[index];
        match self.output_ranges[index].clone() {
            _ if operand.is_empty() => Location::Host(&[]),
            Some(range) => Location::Readback(range),
            None if self.accesses[operand.buffer].is_written => {
                Location::Device(self.pool.get(operand.buffer), operand.byte_range())
            }
            None => self.host.locate_output(index),
        }
    }

    fn locate_state(&mut self, session: SessionId, buffer: BufferId, byte_count: usize) -> Location<'_> {
        if !self.accesses[buffer].is_written {
            return self.host.locate_state(session, buffer, byte_count);
        }
        self.pool.activate_session(session);
        Location::Device(self.pool.get(buffer), 0..byte_count)
    }

    fn locate_step_result(&self, step: usize) -> Location<'_> {
        match self.readbacks.first() {
            Some((_, range)) if range.is_empty() => Location::Host(&[]),
            Some((_, range)) => Location::Readback(range.clone()),
            None => self.host.locate_step_result(step),
        }
    }

    fn get_step_seconds(&self, read: &dyn Fn(Range<usize>, &mut [u8])) -> Option<f64> {
        self.recorder.readback().filter(|_| self.recorder.is_timed())?;
        let mut ticks = [0u64; 2];
        read(TIMESTAMP_RANGE, bytemuck::cast_slice_mut(&mut ticks));
        Some(self.gpu.get_elapsed_seconds(ticks))
    }

    fn release_session(&mut self, session: SessionId) {
        self.host.release_session(session);
        self.pool.release_session(session);
    }

    fn get_working_bytes(&self) -> u64 {
        self.host.get_working_bytes() + self.pool.get_temporary_bytes() + self.recorder.get_readback_capacity()
    }

    fn release_working_memory(&mut self) {
        self.host.release_working_memory();
        self.recorder = Recorder::new(&self.gpu);
        self.pool.release_temporaries();
        self.sized_segment_count = 0;
    }
}
