//! The runtime's [`Host`] in JavaScript. `pkg-template/runtime/host.ts` implements the imports, none of which throws.
//!
//! An import that must wait returns true. The operation then suspends, and JavaScript polls it again once the wait is
//! over; if the wait fails, JavaScript drops the operation and throws its own error. So an address that is passed to an
//! import stays valid for as long as JavaScript may write to it.

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::task::Poll;

use wasm_bindgen::prelude::*;

use crate::Result;
use crate::bindings::{from_js, to_js};
use crate::gpu::GpuExecutor;
use crate::graph::StoredRange;
use crate::onnx::CustomNode;
use crate::runtime::{Device, Executor, Host, HostTensor, Location, RangeReader};
use crate::tensor::DType;

/// The maximum time for which the runtime blocks the event loop before it yields.
const YIELD_INTERVAL_MS: f64 = 30.0;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = performance, js_name = now)]
    fn get_time_ms() -> f64;

    #[wasm_bindgen(typescript_type = "object")]
    pub type HostImports;
    #[wasm_bindgen(method, js_name = readRanges)]
    fn read_ranges(this: &HostImports, files: JsValue, ranges: JsValue, prefetch: bool) -> ReaderImports;
    #[wasm_bindgen(method, js_name = createTensor)]
    fn create_tensor(
        this: &HostImports,
        dtype: usize,
        shape: &[usize],
        source: JsValue,
        start: usize,
        end: usize,
        to_gpu: bool,
    ) -> TensorImports;
    #[wasm_bindgen(method, js_name = transferTensor)]
    fn transfer_tensor(this: &HostImports, tensor: &TensorImports, device: JsValue, copy: bool) -> TensorImports;
    #[wasm_bindgen(method, js_name = viewTensor)]
    fn view_tensor(this: &HostImports, tensor: &TensorImports, order: &[usize], shape: &[usize]) -> TensorImports;
    #[wasm_bindgen(method, js_name = readTensor)]
    fn read_tensor(this: &HostImports, tensor: &TensorImports, address: *mut u8) -> bool;
    #[wasm_bindgen(method, js_name = uploadTensor)]
    fn upload_tensor(this: &HostImports, tensor: &TensorImports, buffer: JsValue);
    #[wasm_bindgen(method)]
    fn flush(this: &HostImports) -> bool;
    #[wasm_bindgen(method)]
    fn precompile(this: &HostImports, shaders: JsValue);
    #[wasm_bindgen(method)]
    fn synchronize(this: &HostImports, readback: JsValue, length: usize) -> bool;
    #[wasm_bindgen(method, js_name = startMapping)]
    fn start_mapping(this: &HostImports, readback: JsValue, length: usize);
    #[wasm_bindgen(method, js_name = readMapped)]
    fn read_mapped(this: &HostImports, start: usize, end: usize, address: *mut u8);
    #[wasm_bindgen(method)]
    fn unmap(this: &HostImports);
    #[wasm_bindgen(method, js_name = waitUntilIdle)]
    fn wait_until_idle(this: &HostImports) -> bool;
    #[wasm_bindgen(method, js_name = isOperatorOnGpu)]
    fn is_operator_on_gpu(this: &HostImports, node: JsValue) -> bool;
    #[wasm_bindgen(method, js_name = callOperator)]
    fn call_operator(this: &HostImports, node: JsValue, arguments: Vec<JsValue>) -> bool;
    #[wasm_bindgen(method, js_name = takeOperatorResults)]
    fn take_operator_results(this: &HostImports) -> Vec<TensorImports>;
    #[wasm_bindgen(method, js_name = yieldNow)]
    fn yield_now(this: &HostImports) -> bool;
    #[wasm_bindgen(method, js_name = setOutput)]
    pub fn set_output(this: &HostImports, index: usize, tensor: &TensorImports);

    pub type ReaderImports;
    #[wasm_bindgen(method, js_name = takeRange)]
    fn take_range(this: &ReaderImports) -> Option<usize>;
    #[wasm_bindgen(method, js_name = copyRange)]
    fn copy_range(this: &ReaderImports, index: usize, address: *mut u8);
    #[wasm_bindgen(method, js_name = uploadRange)]
    fn upload_range(this: &ReaderImports, index: usize, start: usize, end: usize, buffer: JsValue);
    #[wasm_bindgen(method, js_name = releaseRange)]
    fn release_range(this: &ReaderImports, index: usize);
    #[wasm_bindgen(method)]
    fn close(this: &ReaderImports);

    #[wasm_bindgen(typescript_type = "object")]
    pub type TensorImports;
    #[wasm_bindgen(method, js_name = getType)]
    fn get_type(this: &TensorImports) -> JsValue;
    #[wasm_bindgen(method)]
    fn release(this: &TensorImports);
}

