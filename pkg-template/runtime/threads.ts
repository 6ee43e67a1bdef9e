import { type Thread, threads } from "#host";
import { createArgumentError } from "../core/error.js";
import { canShareMemory, PAGE_SIZE, takeSharedMemory } from "./shared-memory.js";
import workerSource from "./worker.js.txt";

/** Indices into the control block, an `Int32Array` that all threads share. Contended words have their own cache line. */
const CONTROL_INDEX = { queue: 0, doneCount: 16, heapLock: 32, taskCount: 48, sleeperCount: 49, failure: 50 };
/**
 * The `queue` word holds the number of unclaimed tasks above this many bits, which hold the number of threads that may
 * claim them. One compare-and-swap therefore both checks and claims.
 */
const THREAD_COUNT_BITS = 7;
const FAILURE = { crash: 1, stackOverflow: 2 };
const MAX_THREADS = 64;
const STACK_PAGES = 8;
/** A leaf function may use this many bytes below the stack pointer without a check. */
const RED_ZONE_SIZE = 128;

/** Resolves the `threads` option. By default, half of the cores of a large CPU are assumed to be hyperthreads. */
export function resolveThreadCount(requested: number | undefined): number {
  if (requested !== undefined && !(Number.isInteger(requested) && requested >= 1)) {
    throw createArgumentError(`threads must be an integer of at least 1, got ${requested}`);
  }
  if (!canShareMemory()) return 1;
  const coreCount = threads?.getCoreCount() ?? 1;
  return Math.min(requested ?? Math.min(coreCount, Math.max(4, coreCount >> 1), 8), MAX_THREADS);
}

/**
 * The worker threads of one runtime instance, which run `worker.js.txt`.
 *
 * The calling thread claims tasks too, so a worker that is still starting, or that the page's policy blocks, only
 * reduces the speed. A page's main thread may not sleep, so the caller spins until the last tasks finish.
 */
export class ThreadPool {
  /** The module's `host` imports. */
  readonly imports: WebAssembly.ModuleImports;
  /** The `runTask` export of the calling thread's instance. */
  runTask: (taskIndex: number, threadIndex: number) => void = () => {};
  readonly #module: WebAssembly.Module;
  readonly #memory: WebAssembly.Memory | undefined;
  readonly #control: Int32Array;
  readonly #workers: (Thread | undefined)[] = [];

  constructor(module: WebAssembly.Module) {
    this.#module = module;
    this.#memory = takeSharedMemory(module);
    const control = new Int32Array(this.#memory ? new SharedArrayBuffer(256) : new ArrayBuffer(256));
    this.#control = control;
    this.imports = {
      ...(this.#memory && { memory: this.#memory }),
      parallelFor: (threadCount: number, taskCount: number) => this.#runTasks(threadCount, taskCount),
      lockHeap: () => {
        while (Atomics.exchange(control, CONTROL_INDEX.heapLock, 1) === 1) this.#throwIfWorkerFailed();
      },
      unlockHeap: () => Atomics.store(control, CONTROL_INDEX.heapLock, 0),
    };
  }

  /** Starts workers until there are `threadCount` threads, including the caller. It does not wait for them. */
  grow(threadCount: number): void {
    const memory = this.#memory;
    while (memory && this.#workers.length + 1 < threadCount) {
      let stackBottom: number;
      try {
        stackBottom = memory.grow(STACK_PAGES) * PAGE_SIZE;
      } catch {
        // The memory is full. The existing threads run all tasks.
        return;
      }
      const worker = threads?.start(workerSource, {
        module: this.#module,
        memory,
        control: this.#control,
        protocol: { CONTROL_INDEX, THREAD_COUNT_BITS, FAILURE },
        threadIndex: this.#workers.length + 1,
        stack: { top: stackBottom + STACK_PAGES * PAGE_SIZE, limit: stackBottom + RED_ZONE_SIZE },
      });
      this.#workers.push(worker);
    }
  }

  terminateWorkers(): void {
    for (const worker of this.#workers.splice(0)) worker?.terminate();
  }

  #runTasks(threadCount: number, taskCount: number): void {
    const control = this.#control;
    const oneTask = 1 << THREAD_COUNT_BITS;
    const fullQueue = taskCount * oneTask + threadCount;
    control[CONTROL_INDEX.taskCount] = taskCount;
    control[CONTROL_INDEX.doneCount] = 0;
    Atomics.store(control, CONTROL_INDEX.queue, fullQueue);
    if (Atomics.load(control, CONTROL_INDEX.sleeperCount) > 0) Atomics.notify(control, CONTROL_INDEX.queue);
    let localCount = 0;
    for (let queue = fullQueue; queue >= oneTask; queue = Atomics.load(control, CONTROL_INDEX.queue)) {
      if (Atomics.compareExchange(control, CONTROL_INDEX.queue, queue, queue - oneTask) !== queue) continue;
      this.runTask(taskCount - (queue >>> THREAD_COUNT_BITS), 0);
      localCount++;
    }
    while (Atomics.load(control, CONTROL_INDEX.doneCount) + localCount < taskCount) this.#throwIfWorkerFailed();
  }

  /** Throws a plain `Error`, which makes `WasmInstance` treat the instance as crashed and replace it. */
  #throwIfWorkerFailed(): void {
    const failure = Atomics.load(this.#control, CONTROL_INDEX.failure);
    if (failure === FAILURE.stackOverflow) throw new Error("a worker thread overflowed its stack");
    if (failure === FAILURE.crash) throw new Error("a worker thread crashed");
  }
}
