//! The handle of the GPU device.

use wasm_bindgen::prelude::*;

use super::backend::BackendHandle;
use crate::Result;
use crate::gpu::Gpu;

/// See [`Gpu`].
#[wasm_bindgen]
pub struct GpuContext(Gpu);

#[wasm_bindgen]
impl GpuContext {
    pub async fn open() -> Result<GpuContext> {
        Gpu::open(None).await.map(GpuContext)
    }

    #[wasm_bindgen(unchecked_return_type = "GPUDevice")]
    pub fn device(&self) -> JsValue {
        self.0.device().as_webgpu().cloned().into()
    }

    /// See [`Gpu::set_background_compiler`].
    #[wasm_bindgen(js_name = setBackgroundCompiler)]
    pub fn set_background_compiler(
        &self,
        #[wasm_bindgen(unchecked_param_type = "(code: string, inputCount: number) => boolean")]
        poll_compilation: js_sys::Function,
    ) {
        self.0.set_background_compiler(move |shader| {
            let result = poll_compilation.call2(&JsValue::NULL, &shader.code.into(), &shader.input_count.into());
            result.is_ok_and(|is_compiled| is_compiled.as_bool() == Some(true))
        });
    }

    #[wasm_bindgen(js_name = allocatedBytes)]
    pub fn allocated_bytes(&self) -> f64 {
        self.0.allocated_bytes() as f64
    }

    #[wasm_bindgen(js_name = clearPipelineCache)]
    pub fn clear_pipeline_cache(&self) {
        self.0.clear_pipeline_cache();
    }

    #[wasm_bindgen(js_name = createBackend)]
    pub fn create_backend(&self) -> BackendHandle {
        BackendHandle(Box::new(self.0.clone()))
    }
}
