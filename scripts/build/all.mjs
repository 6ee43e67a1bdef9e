// The complete build, including the installation of any missing tools.
import { ensurePackages } from "../tools/packages.mjs";
import { ensureRust } from "../tools/rust.mjs";

/** Writes pkg/. If `modules` is set, only those wasm modules are rebuilt. */
export async function build({ quick = false, modules } = {}) {
  ensurePackages();
  await ensureRust();
  const { buildModule, MODULES } = await import("./wasm.mjs");
  const { buildPackage } = await import("./package.mjs");
  for (const name of modules ?? Object.keys(MODULES)) {
    if (!(name in MODULES)) {
      throw new Error(`unknown module ${name}; expected one of ${Object.keys(MODULES).join(", ")}`);
    }
    buildModule(name, { quick });
  }
  await buildPackage();
}
