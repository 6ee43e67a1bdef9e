/** A running thread. */
export interface Thread {
  terminate(): void;
}

/** A host's API for running code on other threads. */
export interface Threads {
  getCoreCount(): number;
  /**
   * Starts a thread that calls the function `runWorker`, which `source` declares, with a structured clone of
   * `argument`. The thread never keeps the process alive. Returns `undefined` if the host does not allow it.
   */
  start(source: string, argument: unknown): Thread | undefined;
}
