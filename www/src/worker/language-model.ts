// Runs the open language model: its chat, and its comparison with another model on a text.
import { clearCache, listCachedFiles, TensorspanError } from "tensorspan";
import type { GenerateRequest, LanguageModel, TokenLogprob } from "tensorspan/llm";
import { formatCount } from "../../../analysis/format.js";
import type { Job } from "../../../analysis/job.js";
import { checkGenerator, countTensorBytes, loadGenerator, type RunOptions } from "../../../analysis/language-model.js";
import type { Model } from "../../../analysis/model.js";
import { compareOnText, type TextComparisonOptions } from "../../../analysis/text-comparison.js";
import { getTokenText } from "./token-text.js";

/** The download cache of weights. An insecure origin has no Cache API. */
const cache = "caches" in globalThis ? "tensorspan-inspector" : undefined;
const ALTERNATIVE_COUNT = 5;
const UPDATE_INTERVAL_MS = 30;
/** The number of tokens that are shown before a compared position. */
const EXCERPT_LENGTH = 8;

export type DeviceChoice = NonNullable<RunOptions["device"]>;

export interface TokenProbability {
  tokenId: number;
  text: string;
  probability: number;
}

/** A part of an answer, and the tokens that produced it. It has several if a character or a marker spans them. */
export interface AnswerSegment {
  text: string;
  isReasoning: boolean;
  tokens: (TokenProbability & { alternatives: TokenProbability[] })[];
}

/** The progress of an answer since the previous update. */
export interface AnswerUpdate {
  newSegments: AnswerSegment[];
  tokenCount: number;
  /** It excludes the first token, whose time is that of the prompt. */
  tokensPerSecond?: number;
}

let generator: LanguageModel | undefined;

const listStoredFiles = async () => (cache ? listCachedFiles({ cache }).catch(() => []) : []);
const sumStoredBytes = (files: { storedBytes: number }[]) => files.reduce((sum, file) => sum + file.storedBytes, 0);

export const measureCache = async (): Promise<number> => sumStoredBytes(await listStoredFiles());
export const clearDownloads = (): Promise<number> => clearCache({ cache });

/** Checks from its header that `model` can chat on `device`, and frees the model that was loaded before. */
export async function checkChat(model: Model, device: DeviceChoice, job: Job) {
  generator?.dispose();
  generator = undefined;
  const { tokenizer, ...header } = await checkGenerator(model, { device, cache }, job);
  const source = model.location.getSource(model.location.path);
  // The parts of a split GGUF, and the external data of an ONNX model, have URLs with this prefix.
  const prefix = typeof source === "string" ? source.replace(/(\d+-of-\d+\.gguf)?(\?.*)?$/i, "") : undefined;
  const storedFiles = (await listStoredFiles()).filter(({ url }) => prefix && url.startsWith(prefix));
  return {
    ...header,
    hasTemplate: tokenizer.chatTemplate !== undefined,
    isRemote: prefix !== undefined,
    storedBytes: sumStoredBytes(storedFiles),
  };
}

export async function loadChat(model: Model, device: DeviceChoice, fileBytes: number, job: Job) {
  const loaded = await loadGenerator(model, { fileBytes }, { device, cache }, job);
  generator?.dispose();
  generator = loaded;
  const adapter = loaded.device === "webgpu" ? await navigator.gpu.requestAdapter() : undefined;
  return { device: loaded.device, isEmulated: adapter?.info.isFallbackAdapter, fallbackReason: loaded.fallbackReason };
}

/** The package's own error advises an option that the page does not have. */
function checkPromptLength({ tokenizer, contextLength }: LanguageModel, { messages, prompt }: GenerateRequest): void {
  const { length } = messages
    ? tokenizer.encodeChat(messages)
    : tokenizer.encode(`${prompt}`, { parseSpecialTokens: true });
  if (length <= contextLength) return;
  const problem = `The prompt has ${formatCount(length)} tokens, and the context holds ${formatCount(contextLength)}`;
  throw new TensorspanError("InvalidArgument", `${problem}. Send a shorter message, or press New chat.`);
}

