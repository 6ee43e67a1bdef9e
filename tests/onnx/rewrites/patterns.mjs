// For each rewrite, a function that adds a random instance of its pattern to a `RandomGraph`, or a near miss that
// violates one precondition. It returns `{ result, shape }`.

/** Returns one of `nearMisses` for a third of the graphs, and otherwise undefined. */
const pickNearMiss = (graph, nearMisses) => (graph.nextBoolean(1 / 3) ? graph.pickOne(nearMisses) : undefined);

const hasStep = (steps, kind) => steps.some((step) => step.kind === kind);

/** Whether any step runs a node of type `opType`. */
const runsOperator = (steps, opType) => steps.some(({ nodes }) => nodes.some((name) => name.startsWith(`${opType}_`)));

function addAttention(graph) {
  const nearMiss = pickNearMiss(graph, ["softmax axis", "fill value", "NaN operand", "vector scale", "extreme scale"]);
  const batchSize = graph.nextInteger(1, 2);
  const kvHeadCount = graph.nextInteger(1, 2);
  const repeatCount = graph.nextInteger(1, 2);
  const headCount = kvHeadCount * repeatCount;
  const queryCount = graph.pickOne([1, 3, 6, 35]);
  const keyCount = graph.pickOne([1, 5, 18, 40]);
  const headSize = graph.pickOne([3, 8]);
  const addKvInput = (createInput) => {
    const grouped = createInput([batchSize, kvHeadCount, 1, keyCount, headSize]);
    const expandedShape = graph.addIntegers([batchSize, kvHeadCount, repeatCount, keyCount, headSize]);
    const expanded = graph.addNode("Expand", [grouped, expandedShape]);
    return graph.addNode("Reshape", [expanded, graph.addIntegers([batchSize, headCount, keyCount, headSize])]);
  };
  // With an extreme scale, the matmul of the unscaled queries and keys overflows.
  const magnitude = nearMiss === "extreme scale" ? 1e25 : 1;
  const addScaledInput = (shape) => {
    if (magnitude === 1) return graph.addFloatInput(shape);
    const values = graph.createFloats(shape).map((value) => value * magnitude);
    return graph.addInput(shape, values);
  };
  const addOptionalScale = (x) => (magnitude !== 1 || graph.nextBoolean() ? graph.addScale(x, 0.7 / magnitude) : x);
  const query = addOptionalScale(addScaledInput([graph.pickOne([1, batchSize]), headCount, queryCount, headSize]));
  const key = addOptionalScale(graph.addNode("Transpose", [addKvInput(addScaledInput)], { perm: [0, 1, 3, 2] }));
  let scores = graph.addNode("MatMul", [query, key]);
  if (nearMiss === "vector scale") scores = graph.addCommutative("Mul", scores, graph.addConstant([keyCount]));
  else if (graph.nextBoolean()) scores = graph.addScale(scores, graph.pickOne([0.35, -0.5]));
  if (graph.nextBoolean(0.7)) {
    const maskShape = graph.pickBroadcastShape([batchSize, headCount, queryCount, keyCount]);
    // The first row is fully masked, as for a left-padded query.
    const isMasked = (value, index) => index < (maskShape.at(-1) ?? 1) || value < -0.3;
    const mask = graph.createFloats(maskShape).map((value, index) => (isMasked(value, index) ? -Infinity : value));
    scores = graph.addCommutative("Add", scores, graph.addInput(maskShape, mask));
  }
  let probabilities = graph.addNode("Softmax", [scores], { axis: nearMiss === "softmax axis" ? 2 : -1 });
  if (nearMiss === "fill value" || nearMiss === "NaN operand" || graph.nextBoolean()) {
    const isNan = graph.addNode("IsNaN", [nearMiss === "NaN operand" ? scores : probabilities]);
    const fill = graph.addScalar(nearMiss === "fill value" ? 0.25 : 0);
    probabilities = graph.addNode("Where", [isNan, fill, probabilities]);
  }
  const result = graph.addNode("MatMul", [probabilities, addKvInput((shape) => graph.addFloatInput(shape))]);
  return { result, shape: [batchSize, headCount, queryCount, headSize] };
}

