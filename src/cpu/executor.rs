//! Replays the steps of a plan on the CPU.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::buffers::BufferTable;
use super::context::KernelContext;
use super::dispatch::PreparedStep;
use super::epilogue::Epilogue;
use super::loop_executor::{LoopCall, LoopExecutor};
use super::matmul::quantized::{find_matrix_layout, pack_matrix};
use super::memory::Memory;
use super::recurrent::gated_cell;
use super::shared_weight::SharedWeight;
use super::tasks::ThreadPool;
use super::workspace::Workspace;
use crate::graph::Kernel;
use crate::graph::plan::{BufferId, Plan, Schedule};
use crate::runtime::{RunMode, RunSetup};
use crate::tensor::AlignedBytes;
use crate::{Result, ensure};

/// A plan with its weights and working memory. The runtime drives it as a [`crate::runtime::Executor`].
///
/// To drive it directly, load each of [`Plan::weights`] once. For each run, call [`Self::begin`], fill the inputs through
/// [`Self::bytes_mut`], call [`Self::run`], and read [`Self::output`].
pub struct CpuExecutor {
    pub(super) schedule: Schedule,
    pub(super) memory: Memory,
    pub(super) workspace: Workspace,
    /// For each step that runs here, its kernel's packed weights and compiled programs.
    prepared: Vec<Option<PreparedStep>>,
    /// For each buffer, the steps here that read it. The index `plan.steps.len()` denotes the caller.
    consumers: Vec<Vec<usize>>,
    /// The executor of each loop step that has run, by step index.
    pub(super) loops: HashMap<usize, LoopExecutor>,
    pub(super) mode: RunMode,
    /// The index of the step that runs next.
    pub(super) next_step: usize,
    /// Whether the latest step yielded before its end.
    is_suspended: bool,
    /// The time step at which a suspended `GatedCell` step continues.
    next_time_step: usize,
}

impl CpuExecutor {
    /// Creates an executor that runs all of `plan`.
    pub fn new(plan: Arc<Plan>) -> CpuExecutor {
        let ports: Vec<BufferId> =
            (0..plan.inputs.len()).chain(plan.outputs.iter().map(|(_, view)| view.buffer)).collect();
        CpuExecutor::with_steps(plan, |_| true, &ports)
    }

    /// Creates an executor for the steps that `runs_here` accepts, while another runs the others. It stores the
    /// buffers that its steps access, and `retained`.
    pub fn with_steps(plan: Arc<Plan>, runs_here: impl Fn(usize) -> bool, retained: &[BufferId]) -> CpuExecutor {
        let mut is_resident = vec![false; plan.buffers.len()];
        let mut consumers = vec![Vec::new(); plan.buffers.len()];
        for &buffer in retained {
            is_resident[buffer] = true;
            consumers[buffer].push(plan.steps.len());
        }
        let mut prepared = Vec::new();
        for (index, step) in plan.steps.iter().enumerate() {
            prepared.push(runs_here(index).then(|| PreparedStep::new(step)));
            if runs_here(index) {
                step.reads().chain(&step.outputs).for_each(|view| is_resident[view.buffer] = true);
                step.reads().for_each(|view| consumers[view.buffer].push(index));
            }
        }
        consumers.iter_mut().for_each(Vec::dedup);
        CpuExecutor {
            schedule: Schedule::new(plan),
            memory: Memory::new(is_resident),
            workspace: Workspace::default(),
            prepared,
            consumers,
            loops: HashMap::new(),
            mode: RunMode::HostOutputs,
            next_step: 0,
            is_suspended: false,
            next_time_step: 0,
        }
    }

    /// Runs kernels on `pool` from now on.
    pub fn set_thread_pool(&mut self, pool: ThreadPool) {
        self.workspace.set_thread_pool(pool);
    }

    /// The plan.
    pub fn plan(&self) -> &Arc<Plan> {
        self.schedule.plan()
    }

    /// The sizes of the current run.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Whether this executor stores `buffer`.
    pub fn has_storage_for(&self, buffer: BufferId) -> bool {
        self.memory.is_resident[buffer]
    }

