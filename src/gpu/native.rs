//! Runs plans on a native GPU, from a thread that may block.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::device::Gpu;
use crate::graph::plan::Plan;
use crate::runtime::{
    BlockingDevice, BlockingHost, Device, Input, LoadedPlan, OwnedTensor, RunInputs, StepReport, block_on,
};
use crate::{Result, ensure, error};

/// How often a wait for the device checks whether its readback buffer is mapped.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

fn downcast_buffer(buffer: &dyn Any) -> &wgpu::Buffer {
    buffer.downcast_ref().expect("a GPU executor's buffers are wgpu's")
}

impl BlockingDevice for Gpu {
    fn upload(&self, buffer: &dyn Any, bytes: &[u8]) {
        self.write_buffer(downcast_buffer(buffer), 0, bytes);
    }

    fn download(&self, readback: Option<(&dyn Any, usize)>) -> Result<Vec<u8>> {
        let create_error = |cause: &dyn std::fmt::Display| error!(DeviceLost, "cannot read from the GPU: {cause}");
        let readback = readback.map(|(buffer, length)| (downcast_buffer(buffer), length as u64));
        let is_mapped = Arc::new(AtomicBool::new(false));
        if let Some((buffer, length)) = readback {
            let is_mapped = is_mapped.clone();
            buffer.map_async(wgpu::MapMode::Read, ..length, move |_| is_mapped.store(true, Ordering::Release));
        }
        // The mapping completes before the device is idle if later runs are queued.
        while !is_mapped.load(Ordering::Acquire) {
            match self.device().poll(wgpu::PollType::Wait { submission_index: None, timeout: Some(POLL_INTERVAL) }) {
                Err(wgpu::PollError::Timeout) => {}
                Err(cause) => return Err(create_error(&cause)),
                Ok(_) => break,
            }
        }
        let Some((buffer, length)) = readback else { return Ok(Vec::new()) };
        let bytes = buffer.get_mapped_range(..length).map_err(|cause| create_error(&cause))?.to_vec();
        buffer.unmap();
        Ok(bytes)
    }
}

/// Runs `action`, and fails if the device reports an error for its commands.
fn with_error_scopes<T>(gpu: &Gpu, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let [memory, validation] = [wgpu::ErrorFilter::OutOfMemory, wgpu::ErrorFilter::Validation]
        .map(|filter| gpu.device().push_error_scope(filter));
    let result = action();
    match [validation, memory].map(|scope| pollster::block_on(scope.pop())) {
        [_, Some(cause)] => Err(error!(OutOfMemory, "the GPU is out of memory: {cause}")),
        [Some(cause), _] => Err(error!(Internal, "the GPU rejected a command: {cause}")),
        [None, None] => result,
    }
}

/// A plan whose constants are inline, loaded on a GPU. Each input is a shape and its packed elements.
pub struct BlockingRunner {
    gpu: Gpu,
    /// A host that serves this GPU.
    pub host: BlockingHost<()>,
    /// The plan.
    pub loaded: LoadedPlan,
}

impl BlockingRunner {
    /// Loads `plan` and compiles its shaders.
    pub fn load(gpu: &Gpu, plan: Arc<Plan>) -> Result<Self> {
        let host = BlockingHost::new((), Some(Box::new(gpu.clone())));
        let loaded = with_error_scopes(gpu, || block_on(LoadedPlan::load(&host, gpu, plan, Rc::default())))?;
        Ok(BlockingRunner { gpu: gpu.clone(), host, loaded })
    }

    /// Runs the plan and returns its outputs.
    pub fn run(&mut self, inputs: &[(&[usize], &[u8])]) -> Result<Vec<OwnedTensor>> {
        let mut outputs = Vec::new();
        self.execute(inputs, |loaded, host, inputs| {
            block_on(loaded.run(host, inputs, &|_| Some(Device::Cpu), &mut outputs))
        })?;
        Ok(outputs.into_iter().flatten().map(Rc::unwrap_or_clone).collect())
    }

    /// See [`LoadedPlan::profile`].
    pub fn profile(&mut self, inputs: &[(&[usize], &[u8])]) -> Result<Vec<StepReport>> {
        self.execute(inputs, |loaded, host, inputs| block_on(loaded.profile(host, inputs)))
    }

    fn execute<T>(
        &mut self,
        inputs: &[(&[usize], &[u8])],
        operation: impl FnOnce(&mut LoadedPlan, &BlockingHost<()>, &RunInputs<'_, '_, Rc<OwnedTensor>>) -> Result<T>,
    ) -> Result<T> {
        let expected = &self.loaded.plan().inputs;
        ensure!(
            inputs.len() == expected.len(),
            InvalidArgument,
            "expected {} inputs, got {}",
            expected.len(),
            inputs.len()
        );
        for ((name, ty), (shape, bytes)) in expected.iter().zip(inputs) {
            let fits = ty.dtype.packed_bytes(shape.iter().product::<usize>() as u64) == Some(bytes.len() as u64);
            ensure!(
                fits,
                InvalidArgument,
                "input {name:?} has {} bytes, which do not fill the shape {shape:?}",
                bytes.len()
            );
        }
        let get_input = |index: usize| Input::Bytes(inputs[index].0, inputs[index].1);
        let result =
            with_error_scopes(&self.gpu, || operation(&mut self.loaded, &self.host, &RunInputs::new(&get_input)));
        result.inspect_err(|_| self.loaded.executor.release_working_memory())
    }
}
