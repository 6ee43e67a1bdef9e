/** A condition variable for a codec's callbacks. After `fail`, every wait throws. */
export class Condition {
  #waiters: (() => void)[] = [];
  #failure: { cause: unknown } | undefined;

  readonly notify = (): void => {
    for (const resolve of this.#waiters.splice(0)) resolve();
  };

  /** Only the first `cause` is kept. */
  readonly fail = (cause: unknown): void => {
    this.#failure ??= { cause };
    this.notify();
  };

  throwIfFailed(): void {
    if (this.#failure) throw this.#failure.cause;
  }

  async waitUntil(predicate: () => boolean): Promise<void> {
    for (this.throwIfFailed(); !predicate(); this.throwIfFailed()) {
      await new Promise<void>((resolve) => this.#waiters.push(resolve));
    }
  }
}
