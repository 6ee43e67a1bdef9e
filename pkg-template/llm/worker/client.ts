// The part of `tensorspan/llm/worker` that runs in the page.
import { checkOptions } from "../../core/arguments.js";
import { createArgumentError, TensorspanError } from "../../core/error.js";
import { forwardAbort } from "../../source/abort.js";
import type { Progress, Source } from "../../source/types.js";
import { Tensor } from "../../tensor/tensor.js";
import type { LanguageModelLike } from "../model-interface.js";
import { streamItems } from "../stream.js";
import type { Tokenizer } from "../tokenizer.js";
import { loadTokenizer } from "../tokenizer-load.js";
import type { CompletionChunk, LanguageModelOptions } from "../types.js";
import { WorkerConnection } from "./connection.js";
import type { ModelProperties, SerializedTensor } from "./protocol.js";
import { startWorker } from "./start.js";

/** The options of `loadLanguageModelInWorker`. A function cannot be passed to a worker, so `fetch`, `onRead` and `onDownload` are absent. */
export interface WorkerModelOptions extends Omit<LanguageModelOptions, "fetch" | "onRead" | "onDownload" | "cache"> {
  /** Stores the ranges read from a URL for later calls: `true`, or the name of a cache. */
  cache?: boolean | string;
}

function connectToNewWorker(): WorkerConnection {
  try {
    return new WorkerConnection(startWorker());
  } catch (cause) {
    throw new TensorspanError("UnsupportedHost", `cannot start a Web Worker: ${cause}. Use loadLanguageModel`, {
      cause,
    });
  }
}

/** Returns `source` in a form that can be cloned. A relative URL is resolved here, since the worker's base differs. */
function toCloneableSource(source: Source): Source {
  if (source instanceof URL) return source.href;
  if (typeof source === "string" && typeof location === "object") {
    return new URL(source, globalThis.document?.baseURI ?? location.href).href;
  }
  if (!(source instanceof Response) && !("read" in Object(source))) return source;
  throw createArgumentError("a Response or a ByteSource cannot be passed to a worker. Pass a URL, a Blob or bytes");
}

const deserializeTensor = ({ data, shape }: SerializedTensor) => Tensor.from(data, shape);

function createProxy(
  connection: WorkerConnection,
  properties: ModelProperties,
  tokenizer: Tokenizer,
): LanguageModelLike {
  const dispose = () => connection.close(new TensorspanError("Disposed", "the model has been disposed"));
  return {
    ...properties,
    tokenizer,
    generate: (request) => connection.call("generate", [], request),
    generateStream: (request) =>
      streamItems<CompletionChunk>(
        (emit, signal) => connection.call("generateStream", [], { ...request, signal }, emit),
        checkOptions(request).signal,
      ),
    computeLogits: async (tokenIds, options = {}) =>
      deserializeTensor(await connection.call("computeLogits", [tokenIds], options)),
    embed: async (texts, options = {}) => deserializeTensor(await connection.call("embed", [texts], options)),
    rerank: (query, documents, options = {}) => connection.call("rerank", [query, documents], options),
    dispose,
    [Symbol.dispose]: dispose,
  };
}

/**
 * Like `loadLanguageModel`, but the model runs in a new Web Worker, so it never blocks the page. Disposing of the model
 * terminates the worker.
 */
export async function loadLanguageModelInWorker(
  source: Source,
  options: WorkerModelOptions = {},
): Promise<LanguageModelLike> {
  const { onProgress, ...modelOptions } = checkOptions(options);
  const cloneableSource = toCloneableSource(source);
  const headers = options.headers && [...new Headers(options.headers)];
  const connection = connectToNewWorker();
  const controller = new AbortController();
  forwardAbort(options.signal, controller);
  const { signal } = controller;
  try {
    const loadOptions = { ...modelOptions, headers, signal };
    // The tokenizer is synchronous, so the page needs its own.
    const [properties, tokenizer] = await Promise.all([
      connection.call<ModelProperties, Progress>("load", [cloneableSource], loadOptions, onProgress),
      loadTokenizer(cloneableSource, { headers, signal, cache: options.cache, limits: options.limits }),
    ]);
    return createProxy(connection, properties, tokenizer);
  } catch (error) {
    connection.close(error);
    throw error;
  } finally {
    controller.abort();
  }
}
