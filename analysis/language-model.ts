// Checks and loads the language model at a location, for a chat or a comparison on a text.
import { type ByteSource, type Source, TensorspanError } from "tensorspan";
import {
  type LanguageModel,
  type LanguageModelOptions,
  loadLanguageModel,
  peekLanguageModel,
  type Tokenizer,
} from "tensorspan/llm";
import { hasStatus } from "./errors.js";
import type { Job } from "./job.js";
import type { Model } from "./model.js";

/** The options that a user chooses. */
export type RunOptions = Pick<LanguageModelOptions, "device" | "threads" | "contextLength" | "cache">;

/** What the header of a generative model says. */
export interface GeneratorHeader {
  tokenizer: Tokenizer;
  contextLength: number;
  device: "cpu" | "webgpu";
  fallbackReason: string | undefined;
  /** The size of the files that loading reads. */
  fileBytes: number;
}

/** Returns the model's source. A `ByteSource` in `onnx/` gets the `tokenizer.json` above it, as a URL or a path does. */
function getModelSource({ location: { path, getSource } }: Model): Source {
  const source = getSource(path);
  const [, parentPath] = /^(.*\/|)onnx\/[^/]+$/.exec(path) ?? [];
  if (typeof source === "string" || parentPath === undefined) return source;
  const sibling = (name: string) => {
    try {
      return getSource(`${parentPath}onnx/${name}`);
    } catch (error) {
      if (name !== "tokenizer.json" || !hasStatus(error, "NotFound")) throw error;
      return getSource(parentPath + name);
    }
  };
  return { ...(source as ByteSource), sibling };
}

export const countTensorBytes = ({ tensors }: Model): number => [...tensors].reduce((sum, { bytes }) => sum + bytes, 0);

/** Reads the header and the tokenizer of `model`, and rejects it unless it can generate text with `options`. */
export async function checkGenerator(model: Model, options: RunOptions, { signal }: Job): Promise<GeneratorHeader> {
  const { name, format, location } = model;
  if (format !== "gguf" && format !== "onnx") {
    const problem = `${name} has only weights, in the ${format} format. Running a language model needs a GGUF or ONNX file`;
    throw new TensorspanError("Unsupported", problem);
  }
  let headerTotal = 0;
  const onProgress: LanguageModelOptions["onProgress"] = ({ total }) => {
    headerTotal = total ?? 0;
  };
  const header = await peekLanguageModel(getModelSource(model), {
    ...location.options,
    ...options,
    signal,
    onProgress,
  }).catch((cause: unknown) => {
    if (format !== "onnx" || !hasStatus(cause, "NotFound") || cause.code !== "MissingSibling") throw cause;
    const advice = "If it is a language model, open its repository or its whole directory";
    throw new TensorspanError(cause.code, `${name} has no tokenizer.json beside it. ${advice}`, { cause });
  });
  const { contextLength } = header;
  if (!contextLength) {
    throw new TensorspanError("Unsupported", `${name} is an encoder, which embeds or ranks texts and generates none`);
  }
  // The total lacks the external data of an ONNX model until that is read.
  const tensorBytes = countTensorBytes(model);
  return { ...header, contextLength, fileBytes: headerTotal < tensorBytes ? headerTotal + tensorBytes : headerTotal };
}

/** Loads the weights of `model`, whose `header` is from `checkGenerator`. */
export async function loadGenerator(
  model: Model,
  { fileBytes }: Pick<GeneratorHeader, "fileBytes">,
  options: RunOptions,
  job: Job,
): Promise<LanguageModel> {
  // A model may read rows while it generates, so the signal of its source must not abort after the load.
  const controller = new AbortController();
  const abortLoad = () => controller.abort(job.signal?.reason);
  job.signal?.throwIfAborted();
  job.signal?.addEventListener("abort", abortLoad);
  return loadLanguageModel(getModelSource(model), {
    ...model.location.options,
    ...options,
    signal: controller.signal,
    onProgress: ({ loaded }) => job.reportProgress?.(Math.min(1, loaded / fileBytes)),
  }).finally(() => job.signal?.removeEventListener("abort", abortLoad));
}
