// Process and file system helpers for the project's scripts.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";

/** The repository's root directory. */
export const root = path.resolve(fileURLToPath(new URL("..", import.meta.url)));

/** Runs `program` in the repository root with inherited stdio, and returns whether it exited with status 0. */
export function tryRun(program, args, options = {}) {
  return spawnSync(program, args, { cwd: root, stdio: "inherit", ...options }).status === 0;
}

/** Like `tryRun`, but throws if `program` fails. */
export function runProgram(program, args, options) {
  if (!tryRun(program, args, options)) throw new Error(`${[program, ...args].join(" ")} failed`);
}

/** Returns the trimmed stdout of `program`, or `undefined` if it is missing or fails. */
export function captureOutput(program, args) {
  const { status, stdout } = spawnSync(program, args, { cwd: root, encoding: "utf8" });
  return status === 0 ? stdout.trim() : undefined;
}

/** Runs a Node program from `node_modules`, such as `typescript/bin/tsc`. */
export function runPackage(file, args) {
  runProgram(process.execPath, [path.join(root, "node_modules", file), ...args]);
}

/** Returns the path of the executable `name`, or `undefined` if it is not on PATH. */
export function findExecutable(name) {
  const directories = (process.env.PATH ?? "").split(path.delimiter).filter(Boolean);
  const suffix = process.platform === "win32" ? ".exe" : "";
  return directories.map((directory) => path.join(directory, name + suffix)).find(fs.existsSync);
}

/** Prepends `directory` to the PATH of this process and its future children. */
export function prependPath(directory) {
  process.env.PATH = `${directory}${path.delimiter}${process.env.PATH}`;
}

/** Recursively lists the files under `directory` whose names end in `suffix`. A relative path starts at the root. */
export function listFiles(directory, suffix = "") {
  return fs
    .readdirSync(path.resolve(root, directory), { recursive: true })
    .map((name) => path.join(directory, name))
    .filter((file) => file.endsWith(suffix) && fs.statSync(path.resolve(root, file)).isFile())
    .sort();
}

/** Parses the JSON in `file`. A relative path starts at the root. */
export function readJson(file) {
  return JSON.parse(fs.readFileSync(path.resolve(root, file), "utf8"));
}