/// The name of each dtype, at the index that identifies it in JavaScript.
#[wasm_bindgen(js_name = listDtypes, unchecked_return_type = "DType[]")]
pub fn list_dtypes() -> JsValue {
    to_js(DType::ALL)
}

/// Suspends the operation once if `must_wait`.
async fn suspend_if(mut must_wait: bool) -> Result<()> {
    std::future::poll_fn(|_| if std::mem::take(&mut must_wait) { Poll::Pending } else { Poll::Ready(Ok(())) }).await
}

fn to_gpu_buffer(buffer: &dyn Any) -> JsValue {
    buffer.downcast_ref::<wgpu::Buffer>().and_then(wgpu::Buffer::as_webgpu).cloned().into()
}

fn to_custom_node(operator: &dyn Any) -> JsValue {
    to_js(&operator.downcast_ref::<CustomNode>())
}

pub struct JsTensor {
    pub handle: TensorImports,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl HostTensor for JsTensor {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }
}

impl Drop for JsTensor {
    fn drop(&mut self) {
        self.handle.release();
    }
}

pub struct JsReader<'a> {
    imports: ReaderImports,
    /// The host, if this read runs while the runtime computes.
    prefetching_host: Option<&'a JsHost>,
}

impl RangeReader for JsReader<'_> {
    async fn wait_for_range(&mut self) -> Result<usize> {
        loop {
            match self.imports.take_range() {
                Some(index) => return Ok(index),
                None => suspend_if(true).await?,
            }
        }
    }

    fn copy_range(&self, index: usize, target: &mut [u8]) {
        self.imports.copy_range(index, target.as_mut_ptr());
    }

    fn upload_range(&self, index: usize, bytes: Range<usize>, buffer: &dyn Any) {
        self.imports.upload_range(index, bytes.start, bytes.end, to_gpu_buffer(buffer));
    }

    fn release_range(&mut self, index: usize) {
        self.imports.release_range(index);
    }
}

impl Drop for JsReader<'_> {
    fn drop(&mut self) {
        self.imports.close();
        self.prefetching_host.inspect(|host| host.prefetch_count.update(|count| count - 1));
    }
}

pub struct JsHost {
    pub imports: HostImports,
    /// Whether a page or an abort signal needs the event loop during the current operation.
    is_interactive: Cell<bool>,
    /// The number of reads that need the event loop.
    prefetch_count: Cell<usize>,
    /// When to yield next. It is set by the first check after a yield.
    deadline_ms: Cell<Option<f64>>,
}

impl JsHost {
    pub fn new(imports: HostImports) -> Self {
        JsHost { imports, is_interactive: false.into(), prefetch_count: 0.into(), deadline_ms: None.into() }
    }

    pub fn start_operation(&self, is_interactive: bool) {
        self.is_interactive.set(is_interactive);
        self.deadline_ms.set(None);
        self.should_yield();
    }
}

impl Host for JsHost {
    type Tensor = JsTensor;
    type Reader<'a> = JsReader<'a>;

