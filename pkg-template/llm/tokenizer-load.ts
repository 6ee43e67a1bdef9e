// Finds and reads the files of a tokenizer.
import { chooseCheckpoint, parseShardName } from "../checkpoint/choose.js";
import { createMetadata, readHeader } from "../checkpoint/header.js";
import { checkpointModule } from "../checkpoint/module.js";
import { GGUF_PREFIX_BYTES } from "../checkpoint/open-table.js";
import { checkKeys, checkOptions } from "../core/arguments.js";
import { TensorspanError } from "../core/error.js";
import { type IoOptions, openSource, type Source, type SourceReader } from "../source/open.js";
import { readText } from "../source/text.js";
import { createGgufTokenizer, createTokenizer, preloadTokenizerModule, type Tokenizer } from "./tokenizer.js";

/** The keys of `IoOptions`. @internal */
export const IO_OPTION_KEYS = /* @__PURE__ */ Object.keys({
  signal: true,
  onProgress: true,
  onRead: true,
  onDownload: true,
  headers: true,
  fetch: true,
  cache: true,
  limits: true,
} satisfies Record<keyof IoOptions, true>);

const SIBLING_NAMES = ["tokenizer_config.json", "generation_config.json", "chat_template.jinja"];
const VOCAB_JSON = /(^|\/)vocab\.json$/i;
const VOCAB_TXT = /(^|\/)vocab\.txt$/i;

/** The text of a `tokenizer.json`, a `vocab.json` or a `vocab.txt`, and of the files beside it. */
interface TokenizerFiles {
  text: string;
  /** Whether `text` has only the vocabulary. */
  isVocabulary: boolean;
  /** The `merges.txt` of a `vocab.json`. */
  merges: string | undefined;
  config: string | undefined;
  generationConfig: string | undefined;
  template: string | undefined;
}

/** Returns the least nested `tokenizer.json` files, or those whose path matches `pattern`. @internal */
export function listTokenizerFiles(paths: string[], pattern = /(^|\/)tokenizer\.json$/i): string[] {
  const candidates = paths.filter((path) => pattern.test(path));
  const minDepth = candidates.reduce((depth, path) => Math.min(depth, path.split("/").length), Infinity);
  return candidates.filter((path) => path.split("/").length === minDepth);
}

/** Prefers a `tokenizer.json`, then a GGUF file, and then a vocabulary. */
function chooseTokenizerFile(paths: string[]): string[] {
  const vocabularies = [VOCAB_JSON, VOCAB_TXT].map((pattern) => listTokenizerFiles(paths, pattern));
  const choices = [listTokenizerFiles(paths), chooseCheckpoint(paths, "gguf"), ...vocabularies];
  return choices.find((candidates) => candidates.length > 0) ?? [];
}