    /// Takes a weight from [`super::compute_weight`]. `data` itself is kept only if some consumer reads it unpacked.
    pub fn load_weight(&mut self, buffer: BufferId, mut data: AlignedBytes) -> Result<()> {
        self.pack_encoded_matrix(buffer, &mut data)?;
        let mut is_read_unpacked = false;
        for &index in &self.consumers[buffer] {
            let Some((step, Some(prepared))) = self.schedule.plan().steps.get(index).zip(self.prepared.get_mut(index))
            else {
                is_read_unpacked = true;
                continue;
            };
            for (operand, _) in step.reads().enumerate().filter(|(_, view)| view.buffer == buffer) {
                is_read_unpacked |= !prepared.pack_weight(step, operand, &data)?;
            }
        }
        if is_read_unpacked {
            self.memory.weights[buffer] = Some(SharedWeight::new(data));
        }
        Ok(())
    }

    /// Packs `data` in place if every consumer of `buffer` reads it as the same encoded matrix.
    fn pack_encoded_matrix(&mut self, buffer: BufferId, data: &mut AlignedBytes) -> Result<()> {
        let mut uses = Vec::new();
        for &index in &self.consumers[buffer] {
            let Some(step) = self.schedule.plan().steps.get(index) else { return Ok(()) };
            let operands = step.reads().enumerate().filter(|(_, view)| view.buffer == buffer);
            uses.extend(operands.map(|(operand, _)| (index, operand, find_matrix_layout(step, operand))));
        }
        if let Some(&(_, _, Some(layout))) = uses.first()
            && uses.iter().all(|(_, _, other)| *other == Some(layout))
            && pack_matrix(layout, data)?
        {
            for (index, operand, _) in uses {
                self.prepared[index].as_mut().expect("a consumer runs here").mark_matrix_packed(operand);
            }
        }
        Ok(())
    }

    /// Starts a run outside a session on inputs of these shapes.
    pub fn begin(&mut self, shapes: &[impl AsRef<[usize]>]) -> Result<()> {
        let input_count = self.plan().inputs.len();
        ensure!(shapes.len() == input_count, InvalidArgument, "expected {input_count} inputs, got {}", shapes.len());
        let get_shape = |index: usize| shapes[index].as_ref();
        self.bind_inputs(&RunSetup {
            get_shape: &get_shape,
            get_parameter: &|_| 0,
            session: 0,
            mode: RunMode::HostOutputs,
        })
        .map(drop)
    }

    /// Starts a run and binds its first segment; see [`Self::bind_segment`] for the result.
    pub fn bind_inputs(&mut self, setup: &RunSetup<'_, '_>) -> Result<bool> {
        self.mode = setup.mode;
        self.next_step = 0;
        self.is_suspended = false;
        self.memory.states.current = setup.session;
        self.schedule.begin(setup.get_shape, setup.get_parameter)?;
        self.bind_segment(0)
    }

    /// Evaluates the sizes of `segment`, whose predecessors have run, and allocates its buffers. Returns whether the
    /// sizes may differ from the previous run's.
    pub fn bind_segment(&mut self, segment: usize) -> Result<bool> {
        let is_stale = self.schedule.bind(segment)? || !self.memory.is_placed(segment);
        if is_stale {
            self.memory.place_segment(&self.schedule, segment)?;
        }
        Ok(is_stale)
    }

    /// Runs one step of a bound segment, and returns whether it finished. A loop or a recurrence stops early if `should_yield` returns
    /// true, and the next call continues it.
    pub fn execute_step(&mut self, index: usize, should_yield: &mut dyn FnMut() -> bool) -> Result<bool> {
        let result = self.call_kernel(index, should_yield);
        self.is_suspended = matches!(result, Ok(false));
        result.map_err(|error| error.with_context(self.plan().steps[index].origins.join(", ")))
    }

    /// If `step` writes a state buffer that this executor stores, grows it to the current run's size.
    /// [`Self::execute_step`] does this itself.
    pub fn reserve_state(&mut self, step: usize) -> Result<()> {
        let plan = self.schedule.plan();
        match plan.steps[step].outputs.first().map(|view| view.buffer) {
            Some(buffer) if plan.is_state(buffer) && self.has_storage_for(buffer) => {
                self.memory.reserve_state(&self.schedule, buffer)
            }
            _ => Ok(()),
        }
    }

