//! The interface between the runtime and a device.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::graph::StoredRange;
use crate::graph::plan::{BufferId, MAX_TENSOR_BYTES, Plan, Schedule};
use crate::tensor::AlignedBytes;

/// The device that stores a tensor or runs a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub enum Device {
    /// The host processor.
    #[default]
    #[serde(rename = "cpu")]
    Cpu,
    /// The GPU.
    #[serde(rename = "webgpu")]
    Gpu,
}

/// Selects a set of state buffers in an executor. 0 is the set that runs outside a session use.
pub type SessionId = u32;

/// The kind of result that a run produces, which determines where it suspends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    /// Outputs are read back to the host.
    HostOutputs,
    /// Outputs stay on the device where they can be copied from there.
    DeviceOutputs,
    /// The only result is output 0, which has one 32-bit element. The caller may start further runs before it reads the
    /// result. It requires [`Executor::can_queue_runs`].
    Queued,
    /// Like `Queued`, but input 0 is the result of the previous run, which must be queued or chained. A run in any other
    /// mode empties the queue.
    Chained,
    /// Suspends after each step, which is timed.
    Profile,
    /// Suspends after each step, whose result is read back.
    Verify,
}

/// Why [`Executor::resume`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A step on the host needs results from the device.
    Readback,
    /// The step with this index has run, in a mode that suspends after each step.
    Step(usize),
    /// `should_yield` returned true.
    Yield,
    /// The outputs are ready.
    Finished,
}

/// The location of a result's bytes.
pub enum Location<'a> {
    /// In host memory.
    Host(&'a [u8]),
    /// In this range of the mapped readback buffer.
    Readback(Range<usize>),
    /// In this range of a device buffer, which the next run may overwrite.
    Device(&'a dyn Any, Range<usize>),
}

/// The write targets of an input. An input that both the host and the device read has both targets.
pub struct InputTarget<'a> {
    /// The input's bytes in host memory.
    pub host: Option<&'a mut [u8]>,
    /// The device buffer that holds the input at offset 0.
    pub device: Option<&'a dyn Any>,
}

/// The parameters of one run. Functions stand in for slices, so that a caller allocates nothing.
pub struct RunSetup<'a, 'shape> {
    /// The shape of the input with a given index.
    pub get_shape: &'a dyn Fn(usize) -> &'shape [usize],
    /// The value of the [`crate::graph::SymbolSource::RunParameter`] symbol with a given index.
    pub get_parameter: &'a dyn Fn(usize) -> i64,
    /// Whose state buffers the run uses.
    pub session: SessionId,
    /// The kind of result that the run produces.
    pub mode: RunMode,
}

/// Creates the executors of one device.
pub trait Backend {
    /// The device.
    fn device(&self) -> Device;

    /// Creates an executor for `plan`, with no weights loaded.
    fn create_executor(&self, plan: Arc<Plan>) -> Box<dyn Executor>;

    /// The size of the largest buffer that a kernel can address as a whole.
    fn get_max_buffer_bytes(&self) -> u64 {
        MAX_TENSOR_BYTES
    }

    /// The backend to check this one's kernels against, if they pass through a compiler that may be faulty.
    fn create_reference_backend(&self) -> Option<Box<dyn Backend>> {
        None
    }

    /// A backend for the same device whose kernels use no optional feature, if this one's use any.
    fn create_plain_backend(&self) -> Option<Box<dyn Backend>> {
        None
    }
}

/// Replays one [`Plan`] on one device. No method waits for the device.
///
/// Store each of [`Plan::weights`] once and call [`Self::finish_loading`]. For each run, call [`Self::start_run`], fill
/// the inputs, and call [`Self::resume`] until it returns [`Progress::Finished`]. After each call, map
/// [`Self::get_readback`] and pass it to [`Self::apply_readback`]. The provided methods suit a device that shares the
/// host's memory.
pub trait Executor: Any {
    /// The device that holds the weights.
    fn device(&self) -> Device;

