// The helpers that the WebGPU tests use inside the page.
import { OnnxModel, Tensor } from "tensorspan";

export * from "tensorspan";
export * from "./calls.mjs";

export async function compileModel(name, device = "webgpu") {
  return (await OnnxModel.open(`/${name}.onnx`)).compile({ device });
}

export function createTokens(length, firstId = 1) {
  const createValues = (modulus) =>
    Array.from({ length }, (_, index) => (index === 0 ? firstId : (7 * index) % modulus));
  const [ids, mask] = [40, 2].map((modulus) => Tensor.from(createValues(modulus), [1, length], { dtype: "int64" }));
  return { ids, mask };
}

export function createImage(height, width) {
  const pixels = Float32Array.from({ length: 3 * height * width }, (_, index) => Math.cos(index * index));
  return Tensor.from(pixels, [1, 3, height, width]);
}

/** Returns the maximum absolute difference between `tensor` and the CPU's output of model `name` for `inputs`. */
export async function measureErrorAgainstCpu(name, inputs, tensor) {
  const graph = await compileModel(name, "cpu");
  const { y } = await graph.run(inputs).finally(() => graph.dispose());
  const values = await tensor.toArray();
  if (`${y.shape}` !== `${tensor.shape}`) return Infinity;
  return y.data.reduce((max, value, index) => Math.max(max, Math.abs(value - values[index])), 0);
}

export const captureFailure = (promise) => promise.then(undefined, ({ status, message }) => ({ status, message }));
