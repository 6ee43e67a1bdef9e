// Validates command-line arguments.

/** An invalid command line. */
export class UsageError extends Error {}

/** Returns `positionals`, which must have one item for each of `names`. */
export function requireOperands<const Names extends readonly string[]>(
  positionals: string[],
  names: Names,
): { [Index in keyof Names]: string } {
  if (positionals.length === names.length) return positionals as { [Index in keyof Names]: string };
  throw new UsageError(`expected the operands ${names.join(" ")}, got ${positionals.length}`);
}

/** Returns `value` if it is one of `choices`. `argumentName` is used in the error. */
export function requireChoice<T extends string>(argumentName: string, value: string, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T;
  throw new UsageError(`${argumentName} must be one of ${choices.join(", ")}, got "${value}"`);
}

/** Parses the value of an integer option, if it was provided. `optionName` is used in the error. */
export function parseIntegerOption(
  optionName: string,
  text: string | undefined,
  min: number,
  max = 2 ** 32 - 1,
): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
  throw new UsageError(`${optionName} must be an integer from ${min} to ${max}, got "${text}"`);
}
