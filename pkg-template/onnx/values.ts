// Converts between tensors and the plain values of a model: nested arrays of numbers or strings, and records.
import { createArgumentError, describeType } from "../core/error.js";
import { Tensor } from "../tensor/tensor.js";
import type { ValueEncoding } from "../wasm/runtime.js";
import type { OnnxValueInfo } from "./types.js";

/** An element of a tensor, or nested arrays of elements. A sequence of maps is an array of records. */
export type PlainValue = number | bigint | boolean | string | Record<string, number> | readonly PlainValue[];

/** The index of a string that the model does not contain. */
const UNKNOWN_INDEX = -1;

const mapElements = (value: unknown, convert: (element: unknown) => unknown): unknown =>
  Array.isArray(value) ? value.map((item) => mapElements(item, convert)) : convert(value);

/** @internal */
export class ValueConverter {
  readonly #encoding: ValueEncoding;
  readonly #indices: Map<unknown, number>;

  constructor(encoding: ValueEncoding) {
    this.#encoding = encoding;
    this.#indices = new Map(encoding.strings.map((text, index) => [text, index]));
  }

  toTensor({ name, dtype }: OnnxValueInfo, value: PlainValue | Tensor): Tensor {
    if (value instanceof Tensor) return value;
    const isText = this.#encoding.stringTensorNames.includes(name);
    const elements = mapElements(value, (element) => {
      const isValid = isText ? typeof element === "string" : ["number", "bigint", "boolean"].includes(typeof element);
      if (isValid) return isText ? (this.#indices.get(element) ?? UNKNOWN_INDEX) : element;
      const expected = isText ? "strings" : "numbers";
      throw createArgumentError(`input "${name}" must be nested arrays of ${expected}, got ${describeType(element)}`);
    });
    return Tensor.from(elements as number[], undefined, { dtype: dtype ?? undefined });
  }

  async toValue(name: string, tensor: Tensor): Promise<PlainValue> {
    const { strings, stringTensorNames, mapKeys } = this.#encoding;
    const elements = await tensor.toNested();
    if (stringTensorNames.includes(name)) {
      return mapElements(elements, (index) => strings[index as number] ?? "_Unused") as PlainValue;
    }
    const keys = mapKeys.find(([mapName]) => mapName === name)?.slice(1);
    if (!keys) return elements as PlainValue;
    return (elements as number[][]).map((row) => Object.fromEntries(row.map((score, index) => [keys[index], score])));
  }
}
