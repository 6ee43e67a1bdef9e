// An exported scaled dot-product attention on non-finite scores. It runs both in Node and in a page.

const KEY_COUNT = 16;

/**
 * Runs attention in which the first four queries are: unmasked, fully masked, with one NaN score, and with one infinite
 * score. All values are 1, except for one NaN in their second column. For those queries, returns the output rows and
 * the number of NaNs in each softmax row.
 */
export async function runNanAttention({ OnnxModel, Tensor }, { device, queryCount }) {
  const createTensor = (shape, fill) => Tensor.from(new Float32Array(shape[1] * shape[2]).fill(fill), shape);
  const inputs = {
    query: createTensor([1, queryCount, 2], 1),
    key: createTensor([1, 2, KEY_COUNT], 1),
    value: createTensor([1, KEY_COUNT, 2], 1),
    mask: createTensor([1, queryCount, KEY_COUNT], 0),
  };
  inputs.value.data[11] = NaN;
  inputs.mask.data.fill(-Infinity, KEY_COUNT, 2 * KEY_COUNT);
  inputs.mask.data[2 * KEY_COUNT + 3] = NaN;
  inputs.mask.data[3 * KEY_COUNT + 9] = Infinity;

  const model = await OnnxModel.create();
  for (const [name, { shape }] of Object.entries(inputs)) model.addInput(name, { dtype: "float32", shape });
  model
    .addInitializer("zero", Tensor.from([0], []))
    .addNode({ opType: "MatMul", inputs: ["query", "key"], outputs: ["scores"] })
    .addNode({ opType: "Add", inputs: ["scores", "mask"], outputs: ["masked"] })
    .addNode({ opType: "Softmax", inputs: ["masked"], outputs: ["softmax"] })
    .addNode({ opType: "IsNaN", inputs: ["softmax"], outputs: ["is_nan"] })
    .addNode({ opType: "Where", inputs: ["is_nan", "zero", "softmax"], outputs: ["probabilities"] })
    .addNode({ opType: "MatMul", inputs: ["probabilities", "value"], outputs: ["output"] })
    .addOutput("output")
    .addOutput("softmax");
  const graph = await model.compile({ device });
  try {
    const { output, softmax } = await graph.run(inputs);
    const getRows = ({ data }, width) => [0, 1, 2, 3].map((row) => [...data.subarray(row * width, (row + 1) * width)]);
    return {
      isFused: graph.explain().steps.some(({ kind }) => kind === "attention"),
      nanCounts: getRows(softmax, KEY_COUNT).map((row) => row.filter(Number.isNaN).length),
      outputs: getRows(output, 2),
    };
  } finally {
    graph.dispose();
  }
}
