// How many model parameters the initializers of a quantized ONNX model stand for.
import type { OnnxModel, OnnxNodeInfo } from "tensorspan";

/** For each operator, the indices of the inputs that are scales, zero points or group indices. */
const QUANTIZATION_STATE_INPUTS = new Map([
  ["MatMulNBits", [2, 3, 4]],
  ["MatMulBnb4", [2]],
  ["GatherBlockQuantized", [2, 3]],
  ["QMoE", [3, 6, 9]],
  ["QuantizeLinear", [1, 2]],
  ["DequantizeLinear", [1, 2]],
  ["MatMulInteger", [2, 3]],
  ["ConvInteger", [2, 3]],
  ["QLinearMatMul", [1, 2, 4, 5, 6, 7]],
  ["QLinearConv", [1, 2, 4, 5, 6, 7]],
]);

/** The names that ONNX Runtime's quantizers give to a weight, from which the names of its scales follow. */
const QUANTIZED_WEIGHT_NAME = /^(.*)_(?:Q([248])|quantized)$/s;
const QUANTIZATION_STATE_SUFFIXES = ["_scale", "_scales", "_zero_point", "_zero_points"];

function getIntegerAttribute({ attributes }: OnnxNodeInfo, name: string, defaultValue = 0): number {
  const attribute = attributes[name];
  return attribute?.type === "int" ? Number(attribute.value) : defaultValue;
}

/** Returns the parameter count of each initializer for which it is not the element count. */
export function countOnnxParameters(model: OnnxModel): Map<string, number> {
  const { initializers } = model;
  const counts = new Map<string, number>();
  const countPackedValues = (name = "", bits = 0) => {
    if (!initializers.has(name) || bits <= 0) return;
    const { dtype, bytes } = initializers.entry(name);
    if (dtype === "uint8") counts.set(name, Math.floor((8 * bytes) / bits));
  };

  // `nodes()` does not list the nodes of subgraphs, so their weights are recognized by name.
  for (const name of initializers.names()) {
    const [, stem, bits] = QUANTIZED_WEIGHT_NAME.exec(name) ?? [];
    if (stem === undefined) continue;
    countPackedValues(name, Number(bits ?? 8));
    for (const suffix of QUANTIZATION_STATE_SUFFIXES) counts.set(stem + suffix, 0);
  }
  for (const node of model.nodes()) {
    const { opType, inputs } = node;
    for (const index of QUANTIZATION_STATE_INPUTS.get(opType) ?? []) counts.set(inputs[index] ?? "", 0);
    if (opType === "MatMulNBits" || opType === "MatMulBnb4") {
      // The last block of each row is padded, so the size of the initializer is only an upper bound.
      counts.set(inputs[1] ?? "", getIntegerAttribute(node, "K") * getIntegerAttribute(node, "N"));
    } else if (opType === "GatherBlockQuantized") {
      countPackedValues(inputs[0], getIntegerAttribute(node, "bits", 4));
    } else if (opType === "QMoE") {
      const bits = getIntegerAttribute(node, "expert_weight_bits", 4);
      for (const index of [2, 5, 8]) countPackedValues(inputs[index], bits);
    }
  }
  return counts;
}
