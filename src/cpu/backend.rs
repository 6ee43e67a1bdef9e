//! The CPU's implementation of the runtime's [`Backend`] and [`Executor`].

use std::sync::Arc;

use super::constants::compute_plan_weight;
use super::executor::CpuExecutor;
use super::tasks::ThreadPool;
use crate::Result;
use crate::graph::StoredRange;
use crate::graph::plan::{BufferId, Plan, Schedule};
use crate::runtime::{Backend, Device, Executor, InputTarget, Location, Progress, RunMode, RunSetup, SessionId};
use crate::tensor::AlignedBytes;

/// Creates executors that run their kernels on a thread pool. The default pool is the calling thread alone.
#[derive(Default)]
pub struct CpuBackend(pub ThreadPool);

impl Backend for CpuBackend {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn create_executor(&self, plan: Arc<Plan>) -> Box<dyn Executor> {
        let mut executor = CpuExecutor::new(plan);
        executor.set_thread_pool(self.0);
        Box::new(executor)
    }
}

impl Executor for CpuExecutor {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    fn store_weight(&mut self, buffer: BufferId, ranges: Vec<(StoredRange, AlignedBytes)>) -> Result<()> {
        self.load_weight(buffer, compute_plan_weight(self.plan(), buffer, ranges)?)
    }

    fn start_run(&mut self, setup: &RunSetup<'_, '_>) -> Result<()> {
        self.bind_inputs(setup).map(drop)
    }

    fn get_input_target(&mut self, index: usize) -> InputTarget<'_> {
        InputTarget { host: Some(self.bytes_mut(index)), device: None }
    }

    fn write_input(&mut self, index: usize, bytes: &[u8]) {
        self.bytes_mut(index).copy_from_slice(bytes);
    }

    fn resume(&mut self, should_yield: &mut dyn FnMut() -> bool) -> Result<Progress> {
        let step_count = self.plan().steps.len();
        while self.next_step < step_count {
            if !self.execute_next_step(should_yield)? {
                return Ok(Progress::Yield);
            }
            if matches!(self.mode, RunMode::Profile | RunMode::Verify) {
                return Ok(Progress::Step(self.next_step - 1));
            }
            if self.next_step < step_count && should_yield() {
                return Ok(Progress::Yield);
            }
        }
        Ok(Progress::Finished)
    }

    fn locate_output(&self, index: usize) -> Location<'_> {
        Location::Host(self.output(index).1)
    }

    fn locate_state(&mut self, session: SessionId, buffer: BufferId, byte_count: usize) -> Location<'_> {
        self.memory.states.current = session;
        Location::Host(&self.memory.states.get_mut(buffer)[..byte_count])
    }

    fn locate_step_result(&self, step: usize) -> Location<'_> {
        Location::Host(self.plan().steps[step].outputs.first().map_or(&[], |output| self.bytes(output.buffer)))
    }

    fn get_buffer_mut(&mut self, buffer: BufferId) -> Option<&mut [u8]> {
        Some(self.bytes_mut(buffer))
    }

    fn release_session(&mut self, session: SessionId) {
        self.memory.states.release_session(session);
    }

    fn get_working_bytes(&self) -> u64 {
        let loop_bytes: u64 = self.loops.values().map(|loop_executor| loop_executor.executor.get_working_bytes()).sum();
        self.memory.get_working_bytes() + self.workspace.allocated_bytes() as u64 + loop_bytes
    }

    fn release_working_memory(&mut self) {
        self.memory.release_working_memory();
        self.workspace.release();
        self.loops.values_mut().for_each(|loop_executor| loop_executor.executor.release_working_memory());
    }
}
