// Compares the predictions of two language models on a text, at the positions that llama.cpp's llama-perplexity scores.
import { compareLogits, type Estimate, type LogitsComparison, TensorspanError } from "tensorspan";
import type { LanguageModel, Tokenizer } from "tensorspan/llm";
import { formatCount } from "./format.js";
import type { Job } from "./job.js";
import { checkGenerator, loadGenerator, type RunOptions } from "./language-model.js";
import type { Model } from "./model.js";

/** The default context length of llama-perplexity. */
export const DEFAULT_WINDOW_LENGTH = 512;
/** The shortest window that has two scored positions, which a standard error needs. */
export const MIN_WINDOW_LENGTH = 6;
/** The number of logits that are held for each model at a time. */
const MAX_CHUNK_ELEMENTS = 8 << 20;

export interface TextComparisonOptions extends Omit<RunOptions, "contextLength"> {
  /** The number of tokens in each window. A shorter text or context reduces it. */
  windowLength?: number;
}

export interface TextComparison extends LogitsComparison {
  /** The number of tokens in the text. */
  tokenCount: number;
  windowLength: number;
  windowCount: number;
  /** For each of `positions`, the index in the text of the token that it predicts. */
  tokenIndices: number[];
}

export interface TextComparisonJob extends Job {
  /** Called before each part of the work, whose progress then goes from 0 to 1. */
  reportStage?(label: string): void;
}

/** Rejects two vocabularies in which an ID stands for different texts. Padding tokens have no text. */
function checkSameVocabulary(names: string, a: Tokenizer, b: Tokenizer): void {
  const decoder = new TextDecoder();
  const getBytes = (tokenizer: Tokenizer, id: number) =>
    id < tokenizer.vocabularySize ? tokenizer.getTokenBytes(id) : new Uint8Array();
  for (let id = 0; id < Math.max(a.vocabularySize, b.vocabularySize); id++) {
    const pieces = [getBytes(a, id), getBytes(b, id)];
    if (`${pieces[0]}` === `${pieces[1]}`) continue;
    const [textA, textB] = pieces.map((bytes) => (bytes.length > 0 ? JSON.stringify(decoder.decode(bytes)) : "absent"));
    const difference = `token ${id} is ${textA} in A, which has ${formatCount(a.vocabularySize)} tokens, and ${textB} in B, which has ${formatCount(b.vocabularySize)}`;
    const advice = "Predictions can be compared only over one vocabulary, as for two quantizations of a model";
    throw new TensorspanError("InvalidArgument", `${names} have different vocabularies: ${difference}. ${advice}`);
  }
}

/** Splits `tokenIds` into whole windows. If the model expects BOS, it replaces the first token of each. */
function splitWindows(tokenIds: Uint32Array, windowLength: number, tokenizer: Tokenizer): Uint32Array[] {
  const [firstId] = tokenizer.encode("");
  return Array.from({ length: Math.floor(tokenIds.length / windowLength) }, (_, index) => {
    const window = tokenIds.slice(index * windowLength, (index + 1) * windowLength);
    if (firstId !== undefined && firstId === tokenIds[0]) window[0] = firstId;
    return window;
  });
}

/** Yields the logits of the second half of each window, without its last token, at most `maxRowCount` rows at a time. */
async function* computeScoredLogits(model: LanguageModel, windows: Uint32Array[], maxRowCount: number, job: Job) {
  for (const [index, window] of windows.entries()) {
    for (let firstPosition = window.length >> 1; firstPosition < window.length - 1; firstPosition += maxRowCount) {
      const end = Math.min(firstPosition + maxRowCount, window.length - 1);
      const logits = await model.computeLogits(window.subarray(0, end), { firstPosition, signal: job.signal });
      job.reportProgress?.((index + (end + 1) / window.length) / windows.length);
      yield logits;
    }
  }
}

/**
 * Measures how far the predictions of `modelB` on `text` are from those of `modelA`. Everything that the headers can
 * rule out is rejected before a weight is read. The result also has the tokenizer and the tokens of `modelA`.
 */
