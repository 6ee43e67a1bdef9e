// Formats numbers and shapes for display.

const THREE_DIGIT_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];
const FILE_FORMAT_NAMES: Record<string, string> = { gguf: "GGUF", onnx: "ONNX", torch: "PyTorch" };

export const formatCount = (count: number): string => count.toLocaleString("en");

/** For example, "7.24B". */
export const formatLargeCount = (count: number): string => COMPACT_FORMAT.format(count);

/** For example, "1 tensor" or "2,048 tensors". */
export const formatQuantity = (count: number, noun: string): string =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatMs = (ms: number): string => (ms < 0.1 ? "< 0.1 ms" : `${THREE_DIGIT_FORMAT.format(ms)} ms`);

export const formatShape = (shape: readonly (number | string)[]): string => shape.join(" × ") || "scalar";

export const formatFileFormat = (format: string): string => FILE_FORMAT_NAMES[format] ?? format;

export function formatBytes(bytes: number): string {
  const rounded = Number(bytes.toPrecision(3));
  const unitIndex = Math.max(
    0,
    BYTE_UNITS.findLastIndex((_, index) => rounded >= 1000 ** index),
  );
  return `${THREE_DIGIT_FORMAT.format(rounded / 1000 ** unitIndex)} ${BYTE_UNITS[unitIndex]}`;
}

/** Rounds `value` to `digitCount` significant digits, unless it is an integer. */
export function formatNumber(value: number | bigint, digitCount = 4): string {
  if (typeof value === "bigint" || !Number.isFinite(value) || Number.isSafeInteger(value)) return String(value);
  const magnitude = Math.abs(value);
  if (magnitude < 1e-3 || magnitude >= 1e7) return value.toExponential(digitCount - 1);
  return String(Number(value.toPrecision(digitCount)));
}

/** Formats `fraction` as a percentage. A nonzero fraction is never shown as zero. */
export function formatPercent(fraction: number): string {
  if (fraction === Infinity) return "∞";
  return fraction > 0 && fraction < 1e-5 ? "< 0.001%" : `${THREE_DIGIT_FORMAT.format(100 * fraction)}%`;
}

/** Cuts `text` after `maxLength` characters, and marks the cut with an ellipsis. */
export const truncateText = (text: string, maxLength: number): string =>
  text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;
