import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { statSync } from "node:fs";
import type { Socket } from "node:net";
import { delimiter, isAbsolute, join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { TensorspanError } from "../../core/error.js";

/** The number of ffmpeg's error lines that a message includes: the first one and the latest ones. */
const MAX_ERROR_LINES = 3;

function isExecutable(path: string): boolean {
  try {
    // Unlike `access`, this needs no --allow-sys in Deno.
    const stats = statSync(path);
    return stats.isFile() && (process.platform === "win32" || (stats.mode & 0o111) !== 0);
  } catch {
    return false;
  }
}

/** Returns the path of ffmpeg. Relative PATH entries are ignored, because they depend on the working directory. */
export function findFfmpeg(): string | undefined {
  const name = process.platform === "win32" ? "ffmpeg.exe" : "ffmpeg";
  try {
    const directories = (process.env.PATH ?? "").split(delimiter).filter((directory) => isAbsolute(directory));
    return directories.map((directory) => join(directory, name)).find(isExecutable);
  } catch {
    // Deno without permission to read the environment.
    return undefined;
  }
}

/** A child process that runs ffmpeg. */
export class FfmpegProcess {
  readonly output: Readable;
  /** Resolves when the process exits, to its error output if it failed. Rejects if it could not be spawned. */
  readonly exit: Promise<string | undefined>;
  readonly #child: ChildProcessWithoutNullStreams;

  /** `name` is the file's, for error messages. A stderr line for which `consumeLine` returns true is not error output. */
  constructor(name: string, args: (string | number)[], consumeLine: (line: string) => boolean = () => false) {
    const env = { ...process.env, AV_LOG_FORCE_NOCOLOR: "1" };
    const allArgs = ["-hide_banner", "-nostdin", "-loglevel", "repeat+error", ...args.map(String)];
    const child = spawn(findFfmpeg() ?? "ffmpeg", allArgs, { env, windowsHide: true });
    const errorLines: string[] = [];
    this.exit = new Promise((resolve, reject) => {
      child.on("error", (cause) => {
        reject(new TensorspanError("Unavailable", `${name}: cannot run ffmpeg (${cause.message})`, { cause }));
      });
      child.on("close", (code, signal) => {
        resolve(code === 0 ? undefined : errorLines.join("; ") || `exit status ${code ?? signal}`);
      });
    });
    this.exit.catch(() => {});
    createInterface({ input: child.stderr }).on("line", (line) => {
      if (consumeLine(line)) return;
      errorLines.push(line.replace(/ @ \w+]/g, "]").trim());
      if (errorLines.length > MAX_ERROR_LINES) errorLines.splice(1, 1);
    });
    // `write` reports a broken pipe, and `exit` reports its cause.
    child.stdin.on("error", () => {});
    this.#child = child;
    this.output = child.stdout;
  }

  /** Writes to stdin, and resolves to whether the process accepted `bytes`. */
  write(bytes: Uint8Array): Promise<boolean> {
    return new Promise((resolve) => this.#child.stdin.write(bytes, (error) => resolve(!error)));
  }

  /** Sets whether the child keeps the event loop alive. It should only while something awaits it. */
  setKeepAlive(keepAlive: boolean): void {
    const child = this.#child;
    for (const handle of [child, child.stdin, child.stdout, child.stderr] as Partial<Pick<Socket, "ref" | "unref">>[]) {
      handle[keepAlive ? "ref" : "unref"]?.();
    }
  }

  endInput(): void {
    this.#child.stdin.end();
  }

  readonly kill = (): void => {
    this.setKeepAlive(true);
    this.#child.kill("SIGKILL");
    this.#child.stdin.destroy();
    this.output.destroy();
  };
}
