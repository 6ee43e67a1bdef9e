// The inputs of an ONNX model, with what its graph determines about their shapes.
import type { OnnxCacheEntry, OnnxModel, OnnxValueInfo } from "tensorspan";
import { hasStatus } from "../../../../analysis/errors.js";
import { listMediaLayouts, type MediaLayout, type Size } from "./media-layout.js";

export interface ModelInput {
  name: string;
  dtype: OnnxValueInfo["dtype"];
  /** An unnamed dynamic dimension is named after its input and axis. */
  shape: Size[] | undefined;
  layouts: MediaLayout[];
  /** Present if the input is part of a decoder's state. */
  cacheEntry?: OnnxCacheEntry;
}

/** Returns the axis of the tensor `name` that the weight of a consumer determines, and its size. */
function findSizeFromWeight(onnx: OnnxModel, name: string): [axis: number, size: number] | undefined {
  const { initializers } = onnx;
  const aliases = new Set([name]);
  for (const { opType, inputs, outputs, attributes } of onnx.nodes()) {
    const [input = "", weightName = ""] = inputs;
    if (!aliases.has(input)) continue;
    if (opType === "Cast" || opType === "Identity") aliases.add(outputs[0] as string);
    const weightShape = initializers.has(weightName) ? initializers.entry(weightName).shape : [];
    const [rowCount = 0, columnCount = 0] = weightShape;
    if (opType === "Conv" && columnCount) return [1, columnCount * Number(attributes.group?.value ?? 1)];
    if (opType === "MatMul" && weightShape.length === 2) return [-1, rowCount];
    if (opType === "Gemm" && columnCount) return [-1, attributes.transB?.value ? columnCount : rowCount];
  }
  return undefined;
}

/** Lists the inputs. A dynamic dimension that can have only one size is replaced by that size. */
export function listModelInputs(onnx: OnnxModel): ModelInput[] {
  const cacheEntries = new Map(onnx.cacheEntries().map((entry) => [entry.past, entry]));
  const sizesFromWeights = new Map<Size | undefined, number>();
  const inputs = onnx.inputs.map(({ name, dtype, shape: declaredShape }) => {
    const cacheEntry = cacheEntries.get(name);
    // The layers of a cache share their unnamed dimensions.
    const prefix = cacheEntry ? name.replace(/\d+/, "N") : name;
    const shape = (cacheEntry?.shape ?? declaredShape)?.map((size, axis) =>
      size === "?" ? `${prefix}[${axis}]` : size,
    );
    const [axis = 0, size] = (!cacheEntry && findSizeFromWeight(onnx, name)) || [];
    if (size && typeof shape?.at(axis) === "string") sizesFromWeights.set(shape.at(axis), size);
    return { name, dtype, shape, cacheEntry };
  });
  return inputs.map((input) => {
    const shape = input.shape?.map((size) => sizesFromWeights.get(size) ?? size);
    return { ...input, shape, layouts: listMediaLayouts(input.name, input.dtype ?? "", shape ?? []) };
  });
}

/** Lists the inputs that a file can feed, with the kinds of media of each, the most likely first. */
export const listMediaInputs = (onnx: OnnxModel) =>
  listModelInputs(onnx)
    .filter(({ layouts }) => layouts.length > 0)
    .map(({ name, layouts }) => ({ name, kinds: layouts.map(({ kind }) => (kind === "image" ? kind : "audio")) }));

/** Returns a predicate that tests, without reading weights, whether the graph accepts inputs of the provided shapes. */
export function createShapeCheck(onnx: OnnxModel): (shapes: ReadonlyMap<string, number[]>) => boolean {
  let copy: OnnxModel | undefined;
  return (shapes) => {
    try {
      copy ??= onnx.extract({ outputs: onnx.outputs.map(({ name }) => name) });
      for (const { name } of copy.inputs) copy.replaceInput(name, { shape: shapes.get(name) });
      copy.validate();
      return true;
    } catch (error) {
      if (hasStatus(error, "InvalidArgument")) return false;
      // No other size can fix this error, and a run reports it.
      return true;
    }
  };
}
