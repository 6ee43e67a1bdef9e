//! Runs plans on the CPU. The kernels are tuned for 128-bit wasm SIMD, and also build natively.
//!
//! A kernel splits its work into short tasks. Tasks are the unit of multithreading. They also let a JavaScript engine,
//! which replaces baseline code only between calls, optimize a kernel during its first run.

mod attention;
mod backend;
mod buffers;
mod codegen;
mod constants;
mod context;
mod copy;
mod decoder;
mod dispatch;
mod elementwise;
mod epilogue;
mod executor;
mod gather_scatter;
mod interpreter;
mod loop_executor;
mod matmul;
mod memory;
mod normalize;
mod number;
mod recurrent;
mod reduce;
mod scratch;
mod shared_slice;
mod shared_weight;
mod strides;
mod tasks;
mod top_k;
mod vector_ops;
mod window;
mod workspace;

use crate::tensor::math;
pub use backend::CpuBackend;
pub use constants::{compute_plan_weight, compute_weight, evaluate_constant};
pub use executor::CpuExecutor;
pub use tasks::ThreadPool;

#[cfg(test)]
pub(crate) mod tests;
