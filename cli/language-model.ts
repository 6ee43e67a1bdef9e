// Loads the language model that a command-line operand names.
import fs from "node:fs";
import type { IoOptions, Source } from "tensorspan";
import { type LanguageModel, loadLanguageModel } from "tensorspan/llm";
import { parseAddress } from "../analysis/address.js";
import { selectQuantization } from "../analysis/gguf-names.js";
import { getBaseName, type ModelLocation } from "../analysis/location.js";
import { parseIntegerOption } from "./arguments.js";
import { type CommandContext, resolveLocation } from "./open.js";

/** The `parseArgs` options of every command that loads a language model. */
export const LOAD_OPTIONS = { context: { type: "string" }, threads: { type: "string" } } as const;

/** Returns the model's path, its source, and how to read it. */
async function resolveModel(
  operand: string,
  options: IoOptions,
): Promise<[string, Source, Pick<ModelLocation, "options" | "explainError">]> {
  if (fs.existsSync(operand)) return [operand.replace(/\/+$/, ""), operand, { options }];
  const location = await resolveLocation(operand, options);
  const { link } = parseAddress(operand, process.env.HF_ENDPOINT || undefined);
  if (!link || link.isFile || link.quantization) return [location.path, location.getSource(location.path), location];
  const hasExtension = (extension: RegExp) => location.modelPaths.some((path) => extension.test(path));
  // The library finds an ONNX model from its directory.
  if (hasExtension(/\.onnx$/i) && !hasExtension(/\.gguf$/i)) {
    return [link.repository, location.getSource(link.path.replace(/([^/])$/, "$1/")), location];
  }
  const path = selectQuantization(operand, location.modelPaths);
  return [path, location.getSource(path), location];
}

/** Loads the model at `operand` with a progress bar, and returns it with the name of its file. */
export async function loadOperand(
  operand: string,
  values: { context?: string; threads?: string },
  { signal, progress, cache }: CommandContext,
): Promise<{ name: string; model: LanguageModel }> {
  const contextLength = parseIntegerOption("--context", values.context, 1);
  const threads = parseIntegerOption("--threads", values.threads, 1);
  const [path, source, { options, explainError }] = await resolveModel(operand, { signal, cache });
  const showFraction = progress.startStage("Loading");
  // A model may read rows of a large table while it generates, which must not draw over its output.
  let isLoading = true;
  const model = await loadLanguageModel(source, {
    ...options,
    contextLength,
    threads,
    onRead: (_, byteCount) => isLoading && progress.addBytes(byteCount),
    onProgress: ({ loaded, total }) => showFraction(total ? loaded / total : 0),
  }).catch((error: unknown) => Promise.reject(explainError?.(error) ?? error));
  isLoading = false;
  progress.clear();
  return { name: getBaseName(path).replace(/(-\d+-of-\d+)?\.gguf$/i, ""), model };
}
