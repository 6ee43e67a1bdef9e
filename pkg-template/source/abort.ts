const callbacksBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `callback` when `signal` is aborted, and returns a function that unregisters it. The callbacks of a signal share
 * one listener, because Node prints a leak warning at the eleventh.
 */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (!signal) return () => {};
  const callbacks = callbacksBySignal.get(signal) ?? new Set();
  if (!callbacksBySignal.has(signal)) {
    callbacksBySignal.set(signal, callbacks);
    signal.addEventListener("abort", () => {
      for (const registered of callbacks) registered();
    });
  }
  callbacks.add(callback);
  if (signal.aborted) callback();
  return () => callbacks.delete(callback);
}

/**
 * Settles as `promise` does, or rejects with the signal's reason as soon as `signal` is aborted. The work behind
 * `promise` continues, so it must not use anything that the caller frees after the rejection.
 */
export function rejectOnAbort<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    promise.then(resolve, reject).finally(onAbort(signal, () => reject(signal.reason)));
  });
}

/** Aborts `controller` when `signal` is aborted. The link is removed once `controller` is aborted for any reason. */
export function forwardAbort(signal: AbortSignal | undefined, controller: AbortController): void {
  const unregister = onAbort(signal, () => controller.abort(signal?.reason));
  onAbort(controller.signal, unregister);
}

/** Resolves after `delayMs`, or rejects with the signal's reason as soon as `signal` is aborted. */
export function sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
  let timer: ReturnType<typeof setTimeout>;
  const elapsed = new Promise<void>((resolve) => {
    timer = setTimeout(resolve, delayMs);
  });
  return rejectOnAbort(elapsed, signal).finally(() => clearTimeout(timer));
}