    fn read_ranges(&self, files: &[String], ranges: &[StoredRange], prefetch: bool) -> JsReader<'_> {
        self.prefetch_count.update(|count| count + usize::from(prefetch));
        let imports = self.imports.read_ranges(to_js(files), to_js(ranges), prefetch);
        JsReader { imports, prefetching_host: prefetch.then_some(self) }
    }

    fn create_tensor(&self, dtype: DType, shape: &[usize], data: Location<'_>, device: Device) -> Result<JsTensor> {
        let (source, range) = match data {
            Location::Host(bytes) => (JsValue::UNDEFINED, bytes.as_ptr() as usize..bytes.as_ptr_range().end as usize),
            Location::Readback(range) => (JsValue::NULL, range),
            Location::Device(buffer, range) => (to_gpu_buffer(buffer), range),
        };
        let handle =
            self.imports.create_tensor(dtype as usize, shape, source, range.start, range.end, device == Device::Gpu);
        Ok(JsTensor { handle, dtype, shape: shape.to_vec() })
    }

    fn transfer_tensor(&self, tensor: &JsTensor, device: Option<Device>, copy: bool) -> JsTensor {
        let handle = self.imports.transfer_tensor(&tensor.handle, to_js(&device), copy);
        JsTensor { handle, dtype: tensor.dtype, shape: tensor.shape.clone() }
    }

    fn view_tensor(&self, tensor: &JsTensor, order: &[usize], shape: &[usize]) -> Result<JsTensor> {
        Ok(JsTensor {
            handle: self.imports.view_tensor(&tensor.handle, order, shape),
            dtype: tensor.dtype,
            shape: shape.to_vec(),
        })
    }

    async fn read_tensor(&self, tensor: &JsTensor, target: &mut [u8]) -> Result<()> {
        crate::ensure!(tensor.count_bytes() == target.len() as u64, Internal, "a tensor does not fit its target");
        suspend_if(self.imports.read_tensor(&tensor.handle, target.as_mut_ptr())).await
    }

    fn upload_tensor(&self, tensor: &JsTensor, buffer: &dyn Any) {
        self.imports.upload_tensor(&tensor.handle, to_gpu_buffer(buffer));
    }

    async fn flush(&self) -> Result<()> {
        suspend_if(self.imports.flush()).await
    }

    fn precompile(&self, executor: &dyn Executor) {
        if let Some(executor) = (executor as &dyn Any).downcast_ref::<GpuExecutor>() {
            self.imports.precompile(to_js(&executor.list_uncompiled_shaders()));
        }
    }

    async fn synchronize(&self, readback: Option<(&dyn Any, usize)>) -> Result<()> {
        let (buffer, length) =
            readback.map_or((JsValue::UNDEFINED, 0), |(buffer, length)| (to_gpu_buffer(buffer), length));
        suspend_if(self.imports.synchronize(buffer, length)).await
    }

    fn start_mapping(&self, (buffer, length): (&dyn Any, usize)) {
        self.imports.start_mapping(to_gpu_buffer(buffer), length);
    }

    fn read_mapped(&self, range: Range<usize>, target: &mut [u8]) {
        assert_eq!(range.len(), target.len());
        self.imports.read_mapped(range.start, range.end, target.as_mut_ptr());
    }

    fn unmap(&self) {
        self.imports.unmap();
    }

    async fn wait_until_idle(&self) -> Result<()> {
        suspend_if(self.imports.wait_until_idle()).await
    }

    fn get_operator_device(&self, operator: &dyn Any) -> Device {
        if self.imports.is_operator_on_gpu(to_custom_node(operator)) { Device::Gpu } else { Device::Cpu }
    }

    async fn call_operator(&self, operator: &dyn Any, arguments: &[Option<&JsTensor>]) -> Result<Vec<JsTensor>> {
        let handles = arguments.iter().map(|tensor| tensor.map(|tensor| JsValue::from(&tensor.handle)).into());
        suspend_if(self.imports.call_operator(to_custom_node(operator), handles.collect())).await?;
        let import_result = |handle: TensorImports| {
            let (dtype, shape) = from_js("a custom operator's result", handle.get_type())?;
            Ok(JsTensor { handle, dtype, shape })
        };
        self.imports.take_operator_results().into_iter().map(import_result).collect()
    }

    fn should_yield(&self) -> bool {
        if !self.is_interactive.get() && self.prefetch_count.get() == 0 {
            return false;
        }
        let now_ms = get_time_ms();
        self.deadline_ms.update(|deadline| deadline.or(Some(now_ms + YIELD_INTERVAL_MS)));
        Some(now_ms) >= self.deadline_ms.get()
    }

    async fn yield_now(&self) {
        _ = suspend_if(self.imports.yield_now()).await;
        self.deadline_ms.set(None);
        self.should_yield();
    }

    fn get_time_ms(&self) -> f64 {
        get_time_ms()
    }
}
