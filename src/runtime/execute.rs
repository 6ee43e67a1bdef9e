//! Drives one executor through a run.

use std::rc::Rc;
use std::sync::Arc;

use super::executor::{Backend, Device, Executor, InputTarget, Location, Progress, RunMode, RunSetup, SessionId};
use super::host::{Host, HostTensor, RangeReader};
use super::weights::WeightLoader;
use crate::Result;
use crate::graph::plan::{Plan, RunParameter};

/// The working memory that an executor may keep between runs whatever their sizes.
const MAX_IDLE_WORKING_BYTES: u64 = 64 << 20;

/// The value of one input in one run.
pub enum Input<'a, T> {
    /// A tensor that the host stores.
    Tensor(&'a T),
    /// A shape and its packed elements.
    Bytes(&'a [usize], &'a [u8]),
    /// The shape of an input whose elements the executor already has: in its state, or from a [`RunMode::Chained`] run.
    Resident(&'a [usize]),
}

impl<'a, T: HostTensor> Input<'a, T> {
    /// The dimensions, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        match *self {
            Input::Tensor(tensor) => tensor.shape(),
            Input::Bytes(shape, _) | Input::Resident(shape) => shape,
        }
    }
}

/// Everything that one run of a plan receives.
pub struct RunInputs<'a, 'input, T> {
    /// The input with a given index, which has the dtype that the plan expects.
    pub get_input: &'a dyn Fn(usize) -> Input<'input, T>,
    /// Whose state buffers the run uses.
    pub session: SessionId,
    /// See [`RunParameter::LastPositionOnly`].
    pub last_position_only: bool,
    /// See [`RunParameter::Position`].
    pub position: usize,
    /// See [`RunParameter::LogitRows`].
    pub logit_rows: usize,
    /// [`RunParameter::SourceSlot`] and [`RunParameter::TargetSlot`].
    pub state_slots: [usize; 2],
}

impl<'a, 'input, T> RunInputs<'a, 'input, T> {
    /// The inputs of a run outside a session.
    pub fn new(get_input: &'a dyn Fn(usize) -> Input<'input, T>) -> Self {
        RunInputs { get_input, session: 0, last_position_only: false, position: 0, logit_rows: 0, state_slots: [0; 2] }
    }
}

/// An executor with its weights loaded.
pub struct LoadedPlan {
    /// The executor.
    pub executor: Box<dyn Executor>,
    /// The locations of the files that hold the weights.
    pub(super) files: Rc<[String]>,
    /// The size of the previous run's largest tensor, if that run left over [`MAX_IDLE_WORKING_BYTES`].
    previous_peak_bytes: usize,
}

/// Frees the large working memory of a run that fails or is dropped.
struct RunGuard<'a> {
    loaded: &'a mut LoadedPlan,
    is_finished: bool,
}

impl Drop for RunGuard<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.loaded.release_large_working_memory();
        }
    }
}

impl LoadedPlan {
    /// Creates an executor for `plan` and loads its weights from `files`.
    pub async fn load<H: Host>(host: &H, backend: &dyn Backend, plan: Arc<Plan>, files: Rc<[String]>) -> Result<Self> {
        let loader = WeightLoader::start(host, &plan, &files, backend.device(), false);
        Self::load_with(host, backend, plan, files, loader).await
    }

    /// [`Self::load`], from a read that has already started.
    pub(super) async fn load_with(
        host: &impl Host,
        backend: &dyn Backend,
        plan: Arc<Plan>,
        files: Rc<[String]>,
        loader: WeightLoader<impl RangeReader>,
    ) -> Result<Self> {
        let mut executor = backend.create_executor(plan);
        loader.load_into(host, &mut *executor).await?;
        Ok(LoadedPlan { executor, files, previous_peak_bytes: 0 })
    }

    /// The plan.
    pub fn plan(&self) -> &Arc<Plan> {
        self.executor.schedule().plan()
    }

    /// Runs the plan, and replaces the contents of `outputs` with its outputs. `get_output_device` returns the device
    /// on which the output with a given index must arrive, or `None` to omit it.
    pub async fn run<H: Host>(
        &mut self,
        host: &H,
        inputs: &RunInputs<'_, '_, H::Tensor>,
        get_output_device: &dyn Fn(usize) -> Option<Device>,
        outputs: &mut Vec<Option<H::Tensor>>,
    ) -> Result<()> {
        let output_count = self.plan().outputs.len();
        let stays_on_device = (0..output_count).any(|index| get_output_device(index) == Some(Device::Gpu));
        let mode = if stays_on_device { RunMode::DeviceOutputs } else { RunMode::HostOutputs };
        let mut guard = RunGuard { loaded: self, is_finished: false };
        guard.loaded.start(host, inputs, mode).await?;
        guard.loaded.resume(host, true).await?;
        outputs.clear();
        let executor = &guard.loaded.executor;
        for (index, operand) in executor.schedule().outputs().iter().enumerate() {
            let create_output =
                |device| host.create_tensor(operand.dtype, &operand.shape, executor.locate_output(index), device);
            outputs.push(get_output_device(index).map(create_output).transpose()?);
        }
        guard.loaded.finish(host).await?;
        guard.is_finished = true;
        Ok(())
    }

    /// Runs the plan, and copies each output to its element of `targets`, which must have the output's size.
    pub async fn run_into<H: Host>(
        &mut self,
        host: &H,
        inputs: &RunInputs<'_, '_, H::Tensor>,
        targets: &mut [&mut [u8]],
    ) -> Result<()> {
        let mut guard = RunGuard { loaded: self, is_finished: false };
        guard.loaded.start(host, inputs, RunMode::HostOutputs).await?;
        guard.loaded.resume(host, true).await?;
        for (index, target) in targets.iter_mut().enumerate() {
            match guard.loaded.executor.locate_output(index) {
                Location::Host(bytes) => target.copy_from_slice(bytes),
                Location::Readback(range) => host.read_mapped(range, target),
                Location::Device(..) => unreachable!("the run reads every output back"),
            }
        }
        guard.loaded.finish(host).await?;
        guard.is_finished = true;
        Ok(())
    }