function addNormalization(graph) {
  const nearMiss = pickNearMiss(graph, ["mean axis", "variance axis", "exponent", "numerator", "vector epsilon"]);
  const size = graph.pickOne([1, 4, 7, 33]);
  const shape = [2, size, size];
  const addMean = (x, axis) => graph.addNode("ReduceMean", [x, graph.addIntegers([axis])]);
  const input = graph.addFloatInput(shape);
  const isCentered = nearMiss === "mean axis" || graph.nextBoolean();
  const x = isCentered ? graph.addNode("Sub", [input, addMean(input, nearMiss === "mean axis" ? 1 : -1)]) : input;
  const usesPow = nearMiss === "exponent" || graph.nextBoolean();
  const exponent = nearMiss === "exponent" ? 4 : 2;
  const square = usesPow ? graph.addNode("Pow", [x, graph.addScalar(exponent)]) : graph.addNode("Mul", [x, x]);
  const epsilons = Array.from({ length: size }, (_, index) => 0.01 * (index + 1));
  const epsilon = nearMiss === "vector epsilon" ? graph.addConstant([size], epsilons) : graph.addScalar(1e-3);
  const variance = addMean(square, nearMiss === "variance axis" ? 1 : 2);
  const deviation = graph.addNode("Sqrt", [graph.addCommutative("Add", variance, epsilon)]);
  const numerator = nearMiss === "numerator" ? graph.addNode("Neg", [x]) : x;
  const result = graph.nextBoolean()
    ? graph.addNode("Div", [numerator, deviation])
    : graph.addCommutative("Mul", numerator, graph.addNode("Reciprocal", [deviation]));
  return { result, shape };
}

function addGelu(graph) {
  const nearMiss = pickNearMiss(graph, ["erf scale", "offset", "factor", "operand"]);
  const shape = [graph.nextInteger(1, 3), graph.nextInteger(1, 9)];
  const x = graph.addScale(graph.addFloatInput(shape), 8);
  const erf = graph.addNode("Erf", [graph.addScale(x, nearMiss === "erf scale" ? 0.69 : Math.SQRT1_2)]);
  const factors = [
    nearMiss === "operand" ? graph.addFloatInput(shape) : x,
    graph.addCommutative("Add", erf, graph.addScalar(nearMiss === "offset" ? 1.1 : 1)),
    graph.addScalar(nearMiss === "factor" ? 0.45 : 0.5),
  ];
  const [lastFactor] = factors.splice(graph.nextInteger(0, 2), 1);
  return { result: graph.addCommutative("Mul", graph.addCommutative("Mul", ...factors), lastFactor), shape };
}

/** Dequantizes `quants` with random parameters of `parameterShape`. */
function addDequantize(graph, quants, dtype, parameterShape, attributes) {
  const scales = graph.createFloats(parameterShape).map((value) => 0.02 + 0.01 * value);
  const inputs = [quants, graph.addConstant(parameterShape, scales)];
  if (graph.nextBoolean(0.7))
    inputs.push(graph.addConstant(parameterShape, graph.createQuants(parameterShape, dtype), dtype));
  return graph.addNode("DequantizeLinear", inputs, attributes);
}

/** Adds dequantized 8-bit data with one scale, or with one scale per index of `axis` if that is defined. */
function addQuantizedTensor(graph, shape, { isConstant = false, axis } = {}) {
  const dtype = graph.pickOne(["int8", "uint8"]);
  const values = graph.createQuants(shape, dtype);
  const quants = isConstant ? graph.addConstant(shape, values, dtype) : graph.addInput(shape, values, dtype);
  return addDequantize(graph, quants, dtype, axis === undefined ? [] : [shape[axis]], { axis: axis ?? 0 });
}

