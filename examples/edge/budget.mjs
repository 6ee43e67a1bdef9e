import { HttpError } from "./http-error.mjs";

/** The free plan's limit, which counts each redirect hop. The budget also counts bucket calls. */
const MAX_SUBREQUESTS = 50;
export const TIMEOUT_SECONDS = 25;

export class SubrequestLimitError extends HttpError {
  constructor() {
    super(413, `reading the checkpoint requires more than ${MAX_SUBREQUESTS} subrequests`);
  }
}

/** Limits the subrequests and the duration of one request. */
export class RequestBudget {
  #controller = new AbortController();
  #remainingSubrequests = MAX_SUBREQUESTS;
  signal = this.#controller.signal;

  /** Runs `task` with a new budget, then aborts any reads that it left pending. */
  static async run(task) {
    const budget = new RequestBudget();
    const onTimeout = () => budget.#controller.abort(new HttpError(504, `timed out after ${TIMEOUT_SECONDS} s`));
    const timer = setTimeout(onTimeout, 1000 * TIMEOUT_SECONDS);
    try {
      return await task(budget);
    } catch (error) {
      throw budget.signal.reason ?? error;
    } finally {
      clearTimeout(timer);
      budget.#controller.abort();
    }
  }

  /** Aborts every read with `error`, and throws it. Without the abort, tensorspan would retry a `fetch` that throws. */
  abort(error) {
    this.#controller.abort(error);
    throw error;
  }

  /** Must be called before each subrequest. */
  countSubrequest() {
    this.signal.throwIfAborted();
    if (this.#remainingSubrequests-- === 0) this.abort(new SubrequestLimitError());
  }
}
