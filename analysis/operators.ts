// Applies single ONNX operators to tensors, so that loops over their elements run in the runtime's kernels.
import { type DenseDType, OnnxModel, type OnnxNodeSpec, type Tensor } from "tensorspan";

/** Runs `opType` on the CPU, and returns its first `outputCount` outputs. */
export async function runOperator(
  opType: string,
  inputs: readonly Tensor[],
  { attributes, outputCount = 1 }: Pick<OnnxNodeSpec, "attributes"> & { outputCount?: number } = {},
): Promise<[Tensor, ...Tensor[]]> {
  const model = await OnnxModel.create();
  const feeds = Object.fromEntries(inputs.map((tensor, index) => [`input${index}`, tensor]));
  const outputs = Array.from({ length: outputCount }, (_, index) => `output${index}`);
  for (const [name, { dtype, shape }] of Object.entries(feeds))
    model.addInput(name, { dtype: dtype as DenseDType, shape });
  model.addNode({ opType, inputs: Object.keys(feeds), outputs, attributes });
  for (const name of outputs) model.addOutput(name);
  const graph = await model.compile({ device: "cpu", threads: 1 });
  return Object.values(await graph.run(feeds).finally(() => graph.dispose())) as [Tensor, ...Tensor[]];
}
