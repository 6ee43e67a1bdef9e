// User-defined operators: their shape rules, which are called at compile time and in each run, and their kernels.
import { createArgumentError, TensorspanError } from "../core/error.js";
import type { Device } from "../tensor/description.js";
import { Tensor } from "../tensor/tensor.js";
import type { CustomNode, ResultType, ShapeRules } from "../wasm/runtime.js";
import { copyAttributes, type OnnxAttribute } from "./attributes.js";
import { runWgsl, type WgslKernel } from "./custom-wgsl.js";
import { FakeTensor } from "./fake-tensor.js";
import type { SymInt } from "./sym-int.js";

/** A value, or an array of them. */
type OneOrMore<T> = T | readonly T[];

/** The context of one kernel call. */
export interface CustomCall {
  /** The values of the node's attributes. */
  attributes: Readonly<Record<string, OnnxAttribute["value"]>>;
  /** The shape rule's result for these inputs. Every size is a constant or is bounded by one. */
  outputs: readonly FakeTensor[];
  /** The run's signal. */
  signal: AbortSignal | undefined;
}

/** A shape rule with a JavaScript kernel, a WGSL kernel or both. An omitted optional input is `undefined`. */
export interface CustomOp {
  /** Describes the outputs. It is called with symbolic sizes when compiling, and with constants in each run. */
  shape(inputs: FakeTensor[], attributes: CustomCall["attributes"]): OneOrMore<FakeTensor>;
  /** Computes the outputs from contiguous host tensors, which it must not modify or retain. */
  kernel?(inputs: Tensor[], call: CustomCall): OneOrMore<Tensor> | Promise<OneOrMore<Tensor>>;
  /** The shader, or a function that returns it for the sizes of a call. */
  wgsl?: string | WgslKernel | ((inputs: FakeTensor[], call: CustomCall) => string | WgslKernel);
}

/** Operators by `domain.Name`, or by `Name` alone in the standard domain. */
export type CustomOps = Readonly<Record<string, CustomOp>>;

/** Returns the bounded sizes that are dimensions of `outputs`, in order of first occurrence. */
function getBoundedSizes(outputs: readonly FakeTensor[]): SymInt[] {
  return [...new Set(outputs.flatMap(({ shape }) => shape.filter((size) => size.bound)))];
}

function getAttributeValues(node: CustomNode): CustomCall["attributes"] {
  return Object.fromEntries(Object.entries(copyAttributes(node.attributes)).map(([name, { value }]) => [name, value]));
}

