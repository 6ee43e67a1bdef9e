// Argument validation that the media functions share.

import { createArgumentError } from "../core/error.js";
import { Tensor } from "../tensor/tensor.js";

/** Throws unless `tensor` is an unquantized `Tensor`. `label` names its content in the error message. */
export function checkUnquantized(tensor: Tensor, label: string): void {
  if (!(tensor instanceof Tensor))
    throw createArgumentError(`the ${label} must be a Tensor. Create one with \`Tensor.from\``);
  if (tensor.quantized || tensor.semantic?.kind === "quantized") {
    throw createArgumentError(`expected ${label}, got a quantized tensor. Call \`dequantize\` first`);
  }
}

/** Formats the dtype and shape of `tensor` for an error message. */
export function describeTensor(tensor: Tensor): string {
  return `${tensor.dtype} [${tensor.shape.join(", ")}]`;
}