    /// The plan, and its sizes in the current run.
    fn schedule(&self) -> &Schedule;

    /// The device that runs `step`.
    fn get_step_device(&self, _step: usize) -> Device {
        self.device()
    }

    /// Computes and stores the weight in `buffer`, from the contents of the file ranges that it depends on.
    fn store_weight(&mut self, buffer: BufferId, ranges: Vec<(StoredRange, AlignedBytes)>) -> Result<()>;

    /// Stores the weight in `buffer` without a copy in host memory, if it is one file range that only the device reads.
    /// `upload` writes a byte range of the weight to a device buffer. Returns false if [`Self::store_weight`] is needed.
    fn upload_weight(&mut self, _buffer: BufferId, _upload: &dyn Fn(Range<usize>, &dyn Any)) -> Result<bool> {
        Ok(false)
    }

    /// Compiles everything that a run on inputs of any shape could need.
    fn finish_loading(&mut self) {}

    /// Makes each step of later runs use the kernel variant with this index, or its last, whatever the sizes. Returns
    /// whether any step has a variant with this index.
    fn force_variant(&mut self, index: usize) -> bool {
        index == 0
    }

    /// Starts a run, abandoning any unfinished one.
    fn start_run(&mut self, setup: &RunSetup<'_, '_>) -> Result<()>;

    /// Returns the write targets of the input with this index.
    fn get_input_target(&mut self, index: usize) -> InputTarget<'_>;

    /// Writes the packed elements of the input with this index.
    fn write_input(&mut self, index: usize, bytes: &[u8]);

    /// Continues the run until it must suspend. `should_yield` is polled between steps on the host.
    fn resume(&mut self, should_yield: &mut dyn FnMut() -> bool) -> Result<Progress>;

    /// The device buffer to map after [`Self::resume`] and its filled length, unless nothing was read back.
    fn get_readback(&self) -> Option<(&dyn Any, usize)> {
        None
    }

    /// Whether a run needs no result from the device, and only the device reads input 0; see [`RunMode::Queued`].
    fn can_queue_runs(&self) -> bool {
        false
    }

    /// The device buffer that receives the result of the queued run with this index, oldest first, and its length.
    fn get_queued_readback(&self, _index: usize) -> Option<(&dyn Any, usize)> {
        None
    }

    /// Removes the oldest queued run, after its buffer has been read and unmapped.
    fn pop_queued_run(&mut self) {}

    /// Takes what later host steps need from the mapped readback buffer, of which `read` copies a range.
    fn apply_readback(&mut self, _read: &dyn Fn(Range<usize>, &mut [u8])) {}

    /// The packed elements of an output of the finished run. Its shape is in [`Schedule::outputs`].
    fn locate_output(&self, index: usize) -> Location<'_>;

    /// The first `byte_count` bytes of a state buffer that a run of `session` wrote.
    fn locate_state(&mut self, session: SessionId, buffer: BufferId, byte_count: usize) -> Location<'_>;

    /// In [`RunMode::Verify`], the whole buffer that `step` has just written.
    fn locate_step_result(&self, step: usize) -> Location<'_>;

    /// The contents of a live buffer, if the host can overwrite them between steps.
    fn get_buffer_mut(&mut self, _buffer: BufferId) -> Option<&mut [u8]> {
        None
    }

    /// In [`RunMode::Profile`], the device's own time for the latest step, if it has timestamps.
    fn get_step_seconds(&self, _read: &dyn Fn(Range<usize>, &mut [u8])) -> Option<f64> {
        None
    }

    /// Frees the state buffers of `session`.
    fn release_session(&mut self, session: SessionId);

    /// The bytes that [`Self::release_working_memory`] would free.
    fn get_working_bytes(&self) -> u64;

    /// Frees everything but the weights and the sessions' state. The next run allocates what it needs.
    fn release_working_memory(&mut self);
}
