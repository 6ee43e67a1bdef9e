//! The handle of a backend.

use wasm_bindgen::prelude::*;

use super::threads::create_thread_pool;
use crate::cpu::CpuBackend;
use crate::runtime::Backend;

/// See [`Backend`]. Passing it to a model consumes it.
#[wasm_bindgen]
pub struct BackendHandle(pub(super) Box<dyn Backend>);

/// `thread_count` includes the calling thread.
#[wasm_bindgen(js_name = createCpuBackend)]
pub fn create_cpu_backend(thread_count: usize) -> BackendHandle {
    BackendHandle(Box::new(CpuBackend(create_thread_pool(thread_count))))
}
