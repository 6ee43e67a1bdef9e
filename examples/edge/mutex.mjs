import { TIMEOUT_SECONDS } from "./budget.mjs";

const LEASE_MILLISECONDS = 1000 * (TIMEOUT_SECONDS + 5);
const POLL_MILLISECONDS = 20;

/**
 * A mutex between requests. workerd never settles the promises of a canceled request, so no request may await another's.
 * The only shared state is therefore the lease's expiry time, which each waiter polls with its own timer.
 */
export class LeaseMutex {
  #leaseExpiry = 0;

  /** Acquires the mutex, and returns the result of `task`. `context` is the request's `ExecutionContext`. */
  async runExclusive(context, task) {
    while (this.#leaseExpiry > Date.now()) await scheduler.wait(POLL_MILLISECONDS);
    const leaseExpiry = Date.now() + LEASE_MILLISECONDS;
    this.#leaseExpiry = leaseExpiry;
    const result = task().finally(() => {
      if (this.#leaseExpiry === leaseExpiry) this.#leaseExpiry = 0;
    });
    // If the client disconnects, the task still completes and releases the mutex.
    context.waitUntil(result.catch(() => {}));
    return result;
  }
}
