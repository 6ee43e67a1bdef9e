// The `diff` command.
import { parseArgs } from "node:util";
import type { TensorspanError } from "tensorspan";
import { addChatTemplates, formatTemplateWarning } from "../analysis/chat-templates.js";
import {
  compareHeaders,
  compareValues,
  countDifferences,
  hasDifference,
  type TensorPair,
} from "../analysis/compare.js";
import { hasStatus } from "../analysis/errors.js";
import { formatCount, formatNumber, formatPercent, formatShape } from "../analysis/format.js";
import { requireOperands, UsageError } from "./arguments.js";
import { runTextDiff } from "./diff-text.js";
import { LOAD_OPTIONS } from "./language-model.js";
import { printMetadataDiff } from "./metadata-diff.js";
import { type CommandContext, openOperand, printWarnings } from "./open.js";
import { printJson, printTable } from "./terminal.js";

function formatPair({ a, b, conversion, error }: TensorPair): string[] {
  const types = [a, b].map((entry) => (entry ? `${entry.dtype} ${formatShape(entry.shape)}` : "-"));
  const cells = [`${(a ?? b)?.name}${conversion ? ` (${conversion})` : ""}`, ...types];
  if (!error) return cells;
  const errors = [formatPercent(error.relativeError), formatNumber(error.maxError), formatNumber(error.cosine, 6)];
  return [...cells, ...errors, error.nonFinite ? `${formatCount(error.nonFinite)} NaN or Inf differ` : ""];
}

export async function runDiff(args: string[], context: CommandContext): Promise<number> {
  const options = {
    json: { type: "boolean" },
    headers: { type: "boolean" },
    text: { type: "string" },
    ...LOAD_OPTIONS,
  } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [addressA, addressB] = requireOperands(positionals, ["<a>", "<b>"]);
  if (values.text !== undefined) {
    if (values.headers) throw new UsageError("--text runs both models, so it cannot be combined with --headers");
    return runTextDiff([addressA, addressB], values.text, values, context);
  }
  if (values.context ?? values.threads) throw new UsageError("--context and --threads require --text");
  const { progress, signal } = context;
  const errors: TensorspanError[] = [];
  const openWithTemplates = async (address: string) => addChatTemplates(await openOperand(address, context), errors);
  const [modelA, modelB] = await Promise.all([openWithTemplates(addressA), openWithTemplates(addressB)]);
  // The exit status must not depend on a transient failure.
  const transientError = errors.find((error) => hasStatus(error, "Unavailable"));
  if (transientError) throw transientError;
  printWarnings(new Set(errors.map(formatTemplateWarning)), progress);
  const diff = values.headers
    ? compareHeaders(modelA, modelB)
    : await compareValues(modelA, modelB, { signal, reportProgress: progress.startStage("Comparing") });
  progress.clear();

  const changedPairs = diff.tensors.filter(hasDifference);
  if (values.json) {
    printJson(diff);
  } else {
    printMetadataDiff(diff.metadata);
    const headings = ["Name", "A", "B", ...(values.headers ? [] : ["Relative error", "Max error", "Cosine"])];
    printTable("Tensors", changedPairs.length ? [headings, ...changedPairs.map(formatPair)] : [], 3);
    const countRows = countDifferences(diff).map(([label, count]) => [label, formatCount(count)]);
    printTable(`A is ${modelA.name}, B is ${modelB.name}`, countRows, 1);
  }
  return changedPairs.length + diff.metadata.length > 0 ? 1 : 0;
}