/** Streams the answer to `request` from the model that `loadChat` loaded, as partial results. */
export async function generateAnswer(job: Job<AnswerUpdate>, request: GenerateRequest) {
  const model = generator as LanguageModel;
  checkPromptLength(model, request);
  const describeToken = ({ tokenId, logprob }: TokenLogprob): TokenProbability => ({
    tokenId,
    text: getTokenText(model.tokenizer, tokenId),
    probability: Math.exp(logprob),
  });
  const newSegments: AnswerSegment[] = [];
  const pendingTokens: AnswerSegment["tokens"] = [];
  let tokenCount = 0;
  let firstTokenTime = 0;
  let tokensPerSecond: number | undefined;
  const takeUpdate = (): AnswerUpdate => ({ newSegments: newSegments.splice(0), tokenCount, tokensPerSecond });
  const chunks = model.generateStream({ ...request, logprobs: ALTERNATIVE_COUNT, signal: job.signal });
  for await (const { text, reasoning, logprob, completion } of chunks) {
    if (logprob) {
      pendingTokens.push({ ...describeToken(logprob), alternatives: logprob.topLogprobs.map(describeToken) });
      if (tokenCount === 0) firstTokenTime = performance.now();
      else tokensPerSecond = (1000 * tokenCount) / Math.max(1, performance.now() - firstTokenTime);
      tokenCount++;
    }
    if (reasoning) newSegments.push({ text: reasoning, isReasoning: true, tokens: pendingTokens.splice(0) });
    if (text) newSegments.push({ text, isReasoning: false, tokens: pendingTokens.splice(0) });
    if (completion) {
      const { finishReason, usage, timings } = completion;
      return { ...takeUpdate(), finishReason, promptTokenCount: usage.promptTokens, promptMs: timings.prefillMs };
    }
    job.reportPartial?.(takeUpdate, UPDATE_INTERVAL_MS);
  }
  throw new Error("The answer ended without its last chunk.");
}

/** Returns whether both `models` can be run, and their size, or `undefined` if neither looks like a text generator. */
export function describeGeneratorPair(models: [Model, Model]) {
  const isCandidate = ({ format, metadata, onnx }: Model) =>
    onnx
      ? onnx.outputs.some(({ name }) => name.startsWith("present"))
      : format === "gguf" && metadata.has("tokenizer.ggml.model") && metadata.get("tokenizer.ggml.model") !== "bert";
  if (!models.some(isCandidate)) return undefined;
  return {
    isRunnable: models.every(isCandidate),
    weightBytes: countTensorBytes(models[0]) + countTensorBytes(models[1]),
  };
}

/** The partial result is the label of the current stage. */
export async function compareModelsOnText(
  modelA: Model,
  modelB: Model,
  text: string,
  options: Pick<TextComparisonOptions, "windowLength" | "device">,
  job: Job<string>,
) {
  const reportStage = (label: string) => {
    job.reportPartial?.(() => label);
    job.reportProgress?.(0);
  };
  const result = await compareOnText(modelA, modelB, text, { ...options, cache }, { ...job, reportStage });
  const { comparison, tokenizer, tokenIds } = result;
  const texts = comparison.positions.map(({ referenceTopId, otherTopId }, index) => {
    const tokenIndex = comparison.tokenIndices[index] as number;
    return {
      excerpt: tokenizer.decode(tokenIds.subarray(Math.max(0, tokenIndex - EXCERPT_LENGTH), tokenIndex)),
      target: getTokenText(tokenizer, tokenIds[tokenIndex] as number),
      topOfA: getTokenText(tokenizer, referenceTopId),
      topOfB: getTokenText(tokenizer, otherTopId),
    };
  });
  return { comparison, texts };
}
