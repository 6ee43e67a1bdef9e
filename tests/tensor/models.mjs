import { OnnxWriter } from "../support/onnx-writer.mjs";

/** Encodes `y = x * scale + shift`. `scale` and `shift` are each a number, or the name of another input. */
export function encodeAffineModel(shape, scale, shift) {
  const writer = new OnnxWriter();
  const addOperand = (value) =>
    typeof value === "string" ? writer.addInput(value, "float32", shape) : writer.addWeight([], Float32Array.of(value));
  writer.addNode("Add", [writer.addNode("Mul", [addOperand("x"), addOperand(scale)]), addOperand(shift)]);
  writer.addOutput("y", "float32", shape);
  return writer.encode();
}
