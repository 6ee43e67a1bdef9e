// System dependencies of the tests. Packages are installed only as root, and only with apt.
import fs from "node:fs";
import { findExecutable, prependPath, tryRun } from "../process.mjs";
import { ensureCondaEnvironment } from "./conda.mjs";

/** Installs the apt package `name` if running as root, and returns whether it succeeded. */
export function installSystemPackage(name) {
  if (process.getuid?.() !== 0 || !findExecutable("apt-get")) return false;
  console.error(`Installing the system package ${name}`);
  const options = { env: { ...process.env, DEBIAN_FRONTEND: "noninteractive" } };
  tryRun("apt-get", ["update", "-qq"], options);
  return tryRun("apt-get", ["install", "-qq", "--yes", "--no-install-recommends", name], options);
}

/** Puts ffmpeg on PATH. */
export async function ensureFfmpeg() {
  if (findExecutable("ffmpeg") || installSystemPackage("ffmpeg")) return;
  prependPath(await ensureCondaEnvironment("ffmpeg", ["ffmpeg"]));
}

/** Looks for a Vulkan driver for the native GPU tests, which skip without one. */
export function ensureVulkan() {
  if (process.platform !== "linux") return;
  const drivers = ["/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d"]
    .filter(fs.existsSync)
    .flatMap((directory) => fs.readdirSync(directory));
  if (drivers.length > 0 || installSystemPackage("mesa-vulkan-drivers")) return;
  console.error(
    "No Vulkan driver was found, so the native GPU tests will be skipped. Install mesa-vulkan-drivers to run them",
  );
}
