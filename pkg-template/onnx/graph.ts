import { checkOptions } from "../core/arguments.js";
import { describeType, type ErrorCode, TensorspanError } from "../core/error.js";
import { withReadyInputs } from "../runtime/inputs.js";
import { SerialQueue } from "../runtime/queue.js";
import { checkDevice } from "../tensor/convert.js";
import type { TensorRequirements } from "../tensor/description.js";
import { Tensor } from "../tensor/tensor.js";
import type { ModelSignature } from "../wasm/runtime.js";
import { type CompileContext, LoadedModel } from "./loaded-model.js";
import { ModelSession, type SessionGraph } from "./session.js";
import type {
  ExplainedStep,
  NamedTensors,
  OnnxValueInfo,
  ProfiledStep,
  RunOptions,
  Verification,
  VerifiedStep,
} from "./types.js";
import { type PlainValue, ValueConverter } from "./values.js";

/** A compiled model. Its runs are serialized. Dispose of it to free its weights. */
export class ModelGraph {
  /** The name and the compiled type of each input. */
  readonly inputs: readonly OnnxValueInfo[];
  /** The name and the compiled type of each output. */
  readonly outputs: readonly OnnxValueInfo[];
  /** The strings in the model. In `run`, a string tensor is an int32 tensor of indices into them. */
  readonly strings: readonly string[];
  /** The device that the graph runs on, with `"auto"` resolved. */
  readonly device: "cpu" | "webgpu";
  /** Why `"auto"` chose the CPU. It is `undefined` if the graph is on WebGPU or the CPU was requested. */
  readonly fallbackReason: string | undefined;
  /** @internal */
  readonly context: CompileContext;
  readonly #isDecoder: boolean;
  readonly #converter: ValueConverter;
  readonly #queue = new SerialQueue();
  #model: LoadedModel;
  #isDisposed = false;

  /** @internal */
  constructor(
    context: CompileContext,
    model: LoadedModel,
    signature: ModelSignature,
    fallbackReason: string | undefined,
  ) {
    this.inputs = signature.inputs;
    this.outputs = signature.outputs;
    this.strings = signature.encoding.strings;
    this.#converter = new ValueConverter(signature.encoding);
    this.device = context.device;
    this.fallbackReason = fallbackReason;
    this.context = context;
    this.#isDecoder = signature.isDecoder;
    this.#model = model;
  }

  /** Runs the model. The inputs must not change until it is done; a later run never changes the outputs. */
  async run(inputs: NamedTensors, options: RunOptions = {}): Promise<NamedTensors> {
    return this.#run(inputs, checkOptions(options), (model, outputsOnGpu) => model.handle.startRun(outputsOnGpu));
  }

