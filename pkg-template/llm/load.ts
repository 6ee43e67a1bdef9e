import { checkByteCount, checkEnum, checkInteger, checkKeys, checkOptions } from "../core/arguments.js";
import { TensorspanError } from "../core/error.js";
import { selectDevice } from "../runtime/device.js";
import { estimateGpuMemory } from "../runtime/gpu-memory.js";
import { runtimeModule } from "../runtime/module.js";
import { resolveThreadCount } from "../runtime/threads.js";
import type { Progress, Source } from "../source/types.js";
import type { LoadOptions } from "../wasm/runtime.js";
import { type LoadContext, LoadedLanguageModel, type OpenedModel } from "./loaded-model.js";
import { LanguageModel } from "./model.js";
import { openModel } from "./open-model.js";
import { getTokenPieces, preloadTokenizerModule, type Tokenizer } from "./tokenizer.js";
import { IO_OPTION_KEYS } from "./tokenizer-load.js";
import type { LanguageModelHeader, LanguageModelOptions } from "./types.js";

const MODEL_OPTION_KEYS = ["device", "threads", "contextLength", "kvCacheType", "maxMemoryBytes", "pooling"];
const OPTION_KEYS = /* @__PURE__ */ MODEL_OPTION_KEYS.concat(IO_OPTION_KEYS);

function createLoadOptions({ contextLength, kvCacheType = "f16", maxMemoryBytes }: LanguageModelOptions): LoadOptions {
  checkByteCount("maxMemoryBytes", maxMemoryBytes);
  return {
    contextLength: contextLength === undefined ? undefined : checkInteger("contextLength", contextLength, 1),
    kvCacheType: checkEnum("kvCacheType", kvCacheType, ["f16", "q8_0"]),
    maxMemoryBytes: maxMemoryBytes && Math.min(Math.floor(maxMemoryBytes), Number.MAX_SAFE_INTEGER),
  };
}

/** Whether `error` is a failure of the GPU, as opposed to one of the model or its source. */
function isDeviceFailure(error: unknown): error is TensorspanError {
  return (
    error instanceof TensorspanError && ["OutOfMemory", "DeviceLost", "Unavailable", "Internal"].includes(error.code)
  );
}

/** A model's header, and the device to load it on. */
interface PreparedLoad {
  context: LoadContext;
  tokenizer: Tokenizer;
  fallbackReason: string | undefined;
}

/** Reads the header of `source`, and calls `load` for the selected device, and for the CPU if `"auto"` fails on a GPU. */
async function loadOnDevice<T>(
  source: Source,
  options: LanguageModelOptions,
  load: (prepared: PreparedLoad) => Promise<T>,
): Promise<[T, OpenedModel["prefetch"]]> {
  const { device: requestedDevice = "auto" } = options;
  const loadOptions = createLoadOptions(options);
  const threadCount = resolveThreadCount(options.threads);
  preloadTokenizerModule();
  const [{ tokenizer, prefetch, ...opened }, selection] = await Promise.all([
    openModel(source, options),
    selectDevice(requestedDevice),
    runtimeModule.load(),
  ]);
  const description = { ...opened, pieces: getTokenPieces(tokenizer) };
  const loadOn = async (device: LoadContext["device"], fallbackReason: string | undefined) => {
    let { maxMemoryBytes } = loadOptions;
    if (device === "webgpu") {
      const weightBytes = description.file.tensors.reduce((sum, { length }) => sum + length, 0);
      maxMemoryBytes = await estimateGpuMemory(weightBytes, maxMemoryBytes);
    }
    const context = { ...description, options: { ...loadOptions, maxMemoryBytes }, device, threadCount };
    return load({ context, tokenizer, fallbackReason });
  };
  const result = await loadOn(selection.device, selection.fallbackReason).catch((error: unknown) => {
    if (requestedDevice !== "auto" || selection.device === "cpu" || !isDeviceFailure(error)) throw error;
    return loadOn("cpu", error.message);
  });
  return [result, prefetch];
}

/**
 * Loads a GGUF or ONNX language model, with its tokenizer and its chat template. An ONNX model is its own file, or a
 * directory, a `File[]` or a URL that ends with `/`, and needs its `tokenizer.json`. A model that is unsupported or too
 * large is rejected from its header, before any weight is read.
 */
export async function loadLanguageModel(source: Source, options: LanguageModelOptions = {}): Promise<LanguageModel> {
  checkKeys("options", checkOptions(options), OPTION_KEYS);
  // A model may read rows of a large table while it generates, which is no progress of the load.
  let isLoading = true;
  const { onProgress, signal } = options;
  const reportProgress = (progress: Progress) => void (isLoading && onProgress?.(progress));
  const [model, prefetch] = await loadOnDevice(
    source,
    { ...options, onProgress: typeof onProgress === "function" ? reportProgress : onProgress },
    async ({ context, tokenizer, fallbackReason }) =>
      new LanguageModel(context, await LoadedLanguageModel.load(context, signal), tokenizer, fallbackReason),
  );
  try {
    if (options.cache) await prefetch?.();
  } catch (error) {
    model.dispose();
    throw error;
  }
  isLoading = false;
  return model;
}

/**
 * Reads the header and the tokenizer of a language model, and no weights. It rejects a model that is unsupported or too
 * large as `loadLanguageModel` does with the same arguments.
 */
export async function peekLanguageModel(
  source: Source,
  options: LanguageModelOptions = {},
): Promise<LanguageModelHeader> {
  checkKeys("options", checkOptions(options), OPTION_KEYS);
  const [header] = await loadOnDevice(source, options, async ({ context, tokenizer, fallbackReason }) => {
    const contextLength = await LoadedLanguageModel.checkHeader(context, options.signal);
    return { tokenizer, isGenerative: !!contextLength, contextLength, device: context.device, fallbackReason };
  });
  return header;
}
