import { checkInteger, checkKeys, checkOptions } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { waitForNextTask } from "../runtime/host.js";
import { SerialQueue } from "../runtime/queue.js";
import { forwardAbort, rejectOnAbort } from "../source/abort.js";
import { Tensor } from "../tensor/tensor.js";
import type { LanguageModelInfo } from "../wasm/runtime.js";
import { ConstraintCompiler } from "./constraint.js";
import { type EncoderRequest, prepareEmbedRequest, prepareRerankRequest, tokenizeTexts } from "./encoder-request.js";
import { type LoadContext, LoadedLanguageModel } from "./loaded-model.js";
import { copyTokenIds, type PreparedRequest, prepareRequest } from "./request.js";
import { streamItems } from "./stream.js";
import type { Tokenizer } from "./tokenizer.js";
import type {
  Completion,
  CompletionChunk,
  EmbedOptions,
  GenerateRequest,
  LogitsOptions,
  RankedDocument,
  RerankOptions,
} from "./types.js";

/** Decoding on the CPU lets the event loop run at least this often, so that a page paints the text as it arrives. */
const YIELD_INTERVAL_MS = 16;
const MAX_LOGIT_BYTES = 2 ** 31;

/** A loaded language model. Its requests run one at a time, in order. Dispose of it to free its weights. */
export class LanguageModel {
  /** The model's tokenizer and chat template. */
  readonly tokenizer: Tokenizer;
  /** The name of the architecture, such as `"llama"`. */
  readonly architecture: string;
  /** The maximum number of tokens in a prompt and its completion. */
  readonly contextLength: number;
  /** The method that the model supports. `computeLogits` and `generateStream` go with `"generate"`. */
  readonly task: "generate" | "embed" | "rerank";
  /** The number of elements in an embedding, if `task` is `"embed"`. */
  readonly embeddingSize: number | undefined;
  /** The device that the model runs on, with `"auto"` resolved. */
  readonly device: "cpu" | "webgpu";
  /**
   * Why `"auto"` chose the CPU, or why a model on WebGPU uses slower shaders because the driver miscompiled a faster one.
   * It is `undefined` if neither happened.
   */
  readonly fallbackReason: string | undefined;
  readonly #context: LoadContext;
  readonly #vocabularySize: number;
  readonly #constraints: ConstraintCompiler;
  readonly #queue = new SerialQueue();
  readonly #disposal = new AbortController();
  #model: LoadedLanguageModel;

  /** @internal */
  constructor(
    context: LoadContext,
    [model, info]: [LoadedLanguageModel, LanguageModelInfo],
    tokenizer: Tokenizer,
    fallbackReason: string | undefined,
  ) {
    this.tokenizer = tokenizer;
    this.architecture = info.architecture;
    this.contextLength = info.contextLength;
    this.task = info.task;
    this.embeddingSize = info.embeddingSize ?? undefined;
    this.device = context.device;
    this.fallbackReason = fallbackReason ?? info.fallbackReason;
    this.#context = context;
    this.#vocabularySize = info.vocabularySize;
    this.#constraints = new ConstraintCompiler(context.pieces);
    this.#model = model;
  }

  /** Completes a prompt or a conversation. The longest prefix that it shares with the previous request is reused. */
  async generate(request: GenerateRequest): Promise<Completion> {
    return this.#generate(request, () => {}, checkOptions(request).signal);
  }

  /** Like `generate`, with one chunk for each token. The request starts with the iteration, and leaving that cancels it. */
  generateStream(request: GenerateRequest): AsyncGenerator<CompletionChunk, void, undefined> {
    return streamItems((emit, signal) => this.#generate(request, emit, signal), checkOptions(request).signal);
  }

  /** Returns the float32 logits after each token from `firstPosition` on, as `[tokens, vocabulary]`. */
  async computeLogits(tokenIds: Uint32Array | readonly number[], options: LogitsOptions = {}): Promise<Tensor> {
    checkKeys("options", checkOptions(options), ["firstPosition", "chunkSize", "signal"]);
    const { firstPosition = 0, chunkSize, signal } = options;
    if (chunkSize !== undefined) checkInteger("chunkSize", chunkSize, 1);
    const tokens = copyTokenIds("tokenIds", tokenIds);
    const rowCount = tokens.length - checkInteger("firstPosition", firstPosition, 0);
    if (rowCount < 0) {
      throw createArgumentError(`\`firstPosition\` must be at most the ${tokens.length} tokens, got ${firstPosition}`);
    }
    return this.#enqueue(signal, async (model, signal) => {
      model.call(() => model.handle.validateTokens(tokens));
      const byteLength = 4 * rowCount * this.#vocabularySize;
      if (byteLength > MAX_LOGIT_BYTES) {
        const problem = `the logits of ${rowCount} tokens take ${byteLength} bytes, which is over the limit of 2 GiB`;
        throw new TensorspanError("LimitExceeded", `${this.#context.files.name}: ${problem}`);
      }
      const logits = new Float32Array(byteLength / 4);
      await model.runOperation(() => model.handle.startLogits(tokens, firstPosition, chunkSize, logits), signal);
      return Tensor.wrap(new Uint8Array(logits.buffer), {
        dtype: "float32",
        shape: [rowCount, this.#vocabularySize],
      });
    });
  }

