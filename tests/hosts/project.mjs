// A user's project: the packed tarball, installed in an empty directory outside the checkout.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import { runNpm } from "../../scripts/tools/packages.mjs";

/** Disables telemetry and update checks in the tools that a project runs. */
export const OFFLINE_ENV = {
  DO_NOT_TRACK: "1",
  DENO_NO_UPDATE_CHECK: "1",
  NEXT_TELEMETRY_DISABLED: "1",
  WRANGLER_HIDE_BANNER: "true",
  WRANGLER_SEND_METRICS: "false",
};
const stdio = ["ignore", "ignore", "inherit"];

/** Creates an empty project in `parent`. It is deleted when the process exits. */
export function createEmptyProject(parent = os.tmpdir()) {
  const directory = fs.realpathSync(fs.mkdtempSync(path.join(parent, "tensorspan project ")));
  process.on("exit", () => fs.rmSync(directory, { recursive: true, force: true }));
  const project = {
    directory,
    getPath: (...names) => path.join(directory, ...names),
    /** `files` maps relative paths to contents. */
    writeFiles(files) {
      for (const [name, content] of Object.entries(files)) {
        fs.mkdirSync(path.dirname(project.getPath(name)), { recursive: true });
        fs.writeFileSync(project.getPath(name), content);
      }
    },
    /** Runs `program`, which must exit by itself with status 0, and returns its stdout. */
    async run(program, ...args) {
      const options = { cwd: directory, env: { ...process.env, ...OFFLINE_ENV }, timeout: 600_000, maxBuffer: 1 << 26 };
      const execution = promisify(execFile)(program, args, options);
      return (await execution.catch((error) => assert.fail(`${error.message}\n${error.stdout}`))).stdout;
    },
    install(spec, ...flags) {
      runNpm(["install", "--no-package-lock", "--no-audit", "--loglevel=error", ...flags, spec], {
        cwd: directory,
        stdio,
      });
    },
  };
  project.writeFiles({ "package.json": JSON.stringify({ private: true, type: "module" }) });
  return project;
}

/** Creates a project with the package installed from the packed tarball, whose path is `tarball`. */
export function createProject(parent) {
  const project = createEmptyProject(parent);
  // Without scripts, npm packs the build that the other tests are using, and does not start a new one.
  runNpm(["pack", "--ignore-scripts", "--loglevel=error", `--pack-destination=${project.directory}`], { stdio });
  const tarball = project.getPath(fs.readdirSync(project.directory).find((name) => name.endsWith(".tgz")));
  project.install(tarball, "--offline");
  return { ...project, tarball };
}
