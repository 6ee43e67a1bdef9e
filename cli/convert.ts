// The `convert` command.
import path from "node:path";
import { parseArgs } from "node:util";
import { TensorspanError } from "tensorspan";
import { convertModel, FLOAT_DTYPES, OUTPUT_FORMATS } from "../analysis/convert.js";
import { formatQuantity } from "../analysis/format.js";
import type { MetadataEdit } from "../analysis/metadata.js";
import { requireChoice, requireOperands, UsageError } from "./arguments.js";
import { type CommandContext, openOperand } from "./open.js";
import { OutputGuard } from "./output-guard.js";
import { escapeControlCharacters } from "./terminal.js";

function parseAssignment(assignment: string): MetadataEdit {
  const separatorIndex = assignment.indexOf("=");
  if (separatorIndex < 1) throw new UsageError(`--set: expected key=value, got "${assignment}"`);
  return [assignment.slice(0, separatorIndex), assignment.slice(separatorIndex + 1)];
}

/** Returns the `names` that match any of `globs`, in which `*` matches any text, or all names if there is no glob. */
function selectNames(names: string[], globs: string[]): string[] {
  const patterns = globs.map((glob) => {
    const pattern = new RegExp(`^${glob.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*")}$`, "s");
    if (names.some((name) => pattern.test(name))) return pattern;
    throw new TensorspanError("NotFound", `--tensor: no tensor matches "${glob}". List the names with inspect --all`);
  });
  return names.filter((name) => patterns.length === 0 || patterns.some((pattern) => pattern.test(name)));
}

export async function runConvert(args: string[], context: CommandContext): Promise<number> {
  const repeatable = { type: "string", multiple: true } as const;
  const options = { tensor: repeatable, set: repeatable, remove: repeatable, dtype: { type: "string" } } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [address, outputPath] = requireOperands(positionals, ["<model>", "<output>"]);
  const extension = path.extname(outputPath).slice(1).toLowerCase();
  const format = requireChoice("the output's extension", extension, OUTPUT_FORMATS);
  const dtype = values.dtype === undefined ? undefined : requireChoice("--dtype", values.dtype, FLOAT_DTYPES);
  const removals = (values.remove ?? []).map((key): MetadataEdit => [key, null]);
  const edits = [...removals, ...(values.set ?? []).map(parseAssignment)];

  const { signal, progress } = context;
  const guard = new OutputGuard(outputPath);
  const model = await openOperand(address, context, { withConfig: false, onRead: guard.recordRead });
  if (model.shard && !values.tensor) {
    const problem = `${address}: expected all ${model.shard.count} shards of the model, got only this one`;
    const advice = "Put the others next to it, or pass --tensor '*' to convert this shard alone";
    throw new TensorspanError("MissingSibling", `${problem}. ${advice}`);
  }
  const conversion = { format, names: selectNames(model.tensors.names(), values.tensor ?? []), dtype, edits };
  await guard.check(model, conversion, { signal });
  await convertModel(model, conversion, outputPath, { signal, reportProgress: progress.startStage("Converting") });
  progress.clear();
  console.log(`Wrote ${formatQuantity(conversion.names.length, "tensor")} to ${escapeControlCharacters(outputPath)}`);
  return 0;
}
