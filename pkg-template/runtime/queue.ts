function ignore(): void {}

/** Runs asynchronous work one task at a time, in order. A task starts synchronously if none is pending. */
export class SerialQueue {
  /** Settles when all queued tasks have settled. It holds no result, which would keep outputs alive. */
  #tail: Promise<unknown> = Promise.resolve();
  #pendingCount = 0;

  run<T>(work: () => Promise<T>): Promise<T> {
    const start = async () => {
      try {
        return await work();
      } finally {
        this.#pendingCount--;
      }
    };
    const result = this.#pendingCount++ === 0 ? start() : this.#tail.then(start);
    this.#tail = result.then(ignore, ignore);
    return result;
  }

  /** Calls `action` synchronously if no task is pending, and otherwise after the queued tasks. */
  runWhenIdle(action: () => void): void {
    if (this.#pendingCount === 0) action();
    else this.run(async () => action());
  }
}
