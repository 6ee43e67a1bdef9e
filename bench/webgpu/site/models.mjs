// The preset models of the benchmark page, and the inputs that it generates for any model.
import { ARRAY_TYPES } from "../../onnx/tensors.mjs";

const getHubUrl = (repository, file) => `https://huggingface.co/${repository}/resolve/main/onnx/${file}`;

/** The maximum difference between the outputs, relative to the largest output, unless a preset overrides it. */
export const TOLERANCE = 1e-3;

export const PRESETS = [
  { name: "MiniLM-L6 (90 MB)", url: getHubUrl("Xenova/all-MiniLM-L6-v2", "model.onnx") },
  // Activations are requantized to 8 bits in every layer.
  { name: "MiniLM-L6 int8 (23 MB)", url: getHubUrl("Xenova/all-MiniLM-L6-v2", "model_quantized.onnx"), tolerance: 0.2 },
];

const TYPICAL_DIMS = [
  [/batch/i, 1],
  [/channel/i, 3],
  [/height|width/i, 224],
  [/^past_sequence_length$/, 0],
  [/./, 128],
];

/** Returns a declared `shape` with a typical size for each dynamic dimension. */
export function getTypicalShape(shape) {
  return shape.map((dim) => (typeof dim === "string" ? TYPICAL_DIMS.find(([name]) => name.test(dim))[1] : dim));
}

function getValueRange({ name, dtype }) {
  if (/mask/i.test(name)) return [1, 1];
  if (dtype === "float32") return [-1, 1];
  return /^(input_)?ids$/.test(name) ? [0, 32] : [0, 0];
}

/** Returns the dtype, shape and value range for generating `input`, given its shape as `text`. */
export function describeInput(input, text) {
  if (!(input.dtype in ARRAY_TYPES))
    throw new Error(`This page cannot generate the ${input.dtype} input "${input.name}".`);
  const sizes = text.split(/[\s,x×]+/).filter(Boolean);
  if (!sizes.every((size) => /^\d+$/.test(size)))
    throw new Error(`The shape of "${input.name}" must be a list of integers, got "${text}".`);
  return { dtype: input.dtype, shape: sizes.map(Number), range: getValueRange(input) };
}