  /** Returns the float32 embedding of each text, as `[texts, embeddingSize]`, with the pooling that the file specifies. */
  async embed(texts: readonly string[], options: EmbedOptions = {}): Promise<Tensor> {
    const request = prepareEmbedRequest(texts, options);
    const width = this.embeddingSize ?? 0;
    const { buffer } = await this.#encode(request, width);
    return Tensor.wrap(new Uint8Array(buffer), { dtype: "float32", shape: [request.texts.length, width] });
  }

  /** Scores the relevance of each document to `query`, and returns the results with the largest score first. */
  async rerank(query: string, documents: readonly string[], options: RerankOptions = {}): Promise<RankedDocument[]> {
    const scores = await this.#encode(prepareRerankRequest(query, documents, options), 1);
    return Array.from(scores, (score, index) => ({ index, score })).sort((a, b) => b.score - a.score);
  }

  /** Frees the weights and the KV cache. Requests that are running or queued fail with the code `Disposed`. */
  dispose(): void {
    this.#disposal.abort(new TensorspanError("Disposed", `${this.#context.files.name}: the model has been disposed`));
    this.#queue.runWhenIdle(() => {
      this.#model.dispose();
      this.#constraints.releaseMemory();
    });
  }

  /** `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Returns a row of `width` results for each text. */
  #encode(request: EncoderRequest, width: number): Promise<Float32Array<ArrayBuffer>> {
    return this.#enqueue(request.signal, async (model, signal) => {
      const texts = tokenizeTexts(request, this.tokenizer, this.contextLength);
      const results = new Float32Array(texts.length * width);
      const isRanking = request.query !== undefined;
      await model.runOperation(() => model.handle.startEncode(isRanking, texts, !!request.normalize, results), signal);
      return results;
    });
  }

  async #generate(
    request: GenerateRequest,
    emit: (chunk: CompletionChunk) => void,
    signal: AbortSignal | undefined,
  ): Promise<Completion> {
    // The runtime rejects another kind of model. That must precede the error for its missing chat template.
    if (this.task !== "generate") await this.computeLogits([]);
    const prepared = prepareRequest(request, this.tokenizer);
    const result = this.#enqueue(signal, (model, signal) => this.#runRequest(prepared, model, emit, signal));
    return result.finally(() => prepared.chatOutput?.dispose());
  }

  async #runRequest(
    { prompt, options, constraint, chatOutput }: PreparedRequest,
    model: LoadedLanguageModel,
    emit: (chunk: CompletionChunk) => void,
    signal: AbortSignal,
  ): Promise<Completion> {
    model.call(() => model.handle.setRequest(prompt, options));
    const computeMask = constraint === undefined ? undefined : await this.#constraints.compileConstraint(constraint);
    let previousToken: number | undefined;
    let yieldTimeMs = performance.now();
    for (;;) {
      const mask = computeMask?.(previousToken);
      const chunk = (await model.runOperation(() => model.handle.startChunk(mask), signal)).result as CompletionChunk;
      // An abort disposes of `chatOutput`.
      signal.throwIfAborted();
      chatOutput?.parseChunk(chunk);
      previousToken = chunk.tokenId;
      const { completion } = chunk;
      if (completion) completion.tokenIds = Uint32Array.from(completion.tokenIds);
      emit(chunk);
      if (completion) return completion;
      if (performance.now() - yieldTimeMs < YIELD_INTERVAL_MS) continue;
      await waitForNextTask();
      yieldTimeMs = performance.now();
    }
  }

  /** Calls `operation` after the earlier ones, with a model that is not lost and a signal that disposal also aborts. */
  async #enqueue<T>(
    requestSignal: AbortSignal | undefined,
    operation: (model: LoadedLanguageModel, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const controller = new AbortController();
    const { signal } = controller;
    forwardAbort(this.#disposal.signal, controller);
    forwardAbort(requestSignal, controller);
    const result = this.#queue.run(async () => {
      signal.throwIfAborted();
      if (this.#model.isLost) {
        const [reloaded] = await LoadedLanguageModel.load(this.#context, signal);
        this.#model.dispose();
        this.#model = reloaded;
      }
      return operation(this.#model, signal);
    });
    // The abort unlinks the controller from the signals that outlive it.
    return rejectOnAbort(result, signal).finally(() => controller.abort());
  }
}