    /// Runs the next step as [`Self::execute_step`] does, and binds the next segment if that step ends one.
    pub fn execute_next_step(&mut self, should_yield: &mut dyn FnMut() -> bool) -> Result<bool> {
        let step = self.next_step;
        let is_finished = self.execute_step(step, should_yield)?;
        if matches!(self.plan().steps[step].kernel, Kernel::ReadSizes(_)) {
            self.bind_segment(self.plan().segments.partition_point(|segment| segment.start <= step))?;
        }
        self.next_step += usize::from(is_finished);
        Ok(is_finished)
    }

    /// Runs every step.
    pub fn run(&mut self) -> Result<()> {
        self.next_step = 0;
        while self.next_step < self.plan().steps.len() {
            self.execute_next_step(&mut || false)?;
        }
        Ok(())
    }

    /// The contents of a live buffer that is stored here.
    pub fn bytes(&self, buffer: BufferId) -> &[u8] {
        self.memory.get_bytes(&self.schedule, buffer)
    }

    /// The contents of a live input or temporary, or of a reserved state buffer. Input `i` is buffer `i`.
    pub fn bytes_mut(&mut self, buffer: BufferId) -> &mut [u8] {
        self.memory.get_bytes_mut(&self.schedule, buffer)
    }

    /// The shape and the packed elements of an output of the finished run.
    pub fn output(&self, index: usize) -> (&[usize], &[u8]) {
        let operand = &self.schedule.outputs()[index];
        (&operand.shape, &self.bytes(operand.buffer)[operand.byte_range()])
    }

    /// Like [`Self::output`], but returns only the elements, without a copy if they fill the working memory.
    pub(super) fn into_output(mut self, index: usize) -> Result<AlignedBytes> {
        let operand = &self.schedule.outputs()[index];
        if !self.plan().is_weight(operand.buffer) {
            // A copy of the output can reuse their memory.
            self.memory.weights.clear();
        }
        match self.memory.take_arena(&self.schedule, operand.buffer, operand.byte_range()) {
            Some(arena) => Ok(arena),
            None => AlignedBytes::from_slice(self.output(index).1),
        }
    }

    fn call_kernel(&mut self, index: usize, should_yield: &mut dyn FnMut() -> bool) -> Result<bool> {
        self.reserve_state(index)?;
        let CpuExecutor { schedule, memory, workspace, prepared, loops, is_suspended, next_time_step, .. } = self;
        let plan = schedule.plan();
        let step = &plan.steps[index];
        let call = schedule.call(index);
        if let Kernel::ReadSizes(symbols) = &step.kernel {
            let sizes = &memory.get_bytes(schedule, call.inputs[0].buffer)[call.inputs[0].byte_range()];
            let segment = plan.segments.partition_point(|segment| segment.end <= index);
            let first_symbol = symbols.start;
            return schedule.define_symbols(segment, first_symbol, bytemuck::cast_slice(sizes)).map(|()| true);
        }
        let output = &call.outputs[0];
        if schedule.buffer_bytes(output.buffer) == 0
            || (output.is_empty() && !matches!(step.kernel, Kernel::Scatter(_)))
        {
            return Ok(true);
        }
        memory.write_buffer(schedule, output.buffer, |output, inputs| {
            let get_input = |buffer: BufferId| inputs.get_bytes(buffer);
            let buffers = BufferTable(&get_input);
            if let Kernel::GatedCell(options) = step.kernel {
                if !*is_suspended {
                    *next_time_step = 0;
                }
                let Workspace { tasks, staging, .. } = workspace;
                let epilogue = Epilogue::default();
                let context =
                    KernelContext { call, buffers, output, epilogue: epilogue.bind(call, buffers), tasks, staging };
                return gated_cell::run(context, options, next_time_step, should_yield);
            }
            let Kernel::Loop(body) = &step.kernel else {
                let prepared = prepared[index].as_ref().expect("the step runs here");
                return prepared.run(step, call, buffers, output, workspace).map(|()| true);
            };
            let create_executor = |plan| {
                let mut executor = CpuExecutor::new(plan);
                executor.set_thread_pool(workspace.thread_pool());
                Box::new(executor) as _
            };
            let loop_executor = match loops.entry(index) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(LoopExecutor::new(body, call, buffers, create_executor)?),
            };
            loop_executor.run(LoopCall { body, call, buffers, output }, *is_suspended, should_yield)
        })
    }
}
