// The part of the LiteRT.js benchmark that runs in the page. Each model has one input and one output.
import * as litert from "@litertjs/core";
import { OnnxModel, Tensor } from "tensorspan/onnx";
import { getMaxRelativeDifference, loadInputs } from "../onnx/tensors.mjs";
import { measureInterleaved } from "../support/timing.mjs";

async function loadTensorspan(url, name, { data, shape }) {
  const graph = await (await OnnxModel.open(url)).compile({ device: "cpu", threads: 1 });
  const feeds = { [name]: Tensor.from(data, shape) };
  return async () => Object.values(await graph.run(feeds))[0].data;
}

/** The input tensor is created once, so a run of LiteRT.js does not include its copy into wasm memory. */
async function loadLiteRt(url, { data, shape }) {
  await litert.loadLiteRt("/node_modules/@litertjs/core/wasm/");
  const model = await litert.loadAndCompile(url, { accelerator: "wasm" });
  const input = new litert.Tensor(data, shape);
  return async () => {
    const [output] = await model.run(input);
    const values = output.toTypedArray();
    output.delete();
    return values;
  };
}

/** Returns the median warm run time of each engine, and the relative difference of their outputs. */
export async function benchmarkRuns(model) {
  const [[name, input]] = Object.entries(await loadInputs(model));
  const runs = {
    tensorspan: await loadTensorspan(model.url, name, input),
    litert: await loadLiteRt(model.url.replace(/\.onnx$/, ".tflite"), input),
  };
  return {
    times: await measureInterleaved(runs, { warmups: 3, minMs: 2500 }),
    difference: getMaxRelativeDifference({ y: await runs.tensorspan() }, { y: await runs.litert() }),
  };
}
