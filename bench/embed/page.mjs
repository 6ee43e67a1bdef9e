// Times one engine of the embedding benchmark in a page.
import { loadWllama2, loadWllama3, TENSORSPAN, WLLAMA_2, WLLAMA_3 } from "../llm/engines.mjs";
import { createPrompt } from "../llm/measure.mjs";
import { measure } from "../support/timing.mjs";

export const ONNX_REPOSITORY = "Xenova/all-MiniLM-L6-v2";
const CONTEXT_LENGTH = 512;
const [MIN_WORD_COUNT, MAX_WORD_COUNT] = [4, 128];

/** Returns texts whose lengths are log-uniform, from a query to a paragraph, in no particular order. */
function createTexts(count) {
  const GOLDEN_RATIO = 1.618033988749895;
  return Array.from({ length: count }, (_, index) => {
    const wordCount = MIN_WORD_COUNT * (MAX_WORD_COUNT / MIN_WORD_COUNT) ** ((index * GOLDEN_RATIO) % 1);
    return createPrompt(Math.round(wordCount), index).trim();
  });
}

/** transformers.js pads each batch to its longest text. With `sortsByLength`, the caller minimizes that padding. */
async function loadTransformers({ dtype, threads }, { batchSize, sortsByLength }) {
  const { env, pipeline } = await import("/transformers/dist/transformers.min.js");
  Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: "/hub/" });
  // These are the default files, which it would otherwise fetch from a CDN.
  const prefix = `${location.origin}/onnxruntime/dist/ort-wasm-simd-threaded.asyncify`;
  env.backends.onnx.wasm.wasmPaths = { mjs: `${prefix}.mjs`, wasm: `${prefix}.wasm` };
  env.backends.onnx.wasm.numThreads = threads;
  const extractFeatures = await pipeline("feature-extraction", ONNX_REPOSITORY, { dtype, device: "wasm" });
  async function embed(texts) {
    const order = [...texts.keys()];
    if (sortsByLength) order.sort((a, b) => texts[a].length - texts[b].length);
    const embeddings = [];
    for (let start = 0; start < order.length; start += batchSize) {
      const indices = order.slice(start, start + batchSize);
      const batch = indices.map((index) => texts[index]);
      const rows = (await extractFeatures(batch, { pooling: "mean", normalize: true })).tolist();
      for (const [row, index] of indices.entries()) embeddings[index] = rows[row];
    }
    return embeddings;
  }
  return { embed };
}

export const isTransformers = (engine) => engine.startsWith("transformers.js");

/** Each function loads the model, and returns `embed(texts)`, which gives an array of unit length for each text. */
export const ENGINES = {
  async [TENSORSPAN]({ source, threads }) {
    const { loadLanguageModel } = await import("tensorspan/llm");
    const model = await loadLanguageModel(source, { device: "cpu", threads });
    async function embed(texts) {
      const { data } = await model.embed(texts);
      const size = model.embeddingSize;
      return texts.map((_, index) => data.subarray(index * size, (index + 1) * size));
    }
    return { embed, countTokens: (text) => model.tokenizer.encode(text).length };
  },

  async [WLLAMA_2]({ source, threads }) {
    const wllama = await loadWllama2(source, createWllamaOptions(threads));
    async function embed(texts) {
      const embeddings = [];
      for (const text of texts) embeddings.push(await wllama.createEmbedding(text));
      return embeddings;
    }
    return { embed };
  },

  async [WLLAMA_3]({ source, threads }) {
    const wllama = await loadWllama3(source, { ...createWllamaOptions(threads), n_gpu_layers: 0 });
    return { embed: async (input) => (await wllama.createEmbedding({ input })).data.map(({ embedding }) => embedding) };
  },

  "transformers.js 4.4, sorted batches of 8": (job) => loadTransformers(job, { batchSize: 8, sortsByLength: true }),
  "transformers.js 4.4, unsorted batches of 8": (job) => loadTransformers(job, { batchSize: 8, sortsByLength: false }),
};

function createWllamaOptions(threads) {
  const sizes = { n_ctx: CONTEXT_LENGTH, n_batch: CONTEXT_LENGTH, n_ubatch: CONTEXT_LENGTH };
  return { ...sizes, embeddings: true, n_threads: threads };
}

/** Returns the median `milliseconds` to tokenize and embed `job.textCount` texts, and their `embeddings`. */
export async function measureEngine(job) {
  const texts = createTexts(job.textCount);
  const { embed, countTokens } = await ENGINES[job.engine](job);
  await embed(texts.slice(0, 16));
  let embeddings;
  const embedAll = async () => {
    embeddings = await embed(texts);
  };
  return {
    milliseconds: await measure(embedAll, { warmups: 0, minRounds: 1, minMs: job.minMs }),
    embeddings: embeddings.map((row) => Array.from(row)),
    tokenCount: countTokens && texts.reduce((sum, text) => sum + countTokens(text), 0),
  };
}
