// Constrained decoding. Its wasm module is loaded by the first request that has a schema or forces a call.
import { type WasmInstance, WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/constraint.glue.js";
import type { ConstraintHandle } from "../wasm/constraint.js";
import file from "../wasm/constraint.wasm";

/** Returns the mask of the tokens that may follow `previousToken`, which is `undefined` at the start. */
export type ComputeMask = (previousToken: number | undefined) => Uint32Array;

const constraintModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);

/** Holds the index of one model's vocabulary, in a wasm instance that is garbage-collected with it. */
export class ConstraintCompiler {
  readonly #pieces: Uint8Array;
  #state: { instance: WasmInstance<ReturnType<typeof createGlue>>; handle: ConstraintHandle } | undefined;

  /** `pieces` is the serialized `TokenPieces`. */
  constructor(pieces: Uint8Array) {
    this.#pieces = pieces;
  }

  /** Compiles a `ConstraintSpec` or the JSON text of a schema. The result is usable until the next call. */
  async compileConstraint(spec: object | string): Promise<ComputeMask> {
    if (!this.#state || this.#state.instance.crashed) {
      await constraintModule.load();
      const instance = constraintModule.takeInstance();
      this.#state = { instance, handle: instance.call((glue) => new glue.ConstraintHandle(this.#pieces)) };
    }
    const { instance, handle } = this.#state;
    instance.call(() => handle.setConstraint(spec));
    return (previousToken) => instance.call(() => handle.computeNextMask(previousToken));
  }

  /** Lets the index be garbage-collected. */
  releaseMemory(): void {
    this.#state = undefined;
  }
}
