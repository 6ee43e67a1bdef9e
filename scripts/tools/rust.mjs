// A Rust toolchain that can build for WebAssembly.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { captureOutput, findExecutable, prependPath, root, tryRun } from "../process.mjs";
import { ensureCondaEnvironment, hasEnvironment } from "./conda.mjs";

export const WASM_TARGET = "wasm32-unknown-unknown";
const CONDA_RUST_VERSION = "1.96.0";
const CONDA_ENVIRONMENT = `rust-${CONDA_RUST_VERSION}`;

/** Build scripts and tests are native programs, which Rust links with the C compiler. */
const hasLinker = () => process.platform === "win32" || findExecutable("cc") !== undefined;

function meetsMinimumVersion() {
  const [, minimumVersion] = /^rust-version = "(.+)"/m.exec(fs.readFileSync(path.join(root, "Cargo.toml"), "utf8"));
  const installedVersion = captureOutput("rustc", ["--version"])?.split(" ")[1];
  return installedVersion !== undefined && installedVersion.localeCompare(minimumVersion, "en", { numeric: true }) >= 0;
}

function hasWasmTarget() {
  return fs.existsSync(captureOutput("rustc", ["--print=target-libdir", `--target=${WASM_TARGET}`]) ?? "");
}

function addWasmTarget() {
  if (!findExecutable("rustup")) return false;
  console.error(`Fetching Rust's ${WASM_TARGET} target with rustup`);
  return tryRun("rustup", ["target", "add", WASM_TARGET], { env: { ...process.env, RUST_BACKTRACE: "0" } });
}

function canUseInstalledRust() {
  const rustupDirectory = path.join(process.env.CARGO_HOME ?? path.join(os.homedir(), ".cargo"), "bin");
  if (!findExecutable("rustc") && fs.existsSync(rustupDirectory)) prependPath(rustupDirectory);
  if (!hasLinker() || !meetsMinimumVersion()) return false;
  // After a fallback to conda-forge, later runs do not retry rustup.
  return hasWasmTarget() || (!hasEnvironment(CONDA_ENVIRONMENT) && addWasmTarget() && hasWasmTarget());
}

/** Puts a `cargo` that can target wasm32 on PATH: the installed one if possible, and otherwise conda-forge's. */
export async function ensureRust() {
  if (canUseInstalledRust()) return;
  const packages = ["rust", `rust-std-${WASM_TARGET}`].map((name) => `${name}=${CONDA_RUST_VERSION}`);
  const bin = await ensureCondaEnvironment(CONDA_ENVIRONMENT, packages);
  prependPath(bin);
  if (hasLinker()) return;
  const linker = fs.readdirSync(bin).find((name) => name.endsWith("-cc"));
  if (!linker) throw new Error("Rust needs a linker. On macOS, run `xcode-select --install`");
  const [, host] = /^host: (.+)$/m.exec(captureOutput("rustc", ["-vV"]));
  process.env[`CARGO_TARGET_${host.toUpperCase().replaceAll("-", "_")}_LINKER`] = path.join(bin, linker);
}

/** Adds rustfmt and clippy to a rustup toolchain that was installed without them. */
export function ensureRustLinters() {
  if (["fmt", "clippy"].every((linter) => captureOutput("cargo", [linter, "--version"]))) return;
  console.error("Fetching rustfmt and clippy with rustup");
  tryRun("rustup", ["component", "add", "rustfmt", "clippy"]);
}
