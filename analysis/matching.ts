// Pairs the tensors of two models.
import type { TensorEntry } from "tensorspan";
import { countElements, groupBy } from "./collections.js";
import { type DerivedTensor, transposeMatrix, wrapStoredTensor } from "./derived-tensor.js";
import { LlamaCppConversion } from "./llama-cpp-conversion.js";
import { getSourceKey, isLlamaCppName, normalizeName } from "./llama-cpp-names.js";
import type { Model } from "./model.js";

/** A tensor of each model. They hold the same values if one model is a lossless conversion of the other. */
export type TensorMatch = [a: DerivedTensor, b: DerivedTensor];

/** A tensor in PyTorch's layout, and the name that it has in PyTorch. */
type NamedTensor = [name: string, tensor: DerivedTensor];

const isRealAndNonEmpty = ({ dtype, shape }: TensorEntry) => !dtype.startsWith("complex") && countElements(shape) > 0;

/** Lists the tensors of `model` whose names `otherModel` lacks. */
function listUnmatchedTensors(model: Model, otherModel: Model): NamedTensor[] {
  // An ONNX exporter transposes and renames the weight of a linear layer, and names its node after the module.
  const linearNames = new Map(
    (model.onnx?.nodes() ?? [])
      .filter(({ opType, name }) => opType === "MatMul" && /^\/.+\/MatMul$/.test(name))
      .map(({ name, inputs }) => [
        inputs[1],
        name
          .slice(1)
          .replaceAll("/", ".")
          .replace(/MatMul$/, "weight"),
      ]),
  );
  return [...model.tensors]
    .filter(({ name }) => !otherModel.tensors.has(name))
    .map((entry) => {
      const tensor = wrapStoredTensor(model, entry);
      const linearName = linearNames.get(entry.name);
      const isExported = linearName && linearName !== entry.name && entry.shape.length === 2;
      return isExported && isRealAndNonEmpty(entry) ? [linearName, transposeMatrix(tensor)] : [entry.name, tensor];
    });
}

/** Indexes `tensors` by the key of their name, and omits those whose key is ambiguous. */
function indexTensors(tensors: NamedTensor[], getKey: (name: string) => string): Map<string, DerivedTensor> {
  const groups = [...groupBy(tensors, ([name]) => getKey(name))];
  return new Map(groups.flatMap(([key, [first, second]]) => (first && !second ? [[key, first[1]]] : [])));
}

function matchNormalizedNames(modelA: Model, modelB: Model): TensorMatch[] {
  const tensorsB = indexTensors(listUnmatchedTensors(modelB, modelA), normalizeName);
  return [...indexTensors(listUnmatchedTensors(modelA, modelB), normalizeName)].flatMap(([name, a]): TensorMatch[] => {
    const b = tensorsB.get(name);
    return b ? [[a, b]] : [];
  });
}

function matchConvertedTensors(checkpoint: Model, converted: Model): TensorMatch[] {
  const sources = listUnmatchedTensors(checkpoint, converted).filter(([, { entry }]) => isRealAndNonEmpty(entry));
  const conversion = new LlamaCppConversion(checkpoint, indexTensors(sources, getSourceKey), converted);
  return listUnmatchedTensors(converted, checkpoint).flatMap(([, target]): TensorMatch[] => {
    const source = conversion.deriveTensor(target.entry);
    return source ? [[source, target]] : [];
  });
}

/**
 * Pairs tensors of equal name. If exactly one model has llama.cpp's names, in any file format, its other tensors are
 * paired with what the converter computes from the other model. Otherwise they are paired by normalized name.
 */
export function matchTensors(modelA: Model, modelB: Model): TensorMatch[] {
  const equalNames = modelA.tensors.names().filter((name) => modelB.tensors.has(name));
  const wrap = (model: Model, name: string) => wrapStoredTensor(model, model.tensors.entry(name));
  const matches = equalNames.map((name): TensorMatch => [wrap(modelA, name), wrap(modelB, name)]);
  const [isConvertedA, isConvertedB] = [modelA, modelB].map(({ tensors }) => tensors.names().some(isLlamaCppName));
  if (isConvertedA === isConvertedB) return [...matches, ...matchNormalizedNames(modelA, modelB)];
  if (isConvertedB) return [...matches, ...matchConvertedTensors(modelA, modelB)];
  return [...matches, ...matchConvertedTensors(modelB, modelA).map(([b, a]): TensorMatch => [a, b])];
}
