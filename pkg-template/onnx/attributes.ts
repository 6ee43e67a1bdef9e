import { createArgumentError } from "../core/error.js";
import { Tensor } from "../tensor/tensor.js";
import type { AttributeValue, TensorInfo } from "../wasm/runtime.js";

/**
 * A node's attribute. An integer is a `bigint` only beyond 2^53. A subgraph, a large tensor and the `other` types have
 * no `value`; passing such an attribute back to `replaceNode` preserves it.
 */
export type OnnxAttribute =
  | { type: "int"; value: number | bigint }
  | { type: "float"; value: number }
  | { type: "string"; value: string }
  | { type: "ints"; value: readonly (number | bigint)[] }
  | { type: "floats"; value: readonly number[] }
  | { type: "strings"; value: readonly string[] }
  | { type: "tensor"; value?: Tensor }
  | { type: "graph" | "other"; value?: undefined };

/** An attribute, or a plain value. An integer becomes `int`, unless ONNX defines that attribute as a float. */
export type OnnxAttributeInput =
  OnnxAttribute | number | bigint | boolean | string | Tensor | readonly (number | bigint)[] | readonly string[];

/** The attributes that are floats in the standard's operators and in `com.microsoft`. */
const FLOAT_ATTRIBUTE_NAME =
  /^((activation_)?(alpha|beta)|bias|clip|cubic_coeff_a|epsilon|extrapolation_value|gamma|high|lambd|low|mask_filter_value|max|mean|min|momentum|ratio|(height_|spatial_|width_)?scale|scales|seed|softcap|value(_floats?)?|weights)$/;

const VALIDATORS = {
  int: (value: unknown) =>
    Number.isSafeInteger(value) || (typeof value === "bigint" && BigInt.asIntN(64, value) === value),
  float: (value: unknown) => typeof value === "number",
  string: (value: unknown) => typeof value === "string",
};

function inferAttributeType(opType: string, name: string, input: OnnxAttributeInput): OnnxAttribute {
  if (input instanceof Tensor) return { type: "tensor", value: input };
  if (typeof input === "boolean") return { type: "int", value: Number(input) };
  if (typeof input === "object" && input !== null && "type" in input) return input;
  const values: unknown[] = [input].flat();
  const isFloat = FLOAT_ATTRIBUTE_NAME.test(name) && !(name === "seed" && opType === "Dropout");
  const requiresFloat = (value: unknown) => typeof value === "number" && (isFloat || !Number.isInteger(value));
  const numericType = values.some(requiresFloat) || (isFloat && values.length === 0) ? "float" : "int";
  const type = values.some(VALIDATORS.string) ? "string" : numericType;
  return { type: Array.isArray(input) ? `${type}s` : type, value: input } as OnnxAttribute;
}

/** Validates and copies `input`. Returns `undefined` for an attribute without a value. */
export function parseAttribute(
  opType: string,
  name: string,
  input: OnnxAttributeInput,
  copyTensor: (tensor: Tensor) => TensorInfo,
): AttributeValue | undefined {
  const { type, value } = inferAttributeType(opType, name, input);
  if (value === undefined && ["tensor", "graph", "other"].includes(type)) return undefined;
  if (type === "tensor" && value instanceof Tensor) return { type, value: copyTensor(value) };
  const elementType = `${type}`.replace(/s$/, "");
  const isValid = Object.hasOwn(VALIDATORS, elementType) && VALIDATORS[elementType as keyof typeof VALIDATORS];
  if (isValid && (elementType === type ? isValid(value) : Array.isArray(value) && [...value].every(isValid))) {
    return { type, value: Array.isArray(value) ? [...value] : value } as AttributeValue;
  }
  throw createArgumentError(`attribute "${name}" of ${opType} must be a valid ${String(type)}, got ${String(value)}`);
}

/** Returns copies of `attributes` in their public form. */
export function copyAttributes(attributes: readonly [string, AttributeValue][]): Record<string, OnnxAttribute> {
  const copyAttribute = (attribute: AttributeValue): OnnxAttribute => {
    if (attribute.type !== "tensor") return structuredClone(attribute);
    const { dtype, shape, data } = attribute.value;
    if (!("bytes" in data)) return { type: "tensor" };
    return { type: "tensor", value: Tensor.wrap(data.bytes.slice(), { dtype, shape: [...shape] }) };
  };
  return Object.fromEntries(attributes.map(([name, attribute]) => [name, copyAttribute(attribute)]));
}
