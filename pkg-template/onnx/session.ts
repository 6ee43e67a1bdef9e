import { checkEnum, checkInteger, checkOptions } from "../core/arguments.js";
import { type ErrorCode, TensorspanError } from "../core/error.js";
import { SerialQueue } from "../runtime/queue.js";
import type { SessionHandle } from "../wasm/runtime.js";
import type { LoadedModel } from "./loaded-model.js";
import type { NamedTensors, RunOptions, StepOptions } from "./types.js";

/** The members of a graph that a session uses. */
export interface SessionGraph {
  readonly name: string;
  readonly device: "cpu" | "webgpu";
  /** Calls `start` in the graph's queue, and runs the operation that it creates. */
  run(
    inputs: NamedTensors,
    options: RunOptions,
    start: (model: LoadedModel, outputsOnGpu: boolean) => void,
  ): Promise<NamedTensors>;
  /** Calls `action` when no run is in progress. */
  runWhenIdle(action: () => void): void;
}

/** The state that `reset` discards. */
interface Sequence {
  length: number;
  pendingStepCount: number;
  /** The Rust session, from the first step on. */
  state?: { model: LoadedModel; handle: SessionHandle };
}

/**
 * Decodes one sequence, or one batch, a step at a time. It owns the KV cache, which stays in place on the device, and
 * supplies `attention_mask`, `position_ids`, `cache_position` and `use_cache_branch` unless the caller does.
 */
export class ModelSession {
  readonly #graph: SessionGraph;
  readonly #queue = new SerialQueue();
  #sequence: Sequence | undefined = { length: 0, pendingStepCount: 0 };

  /** @internal */
  constructor(graph: SessionGraph) {
    this.#graph = graph;
  }

  /** The number of tokens that the cache holds. */
  get length(): number {
    return this.#sequence?.length ?? 0;
  }

  /**
   * Feeds the new tokens, and returns the outputs other than the cache. Inputs named `encoder_…` are kept for later steps.
   * A past input that is provided replaces the cache's. A step that fails or is aborted adds no tokens.
   */
  async step(inputs: NamedTensors, options: StepOptions = {}): Promise<NamedTensors> {
    const sequence = this.#getSequence();
    const isLastOnly = checkEnum("logits", checkOptions(options).logits ?? "all", ["all", "last"]) === "last";
    const snapshot = { ...inputs };
    const start = (model: LoadedModel, outputsOnGpu: boolean) =>
      model.handle.startStep(this.#getHandle(sequence, model), outputsOnGpu, isLastOnly);
    sequence.pendingStepCount++;
    return this.#queue.run(async () => {
      try {
        return await this.#graph.run(snapshot, options, start);
      } finally {
        sequence.pendingStepCount--;
        const { state } = sequence;
        if (state && !state.model.isLost) sequence.length = state.model.call(() => state.handle.getTokenCount());
      }
    });
  }

  /** Discards all but the first `length` tokens, so that the next step continues from there. No step may be pending. */
  truncate(length: number): void {
    const sequence = this.#getSequence();
    checkInteger("length", length, 0);
    if (sequence.pendingStepCount > 0)
      throw this.#createError("InvalidArgument", "cannot truncate during a step: await the step first");
    if (length === sequence.length) return;
    const { state } = sequence;
    if (!state) throw this.#createError("InvalidArgument", `cannot truncate to ${length} tokens: the session is empty`);
    if (state.model.isLost && length === 0) return void this.reset();
    state.model.call(() => state.handle.truncate(length));
    sequence.length = length;
  }

  /** Empties the cache, for a new sequence. */
  reset(): void {
    this.#getSequence();
    this.dispose();
    this.#sequence = { length: 0, pendingStepCount: 0 };
  }

  /** Frees the cache, once the pending steps are done. */
  dispose(): void {
    const sequence = this.#sequence;
    this.#sequence = undefined;
    if (sequence) this.#queue.runWhenIdle(() => this.#graph.runWhenIdle(() => releaseState(sequence)));
  }

  /** `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  #getSequence(): Sequence {
    if (!this.#sequence) throw this.#createError("Disposed", "the session has been disposed");
    return this.#sequence;
  }

  #getHandle(sequence: Sequence, model: LoadedModel): SessionHandle {
    if (sequence.state?.model === model) return sequence.state.handle;
    if (sequence.length > 0) {
      const code = this.#graph.device === "webgpu" ? "DeviceLost" : "Unavailable";
      const owner = sequence.state?.model.runtime.crashed ? "WebAssembly instance" : "GPU device";
      throw this.#createError(
        code,
        `the session's cache was lost with its ${owner}. Call reset() and feed the tokens again`,
      );
    }
    releaseState(sequence);
    sequence.state = { model, handle: model.handle.createSession() };
    return sequence.state.handle;
  }

  #createError(code: ErrorCode, message: string): TensorspanError {
    return new TensorspanError(code, `${this.#graph.name}: ${message}`);
  }
}

function releaseState({ state }: Sequence): void {
  if (!state) return;
  if (state.model.isLost) state.model.runtime.free(state.handle);
  else state.model.call(() => state.model.handle.releaseSession(state.handle));
}
