import { checkOptions } from "../../core/arguments.js";
import { createArgumentError, TensorspanError } from "../../core/error.js";
import type { CallName, RequestMessage, ResponseMessage } from "./protocol.js";

interface PendingCall {
  emit(item: unknown): void;
  resolve(result: unknown): void;
  reject(reason: unknown): void;
}

/** Calls functions in a worker that runs `serveLanguageModel`. */
export class WorkerConnection {
  readonly #worker: Worker;
  readonly #pendingCalls = new Map<number, PendingCall>();
  #nextId = 0;
  #closeReason: unknown;

  constructor(worker: Worker) {
    this.#worker = worker;
    worker.addEventListener("message", ({ data }) => this.#receive(data));
    worker.addEventListener("error", ({ message }) => {
      // A script that cannot be fetched fires a plain event, with no message.
      const advice = "Check that the server has it, and that the page's `worker-src` policy allows it";
      this.close(
        message
          ? new TensorspanError("Internal", `the language model's worker failed: ${message}`)
          : new TensorspanError("Unavailable", `cannot load the script of the language model's worker. ${advice}`),
      );
    });
  }

  /** Calls `name` with `args` and `options`, which may have a `signal`. `emit` receives the items that it reports. */
  async call<T, Item = never>(
    name: CallName,
    args: unknown[],
    options: { signal?: AbortSignal },
    emit: (item: Item) => void = () => {},
  ): Promise<T> {
    const { signal, ...clonedOptions } = checkOptions(options);
    if (this.#closeReason) throw this.#closeReason;
    signal?.throwIfAborted();
    const id = this.#nextId++;
    try {
      this.#send({ id, name, args: [...args, clonedOptions] });
    } catch (cause) {
      throw createArgumentError(`an argument cannot be passed to a worker: ${(cause as Error).message}`);
    }
    const abortCall = () => this.#abortCall(id, signal?.reason);
    signal?.addEventListener("abort", abortCall);
    try {
      return await new Promise<T>((resolve, reject) => this.#pendingCalls.set(id, { emit, resolve, reject }));
    } finally {
      this.#pendingCalls.delete(id);
      signal?.removeEventListener("abort", abortCall);
    }
  }

  /** Terminates the worker. Pending and later calls reject with `reason`. */
  close(reason: unknown): void {
    this.#closeReason ??= reason;
    this.#worker.terminate();
    for (const { reject } of this.#pendingCalls.values()) reject(reason);
  }

  #send(message: RequestMessage): void {
    this.#worker.postMessage(message);
  }

  #abortCall(id: number, reason: unknown): void {
    this.#send({ id, name: "abort" });
    this.#pendingCalls.get(id)?.reject(reason);
  }

  #receive(message: ResponseMessage): void {
    const call = this.#pendingCalls.get(message.id);
    try {
      if ("item" in message) call?.emit(message.item);
      else if ("result" in message) call?.resolve(message.result);
      else call?.reject(new TensorspanError(message.error.code, message.error.message));
    } catch (error) {
      this.#abortCall(message.id, error);
    }
  }
}