function getErrorMessage(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

/** Checks a kernel's `results` against the shape rule's `outputs`. */
function checkResults(results: readonly Tensor[], outputs: readonly FakeTensor[]): void {
  if (results.length !== outputs.length || !results.every((result) => result instanceof Tensor)) {
    throw createArgumentError(`the kernel must return ${outputs.length} Tensor${outputs.length === 1 ? "" : "s"}`);
  }
  const boundedSizes = new Map<SymInt, number>();
  for (const [index, output] of outputs.entries()) {
    const { dtype, shape } = results[index] as Tensor;
    for (const [axis, size] of output.shape.entries()) {
      if (size.bound && !boundedSizes.has(size))
        boundedSizes.set(size, Math.min(shape[axis] ?? 0, size.evaluateWith({}, boundedSizes)));
    }
    const isExpectedSize = (size: SymInt, axis: number) => size.evaluateWith({}, boundedSizes) === shape[axis];
    if (dtype !== output.dtype || shape.length !== output.rank || !output.shape.every(isExpectedSize)) {
      const code = dtype === output.dtype ? "ShapeMismatch" : "DtypeMismatch";
      throw new TensorspanError(code, `output ${index} must be ${output}, got ${dtype} [${shape.join(", ")}]`);
    }
  }
}

export class CustomOperators implements ShapeRules {
  readonly #operators: ReadonlyMap<string, CustomOp>;
  readonly #device: Device;

  /** `device` is the device of the graph. */
  constructor(operators: CustomOps, device: Device) {
    this.#operators = new Map(Object.entries(operators));
    this.#device = device;
    for (const [name, operator] of this.#operators) {
      if (typeof operator?.shape !== "function" || !(typeof operator.kernel === "function" || operator.wgsl)) {
        throw createArgumentError(
          `the custom operator "${name}" needs a \`shape\` function, and a \`kernel\` function or \`wgsl\``,
        );
      }
    }
  }

  get names(): string[] {
    return [...this.#operators.keys()];
  }

  /** Calls a shape rule for the compiler. A failure returns its message, since it must not unwind through wasm. */
  apply(node: CustomNode): ResultType[] | string {
    try {
      const inputs = node.inputs.map((input) => input && { shape: input.shape ?? [], dtype: input.dtype ?? "float32" });
      const outputs = this.#applyShapeRule(node, this.#toFakeTensors(node, inputs), getAttributeValues(node));
      const boundedSizes = getBoundedSizes(outputs);
      return outputs.map(
        ({ dtype, shape }) => ({ dtype, shape: shape.map((size) => size.toExpression(boundedSizes)) }) as ResultType,
      );
    } catch (thrown) {
      return getErrorMessage(thrown);
    }
  }

  /** Returns the graph's device if the operator has a kernel for it, and otherwise the other device. */
  getKernelDevice(node: CustomNode): Device {
    const { kernel, wgsl } = this.#operators.get(node.operator) as CustomOp;
    return wgsl && (this.#device === "webgpu" || !kernel) ? "webgpu" : "cpu";
  }

  /** Runs `node`. The caller must dispose of the results. */
  async run(
    node: CustomNode,
    inputs: readonly (Tensor | undefined)[],
    signal: AbortSignal | undefined,
  ): Promise<Tensor[]> {
    const operator = this.#operators.get(node.operator) as CustomOp;
    const kernelInputs: (Tensor | undefined)[] = [];
    try {
      for (const input of inputs) kernelInputs.push(input && (await toKernelInput(input, this.getKernelDevice(node))));
      const fakeInputs = this.#toFakeTensors(node, inputs);
      const attributes = getAttributeValues(node);
      const call = { attributes, outputs: this.#applyShapeRule(node, fakeInputs, attributes), signal };
      if (this.getKernelDevice(node) === "webgpu") {
        const shader = typeof operator.wgsl === "function" ? operator.wgsl(fakeInputs, call) : operator.wgsl;
        const kernel = typeof shader === "string" ? { code: shader } : (shader as WgslKernel);
        return await runWgsl(kernel, kernelInputs, call.outputs, getBoundedSizes(call.outputs));
      }
      const results = [await operator.kernel?.(kernelInputs as Tensor[], call)].flat() as Tensor[];
      checkResults(results, call.outputs);
      return results.map((result) => result.duplicate());
    } catch (cause) {
      if (signal?.aborted) throw signal.reason;
      const code = cause instanceof TensorspanError ? cause.code : "InvalidArgument";
      throw new TensorspanError(code, `${node.operator} node "${node.name}": ${getErrorMessage(cause)}`, { cause });
    } finally {
      for (const tensor of kernelInputs) tensor?.dispose();
    }
  }

  #toFakeTensors(node: CustomNode, inputs: readonly (Parameters<typeof FakeTensor.of>[0] | undefined)[]): FakeTensor[] {
    const device = this.getKernelDevice(node);
    return inputs.map((input) => input && new FakeTensor(input.shape, input.dtype, { device })) as FakeTensor[];
  }

  #applyShapeRule(node: CustomNode, inputs: FakeTensor[], attributes: CustomCall["attributes"]): FakeTensor[] {
    const outputs = [this.#operators.get(node.operator)?.shape(inputs, attributes)].flat();
    if (outputs.every((output) => output instanceof FakeTensor)) return outputs;
    throw createArgumentError("the shape rule must return a FakeTensor or an array of them");
  }
}

/** Returns a new handle to `tensor` on `device` that is contiguous and, on the GPU, starts at offset 0. */
async function toKernelInput(tensor: Tensor, device: Device): Promise<Tensor> {
  const moved = await tensor.to(device);
  if (moved.isContiguous && (device === "cpu" || moved.byteOffset === 0)) return moved;
  return moved.clone().finally(() => moved.dispose());
}
