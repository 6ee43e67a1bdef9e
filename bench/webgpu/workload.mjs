// Describes the work of one benchmark run, independently of the engine.
import { OnnxModel, Tensor } from "tensorspan/onnx";
import { loadInputs, mapValues } from "../onnx/tensors.mjs";

/**
 * Returns whether the first axis of every input of `job` is dynamic, and the number of multiplications and additions in
 * its matmuls, convolutions and attention. A profiled run on the CPU counts them.
 */
export async function describeWorkload(job) {
  const model = await OnnxModel.open(job.url);
  const graph = await model.compile({ device: "cpu" });
  try {
    const feeds = mapValues(await loadInputs(job), ({ data, shape, dtype }) => Tensor.from(data, shape, { dtype }));
    const { steps } = await graph.profile(feeds);
    return {
      hasBatchAxis: model.inputs.every(({ shape }) => typeof shape?.[0] === "string"),
      operationCount: steps.reduce((total, { operations = 0 }) => total + operations, 0),
    };
  } finally {
    graph.dispose();
  }
}
