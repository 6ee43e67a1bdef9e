// The `diff --text` command.
import { loadText } from "tensorspan";
import { compareOnText, describeWindows, listTextMeasures, MIN_WINDOW_LENGTH } from "../analysis/text-comparison.js";
import { parseIntegerOption } from "./arguments.js";
import { type CommandContext, openOperand } from "./open.js";
import { escapeControlCharacters, printJson, printTable } from "./terminal.js";

/** Prints how the predictions of two language models differ on the text in the file `textPath`. */
export async function runTextDiff(
  [addressA, addressB]: [string, string],
  textPath: string,
  values: { json?: boolean; context?: string; threads?: string },
  context: CommandContext,
): Promise<number> {
  const { progress, signal } = context;
  const windowLength = parseIntegerOption("--context", values.context, MIN_WINDOW_LENGTH);
  const threads = parseIntegerOption("--threads", values.threads, 1);
  const text = await loadText(textPath, { signal });
  const [modelA, modelB] = await Promise.all([openOperand(addressA, context), openOperand(addressB, context)]);
  let showFraction: ((fraction: number) => void) | undefined;
  const reportStage = (label: string) => {
    showFraction = progress.startStage(escapeControlCharacters(label));
  };
  const job = { signal, reportStage, reportProgress: (fraction: number) => showFraction?.(fraction) };
  const { comparison } = await compareOnText(modelA, modelB, text, { windowLength, threads }, job);
  progress.clear();
  if (values.json) {
    printJson(comparison);
  } else {
    printTable(`A is ${modelA.name}, B is ${modelB.name}`, listTextMeasures(comparison), 1);
    console.log(`${describeWindows(comparison)}.`);
  }
  return comparison.maxKlDivergence > 0 ? 1 : 0;
}
