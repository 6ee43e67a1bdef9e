// Finds the files of an ONNX language model, and reads its graph, its tokenizer and its configuration.
import { fileSystem } from "#host";
import { TensorspanError } from "../core/error.js";
import { ModelFiles } from "../onnx/files.js";
import { readHeader } from "../onnx/header.js";
import { runtimeModule } from "../runtime/module.js";
import type { Source, SourceReader } from "../source/open.js";
import type { OpenedModel } from "./loaded-model.js";
import type { Tokenizer } from "./tokenizer.js";
import { createJsonTokenizer, findOnnxTokenizer, readOptionalSibling, readTokenizerFiles } from "./tokenizer-load.js";
import type { LanguageModelOptions } from "./types.js";

/** The model of a directory that has several, in order of preference. */
const DEFAULT_MODEL_PATHS = [
  "onnx/model.onnx",
  "model.onnx",
  "onnx/decoder_model_merged.onnx",
  "decoder_model_merged.onnx",
];
const CONFIG_NAMES = ["config.json", "genai_config.json", "modules.json", "1_Pooling/config.json"];

/** A model's file, and its graph without the weights. */
export interface OnnxGraph {
  file: SourceReader;
  header: Uint8Array;
}

export const isOnnxName = (name: string) => /\.onnx$/i.test(name);

export const isNotFound = (error: unknown): error is TensorspanError =>
  error instanceof TensorspanError && error.status === "NotFound";

export async function readGraph(file: SourceReader): Promise<OnnxGraph> {
  return { file, header: await readHeader(await runtimeModule.load(), file) };
}

/** Lists the `.onnx` files beside `tokenizerFile` and in its `onnx/`. `paths` are the contents of the source. */
async function listModelPaths(source: Source, tokenizerFile: SourceReader, paths: string[]): Promise<string[]> {
  let relativePaths = paths;
  if (typeof source !== "string" && !(source instanceof URL)) {
    const directory = tokenizerFile.name.slice(0, -tokenizerFile.fileName.length);
    relativePaths = paths.filter((path) => path.startsWith(directory)).map((path) => path.slice(directory.length));
  } else if (fileSystem && paths.includes("onnx")) {
    const nestedNames = await fileSystem.list(fileSystem.join(fileSystem.toPath(`${source}`), "onnx")).catch(() => []);
    relativePaths = [...paths, ...(nestedNames ?? []).map((name) => `onnx/${name}`)];
  }
  return relativePaths.filter((path) => /^(onnx\/)?[^/.][^/]*\.onnx$/i.test(path));
}

/** Reads the graph of the directory that has `tokenizerFile`. `paths` is absent if the directory cannot be listed. */
async function findGraph(source: Source, tokenizerFile: SourceReader, paths: string[] | undefined): Promise<OnnxGraph> {
  const directory = tokenizerFile.name.slice(0, -tokenizerFile.fileName.length) || "the input files";
  const modelPaths = paths ? await listModelPaths(source, tokenizerFile, paths) : DEFAULT_MODEL_PATHS;
  const candidates =
    modelPaths.length === 1 ? modelPaths : DEFAULT_MODEL_PATHS.filter((path) => modelPaths.includes(path));
  if (candidates.length === 0 && modelPaths.length > 0) {
    const problem = `expected one ONNX model, got ${modelPaths.length} (${modelPaths.slice(0, 8).join(", ")})`;
    throw new TensorspanError("InvalidArgument", `${directory}: ${problem}. Pass one of them`);
  }
  for (const path of candidates) {
    try {
      return await readGraph(await tokenizerFile.openSibling(path));
    } catch (error) {
      // Development servers answer a request for a missing file with the application's page.
      const isAbsent = isNotFound(error) || (error instanceof TensorspanError && error.code === "WrongFormat");
      if (paths || !isAbsent) throw error;
    }
  }
  const expected = paths ? "a GGUF or ONNX model" : `one of the ONNX models ${DEFAULT_MODEL_PATHS.join(", ")}`;
  throw new TensorspanError("NotFound", `${directory}: expected ${expected}, found none. Pass the model's own file`);
}

async function readSideFiles(tokenizerFile: SourceReader, { pooling: poolingMode }: LanguageModelOptions) {
  const [files, [config, genaiConfig, modules, poolingFile]] = await Promise.all([
    readTokenizerFiles(tokenizerFile),
    Promise.all(CONFIG_NAMES.map((name) => readOptionalSibling(tokenizerFile, name))),
  ]);
  const pooling = poolingMode ? JSON.stringify({ pooling_mode: poolingMode }) : poolingFile;
  // Each of these files lists the tokens that end generation.
  const generationConfig = files.generationConfig ?? genaiConfig ?? config;
  const readMetadata = (tokenizer: Tokenizer) =>
    tokenizer.callHandle((handle) =>
      handle.readModelConfig(config, files.generationConfig, genaiConfig, files.config, modules, pooling),
    );
  try {
    const tokenizer = await createJsonTokenizer(tokenizerFile.name, { ...files, generationConfig });
    return { tokenizer, metadata: readMetadata(tokenizer) };
  } catch (error) {
    // The tokenizer calls any of those files generation_config.json. This throws the error with the right name.
    if (generationConfig !== files.generationConfig) readMetadata(await createJsonTokenizer(tokenizerFile.name, files));
    throw error;
  }
}

async function describeModel(
  { file, header }: OnnxGraph,
  { tokenizer, metadata }: Awaited<ReturnType<typeof readSideFiles>>,
): Promise<OpenedModel> {
  return {
    tokenizer,
    file: { metadata, tensors: [], locations: [] },
    files: ModelFiles.fromReader(file),
    onnx: { header, options: { limits: await file.getLimits() } },
  };
}

/** Opens the model in the directory that has `tokenizerFile`. `paths` are the contents of `source`, if it has a list. */
export async function openOnnxDirectory(
  source: Source,
  tokenizerFile: SourceReader,
  paths: string[] | undefined,
  options: LanguageModelOptions,
): Promise<OpenedModel> {
  const graph = findGraph(source, tokenizerFile, paths);
  const sideFiles = readSideFiles(tokenizerFile, options);
  // If both fail, the missing model is the better explanation.
  sideFiles.catch(() => {});
  return describeModel(await graph, await sideFiles);
}

/** Opens the model whose own `file` is `source`. */
export async function openOnnxFile(
  source: Source,
  file: SourceReader,
  options: LanguageModelOptions,
): Promise<OpenedModel> {
  const graph = await readGraph(file);
  return describeModel(
    graph,
    await findOnnxTokenizer(source, file, options, (tokenizerFile) => readSideFiles(tokenizerFile, options)),
  );
}
