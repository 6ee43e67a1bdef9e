// Argument validation that several areas share.
import { createArgumentError, describeType } from "./error.js";

/** Returns `options` if it is an object. Without the check, a dtype or size passed as options would be ignored. */
export function checkOptions<T>(options: T): T {
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    throw createArgumentError(`options must be an object, got ${String(options) || "an array"}`);
  }
  const { signal } = options as { signal?: AbortSignal };
  if (signal === undefined || signal === null || typeof signal.throwIfAborted === "function") return options;
  throw createArgumentError(
    `\`signal\` must be an AbortSignal, such as \`controller.signal\`, got ${describeType(signal)}`,
  );
}

/** Rejects keys of `spec` that are not in `allowed`, since a misspelled key would otherwise have no effect. */
export function checkKeys(name: string, spec: object, allowed: string[]): void {
  if (typeof spec !== "object" || spec === null) {
    throw createArgumentError(
      `${name} must be an object with the keys ${allowed.join(", ")}, got ${describeType(spec)}`,
    );
  }
  const unknownKey = Object.keys(spec).find((key) => !allowed.includes(key));
  if (unknownKey) throw createArgumentError(`${name} has no key "${unknownKey}"; expected ${allowed.join(", ")}`);
}

export function checkByteCount(name: string, bytes: number | undefined): void {
  if (bytes === undefined || (typeof bytes === "number" && bytes >= 0)) return;
  throw createArgumentError(`${name} must be a number of bytes, got ${String(bytes)}`);
}

/** Returns `value`, the argument `name`, if it is an integer from `min` to 2^32 - 1. */
export function checkInteger(name: string, value: unknown, min: number): number {
  if (Number.isInteger(value) && (value as number) >= min && (value as number) < 2 ** 32) return value as number;
  throw createArgumentError(`\`${name}\` must be an integer from ${min} to 2^32 - 1, got ${String(value)}`);
}

export function checkEnum<T extends string>(name: string, value: T, allowed: readonly T[]): T {
  if (allowed.includes(value)) return value;
  throw createArgumentError(`\`${name}\` must be one of ${allowed.join(", ")}, got ${String(value)}`);
}

/** Values by name. Only a `Map` or a list of pairs preserves the order of names that look like integers. */
export type Named<T> = Iterable<readonly [string, T]> | Readonly<Record<string, T>>;

export function toEntries<T>(named: Named<T>, name: string): (readonly [string, T])[] {
  if (typeof named === "object" && named !== null) {
    const pairs = Symbol.iterator in named ? [...named] : Object.entries(named);
    if (pairs.every((pair) => Array.isArray(pair) && typeof pair[0] === "string")) return pairs;
  }
  throw createArgumentError(
    `${name} must be a Map, an object or a list of [name, value] pairs, got ${describeType(named)}`,
  );
}

export function toNameList(names: string | Iterable<string>): string[] {
  if (typeof names === "string") return [names];
  const list = Symbol.iterator in Object(names) ? [...names] : undefined;
  if (list?.every((name) => typeof name === "string")) return list;
  throw createArgumentError(`expected a name or a list of names, got ${String(names)}`);
}
