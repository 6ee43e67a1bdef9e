import { forwardAbort } from "../source/abort.js";

/** Calls `emit` with each item, until it has produced all of them or `signal` is aborted. */
export type Producer<T> = (emit: (item: T) => void, signal: AbortSignal) => Promise<unknown>;

/**
 * Starts `produce` at the first iteration, and yields its items. Leaving the loop aborts it.
 *
 * The producer does not wait for the consumer. A consumer that stops reading, or that makes another request inside its
 * loop, therefore cannot block the model's queue.
 */
export async function* streamItems<T>(produce: Producer<T>, signal?: AbortSignal): AsyncGenerator<T, void, undefined> {
  const controller = new AbortController();
  forwardAbort(signal, controller);
  const items: T[] = [];
  let isSettled = false;
  let notify = () => {};
  const emit = (item: T) => {
    items.push(item);
    notify();
  };
  const result = produce(emit, controller.signal).finally(() => {
    isSettled = true;
    notify();
  });
  result.catch(() => {});
  try {
    while (!isSettled || items.length > 0) {
      if (items.length === 0) await new Promise<void>((resolve) => (notify = resolve));
      for (const item of items.splice(0)) {
        signal?.throwIfAborted();
        yield item;
      }
    }
    await result;
  } finally {
    controller.abort();
  }
}
