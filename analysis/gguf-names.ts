// Selects among the GGUF files of a repository by their names.
import { listModelFiles, TensorspanError } from "tensorspan";

/** The quantizations to select if none is named, in order of preference. */
const DEFAULT_QUANTIZATIONS = ["Q4_K_M", "Q4_0", "Q8_0"];
/** Ollama's name for the default quantization. */
const DEFAULT_TAG = "latest";

const getRank = (path: string) => listModelFiles([path])[0]?.rank ?? -1;

/** Whether `path` accompanies a model: a multimodal projector, an importance matrix or training state, which rank last. */
export const isAuxiliaryFile = (path: string): boolean => getRank(path) >= getRank("training_args.bin");

/** Returns the GGUF models among `paths` that have `quantization`, with all their parts. */
export function filterQuantization(paths: readonly string[], quantization: string): string[] {
  const modelPaths = paths.filter((path) => /\.gguf$/i.test(path) && !isAuxiliaryFile(path));
  const name = quantization.replace(/\.gguf$/i, "").replaceAll(".", "\\.");
  // An underscore after the name continues it, as in Q4_K_M. The end of a file name is the better match.
  const patterns = [`(^|[-._/])${name}(-\\d+-of-\\d+)?\\.gguf$`, `(^|[-._/])${name}[-./]`];
  const matches = patterns.map((pattern) => modelPaths.filter((path) => new RegExp(pattern, "i").test(path)));
  return matches.find((matchingPaths) => matchingPaths.length > 0) ?? [];
}

/** Selects the GGUF in `paths` that has `quantization`, or else a default one. `directoryName` is used in the error. */
export function selectQuantization(
  directoryName: string,
  paths: readonly string[],
  quantization = DEFAULT_TAG,
): string {
  const modelPaths = paths.filter((path) => /\.gguf$/i.test(path) && !isAuxiliaryFile(path));
  const isDefault = quantization === DEFAULT_TAG;
  const matches = (isDefault ? DEFAULT_QUANTIZATIONS : [quantization]).flatMap((name) =>
    filterQuantization(paths, name),
  );
  const path = matches[0] ?? (isDefault ? modelPaths[0] : undefined);
  if (path) return path;
  const problem = `expected a ${isDefault ? "" : `${quantization} `}GGUF file, found ${modelPaths.join(", ") || "none"}`;
  throw new TensorspanError("NotFound", `${directoryName}: ${problem}`);
}