  /**
   * Like `run`, with nested arrays of numbers or strings in place of tensors. A sequence of maps, such as the
   * probabilities of a scikit-learn classifier, is an array of records.
   */
  async runValues(
    inputs: Record<string, PlainValue | Tensor>,
    options: Pick<RunOptions, "signal"> = {},
  ): Promise<Record<string, PlainValue>> {
    const tensors = Object.entries(inputs ?? {}).map(([name, value]) => {
      const input = this.inputs.find((candidate) => candidate.name === name);
      if (!input) throw this.#createError("InvalidArgument", `there is no input "${name}"`);
      return [name, this.#converter.toTensor(input, value)];
    });
    const outputs = Object.entries(await this.run(Object.fromEntries(tensors), options));
    const values = outputs.map(async ([name, tensor]) => [name, await this.#converter.toValue(name, tensor)]);
    return Object.fromEntries(await Promise.all(values));
  }

  /** Starts decoding with a model that has a KV cache. Any number of sessions can share the graph. */
  session(): ModelSession {
    this.#checkAlive();
    if (!this.#isDecoder)
      throw this.#createError("InvalidArgument", "a session needs a model with past_… inputs and present… outputs");
    return new ModelSession({
      name: this.context.files.name,
      device: this.device,
      run: (inputs, options, start) => this.#run(inputs, options, start),
      runWhenIdle: (action) => this.#queue.runWhenIdle(action),
    });
  }

  /** Returns the argument of `Tensor.fromRequirements` for this input or output, on the graph's device. */
  requirements(name: string): TensorRequirements {
    const value = [...this.inputs, ...this.outputs].find((candidate) => candidate.name === name);
    if (!value) throw this.#createError("NotFound", `there is no input or output "${name}"`);
    return { ...value, device: this.device };
  }

  /** Runs the model and returns the time of each step. */
  async profile(inputs: NamedTensors): Promise<{ steps: ProfiledStep[] }> {
    const { result } = await this.#enqueue(inputs, undefined, (model, entries) =>
      model.execute(entries, () => model.handle.startInspection()),
    );
    return { steps: result as ProfiledStep[] };
  }

  /**
   * Runs each step on WebGPU and on the CPU, and finds the first whose relative error is over `tolerance`. It loads the
   * weights on the other device for the duration of the call.
   */
  async verify(inputs: NamedTensors, options: { tolerance?: number } = {}): Promise<Verification> {
    const { tolerance = 1e-3 } = checkOptions(options);
    const { result } = await this.#enqueue(inputs, undefined, async (model, entries) => {
      const otherBackend = await model.createBackend(this.device === "cpu" ? "webgpu" : "cpu");
      return model.execute(entries, () => model.handle.startInspection(otherBackend));
    });
    const steps = result as VerifiedStep[];
    return { steps, departure: steps.find(({ relativeError }) => !(relativeError <= tolerance)) };
  }

  /** The kernel calls of a run. If they depend on the inputs' values, those of the latest run. */
  explain(): { steps: ExplainedStep[] } {
    this.#checkAlive();
    return { steps: this.#model.listSteps() };
  }

  /** Frees the weights and working memory. A run in progress finishes first; queued ones fail. */
  dispose(): void {
    this.#isDisposed = true;
    this.#queue.runWhenIdle(() => this.#model.dispose());
  }

  /** `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  async #run(
    ...[inputs, { signal, outputDevice = "cpu" }, start]: Parameters<SessionGraph["run"]>
  ): Promise<NamedTensors> {
    checkDevice(outputDevice);
    const { outputs } = await this.#enqueue(inputs, signal ?? undefined, (model, entries) =>
      model.execute(entries, () => start(model, outputDevice === "webgpu"), signal ?? undefined),
    );
    return Object.fromEntries(
      this.outputs.flatMap(({ name }, index) =>
        outputs[index] ? [[name, outputs[index].asOutput({ name, index })]] : [],
      ),
    );
  }

  /** Calls `operation` once the inputs are ready and earlier operations are done, with a model that is not lost. */
  #enqueue<T>(
    inputs: NamedTensors,
    signal: AbortSignal | undefined,
    operation: (model: LoadedModel, entries: [string, Tensor][]) => Promise<T>,
  ): Promise<T> {
    this.#checkAlive();
    signal?.throwIfAborted();
    const entries = Object.entries(inputs ?? {}).filter(([, tensor]) => tensor !== undefined);
    const [invalidName] = entries.find(([, tensor]) => !(tensor instanceof Tensor)) ?? [];
    if (invalidName !== undefined)
      throw this.#createError(
        "InvalidArgument",
        `input "${invalidName}" must be a Tensor, got ${describeType(inputs[invalidName])}. Use Tensor.from`,
      );
    return withReadyInputs(entries, signal, (readyEntries) =>
      this.#queue.run(async () => {
        this.#checkAlive();
        if (this.#model.isLost) {
          const [reloaded] = await LoadedModel.load(this.context, signal);
          this.#model.dispose();
          this.#model = reloaded;
        }
        return operation(this.#model, readyEntries);
      }),
    );
  }

  #checkAlive(): void {
    if (this.#isDisposed) throw this.#createError("Disposed", "the graph has been disposed");
  }

  #createError(code: ErrorCode, message: string): TensorspanError {
    return new TensorspanError(code, `${this.context.files.name}: ${message}`);
  }
}
