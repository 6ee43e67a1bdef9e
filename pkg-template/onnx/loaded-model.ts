import { createArgumentError } from "../core/error.js";
import { RuntimeHost } from "../runtime/host.js";
import { type Runtime, runtimeModule } from "../runtime/module.js";
import { OperationRunner, type Placement } from "../runtime/operation-runner.js";
import { TensorHandle } from "../runtime/tensor-handle.js";
import type { Tensor } from "../tensor/tensor.js";
import type { ModelHandle, ModelSignature } from "../wasm/runtime.js";
import type { ModelFiles } from "./files.js";
import type { PlanOptions } from "./options.js";
import type { ExplainedStep } from "./types.js";

/** Everything that a model is compiled from. */
export interface CompileContext extends Placement {
  header: Uint8Array;
  files: ModelFiles;
  options: PlanOptions;
}

/** The Rust runtime's `Model` for an ONNX file. */
export class LoadedModel extends OperationRunner<ModelHandle> {
  readonly #name: string;
  /** The steps as loaded, which outlive a crash of the wasm instance. */
  #initialSteps: ExplainedStep[] = [];

  private constructor(runtime: Runtime, context: CompileContext) {
    const host = new RuntimeHost(runtime, context.files, context.options.custom);
    super(host, context, (glue) => new glue.ModelHandle(host));
    this.#name = context.files.name;
  }

  static async load(context: CompileContext, signal?: AbortSignal): Promise<[LoadedModel, ModelSignature]> {
    const model = new LoadedModel(await runtimeModule.load(), context);
    try {
      const backend = await model.createBackend(context.device);
      const start = () => model.handle.startLoad(context.header, context.options, backend);
      const { result } = await model.runOperation(start, signal);
      model.#initialSteps = model.listSteps();
      return [model, result as ModelSignature];
    } catch (error) {
      model.dispose();
      throw error;
    }
  }

  /** The steps of the latest run, or after a crash those of the first graph. */
  listSteps(): ExplainedStep[] {
    if (this.runtime.crashed) return structuredClone(this.#initialSteps);
    return this.call(() => this.handle.listSteps()) as ExplainedStep[];
  }

  /** Runs the operation that `start` starts on `inputs`. */
  execute(
    inputs: readonly [string, Tensor][],
    start: () => void,
    signal?: AbortSignal,
  ): Promise<{ result: unknown; outputs: Tensor[] }> {
    const startWithInputs = () => {
      start();
      for (const [name, tensor] of inputs) this.#setInput(name, tensor);
    };
    return this.runOperation(startWithInputs, signal);
  }

  #setInput(name: string, tensor: Tensor): void {
    const index = this.handle.findInput(name, tensor.dtype);
    if (tensor.isComposite) {
      throw createArgumentError(`${this.#name}: input "${name}" is an image in planes. Convert it with toRgb()`);
    }
    this.handle.setInput(index, new TensorHandle(tensor, false), tensor.shape);
  }
}
