import type { Job } from "../../analysis/job.js";
import { getToken } from "./components/token-field.js";
import type { ReadProgress, WorkerRequest, WorkerResponse } from "./protocol.js";
import type { methods } from "./worker/methods.js";

type Methods = typeof methods;
type MethodName = keyof Methods;
type MethodArguments<M extends MethodName> = Methods[M] extends (job: Job<unknown>, ...args: infer A) => unknown
  ? A
  : never;
export type MethodResult<M extends MethodName> = Awaited<ReturnType<Methods[M]>>;

/** The failure of a call, with a message for the user. */
export class CallError extends Error {
  /** Whether a Hugging Face token can resolve the error. */
  readonly needsToken: boolean;

  constructor(message: string, needsToken: boolean) {
    super(message);
    this.needsToken = needsToken;
  }
}

interface PendingCall extends Job<unknown> {
  resolve(value: never): void;
  reject(error: Error): void;
}

/** The page's handle to a worker. Each model has its own worker, so `close` stops all work and frees all memory. */
export class ModelWorker {
  readProgress: ReadProgress = { loadedBytes: 0, totalBytes: 0 };
  onReadProgress: ((progress: ReadProgress) => void) | undefined;
  readonly #worker = new Worker(new URL("worker/main.js", import.meta.url), { type: "module" });
  readonly #pendingCalls = new Map<number, PendingCall>();
  #nextId = 0;
  #fatalError: Error | undefined;
  #closeSignal: AbortSignal | undefined;
  static #prestarted: ModelWorker | undefined;

  /** Starts the worker for the next model in advance, since starting one takes as long as reading a header. */
  static prestart(): void {
    ModelWorker.#prestarted ??= new ModelWorker();
  }

  /** Returns the prestarted worker, or else a new one. */
  static acquire(): ModelWorker {
    const worker = ModelWorker.#prestarted;
    ModelWorker.#prestarted = undefined;
    return worker && !worker.#fatalError ? worker : new ModelWorker();
  }

  private constructor() {
    this.#worker.onmessage = ({ data: response }: MessageEvent<WorkerResponse>) => {
      if ("readProgress" in response) {
        this.readProgress = response.readProgress;
        return this.onReadProgress?.(response.readProgress);
      }
      const call = this.#pendingCalls.get(response.id);
      if ("fraction" in response) return call?.reportProgress?.(response.fraction);
      if ("partial" in response) return call?.reportPartial?.(() => response.partial);
      this.#pendingCalls.delete(response.id);
      if ("error" in response) call?.reject(new CallError(response.error, response.needsToken));
      else call?.resolve(response.value as never);
    };
    this.#worker.onerror = ({ message }) => {
      const error = new Error(message ?? "The inspector's worker did not load. Check the connection.");
      // An event without a message means that the script did not load. After an uncaught error, the worker still runs.
      if (!message) this.#fatalError = error;
      for (const call of this.#pendingCalls.values()) call.reject(error);
      this.#pendingCalls.clear();
    };
  }

  /** Calls `method` in the worker. After `job.signal` aborts or the worker is closed, the promise never settles. */
  call<M extends MethodName>(job: Job, method: M, ...args: MethodArguments<M>): Promise<MethodResult<M>> {
    if (this.#fatalError) return Promise.reject(this.#fatalError);
    const id = this.#nextId++;
    this.#worker.postMessage({ id, method, args, token: getToken() } satisfies WorkerRequest);
    job.signal?.addEventListener("abort", () => {
      if (this.#pendingCalls.delete(id)) this.#worker.postMessage({ cancelId: id } satisfies WorkerRequest);
    });
    return new Promise((resolve, reject) => this.#pendingCalls.set(id, { ...job, resolve, reject }));
  }

  /** Closes the worker when `signal` aborts. It replaces the previous signal. */
  closeOnAbort(signal: AbortSignal | undefined): void {
    this.#closeSignal = signal;
    signal?.addEventListener("abort", () => this.#closeSignal === signal && this.close());
  }

  close(): void {
    this.#worker.onmessage = null;
    this.#worker.terminate();
    this.#pendingCalls.clear();
  }
}
