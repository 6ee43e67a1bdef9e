// Hooks that expose the state of an asynchronous operation to a view.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Job } from "../../../analysis/job.js";
import { CallError } from "../model-worker.js";
import { useTokenRequest } from "./token-field.js";

interface TaskState<T, P> {
  isRunning?: boolean;
  isCanceled?: boolean;
  fraction?: number;
  value?: T;
  /** The latest partial result. It outlasts a failure and a cancellation, but not a success. */
  partial?: P;
  error?: string;
  /** Whether the error is one that a Hugging Face token can resolve. */
  needsToken?: boolean;
}

/** On a retry, `partial` is the latest partial result, from which the operation may resume. */
type Operation<T, P> = (job: Job<P>, partial?: P) => Promise<T>;

export interface Task<T, P = T> extends TaskState<T, P> {
  /** Starts `operation`, and aborts the previous one. */
  start(operation: Operation<T, P>): void;
  /** Starts the latest operation again. */
  retry(): void;
  /** Aborts the operation at the user's request. `TaskStatus` then offers to retry it. */
  cancel(): void;
  /** Aborts the operation and clears its result. Call it when an input of the operation changes. */
  reset(): void;
}

export function useTask<T, P = T>(): Task<T, P> {
  const [state, setState] = useState<TaskState<T, P>>({});
  const latestRef = useRef<{ controller: AbortController; retry(): void } | undefined>(undefined);
  const abort = () => latestRef.current?.controller.abort();
  useEffect(() => abort, []);
  const run = (operation: Operation<T, P>, initialPartial?: P) => {
    abort();
    const controller = new AbortController();
    const { signal } = controller;
    let current: TaskState<T, P> = { isRunning: true, partial: initialPartial };
    latestRef.current = { controller, retry: () => run(operation, current.partial) };
    const updateState = (nextState: typeof current) => {
      if (signal.aborted) return;
      current = nextState;
      setState(current);
    };
    updateState(current);
    const job: Job<P> = {
      signal,
      reportProgress: (fraction) => updateState({ ...current, fraction }),
      reportPartial: (getPartial) => updateState({ ...current, partial: getPartial() }),
    };
    operation(job, initialPartial).then(
      (value) => updateState({ value }),
      (error: Error) => {
        const needsToken = error instanceof CallError && error.needsToken;
        updateState({ partial: current.partial, error: error.message, needsToken });
      },
    );
  };
  return {
    ...state,
    start: (operation) => run(operation),
    retry: () => latestRef.current?.retry(),
    cancel() {
      abort();
      setState(({ isRunning, partial }) => (isRunning ? { isCanceled: true, partial } : {}));
    },
    reset() {
      abort();
      setState({});
    },
  };
}

/** A task that starts on mount, and again whenever `dependencies` change. */
export function useQuery<T, P = T>(operation: Operation<T, P>, dependencies: unknown[]): Task<T, P> {
  const task = useTask<T, P>();
  useLayoutEffect(() => task.start(operation), dependencies);
  return task;
}

interface StatusProps {
  task: Omit<Task<unknown>, "start">;
  label: string;
  /** Whether a retry continues from the partial result. */
  isResumable?: boolean;
}

/** Shows the progress of `task` with a Cancel button, or why it stopped with a button to retry it. */
export function TaskStatus({ task, label, isResumable }: StatusProps) {
  const { isRunning, isCanceled, fraction, error } = task;
  useTokenRequest(task.needsToken === true, task.retry);
  if (!isRunning && !isCanceled && error === undefined) return null;
  const retryLabel = isResumable && task.partial ? "Resume" : "Retry";
  // One button serves every state, so that it keeps the focus.
  return (
    <div class={`notice ${isRunning ? "working" : isCanceled ? "" : "error"}`}>
      {error === undefined ? (
        <span role="status">{isCanceled ? `${label} was canceled.` : label}</span>
      ) : (
        <p role="alert" class="grow">
          {error}
        </p>
      )}
      {isRunning && (
        <progress
          key={fraction === undefined}
          aria-label={label}
          {...(fraction !== undefined && { value: fraction })}
        />
      )}
      <button key="action" type="button" onClick={isRunning ? task.cancel : task.retry}>
        {isRunning ? "Cancel" : retryLabel}
      </button>
    </div>
  );
}