export async function compareOnText(
  modelA: Model,
  modelB: Model,
  text: string,
  { windowLength: maxWindowLength = DEFAULT_WINDOW_LENGTH, ...runOptions }: TextComparisonOptions,
  job: TextComparisonJob,
): Promise<{ comparison: TextComparison; tokenizer: Tokenizer; tokenIds: Uint32Array }> {
  const headerA = await checkGenerator(modelA, runOptions, job);
  const headerB = await checkGenerator(modelB, runOptions, job);
  const { tokenizer } = headerA;
  checkSameVocabulary(`${modelA.name} and ${modelB.name}`, tokenizer, headerB.tokenizer);
  const tokenIds = tokenizer.encode(text);
  const windowLength = Math.min(maxWindowLength, tokenIds.length, headerA.contextLength, headerB.contextLength);
  if (windowLength < MIN_WINDOW_LENGTH) {
    const lengths = `a window of ${windowLength} from a text of ${tokenIds.length}`;
    throw new TensorspanError("InvalidArgument", `expected at least ${MIN_WINDOW_LENGTH} tokens, got ${lengths}`);
  }
  const windows = splitWindows(tokenIds, windowLength, tokenizer);
  const firstTarget = (windowLength >> 1) + 1;
  const tokenIndices = windows.flatMap((_, index) =>
    Array.from({ length: windowLength - firstTarget }, (_, offset) => index * windowLength + firstTarget + offset),
  );

  const loadOptions = { ...runOptions, contextLength: windowLength };
  let generatorA: LanguageModel | undefined;
  let generatorB: LanguageModel | undefined;
  try {
    job.reportStage?.(`Loading ${modelA.name}`);
    generatorA = await loadGenerator(modelA, headerA, loadOptions, job);
    job.reportStage?.(`Loading ${modelB.name}`);
    generatorB = await loadGenerator(modelB, headerB, loadOptions, job);
    job.reportStage?.("Running both models");
    const maxRowCount = Math.ceil(MAX_CHUNK_ELEMENTS / tokenizer.vocabularySize);
    const measures = await compareLogits(
      computeScoredLogits(generatorA, windows, maxRowCount, { signal: job.signal }),
      computeScoredLogits(generatorB, windows, maxRowCount, job),
      tokenIndices.map((index) => tokenIds[index] as number),
    );
    const sizes = { tokenCount: tokenIds.length, windowLength, windowCount: windows.length };
    return { comparison: { ...sizes, ...measures, tokenIndices }, tokenizer, tokenIds };
  } finally {
    generatorA?.dispose();
    generatorB?.dispose();
  }
}

/** Formats `estimate`, multiplied by `scale`, with the decimals that give its error three significant digits. */
function formatEstimate({ value, standardError }: Estimate, scale = 1, unit = ""): [value: string, error: string] {
  const digitCount = Math.min(6, Math.max(0, 2 - Math.floor(Math.log10(scale * standardError || 1))));
  const format = (number: number) => (scale * number).toFixed(digitCount) + unit;
  return [format(value), `± ${format(standardError)}`];
}

/** Returns the label, the value and the standard error of each measure. */
export function listTextMeasures(comparison: TextComparison): [label: string, value: string, error: string][] {
  const { value: ratio, standardError } = comparison.perplexityRatio;
  const [change, changeError] = formatEstimate({ value: ratio - 1, standardError }, 100, "%");
  return [
    ["Perplexity of A", ...formatEstimate(comparison.referencePerplexity)],
    ["Perplexity of B", ...formatEstimate(comparison.otherPerplexity)],
    ["Perplexity change", ratio > 1 ? `+${change}` : change, changeError],
    ["Mean KL divergence", ...formatEstimate(comparison.klDivergence)],
    ["Same top token", ...formatEstimate(comparison.topTokenAgreement, 100, "%")],
  ];
}

export function describeWindows({ positions, tokenCount, windowCount, windowLength }: TextComparison): string {
  const windows = windowCount === 1 ? "one window" : `each of ${formatCount(windowCount)} windows`;
  return `${formatCount(positions.length)} of ${formatCount(tokenCount)} tokens are scored: the second half of ${windows} of ${formatCount(windowLength)} tokens`;
}
