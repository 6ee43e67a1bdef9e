import { compileWasm } from "#host";
import { compileEmbedded, type EmbeddedWasm } from "./embedded.js";
import { type ErrorCode, type Status, TensorspanError } from "./error.js";

/** The package's version, set by the build. */
declare const VERSION: string;

/** A URL to compile from, the file's content, or the compiled module where the host imports wasm itself (workerd). */
export type WasmFile = URL | EmbeddedWasm | WebAssembly.Module;

/** The exports that the generated bindings of every module have. */
export interface Glue {
  default(options: { module_or_path: WebAssembly.Module }): Promise<{ memory: WebAssembly.Memory }>;
  initSync(options: { module: WebAssembly.Module }): { memory: WebAssembly.Memory };
  version(): string;
  liveBytes(): number;
  isOutOfMemory(): boolean;
  /** Releases the instance's host resources, such as worker threads. */
  close?(): void;
}

/** The instances that have not been retired. */
export const liveInstances: Set<WasmInstance<Glue>> = new Set();

const formatPrefix = (subject: string | undefined) => (subject === undefined ? "" : `${subject}: `);

/** One instance of a module. All calls into it, and into its objects, go through `call` or `callAsync`. */
export class WasmInstance<G extends Glue> {
  readonly glue: G;
  readonly memory: WebAssembly.Memory;
  #hasCrashed = false;

  constructor(glue: G, memory: WebAssembly.Memory) {
    this.glue = glue;
    this.memory = memory;
    liveInstances.add(this);
  }

  /** Whether a trap has left the instance unusable. */
  get crashed(): boolean {
    return this.#hasCrashed;
  }

  /** Runs `action` and converts wasm exceptions to `TensorspanError`. `subject` is a prefix for the message. */
  call<T>(action: (glue: G) => T, subject?: string): T {
    if (this.#hasCrashed) {
      // On a server, the call that crashed may belong to another user, so its error is not included.
      const message = "tensorspan failed inside WebAssembly during another call. Try again";
      throw new TensorspanError("WasmCrashed", formatPrefix(subject) + message);
    }
    try {
      return action(this.glue);
    } catch (thrown) {
      throw this.#toTensorspanError(thrown, subject);
    }
  }

  /** Like `call`, for an export that returns a promise. */
  callAsync<T>(action: (glue: G) => Promise<T>, subject?: string): Promise<T> {
    return this.call(action, subject).catch((thrown: unknown) =>
      Promise.reject(this.#toTensorspanError(thrown, subject)),
    );
  }

  /** Frees an object of this instance; after a crash there is nothing left to free. */
  free(object: { free(): void }): void {
    if (!this.#hasCrashed) this.call(() => object.free());
  }

  /** Makes later calls use a new instance, so that this instance's memory can be garbage-collected. */
  retire(): void {
    liveInstances.delete(this);
    this.glue.close?.();
  }

  #toTensorspanError(thrown: unknown, subject: string | undefined): TensorspanError {
    if (thrown instanceof TensorspanError) return thrown;
    const { status, code, message, neededBytes } = Object(thrown) as {
      status?: Status;
      code: ErrorCode;
      message?: string;
      neededBytes?: number;
    };
    const prefix = formatPrefix(subject);
    if (status) return new TensorspanError(code, `${prefix}${message}`, { neededBytes });
    this.retire();
    this.#hasCrashed = true;
    if (this.glue.isOutOfMemory()) {
      return new TensorspanError("OutOfMemory", `${prefix}WebAssembly ran out of memory`, { cause: thrown });
    }
    const failure = `${prefix}tensorspan failed inside WebAssembly: ${message ?? thrown}`;
    return new TensorspanError("WasmCrashed", failure, { cause: thrown });
  }
}

/** A wasm module, compiled on first use and instantiated again after a crash. */
export class WasmModule<G extends Glue> {
  readonly #createGlue: (compiled: WebAssembly.Module) => G;
  readonly #chooseFile: () => WasmFile;
  #compiled: WebAssembly.Module | undefined;
  #compiledFile: WasmFile | undefined;
  #current: WasmInstance<G> | undefined;
  #loading: Promise<WasmInstance<G>> | undefined;

  constructor(createGlue: (compiled: WebAssembly.Module) => G, chooseFile: () => WasmFile) {
    this.#createGlue = createGlue;
    this.#chooseFile = chooseFile;
  }

  /** Returns the current instance. A failed load is not cached, so a later call retries. */
  async load(): Promise<WasmInstance<G>> {
    if (this.#current && liveInstances.has(this.#current)) return this.#current;
    if (this.#loading) return this.#loading;
    const file = this.#chooseFile();
    // In workerd, one request must not await another's promise, so the instance is created synchronously.
    if (file instanceof WebAssembly.Module) {
      this.#compiled = file;
      return this.loaded();
    }
    this.#loading = this.#instantiate(file as URL | EmbeddedWasm).finally(() => {
      this.#loading = undefined;
    });
    return this.#loading;
  }

  /** Returns the current instance synchronously. `load` must have succeeded once. */
  loaded(): WasmInstance<G> {
    if (this.#current && liveInstances.has(this.#current)) return this.#current;
    const module = this.#compiled as WebAssembly.Module;
    const glue = this.#createGlue(module);
    return this.#setCurrentInstance(glue, glue.initSync({ module }).memory, "the wasm module");
  }

  /**
   * Returns an instance that no other caller uses, and that is garbage-collected with its owner. `load` must have
   * succeeded once, and every user of this module must get its instances here.
   */
  takeInstance(): WasmInstance<G> {
    const instance = this.loaded();
    liveInstances.delete(instance);
    this.#current = undefined;
    return instance;
  }

  async #instantiate(file: URL | EmbeddedWasm): Promise<WasmInstance<G>> {
    const name = file instanceof URL ? file.href.slice(0, 200) : "the embedded wasm";
    let glue: G;
    let memory: WebAssembly.Memory;
    try {
      if (!this.#compiled || file !== this.#compiledFile) {
        this.#compiled = await (file instanceof URL ? compileWasm(file) : compileEmbedded(file));
        this.#compiledFile = file;
      }
      glue = this.#createGlue(this.#compiled);
      ({ memory } = await glue.default({ module_or_path: this.#compiled }));
    } catch (cause) {
      const reason = cause instanceof Error ? cause.message : cause;
      const advice =
        "Check that the server or bundler delivers the package's .wasm files unchanged, from the same version";
      throw new TensorspanError("WasmLoadFailed", `cannot load ${name} (${reason}). ${advice}`, { cause });
    }
    return this.#setCurrentInstance(glue, memory, name);
  }

  #setCurrentInstance(glue: G, memory: WebAssembly.Memory, name: string): WasmInstance<G> {
    if (glue.version() !== VERSION) {
      const mismatch = `${name} is from tensorspan ${glue.version()} but the JavaScript is from ${VERSION}`;
      throw new TensorspanError("WasmLoadFailed", `${mismatch}. Deploy both together and clear stale caches`);
    }
    this.#current = new WasmInstance(glue, memory);
    return this.#current;
  }
}
