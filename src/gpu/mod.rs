//! Executes plans on WebGPU, or natively on Vulkan.
//!
//! A [`GpuExecutor`] assigns each step to the GPU or the host once. GPU steps are recorded as dispatches, and host steps
//! run on the CPU executor while recording continues. Nothing in this module blocks: when the host needs a result, the
//! executor suspends and the runtime has its host map the readback buffer.

mod backend;
mod buffer;
mod device;
mod dispatch;
mod encoding;
mod executor;
mod kernels;
mod limits;
mod matrix_layout;
#[cfg(not(target_arch = "wasm32"))]
mod native;
mod pipeline;
mod placement;
mod pool;
mod recorder;
mod run_queue;
mod shader;
mod tuning;
mod weights;

pub use device::{CallCounts, Gpu};
pub use executor::GpuExecutor;
pub use limits::{Features, Limits};
#[cfg(not(target_arch = "wasm32"))]
pub use native::BlockingRunner;
pub use pipeline::ShaderSource;
pub use shader::TILING_COUNT;
