// Runs the built package in a child process, with memory and time limits.
import { fork } from "node:child_process";

const MAX_WASM_BYTES = 2 ** 28;
const MAX_PROCESS_BYTES = 2 ** 30;
/** A file takes milliseconds, so only a hang takes this long. */
const TIMEOUT_SECONDS = 30;

/** The valid statuses for corrupt input. `NotFound` applies to a shard or external data file that the input names. */
export const EXPECTED_STATUSES = ["InvalidArgument", "Unsupported", "ResourceExhausted", "NotFound"];

export class Sandbox {
  #child;

  /** Runs `workload` on `file`, and returns `outcome` or `failure`. A process that hangs, exits or grows is replaced. */
  async run(workload, file) {
    this.#child ??= fork(new URL("child.mjs", import.meta.url), {
      execArgv: [`--wasm-max-mem-pages=${MAX_WASM_BYTES / 2 ** 16}`, "--max-old-space-size=256"],
      serialization: "advanced",
    });
    let timer;
    const reply = await new Promise((resolve) => {
      timer = setTimeout(resolve, 1000 * TIMEOUT_SECONDS, { failure: `no reply in ${TIMEOUT_SECONDS} seconds` });
      this.#child.once("exit", (code, signal) => resolve({ failure: `the process exited with ${signal ?? code}` }));
      this.#child.once("message", resolve).send({ workload, file });
    });
    clearTimeout(timer);
    this.#child.removeAllListeners("exit");
    if (reply.peakBytes > MAX_PROCESS_BYTES) reply.failure ??= `the process grew to ${reply.peakBytes} bytes`;
    if (!(reply.peakBytes <= MAX_PROCESS_BYTES)) this.close();
    return reply;
  }

  close() {
    this.#child?.kill("SIGKILL");
    this.#child = undefined;
  }
}