function addQuantizedMatmul(graph) {
  const nearMiss = pickNearMiss(graph, ["scale per row", "scale per k"]);
  // A square matrix would accept a scale on the wrong axis without a shape error.
  const k = graph.pickOne([5, 17, 64]);
  const columnCount = graph.pickOne([1, 9, k]);
  const outerShape = graph.pickOne([[1], [k], [2, 3]]);
  const lhs = addQuantizedTensor(graph, [...outerShape, k], { axis: nearMiss === "scale per row" ? 0 : undefined });
  const isTransposed = graph.nextBoolean();
  const [kAxis, columnAxis] = isTransposed ? [1, 0] : [0, 1];
  const axis = nearMiss === "scale per k" ? kAxis : graph.pickOne([undefined, columnAxis]);
  const weightShape = isTransposed ? [columnCount, k] : [k, columnCount];
  const weights = addQuantizedTensor(graph, weightShape, { isConstant: graph.nextBoolean(0.8), axis });
  const result = graph.addNode("MatMul", [lhs, isTransposed ? graph.addNode("Transpose", [weights]) : weights]);
  return { result, shape: [...outerShape, columnCount] };
}

function addBlockQuantizedMatmul(graph) {
  const nearMiss = pickNearMiss(graph, ["small block", "partial block", "blocked columns"]);
  const blockSize = graph.pickOne(nearMiss === "small block" ? [1, 7, 24] : [16, 32, 48, 80, 96, 384]);
  const k = blockSize * graph.nextInteger(1, 3) + (nearMiss === "partial block" ? 5 : 0);
  const columnCount = graph.pickOne([1, 5, 12]);
  const isTransposed = graph.nextBoolean(0.3);
  const weightShape = isTransposed ? [columnCount, k] : [k, columnCount];
  const axis = isTransposed === (nearMiss === "blocked columns") ? 0 : 1;
  const dtype = graph.pickOne(["int4", "uint4", "int8", "uint8"]);
  const quants = graph.addConstant(weightShape, graph.createQuants(weightShape, dtype), dtype);
  const parameterShape = weightShape.with(axis, Math.ceil(weightShape[axis] / blockSize));
  const weights = addDequantize(graph, quants, dtype, parameterShape, { axis, block_size: blockSize });
  const outerShape = graph.pickOne([[], [1], [3], [2, 5]]);
  const lhs = graph.addFloatInput([...outerShape, k]);
  const result = graph.addNode("MatMul", [lhs, isTransposed ? graph.addNode("Transpose", [weights]) : weights]);
  return { result, shape: [...outerShape, columnCount] };
}

/** Adds a Conv of a `[1, channels, size, size]` image. */
function addConvolution(graph, image, weights, { size, kernelSize, outputChannels }) {
  const stride = graph.nextInteger(1, 2);
  const pad = graph.nextInteger(0, 1);
  const inputs = [image, weights, ...(graph.nextBoolean() ? [graph.addConstant([outputChannels])] : [])];
  const result = graph.addNode("Conv", inputs, { strides: [stride, stride], pads: [pad, pad, pad, pad] });
  const outputSize = Math.floor((size + 2 * pad - kernelSize) / stride) + 1;
  return { result, shape: [1, outputChannels, outputSize, outputSize] };
}

function addQuantizedConvolution(graph) {
  const nearMiss = pickNearMiss(graph, ["scale per image channel", "scale per weight input channel"]);
  const channelCount = 16;
  const size = graph.nextInteger(3, 5);
  const kernelSize = graph.pickOne([1, 3]);
  const imageAxis = nearMiss === "scale per image channel" ? 1 : undefined;
  const image = addQuantizedTensor(graph, [1, channelCount, size, size], { axis: imageAxis });
  const axis = nearMiss === "scale per weight input channel" ? 1 : graph.pickOne([undefined, 0]);
  const weightShape = [channelCount, channelCount, kernelSize, kernelSize];
  const weights = addQuantizedTensor(graph, weightShape, { isConstant: true, axis });
  return addConvolution(graph, image, weights, { size, kernelSize, outputChannels: channelCount });
}

