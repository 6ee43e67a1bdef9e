// Runs a custom operator's shader on the device that holds the graph's tensors.
import { createArgumentError, TensorspanError } from "../core/error.js";
import type { DenseDType } from "../tensor/dtype.js";
import { submitCommands, withErrorScopes } from "../tensor/gpu/commands.js";
import { gpuDevice } from "../tensor/gpu/device.js";
import { disposeAll, Tensor } from "../tensor/tensor.js";
import type { FakeTensor } from "./fake-tensor.js";
import type { SymInt } from "./sym-int.js";

/**
 * A compute shader whose entry point is `main`. Group 0 binds the inputs as read-only storage, then the outputs, and
 * then, if any size is bounded, an `array<u32>` that receives those sizes.
 */
export interface WgslKernel {
  /** The WGSL source. */
  code: string;
  /** The number of workgroups to dispatch. The default is one for every 64 elements of the first output. */
  workgroups?: number | readonly [number, number?, number?];
}

/** The default number of elements of the first output per workgroup. */
const WORKGROUP_SIZE = 64;
/** Bounds the cache, because a shader with sizes in its source needs one pipeline per shape. */
const MAX_PIPELINES = 128;

/** An LRU cache per device, least recently used first. */
const pipelinesByDevice = new WeakMap<GPUDevice, Map<string, GPUComputePipeline>>();

async function compilePipeline(
  gpu: GPUDevice,
  code: string,
  inputCount: number,
  outputCount: number,
): Promise<GPUComputePipeline> {
  const createShaderError = (cause: string) =>
    new TensorspanError("InvalidShader", `the shader does not compile: ${cause}`);
  const module = await withErrorScopes(gpu, () => gpu.createShaderModule({ code }), createShaderError);
  // An automatic layout would reject bindings that the shader does not use.
  const entries = Array.from({ length: inputCount + outputCount }, (_, binding) => ({
    binding,
    visibility: GPUShaderStage.COMPUTE,
    buffer: { type: binding < inputCount ? "read-only-storage" : "storage" } as const,
  }));
  const layout = await withErrorScopes(gpu, () =>
    gpu.createPipelineLayout({ bindGroupLayouts: [gpu.createBindGroupLayout({ entries })] }),
  );
  return gpu.createComputePipelineAsync({ layout, compute: { module, entryPoint: "main" } });
}

async function getPipeline(
  gpu: GPUDevice,
  code: string,
  inputCount: number,
  outputCount: number,
): Promise<GPUComputePipeline> {
  const pipelines = pipelinesByDevice.get(gpu) ?? new Map<string, GPUComputePipeline>();
  pipelinesByDevice.set(gpu, pipelines);
  const key = `${inputCount} ${outputCount} ${code}`;
  const pipeline = pipelines.get(key) ?? (await compilePipeline(gpu, code, inputCount, outputCount));
  pipelines.delete(key);
  pipelines.set(key, pipeline);
  if (pipelines.size > MAX_PIPELINES) pipelines.delete(pipelines.keys().next().value as string);
  return pipeline;
}

/** Returns the outputs on the GPU. Each is allocated at its bounds, then sliced to the sizes that the shader writes. */
export async function runWgsl(
  { code, workgroups }: WgslKernel,
  inputs: readonly (Tensor | undefined)[],
  outputs: readonly FakeTensor[],
  boundedSizes: readonly SymInt[],
): Promise<Tensor[]> {
  if (typeof code !== "string") throw createArgumentError("`wgsl` must be WGSL source, or an object with it as `code`");
  const gpu = await gpuDevice();
  const temporaries: Tensor[] = [];
  const createZeros = async (shape: number[], dtype: DenseDType) => {
    temporaries.push(await Tensor.zeros(shape, { dtype, device: "webgpu" }));
    return temporaries.at(-1) as Tensor;
  };
  try {
    const results: Tensor[] = [];
    for (const { shape, dtype } of outputs) {
      const maxShape = shape.map((size) => size.evaluate());
      results.push(await createZeros(maxShape, dtype as DenseDType));
    }
    const sizeBuffers = boundedSizes.length > 0 ? [await createZeros([boundedSizes.length], "uint32")] : [];
    const entries: GPUBindGroupEntry[] = [];
    for (const [binding, tensor] of [...inputs, ...results, ...sizeBuffers].entries()) {
      // WebGPU has no empty binding.
      const { gpuBuffer, byteLength } = tensor?.byteLength ? tensor : await createZeros([4], "uint32");
      entries.push({ binding, resource: { buffer: gpuBuffer, size: Math.ceil(byteLength / 4) * 4 } });
    }
    const pipeline = await getPipeline(gpu, code, inputs.length, results.length + sizeBuffers.length);
    const grid = workgroups ?? Math.ceil((results[0] as Tensor).numel / WORKGROUP_SIZE);
    const [x, y, z] = typeof grid === "number" ? [grid] : grid;
    await withErrorScopes(gpu, () =>
      submitCommands(gpu, (encoder) => {
        const pass = encoder.beginComputePass();
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, gpu.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
        pass.dispatchWorkgroups(x, y, z);
        pass.end();
      }),
    );

    const actualSizes = new Map<SymInt, number>();
    const sizes = (await sizeBuffers[0]?.toArray()) ?? [];
    for (const [index, boundedSize] of boundedSizes.entries()) {
      const size = Number(sizes[index]);
      const bound = boundedSize.evaluateWith({}, actualSizes);
      if (size > bound) throw createArgumentError(`the shader wrote the size ${size}; expected at most ${bound}`);
      actualSizes.set(boundedSize, size);
    }
    const trim = (tensor: Tensor, { shape }: FakeTensor) =>
      tensor.slice(...shape.map((size): [number, number] => [0, size.evaluateWith({}, actualSizes)]));
    return results.map((tensor, index) =>
      (actualSizes.size > 0 ? trim(tensor, outputs[index] as FakeTensor) : tensor).duplicate(),
    );
  } finally {
    disposeAll(temporaries);
  }
}
