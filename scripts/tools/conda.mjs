// Programs from conda-forge, installed in the user's cache.
import fs from "node:fs";
import path from "node:path";
import { findExecutable, runProgram } from "../process.mjs";
import { cacheDirectory, download } from "./download.mjs";

const MICROMAMBA_RELEASE_URL =
  process.env.MICROMAMBA_RELEASE_URL ?? "https://github.com/mamba-org/micromamba-releases/releases/latest/download";
const PLATFORMS = {
  "linux-x64": "linux-64",
  "linux-arm64": "linux-aarch64",
  "darwin-x64": "osx-64",
  "darwin-arm64": "osx-arm64",
};

/** Returns the path of micromamba. If it is not on PATH, downloads the official release, a single executable. */
async function ensureMicromamba() {
  const installed = findExecutable("micromamba");
  if (installed) return installed;
  const platform = PLATFORMS[`${process.platform}-${process.arch}`];
  if (!platform) {
    throw new Error(
      `cannot install tools on ${process.platform}-${process.arch}; supported platforms are ${Object.keys(PLATFORMS).join(", ")}. Install the tools that docs/development.md lists`,
    );
  }
  return download(`${MICROMAMBA_RELEASE_URL}/micromamba-${platform}`, path.join(cacheDirectory, "micromamba"), 0o755);
}

const getReadyMarkerPath = (name) => path.join(cacheDirectory, name, "ready");

/** Whether the environment `name` is completely installed. */
export const hasEnvironment = (name) => fs.existsSync(getReadyMarkerPath(name));

/** Installs `packages` into the environment `name` unless it exists, and returns its `bin` directory. */
export async function ensureCondaEnvironment(name, packages) {
  const prefix = path.join(cacheDirectory, name);
  if (!hasEnvironment(name)) {
    const installer = await ensureMicromamba();
    console.error(`Fetching ${packages.join(", ")} from conda-forge into ${prefix}`);
    fs.rmSync(prefix, { recursive: true, force: true });
    const prefixFlags = ["--root-prefix", path.join(cacheDirectory, "conda"), "--prefix", prefix];
    runProgram(installer, [
      "create",
      "--yes",
      "--quiet",
      ...prefixFlags,
      "--override-channels",
      "-c",
      "conda-forge",
      ...packages,
    ]);
    fs.writeFileSync(getReadyMarkerPath(name), "");
  }
  return path.join(prefix, "bin");
}
