// Decides what kind of model a source holds, and reads everything but its weights.
import { chooseCheckpoint } from "../checkpoint/choose.js";
import { createMetadata, readHeader } from "../checkpoint/header.js";
import { declareSizes, openModelFile, readTable } from "../checkpoint/open-table.js";
import { TensorspanError } from "../core/error.js";
import { runtimeModule } from "../runtime/module.js";
import type { Source, SourceReader } from "../source/open.js";
import { describeGguf } from "./gguf-file.js";
import type { OpenedModel } from "./loaded-model.js";
import { isOnnxName, openOnnxDirectory, openOnnxFile } from "./onnx-model.js";
import { createGgufTokenizer } from "./tokenizer.js";
import { listTokenizerFiles, resolveDirectoryUrl } from "./tokenizer-load.js";
import type { LanguageModelOptions } from "./types.js";

/** One read covers the header of a model with 50,000 BPE tokens, and two doublings of this length reach 8 MiB. */
const HEADER_PREFIX_BYTES = 2 << 20;

const isWrongFormat = (error: unknown) => error instanceof TensorspanError && error.code === "WrongFormat";

/** Prefers a GGUF file. An ONNX model is represented by its `tokenizer.json`, since the other files are below that. */
function chooseModelFile(paths: string[]): string[] {
  const choices = [chooseCheckpoint(paths, "gguf"), listTokenizerFiles(paths), paths.filter(isOnnxName)];
  return choices.find((candidates) => candidates.length > 0) ?? [];
}

async function openGgufFile(file: SourceReader): Promise<OpenedModel> {
  const firstHeader = await readHeader(file, { format: "gguf", prefixBytes: HEADER_PREFIX_BYTES });
  const { rows, header } = await readTable({ file, header: firstHeader, isSelected: false }, "gguf");
  declareSizes(rows);
  const metadata = await createMetadata(header);
  const [tokenizer, runtime] = await Promise.all([createGgufTokenizer(metadata, file.name), runtimeModule.load()]);
  const maxArrayLength = runtime.call((glue) => glue.getMaxMetadataArrayLength());
  return { tokenizer, ...describeGguf(file.name, rows, metadata, maxArrayLength) };
}

/** A file's content determines its format. Its name only decides which format is tried first. */
export function openModel(source: Source, options: LanguageModelOptions): Promise<OpenedModel> {
  return openModelFile(resolveDirectoryUrl(source), options, chooseModelFile, (file, paths) => {
    if (listTokenizerFiles([file.fileName]).length > 0) return openOnnxDirectory(source, file, paths, options);
    const openAsGguf = () => openGgufFile(file);
    const openAsOnnx = () => openOnnxFile(source, file, options);
    const [openExpected, openOther] = isOnnxName(file.name) ? [openAsOnnx, openAsGguf] : [openAsGguf, openAsOnnx];
    return openExpected().catch(async (error: unknown) => {
      if (!isWrongFormat(error)) throw error;
      return openOther().catch((otherError: unknown) => Promise.reject(isWrongFormat(otherError) ? error : otherError));
    });
  });
}
