import { rejectOnAbort } from "../source/abort.js";
import type { Tensor } from "../tensor/tensor.js";

type Entries = [name: string, tensor: Tensor][];

/**
 * Calls `run` once the events of `inputs` have settled, and keeps GPU inputs alive until it ends. The wait is outside the
 * graph's queue, since an event may be waiting for another run of the same graph.
 */
export function withReadyInputs<T>(
  inputs: Entries,
  signal: AbortSignal | undefined,
  run: (inputs: Entries) => Promise<T>,
): Promise<T> {
  const isReady = inputs.every(([, tensor]) => !tensor.event && tensor.device === "cpu");
  return isReady ? run(inputs) : withRetainedInputs(inputs, signal, run);
}

async function withRetainedInputs<T>(
  inputs: Entries,
  signal: AbortSignal | undefined,
  run: (inputs: Entries) => Promise<T>,
): Promise<T> {
  const retained: Entries = [];
  try {
    for (const [name, tensor] of inputs) retained.push([name, tensor.duplicate()]);
    const events = retained.flatMap(([, tensor]) => tensor.event ?? []);
    if (events.length > 0) await rejectOnAbort(Promise.all(events), signal);
    return await run(retained);
  } finally {
    for (const [, tensor] of retained) tensor.dispose();
  }
}
