import type { WorkerResponse } from "../protocol.js";

const THROTTLE_INTERVAL_MS = 50;

export const postResponse = (response: WorkerResponse): void => postMessage(response);

/**
 * Limits the rate of calls to `send`. The first value also waits for one interval, so that a quick operation shows no
 * intermediate state. The last value is always delivered, and at once by `flush`.
 */
export function throttle<T>(send: (value: T) => void, defaultIntervalMs = THROTTLE_INTERVAL_MS) {
  let timer: ReturnType<typeof setTimeout> | undefined;
  let pending: { value: T } | undefined;
  let lastSendTime: number | undefined;
  const flush = () => {
    clearTimeout(timer);
    if (!pending) return;
    lastSendTime = performance.now();
    send(pending.value);
    pending = undefined;
  };
  const offerValue = (value: T, intervalMs = defaultIntervalMs) => {
    clearTimeout(timer);
    pending = { value };
    lastSendTime ??= performance.now();
    const delayMs = lastSendTime + intervalMs - performance.now();
    if (delayMs > 0) timer = setTimeout(flush, delayMs);
    else flush();
  };
  return Object.assign(offerValue, { flush });
}
