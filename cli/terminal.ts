// Terminal output: tables on stdout, and a progress bar on stderr.
import { formatBytes, truncateText } from "../analysis/format.js";

const BAR_WIDTH = 24;
const REDRAW_INTERVAL_MS = 80;
const MAX_CELL_LENGTH = 100;

/** Escapes control characters, so that text from a file cannot move the cursor or change colors. */
export const escapeControlCharacters = (text: string): string =>
  text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** Escapes the control characters of generated text, except for line feeds and tabs. */
export const escapeMultilineText = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, escapeControlCharacters);

export const truncateCell = (text: string): string => truncateText(text, MAX_CELL_LENGTH);

/** Prints `heading` and aligned `rows`, unless there are no rows. Columns from `firstNumericColumn` on align right. */
export function printTable(heading: string, rows: string[][], firstNumericColumn = Infinity): void {
  if (rows.length === 0) return;
  const escapedRows = rows.map((row) => row.map(escapeControlCharacters));
  const widths: number[] = [];
  for (const row of escapedRows) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const padCell = (cell: string, column: number) =>
    cell[column >= firstNumericColumn ? "padStart" : "padEnd"](widths[column] ?? 0);
  const lines = escapedRows.map((row) => `  ${row.map(padCell).join("  ")}`.trimEnd());
  console.log([escapeControlCharacters(heading), ...lines, ""].join("\n"));
}

export function printJson(value: unknown): void {
  console.log(JSON.stringify(value, undefined, 2));
}

/** One line on stderr that is redrawn in place. It prints nothing unless stderr is a terminal. */
export class ProgressBar {
  #label = "Opening";
  #lastDrawTime = 0;
  #fraction: number | undefined;
  #readBytes = 0;
  #downloadedBytes = 0;

  addBytes(byteCount: number): void {
    this.#readBytes += byteCount;
    this.#draw();
  }

  /** A server that ignores `Range` sends more bytes than are read, and the bar shows the larger count. */
  readonly addDownloadedBytes = (byteCount: number): void => {
    this.#downloadedBytes += byteCount;
    this.#draw();
  };

  /** Starts the stage `label`, and returns the callback for its progress in the range 0 to 1. */
  startStage(label: string): (fraction: number) => void {
    this.#label = label;
    this.#fraction = 0;
    this.#lastDrawTime = 0;
    this.#draw();
    return (fraction) => {
      this.#fraction = Math.min(fraction, 1);
      this.#draw();
    };
  }

  clear(): void {
    if (process.stderr.isTTY) process.stderr.write("\r\x1b[K");
  }

  #draw(): void {
    if (!process.stderr.isTTY || Date.now() - this.#lastDrawTime < REDRAW_INTERVAL_MS) return;
    this.#lastDrawTime = Date.now();
    const fraction = this.#fraction;
    const cells = "█".repeat(Math.round((fraction ?? 0) * BAR_WIDTH)).padEnd(BAR_WIDTH, "░");
    const bar = fraction === undefined ? "" : ` ${cells} ${Math.floor(100 * fraction)}%`;
    process.stderr.write(
      `\r${this.#label}${bar}  ${formatBytes(Math.max(this.#readBytes, this.#downloadedBytes))} read\x1b[K`,
    );
  }
}
