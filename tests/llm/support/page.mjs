// The helpers that the language model tests use inside the page.
import { loadLanguageModel } from "tensorspan/llm";

export { gpuDevice } from "tensorspan";
export * from "tensorspan/llm";
export * from "../../gpu/calls.mjs";

/** Returns `action(model)` for the model at `source`, which is on WebGPU unless `options` select another device. */
export async function withModel(source, options, action) {
  const model = await loadLanguageModel(source, { device: "webgpu", ...options });
  try {
    return await action(model);
  } finally {
    model.dispose();
  }
}

/** Returns the `status` and `message` with which `promise` rejects, or an empty object if it resolves. */
export const captureError = (promise) =>
  promise.then(
    () => ({}),
    ({ status, message }) => ({ status, message }),
  );

/** Returns the `device` and `fallbackReason` of the model at `url`, and its logits' `relativeError` against the CPU's. */
export async function compareWithCpu(url, tokenIds) {
  const computeLogits = async (model) => (await model.computeLogits(tokenIds)).data;
  const expected = await withModel(url, { device: "cpu" }, computeLogits);
  return withModel(url, {}, async (model) => {
    const differences = (await computeLogits(model)).map((logit, index) => logit - expected[index]);
    const relativeError = Math.hypot(...differences) / Math.hypot(...expected);
    return { device: model.device, fallbackReason: model.fallbackReason, relativeError };
  });
}
