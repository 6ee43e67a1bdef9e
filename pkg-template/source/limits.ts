import { createArgumentError, TensorspanError } from "../core/error.js";
import type { Limits } from "./types.js";

/** Returns `defaults` with the caller's `overrides`, which it validates. */
export function mergeLimits(defaults: Limits, overrides: Partial<Limits> | undefined): Limits {
  const limits = { ...defaults };
  const formatKeys = () => Object.keys(limits).join(", ");
  if (overrides !== undefined && typeof overrides !== "object") {
    throw createArgumentError(`\`limits\` must be an object with keys among ${formatKeys()}, got ${typeof overrides}`);
  }
  for (const [key, value] of Object.entries(overrides ?? {})) {
    if (value === undefined) continue;
    if (!Object.hasOwn(limits, key))
      throw createArgumentError(`limits.${key} is unknown; expected one of ${formatKeys()}`);
    if (typeof value !== "number" || !(value >= 0)) {
      throw createArgumentError(`limits.${key} must be a non-negative number, got ${String(value)}`);
    }
    limits[key as keyof Limits] = Math.floor(Math.min(value, Number.MAX_SAFE_INTEGER));
  }
  return limits;
}

/** Throws `LimitExceeded` if `actual`, a number of `unit` in the file `fileName`, exceeds `limits[key]`. */
export function checkLimit(limits: Limits, key: keyof Limits, actual: number, unit: string, fileName: string): void {
  if (!(actual > limits[key])) return;
  const problem = `${actual} ${unit} exceed the limit of ${limits[key]}`;
  throw new TensorspanError("LimitExceeded", `${fileName}: ${problem}. Raise limits.${key} if the file is trusted`);
}
