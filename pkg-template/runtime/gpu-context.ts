// Opens the shared GPU device through wgpu in the runtime module, and compiles shaders on it in the background.
import { TensorspanError } from "../core/error.js";
import { gpuDevice, setGraphByteCounter } from "../tensor/gpu/device.js";
import type { GpuContext, ShaderSource } from "../wasm/runtime.js";
import { type Runtime, runtimeModule } from "./module.js";

/** A device, the runtime instance that opened it, and that instance's handle to it. */
export interface Context {
  readonly gpu: GPUDevice;
  readonly runtime: Runtime;
  readonly handle: GpuContext;
}

const SOFTWARE_ADAPTER_PATTERN = /swiftshader|llvmpipe|lavapipe|warp|software/i;

const contextsByDevice = new WeakMap<GPUDevice, Context>();

/** Returns `navigator.gpu`, or throws if wgpu cannot use WebGPU in this host. */
function getWebGpu(): GPU {
  // wgpu looks for `navigator` only in these two kinds of global scope.
  if (globalThis.navigator?.gpu && ("Window" in globalThis || "WorkerGlobalScope" in globalThis)) return navigator.gpu;
  throw new TensorspanError(
    "Unavailable",
    'this host has no WebGPU. It requires a browser that supports it, and https or localhost. Use device "cpu" otherwise.',
  );
}

/** Makes `adapter.requestDevice` omit each required limit that `adapter` does not report or cannot meet. */
function omitUnsupportedLimits(adapter: GPUAdapter): GPUAdapter {
  const requestDevice = adapter.requestDevice.bind(adapter);
  const isSupported = ([name, value]: [string, number | undefined]) =>
    Number(value) <= Reflect.get(adapter.limits, name);
  const value: GPUAdapter["requestDevice"] = (descriptor) => {
    const requiredLimits = Object.fromEntries(Object.entries(descriptor?.requiredLimits ?? {}).filter(isSupported));
    return requestDevice({ ...descriptor, requiredLimits });
  };
  return Object.defineProperty(adapter, "requestDevice", { value, configurable: true, writable: true });
}

/**
 * Runs `openContext` while `webGpu` returns adapters that passed through `omitUnsupportedLimits`.
 *
 * wgpu lists every limit that it knows in `requiredLimits`, and a browser rejects a name that it does not know, as
 * Firefox 150 does for `maxStorageBuffersInVertexStage`. wgpu can neither omit a limit, nor expose its adapter, nor
 * import a device, so the request can only be corrected here.
 */
async function withSupportedLimits(webGpu: GPU, openContext: () => Promise<GpuContext>): Promise<GpuContext> {
  const ownDescriptor = Object.getOwnPropertyDescriptor(webGpu, "requestAdapter");
  const requestAdapter = webGpu.requestAdapter.bind(webGpu);
  const value: GPU["requestAdapter"] = async (options) => {
    const adapter = await requestAdapter(options);
    return adapter && omitUnsupportedLimits(adapter);
  };
  Object.defineProperty(webGpu, "requestAdapter", { value, configurable: true, writable: true });
  try {
    return await openContext();
  } finally {
    if (ownDescriptor) Object.defineProperty(webGpu, "requestAdapter", ownDescriptor);
    else Reflect.deleteProperty(webGpu, "requestAdapter");
  }
}

/** The provider that `gpuDevice()` calls. */
export async function openGpuDevice(): Promise<GPUDevice> {
  const webGpu = getWebGpu();
  const runtime = await runtimeModule.load();
  const handle = await withSupportedLimits(webGpu, () => runtime.callAsync((glue) => glue.GpuContext.open()));
  const gpu = runtime.call(() => handle.device());
  runtime.call(() => handle.setBackgroundCompiler(createBackgroundCompiler(gpu)));
  contextsByDevice.set(gpu, { gpu, runtime, handle });
  setGraphByteCounter(gpu, () => (runtime.crashed ? 0 : runtime.call(() => handle.allocatedBytes())));
  gpu.lost.then(() => {
    setGraphByteCounter(gpu, () => 0);
    runtime.free(handle);
  });
  return gpu;
}

function getAdapterName({ vendor, architecture, description }: GPUAdapterInfo): string {
  return [vendor, architecture, description].filter(Boolean).join(" ") || "unnamed";
}

/** A software driver that is installed as the system's GPU need not set `isFallbackAdapter`, so its name counts too. */
export function isSoftwareAdapter(info: GPUAdapterInfo): boolean {
  return info.isFallbackAdapter || SOFTWARE_ADAPTER_PATTERN.test(getAdapterName(info));
}

/** Throws an error that says why, unless WebGPU would run on a hardware GPU. It opens no device. */
export async function requireHardwareAdapter(): Promise<void> {
  const adapter = await getWebGpu().requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new TensorspanError("Unavailable", "no GPU adapter is available");
  if (isSoftwareAdapter(adapter.info)) {
    const name = getAdapterName(adapter.info);
    throw new TensorspanError("Unavailable", `the GPU adapter "${name}" is a software implementation`);
  }
}

/** Returns the context of the current device. The device is reopened if another instance than `runtime` opened it. */
export async function getGpuContext(runtime: Runtime): Promise<Context> {
  const context = contextsByDevice.get(await gpuDevice()) as Context;
  if (context.runtime === runtime) return context;
  // wgpu cannot import a device, so the one that a crashed instance opened must be replaced.
  context.gpu.destroy();
  await context.gpu.lost;
  return contextsByDevice.get(await gpuDevice()) as Context;
}

/**
 * wgpu creates pipelines synchronously, which blocks the GPU process for one shader at a time. While the pipeline from
 * this function is reachable, the browser answers wgpu's identical request from its cache.
 */
function warmPipeline(gpu: GPUDevice, { code, inputCount }: ShaderSource): Promise<GPUComputePipeline> {
  const types: GPUBufferBindingType[] = ["uniform", "storage", ...Array(inputCount).fill("read-only-storage")];
  const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
  return gpu.createComputePipelineAsync({
    layout: gpu.createPipelineLayout({ bindGroupLayouts: [gpu.createBindGroupLayout({ entries })] }),
    compute: { module: gpu.createShaderModule({ code }), entryPoint: "main" },
  });
}

/** Compiles `shaders` in parallel. The caller keeps the result until wgpu has created its pipelines. */
export function warmPipelines(gpu: GPUDevice, shaders: readonly ShaderSource[]): Promise<unknown> {
  // A shader that fails here fails again in wgpu's request, which reports the error.
  return Promise.allSettled(shaders.map((shader) => warmPipeline(gpu, shader)));
}

/**
 * Returns a function that starts compiling a shader on the first call with its `code`, and returns true once it has
 * compiled. It never returns true for a shader that fails to compile.
 */
function createBackgroundCompiler(gpu: GPUDevice): (code: string, inputCount: number) => boolean {
  const pipelinesByCode = new Map<string, GPUComputePipeline | undefined>();
  return (code, inputCount) => {
    if (pipelinesByCode.get(code)) return pipelinesByCode.delete(code);
    if (!pipelinesByCode.has(code)) {
      pipelinesByCode.set(code, undefined);
      warmPipeline(gpu, { code, inputCount }).then(
        (pipeline) => pipelinesByCode.set(code, pipeline),
        () => {},
      );
    }
    return false;
  };
}
