// Times one engine on one model, in a page or in Node.
import { median } from "../support/timing.mjs";
import { ENGINES } from "./engines.mjs";

export { measurePeakThroughput } from "../support/timing.mjs";
export { describeAdapter } from "../webgpu/engines.mjs";
export { measureConstrainedDecoding } from "./constrained-decoding.mjs";
export { measureSpeculation } from "./speculation.mjs";

/** After a space, each of these words is one token in every common vocabulary. */
const WORDS = `the of and to in is that for it as with was on be by at this have from or one had not but what all were
  when we there can an your which their said if do will each about how up out them then she many some`.split(/\s+/);

/** Returns `wordCount` pseudorandom words. Consecutive values of `seed` share no prefix, so no prompt is cached. */
export function createPrompt(wordCount, seed) {
  let state = seed + 1;
  const drawIndex = () => {
    state = (state * 48271) % 0x7fffffff;
    return state;
  };
  return Array.from({ length: wordCount }, (_, index) => ` ${WORDS[(index ? drawIndex() : seed) % WORDS.length]}`).join(
    "",
  );
}

/** The context length that holds the longest prompt of `job` and its output. */
export const getContextLength = ({ promptLengths, decodeLength }) =>
  256 * Math.ceil((Math.max(...promptLengths) + decodeLength + 8) / 256);

/**
 * Loads `job.source` in the engine `job.engine`, and returns its speed.
 *
 * `firstTokenMs` runs from the import of the engine to the first token after the first of `job.promptLengths`. `rates`
 * has the median tokens per second of `prefill` and `decode` for each prompt length, from requests that decode
 * `job.decodeLength` tokens and repeat for at least `job.minMs`.
 */
export async function measureEngine(job) {
  const { promptLengths, decodeLength, minMs } = job;
  const startMs = performance.now();
  const { complete, dispose } = await ENGINES[job.engine]({ ...job, contextLength: getContextLength(job) });
  try {
    const firstResult = await complete(createPrompt(promptLengths[0], 0), 1);
    const firstTokenMs = performance.now() - startMs;
    const specialTokenCount = firstResult.promptTokens - promptLengths[0];
    await complete(createPrompt(1, 1), Math.min(decodeLength, 8));
    let seed = 2;
    const rates = {};
    for (const promptLength of promptLengths) {
      const results = [];
      const deadline = performance.now() + minMs;
      do results.push(await complete(createPrompt(promptLength - specialTokenCount, seed++), decodeLength + 1));
      while (performance.now() < deadline);
      rates[promptLength] = {
        prefill: median(results.map(({ promptTokens, prefillMs }) => (1000 * promptTokens) / prefillMs)),
        decode: median(results.map(({ decodeMs }) => (1000 * decodeLength) / decodeMs)),
      };
    }
    return { firstTokenMs, rates };
  } finally {
    await dispose();
  }
}