    /// Submits a run whose `mode` is [`RunMode::Queued`] or [`RunMode::Chained`], without waiting for the device.
    pub async fn queue_run<H: Host>(
        &mut self,
        host: &H,
        inputs: &RunInputs<'_, '_, H::Tensor>,
        mode: RunMode,
    ) -> Result<()> {
        self.start(host, inputs, mode).await?;
        let progress = self.executor.resume(&mut || false)?;
        assert_eq!(progress, Progress::Finished, "a queued run needs no readback");
        let readbacks = (0..).map_while(|index| self.executor.get_queued_readback(index));
        readbacks.last().inspect(|&readback| host.start_mapping(readback));
        Ok(())
    }

    /// Waits for the oldest queued run, and returns its result.
    pub async fn read_queued_result(&mut self, host: &impl Host) -> Result<u32> {
        let mut guard = RunGuard { loaded: self, is_finished: false };
        let mut bytes = [0; size_of::<u32>()];
        host.synchronize(guard.loaded.executor.get_queued_readback(0)).await?;
        host.read_mapped(0..bytes.len(), &mut bytes);
        guard.loaded.finish(host).await?;
        guard.loaded.executor.pop_queued_run();
        guard.is_finished = true;
        Ok(u32::from_le_bytes(bytes))
    }

    /// Starts a run and writes its inputs.
    pub(super) async fn start<H: Host>(
        &mut self,
        host: &H,
        inputs: &RunInputs<'_, '_, H::Tensor>,
        mode: RunMode,
    ) -> Result<()> {
        let get_input = inputs.get_input;
        let get_parameter = |index: usize| match RunParameter::from_index(index) {
            RunParameter::InSession => i64::from(inputs.session != 0),
            RunParameter::LastPositionOnly => i64::from(inputs.last_position_only),
            RunParameter::Position => inputs.position as i64,
            RunParameter::LogitRows => inputs.logit_rows as i64,
            RunParameter::SourceSlot => inputs.state_slots[0] as i64,
            RunParameter::TargetSlot => inputs.state_slots[1] as i64,
            RunParameter::Resident(input) => i64::from(matches!(get_input(input), Input::Resident(_))),
        };
        let get_shape = |index: usize| get_input(index).shape();
        self.executor.start_run(&RunSetup {
            get_shape: &get_shape,
            get_parameter: &get_parameter,
            session: inputs.session,
            mode,
        })?;
        for index in 0..self.plan().inputs.len() {
            match get_input(index) {
                Input::Resident(_) => {}
                Input::Bytes(_, bytes) => self.executor.write_input(index, bytes),
                Input::Tensor(tensor) => {
                    let InputTarget { host: host_target, device: device_target } =
                        self.executor.get_input_target(index);
                    if let Some(buffer) = device_target {
                        host.upload_tensor(tensor, buffer);
                    }
                    if let Some(target) = host_target {
                        host.read_tensor(tensor, target).await?;
                    }
                }
            }
        }
        host.flush().await
    }

    /// Continues a run, and returns the index of the step after which it suspended, or `None` at its end. The readback
    /// buffer is then mapped.
    pub(super) async fn resume(&mut self, host: &impl Host, may_yield: bool) -> Result<Option<usize>> {
        let uses_gpu = self.executor.device() == Device::Gpu;
        loop {
            if uses_gpu {
                host.unmap();
            }
            let progress = self.executor.resume(&mut || may_yield && host.should_yield())?;
            let is_host_step =
                matches!(progress, Progress::Step(step) if self.executor.get_step_device(step) == Device::Cpu);
            if uses_gpu && !is_host_step {
                host.synchronize(self.executor.get_readback()).await?;
                self.executor.apply_readback(&|range, target| host.read_mapped(range, target));
            }
            match progress {
                Progress::Readback => {}
                Progress::Yield => host.yield_now().await,
                Progress::Step(step) => return Ok(Some(step)),
                Progress::Finished => return Ok(None),
            }
        }
    }

    /// Ends a run whose results have been copied.
    ///
    /// Large working memory is kept only while consecutive runs need about as much, as a batch job does. So one long
    /// prompt does not hold its memory for the rest of a conversation.
    pub(super) async fn finish(&mut self, host: &impl Host) -> Result<()> {
        host.flush().await?;
        if self.executor.device() == Device::Gpu {
            host.unmap();
        }
        let is_large = self.executor.get_working_bytes() > MAX_IDLE_WORKING_BYTES;
        let peak_bytes = if is_large { self.executor.schedule().get_largest_temporary_bytes() } else { 0 };
        let previous_peak_bytes = std::mem::replace(&mut self.previous_peak_bytes, peak_bytes);
        if is_large && peak_bytes.max(previous_peak_bytes) / 2 >= peak_bytes.min(previous_peak_bytes) {
            self.executor.release_working_memory();
        }
        Ok(())
    }

    /// Frees the state of `session`, and working memory that grew for it.
    pub(super) fn release_session(&mut self, session: SessionId) {
        self.executor.release_session(session);
        self.release_large_working_memory();
    }

    fn release_large_working_memory(&mut self) {
        if self.executor.get_working_bytes() > MAX_IDLE_WORKING_BYTES {
            self.executor.release_working_memory();
        }
    }
}
