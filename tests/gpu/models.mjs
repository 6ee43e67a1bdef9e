// Small models with deterministic weights for the WebGPU tests.
import { OnnxWriter } from "../support/onnx-writer.mjs";

export const VOCABULARY_SIZE = 40;
const WIDTH = 16;

function createWeightFactory(graph) {
  let phase = 0;
  return (...shape) => {
    const length = shape.reduce((count, size) => count * size);
    return graph.addWeight(
      shape,
      Float32Array.from({ length }, () => 0.5 * Math.sin(++phase * phase)),
    );
  };
}

/** An embedding and one attention layer, with int64 inputs `ids` and `mask` of any length. */
export function encodeEncoderModel() {
  const graph = new OnnxWriter();
  const weight = createWeightFactory(graph);
  const x = graph.addNode("Gather", [weight(VOCABULARY_SIZE, WIDTH), graph.addInput("ids", "int64", [1, "length"])]);
  const [query, key, value] = [0, 1, 2].map(() => graph.addNode("MatMul", [x, weight(WIDTH, WIDTH)]));
  const scores = graph.addNode("MatMul", [query, graph.addNode("Transpose", [key], { perm: [0, 2, 1] })]);
  const bias = graph.addNode("Cast", [graph.addInput("mask", "int64", [1, "length"])], { to: 1 });
  const attended = graph.addNode("MatMul", [graph.addNode("Softmax", [graph.addNode("Add", [scores, bias])]), value]);
  const sum = graph.addNode("Add", [graph.addNode("MatMul", [attended, weight(WIDTH, WIDTH)]), x]);
  graph.addNode("LayerNormalization", [sum, weight(WIDTH), weight(WIDTH)]);
  graph.addOutput("y", "float32", [1, "length", WIDTH]);
  return graph.encode();
}

/** A convolution, a depthwise convolution and a max pool, with an image input `x` of any size. */
export function encodeConvModel() {
  const graph = new OnnxWriter();
  const weight = createWeightFactory(graph);
  const x = graph.addInput("x", "float32", [1, 3, "height", "width"]);
  const first = graph.addNode("Relu", [
    graph.addNode("Conv", [x, weight(8, 3, 3, 3), weight(8)], { pads: [1, 1, 1, 1] }),
  ]);
  const second = graph.addNode("Conv", [first, weight(8, 1, 3, 3)], { group: 8 });
  graph.addNode("MaxPool", [second], { kernel_shape: [2, 2] });
  graph.addOutput("y", "float32", [1, 8, "rows", "columns"]);
  return graph.encode();
}

/** A matmul and a layer normalization with fixed shapes, whose shaders compile quickly. */
export function encodeNormModel() {
  const graph = new OnnxWriter();
  const weight = createWeightFactory(graph);
  const projected = graph.addNode("MatMul", [graph.addInput("x", "float32", [1, 3, 2, 4]), weight(4, 4)]);
  graph.addNode("LayerNormalization", [projected, weight(4), weight(4)]);
  graph.addOutput("y", "float32", [1, 3, 2, 4]);
  return graph.encode();
}

export const FLOAT16_WEIGHT_SIZE = 256;

/** A matmul with a square float16 weight whose magnitudes range from subnormal to 1. */
export function encodeFloat16Model() {
  const graph = new OnnxWriter();
  const bits = Uint16Array.from(
    { length: FLOAT16_WEIGHT_SIZE ** 2 },
    (_, index) => ((index * 7919) % 0x3c00) | ((index % 3) << 15),
  );
  const weights = graph.addNode("Cast", [graph.addWeight([FLOAT16_WEIGHT_SIZE, FLOAT16_WEIGHT_SIZE], bits)], { to: 1 });
  graph.addNode("MatMul", [graph.addInput("x", "float32", [1, 3, 1, FLOAT16_WEIGHT_SIZE]), weights]);
  graph.addOutput("y", "float32", [1, 3, 1, FLOAT16_WEIGHT_SIZE]);
  return graph.encode();
}

/** `y = a @ b` for matrices of any shape. */
export function encodeMatmulModel() {
  const graph = new OnnxWriter();
  graph.addNode("MatMul", [graph.addInput("a", "float32", ["m", "k"]), graph.addInput("b", "float32", ["k", "n"])]);
  graph.addOutput("y", "float32", ["m", "n"]);
  return graph.encode();
}
