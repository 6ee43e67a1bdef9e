// Formats results as Markdown tables.

const formatSignificant = (value) => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));

/** Formats a duration, such as "12.3 ms". */
export const formatMs = (ms) => `${formatSignificant(ms)} ms`;

/** Formats a number of tokens per second. */
export const formatRate = formatSignificant;

/** Formats a size, such as "95 MB", or returns "" if it could not be measured. */
export const formatMb = (bytes) => (Number.isFinite(bytes) ? `${(bytes / 1e6).toFixed(0)} MB` : "");

/** Formats a fraction as a percentage. */
export const formatShare = (fraction) => `${(100 * fraction).toFixed(0)}%`;

/** Formats the speedup over the baseline, such as "2.10×". */
export const formatSpeedup = (tensorspanMs, baselineMs) => `${formatSignificant(baselineMs / tensorspanMs)}×`;

/** Prints `rows`, objects whose keys are the column headings. The first column is aligned left and the rest right. */
export function printTable(title, rows) {
  const headings = [...new Set(rows.flatMap(Object.keys))];
  const body = rows.map((row) => headings.map((heading) => String(row[heading] ?? "")));
  const widths = headings.map((heading, column) =>
    Math.max(3, heading.length, ...body.map((row) => row[column].length)),
  );
  const separator = widths.map((width, column) => (column === 0 ? "-" : ":").padStart(width, "-"));
  const padCell = (cell, column) => (column === 0 ? cell.padEnd(widths[0]) : cell.padStart(widths[column]));
  const lines = [headings, separator, ...body].map((cells) => `| ${cells.map(padCell).join(" | ")} |`);
  console.log(`\n${title}\n\n${lines.join("\n")}`);
}
