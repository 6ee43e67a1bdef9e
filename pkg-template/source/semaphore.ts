/** Limits the number of tasks that run concurrently. Waiting tasks start in FIFO order. */
export class Semaphore {
  #freePermits: number;
  #waiters: (() => void)[] = [];
  /** The index of the next waiter to wake. `shift` would take linear time. */
  #nextWaiter = 0;

  constructor(permits: number) {
    this.#freePermits = permits;
  }

  async runTask<T>(task: () => Promise<T>): Promise<T> {
    if (this.#freePermits > 0) this.#freePermits--;
    else await new Promise<void>((resolve) => this.#waiters.push(resolve));
    try {
      return await task();
    } finally {
      this.#releasePermit();
    }
  }

  #releasePermit(): void {
    const wake = this.#waiters[this.#nextWaiter++];
    if (wake) {
      wake();
      return;
    }
    this.#waiters = [];
    this.#nextWaiter = 0;
    this.#freePermits++;
  }
}
