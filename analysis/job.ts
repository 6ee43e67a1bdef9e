/** The cancellation signal and progress callbacks of a long-running operation. */
export interface Job<Partial = never> {
  signal?: AbortSignal;
  /** `fraction` is in the range 0 to 1. */
  reportProgress?(fraction: number): void;
  /**
   * Offers the result so far, which outlasts a failure. A caller that limits its rate may never call `getPartial`.
   * `intervalMs` replaces that caller's minimum time between two results.
   */
  reportPartial?(getPartial: () => Partial, intervalMs?: number): void;
}