function addPaddedConvolution(graph) {
  const nearMiss = pickNearMiss(graph, ["fill value", "edge mode", "channel padding", "cropping"]);
  const channelCount = graph.pickOne([3, 16]);
  const size = graph.nextInteger(4, 6);
  const before = nearMiss === "cropping" ? -1 : graph.nextInteger(1, 2);
  const after = graph.nextInteger(0, 2);
  const channelPad = nearMiss === "channel padding" ? 1 : 0;
  const pads = graph.addIntegers([0, channelPad, before, after, 0, 0, after, before]);
  const fill = graph.addConstant([], [nearMiss === "fill value" ? 0.5 : 0]);
  const mode = nearMiss === "edge mode" ? "edge" : "constant";
  const image = graph.addNode("Pad", [graph.addFloatInput([1, channelCount, size, size]), pads, fill], { mode });
  const outputChannels = graph.pickOne([2, 16]);
  const weights = graph.addConstant([outputChannels, channelCount + channelPad, 3, 3]);
  return addConvolution(graph, image, weights, { size: size + before + after, kernelSize: 3, outputChannels });
}

function addMatmul(graph) {
  const shape = [graph.nextInteger(1, 2), graph.pickOne([1, 5, 9]), graph.pickOne([1, 5, 9])];
  const k = graph.nextInteger(1, 9);
  const lhs = graph.addFloatInput(shape.with(2, k));
  return { result: graph.addNode("MatMul", [lhs, graph.addConstant([k, shape[2]])]), shape };
}

/** Appends elementwise nodes and views to `result`, which exercises elementwise fusion and epilogues. */
export function addElementwiseChain(graph, { result, shape }) {
  let values = [result];
  for (let count = graph.nextInteger(0, 6); count > 0; count--) {
    const x = values.at(-1);
    const kind = graph.pickOne(["unary", "power", "input", "constant", "reuse", "replace NaN", "transpose"]);
    const addBinary = (operand) => graph.addCommutative(graph.pickOne(["Add", "Sub", "Mul", "Max", "Min"]), x, operand);
    if (kind === "unary") values.push(graph.addNode(graph.pickOne(["Relu", "Neg", "Abs", "Softsign"]), [x]));
    if (kind === "power") values.push(graph.addNode("Pow", [x, graph.addScalar(graph.pickOne([2, 3]))]));
    if (kind === "input") values.push(addBinary(graph.addFloatInput(graph.pickBroadcastShape(shape))));
    if (kind === "constant") values.push(addBinary(graph.addConstant(graph.pickBroadcastShape(shape))));
    if (kind === "reuse") values.push(addBinary(graph.pickOne(values)));
    if (kind === "replace NaN")
      values.push(graph.addNode("Where", [graph.addNode("IsNaN", [x]), graph.addScalar(2), x]));
    if (kind === "transpose") {
      values = [graph.addNode("Transpose", [x])];
      shape = shape.toReversed();
    }
  }
  return values.at(-1);
}

/** `isRewritten` takes the steps of the optimized plan. A rewrite that `explain()` does not show has none. */
export const PATTERNS = {
  attention: { add: addAttention, isRewritten: (steps) => hasStep(steps, "attention") },
  normalization: { add: addNormalization, isRewritten: (steps) => hasStep(steps, "normalize") },
  GELU: { add: addGelu },
  "QDQ MatMul": { add: addQuantizedMatmul, isRewritten: (steps) => !runsOperator(steps, "DequantizeLinear") },
  "block-quantized MatMul": { add: addBlockQuantizedMatmul },
  "QDQ Conv": { add: addQuantizedConvolution, isRewritten: (steps) => !runsOperator(steps, "DequantizeLinear") },
  "Pad before Conv": { add: addPaddedConvolution, isRewritten: (steps) => !runsOperator(steps, "Pad") },
  "MatMul epilogue": {
    add: addMatmul,
    isRewritten: (steps) => steps.some(({ kind, nodes }) => kind === "matmul" && nodes.length > 1),
  },
};