/** Appends `tokenizer.json` to a URL whose path ends with a slash. A local directory is listed instead. @internal */
export function resolveDirectoryUrl(source: Source): Source {
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  const isUrl = /^https?:/i.test(`${source}`) || globalThis.location !== undefined;
  return isUrl ? `${source}`.replace(/^[^?#]*\/(?=$|[?#])/, "$&tokenizer.json") : source;
}

/** @internal */
export async function readOptionalSibling(file: SourceReader, name: string): Promise<string | undefined> {
  try {
    const text = await readText(await file.openSibling(name));
    // Development servers answer a request for a missing file with the application's page.
    return /^\s*<(!doctype )?html/i.test(text) ? undefined : text;
  } catch (error) {
    if (error instanceof TensorspanError && error.status === "NotFound") return undefined;
    throw error;
  }
}

/** Reads a tokenizer's main file and the files beside it. @internal */
export async function readTokenizerFiles(file: SourceReader): Promise<TokenizerFiles> {
  const hasMerges = VOCAB_JSON.test(file.fileName);
  const [text, merges, [config, generationConfig, template]] = await Promise.all([
    readText(file),
    hasMerges ? file.openSibling("merges.txt").then(readText) : undefined,
    Promise.all(SIBLING_NAMES.map((name) => readOptionalSibling(file, name))),
  ]);
  return { text, isVocabulary: hasMerges || VOCAB_TXT.test(file.fileName), merges, config, generationConfig, template };
}

/** @internal */
export function createJsonTokenizer(name: string, files: TokenizerFiles): Promise<Tokenizer> {
  const { text, isVocabulary, merges, config, generationConfig, template } = files;
  return createTokenizer(name, (glue) =>
    glue.TokenizerHandle.fromFiles(text, isVocabulary, merges, config, generationConfig, template),
  );
}

async function readJsonTokenizer(file: SourceReader): Promise<Tokenizer> {
  return createJsonTokenizer(file.name, await readTokenizerFiles(file));
}

async function readGgufTokenizer(file: SourceReader): Promise<Tokenizer> {
  const readGgufHeader = (part: SourceReader) =>
    readHeader(part, { format: "gguf", prefixBytes: GGUF_PREFIX_BYTES }).finally(() => part.close());
  let header = await readGgufHeader(file);
  // Only the first part of a split model has the metadata.
  const firstPartName = header.gguf?.split?.number ? parseShardName(file.fileName)?.getSiblingName(1) : undefined;
  if (firstPartName) header = await readGgufHeader(await file.openSibling(firstPartName));
  return createGgufTokenizer(await createMetadata(header), file.name);
}

/**
 * Passes to `read` the `tokenizer.json` beside the ONNX model `file`, or above it if its path is `…/onnx/NAME`, as in a
 * Hugging Face repository.
 * @internal
 */
export async function findOnnxTokenizer<T>(
  source: Source,
  file: SourceReader,
  options: IoOptions,
  read: (tokenizerFile: SourceReader) => Promise<T>,
): Promise<T> {
  const address = typeof source === "string" || source instanceof URL ? `${source}` : "";
  const parentAddress = address.replace(/^([^?#]*[/\\])?onnx[/\\][^/\\?#]+(?=$|[?#])/, "$1tokenizer.json");
  const openers = [() => file.openSibling("tokenizer.json")];
  // A second source would report progress of its own, which the model's would then contradict.
  const parentOptions = { ...options, onProgress: undefined };
  if (parentAddress !== address) openers.unshift(() => openSource(parentAddress, parentOptions, checkpointModule));
  let cause: unknown;
  for (const openTokenizerFile of openers) {
    try {
      return await read(await openTokenizerFile());
    } catch (error) {
      if (!(error instanceof TensorspanError) || error.status !== "NotFound") throw error;
      cause = error;
    }
  }
  const advice = "Open the model by its directory, its path or its URL, or as a File[] of all its files";
  const message = `${file.name}: an ONNX language model needs a tokenizer.json in its directory. ${advice}`;
  throw new TensorspanError("MissingSibling", message, { cause });
}

async function isGgufFile(file: SourceReader): Promise<boolean> {
  if (/\.(json|gguf)$/i.test(file.name)) return /\.gguf$/i.test(file.name);
  return String.fromCharCode(...(await file.read(0, 4))) === "GGUF";
}

/**
 * Loads a tokenizer and its chat template from a GGUF file, of which only the header is read, or from a
 * `tokenizer.json`, a `vocab.json` or a `vocab.txt` with the files beside it. A directory, a `File[]`, or a URL that ends
 * with `/` stands for the tokenizer in it, and an `.onnx` file for that of its model.
 */
export async function loadTokenizer(source: Source, options: IoOptions = {}): Promise<Tokenizer> {
  checkKeys("options", checkOptions(options), IO_OPTION_KEYS);
  preloadTokenizerModule();
  const file = await openSource(resolveDirectoryUrl(source), options, checkpointModule, chooseTokenizerFile);
  try {
    const tokenizer = await file.withholdProgress(async () => {
      if (/\.onnx$/i.test(file.name)) return findOnnxTokenizer(source, file, options, readJsonTokenizer);
      return (await isGgufFile(file)) ? readGgufTokenizer(file) : readJsonTokenizer(file);
    });
    options.signal?.throwIfAborted();
    return tokenizer;
  } finally {
    file.close();
  }
}
