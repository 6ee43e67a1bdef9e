// Prints the metadata differences of the `diff` command.
import type { MetadataDifference, TextChange } from "../analysis/metadata-diff.js";
import { escapeControlCharacters, escapeMultilineText, printTable, truncateCell } from "./terminal.js";

/** Uses the notation of `git diff --word-diff`. */
function formatChange({ kind, text }: TextChange): string {
  if (kind === "removed") return `[-${text}-]`;
  return kind === "added" ? `{+${text}+}` : text;
}

export function printMetadataDiff(differences: readonly MetadataDifference[]): void {
  const rows = differences
    .filter(({ changes }) => !changes)
    .map(({ key, a = "-", b = "-" }) => [key, truncateCell(a), truncateCell(b)]);
  printTable("Metadata", rows.length > 0 ? [["Key", "A", "B"], ...rows] : []);
  for (const { key, changes } of differences) {
    if (!changes) continue;
    const text = escapeMultilineText(changes.map(formatChange).join("")).replace(/^/gm, "  ");
    console.log(`${escapeControlCharacters(key)}, as [-A-]{+B+}\n${text}\n`);
  }
}
