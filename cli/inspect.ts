// The `inspect` command.
import { parseArgs } from "node:util";
import type { Metadata, TensorEntry } from "tensorspan";
import { sumBytes, unravelIndex } from "../analysis/collections.js";
import { formatBytes, formatCount, formatPercent, formatQuantity, formatShape } from "../analysis/format.js";
import { estimateCacheBytes } from "../analysis/kv-cache.js";
import { groupLayers } from "../analysis/layers.js";
import { getMetadataWithConfig, listMetadataRows } from "../analysis/metadata.js";
import { getValueShape, type Model } from "../analysis/model.js";
import { computeOverview, formatOverview, type Overview } from "../analysis/overview.js";
import { type Finding, type ScanResult, scanHealth } from "../analysis/scan.js";
import { parseIntegerOption, requireOperands } from "./arguments.js";
import { type CommandContext, openOperand } from "./open.js";
import { printJson, printTable, truncateCell } from "./terminal.js";

/** `--json` replaces a longer array by its type and length. */
const MAX_JSON_ARRAY_LENGTH = 64;
/** The context length of a model that does not state one. */
const DEFAULT_CONTEXT_LENGTH = 4096;

interface MemoryEstimate {
  tokens: number;
  weightBytes: number;
  cacheBytes: number;
}

function estimateMemory({ languageModel, bytes }: Overview, contextLength?: number): MemoryEstimate | undefined {
  if (!languageModel) return undefined;
  const tokens = contextLength ?? languageModel.contextLength ?? DEFAULT_CONTEXT_LENGTH;
  return { tokens, weightBytes: bytes, cacheBytes: estimateCacheBytes(languageModel, tokens) };
}

function abridgeArrays(metadata: Metadata): Metadata {
  let abridged = metadata;
  for (const key of metadata.keys()) {
    const length = metadata.lengthOf(key) ?? 0;
    if (length > MAX_JSON_ARRAY_LENGTH) abridged = abridged.with(key, { type: metadata.typeOf(key), length });
  }
  return abridged;
}

function printMemory({ tokens, weightBytes, cacheBytes }: MemoryEstimate): void {
  const sizes = { Weights: weightBytes, "KV cache (float16)": cacheBytes, Total: weightBytes + cacheBytes };
  const rows = Object.entries(sizes).map(([label, bytes]) => [label, formatBytes(bytes)]);
  printTable(`Memory at ${formatQuantity(tokens, "token")}`, rows, 1);
}

function printDtypes(overview: Overview): void {
  const rows = overview.dtypes.map(({ dtype, tensors, bytes }) => [
    dtype,
    formatQuantity(tensors, "tensor"),
    formatBytes(bytes),
    formatPercent(bytes / (overview.bytes || 1)),
  ]);
  printTable("Types", rows, 1);
}

function printTensorGroups(groups: { label: string; entries: TensorEntry[] }[]): void {
  const joinUnique = (texts: string[]) => [...new Set(texts)].join(", ");
  const rows = groups.map(({ label, entries }) => [
    label,
    joinUnique(entries.map(({ dtype }) => dtype)),
    truncateCell(joinUnique(entries.map(({ shape }) => formatShape(shape)))),
    entries.length > 1 ? `×${formatCount(entries.length)}` : "",
    formatBytes(sumBytes(entries)),
  ]);
  printTable("Tensors", rows, 3);
}

/** Returns the coordinates of the first value of each problem of `finding`, in the order of the tensor's shape. */
function listFirstIndices(model: Model, { name, problems }: Finding): number[][] {
  const shape = getValueShape(model, model.tensors.entry(name));
  return problems.flatMap(({ firstIndex }) =>
    firstIndex === undefined ? [] : [unravelIndex(firstIndex, shape, model.format === "gguf")],
  );
}

function printFindings(heading: string, model: Model, findings: Finding[]): void {
  const rows = findings.map((finding) => {
    const indices = listFirstIndices(model, finding).map((index) => `[${index.join(", ")}]`);
    const problemsText = finding.problems.map(({ text }) => text).join(", ");
    return [finding.name, problemsText, indices.length > 0 ? `first at ${indices.join(" and ")}` : ""];
  });
  printTable(heading, rows);
}

/** Scans `model`. If the scan fails or is interrupted and `printsPartial` is true, the findings so far are printed. */
async function runScan(model: Model, { signal, progress }: CommandContext, printsPartial: boolean): Promise<Finding[]> {
  let getPartial = (): ScanResult => ({ scannedCount: 0, findings: [] });
  const reportPartial = (getResult: typeof getPartial) => {
    getPartial = getResult;
  };
  try {
    return (await scanHealth(model, { signal, reportProgress: progress.startStage("Scanning"), reportPartial }))
      .findings;
  } catch (error) {
    progress.clear();
    const { scannedCount, findings } = getPartial();
    const scope = `the first ${formatCount(scannedCount)} of ${formatQuantity(model.tensors.size, "tensor")}`;
    if (printsPartial) printFindings(`Health of ${scope}`, model, findings);
    throw error;
  }
}

export async function runInspect(args: string[], context: CommandContext): Promise<number> {
  const flag = { type: "boolean" } as const;
  const options = { json: flag, all: flag, scan: flag, context: { type: "string" } } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [address] = requireOperands(positionals, ["<model>"]);
  const contextLength = parseIntegerOption("--context", values.context, 1);

  const model = await openOperand(address, context);
  const findings = values.scan ? await runScan(model, context, !values.json) : undefined;
  context.progress.clear();
  const exitStatus = findings?.length ? 1 : 0;
  const overview = computeOverview(model);
  const memory = estimateMemory(overview, contextLength);
  const metadata = getMetadataWithConfig(model);
  const tensors = [...model.tensors];
  const { name, location } = model;
  const { inputs, outputs } = model.onnx ?? {};

  if (values.json) {
    const findingsJson = findings?.map((finding) => ({
      name: finding.name,
      problems: finding.problems.map(({ text }) => text),
      firstIndices: listFirstIndices(model, finding),
    }));
    printJson({
      name,
      overview,
      memory,
      inputs,
      outputs,
      metadata: abridgeArrays(metadata),
      tensors,
      findings: findingsJson,
    });
    return exitStatus;
  }

  const overviewRows = formatOverview(overview).flatMap(([label, text]) => (text === undefined ? [] : [[label, text]]));
  printTable(name, overviewRows);
  const foreignNameRows = overview.foreignNames?.map((foreignName) => [foreignName]) ?? [];
  printTable("Python names in the pickle (not executed)", foreignNameRows);
  if (memory) printMemory(memory);
  printDtypes(overview);
  for (const [heading, graphValues = []] of Object.entries({ Inputs: inputs, Outputs: outputs })) {
    const rows = graphValues.map(({ name, dtype = "", shape }) => [name, dtype, shape ? formatShape(shape) : ""]);
    printTable(heading, rows);
  }
  const metadataRows = listMetadataRows(metadata).map(({ key, text }) => [key, values.all ? text : truncateCell(text)]);
  printTable("Metadata", metadataRows);
  printTensorGroups(
    values.all ? tensors.map((entry) => ({ label: entry.name, entries: [entry] })) : groupLayers(tensors),
  );
  if (findings?.length === 0) console.log("No NaN, Inf or dead tensors.");
  printFindings("Health", model, findings ?? []);
  const otherModelRows = location.modelPaths.filter((path) => path !== location.path).map((path) => [path]);
  printTable("Other models at this location", otherModelRows);
  return exitStatus;
}
