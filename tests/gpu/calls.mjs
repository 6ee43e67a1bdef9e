// Intercepts and counts WebGPU calls, for the tests and the benchmarks.

/** Runs `action` while `prototype[method]` is replaced by `replacement(original, ...args)`. */
export async function withPatchedMethod(prototype, method, replacement, action) {
  const original = prototype[method];
  prototype[method] = function (...args) {
    return replacement(original.bind(this), ...args);
  };
  try {
    return await action();
  } finally {
    prototype[method] = original;
  }
}

const COUNTED_METHODS = [
  ["GPUQueue", "submit"],
  ["GPUCommandEncoder", "beginComputePass"],
  ["GPUComputePassEncoder", "dispatchWorkgroups"],
  ["GPUComputePassEncoder", "dispatchWorkgroupsIndirect"],
  ["GPUBuffer", "mapAsync"],
  ["GPUBuffer", "destroy"],
  ["GPUDevice", "createBuffer"],
  ["GPUDevice", "createBindGroup"],
  ["GPUDevice", "createComputePipeline"],
  ["GPUDevice", "createComputePipelineAsync"],
];

/** Returns how often `action` calls each of `COUNTED_METHODS`. Methods that it never calls are omitted. */
export async function countCalls(action) {
  const counts = {};
  const wrapWithCounter = (inner, [className, method]) => {
    const countCall = (original, ...args) => {
      counts[method] = (counts[method] ?? 0) + 1;
      return original(...args);
    };
    return () => withPatchedMethod(globalThis[className].prototype, method, countCall, inner);
  };
  await COUNTED_METHODS.reduce(wrapWithCounter, action)();
  return counts;
}
