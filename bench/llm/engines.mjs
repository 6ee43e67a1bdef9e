// A common interface to tensorspan and two versions of wllama. The wllama engines run only in a page.

export const TENSORSPAN = "tensorspan";
/** This version has llama.cpp's wasm SIMD kernels, and no GPU support. */
export const WLLAMA_2 = "wllama 2.3.1";
/** This version supports WebGPU. */
export const WLLAMA_3 = "wllama 3.13";

/** Every engine samples in the same way. Speculative decoding is off, so that each step decodes one token. */
const SAMPLING = { temperature: 1, topK: 40, seed: 1 };
const WLLAMA_CONFIG = { suppressNativeLog: true, logger: { ...console, debug() {}, log() {} } };

/** Downloads a URL for wllama, which is faster than its own download into the origin private file system. */
const fetchBlob = async (source) => (source instanceof Blob ? source : (await fetch(source)).blob());

/** Returns an instance of wllama 2 that has loaded `source` with `options`. */
export async function loadWllama2(source, options) {
  const { Wllama } = await import("wllama-2/esm/index.min.js");
  const wasmFiles = ["single-thread/wllama.wasm", "multi-thread/wllama.wasm"];
  const wasmUrls = wasmFiles.map((file) => [file, import.meta.resolve(`wllama-2/esm/${file}`)]);
  const wllama = new Wllama(Object.fromEntries(wasmUrls), WLLAMA_CONFIG);
  await wllama.loadModel([await fetchBlob(source)], options);
  return wllama;
}

/** Like `loadWllama2`, for wllama 3. */
export async function loadWllama3(source, options) {
  const { Wllama } = await import("wllama-3/esm/index.min.js");
  const wllama = new Wllama({ default: import.meta.resolve("wllama-3/esm/wasm/wllama.wasm") }, WLLAMA_CONFIG);
  await wllama.loadModel([await fetchBlob(source)], options);
  return wllama;
}

/**
 * Each function imports its engine, loads `source` (a URL or a Blob), and returns `complete` and `dispose`.
 *
 * `complete(prompt, tokenCount)` generates exactly `tokenCount` tokens. It returns `promptTokens`, the `prefillMs` until
 * the first token, and the `decodeMs` of the others.
 */
export const ENGINES = {
  async [TENSORSPAN]({ source, device, threads, contextLength }) {
    const { loadLanguageModel } = await import("tensorspan/llm");
    const model = await loadLanguageModel(source, { device, threads, contextLength });
    async function complete(prompt, maxTokens) {
      const startMs = performance.now();
      const { usage, timings } = await model.generate({
        prompt,
        maxTokens,
        ignoreEos: true,
        speculativeDecoding: false,
        ...SAMPLING,
      });
      const { decodeMs } = timings;
      return { promptTokens: usage.promptTokens, prefillMs: performance.now() - startMs - decodeMs, decodeMs };
    }
    return { complete, dispose: () => model.dispose() };
  },

  async [WLLAMA_2]({ source, threads, contextLength }) {
    const wllama = await loadWllama2(source, { n_ctx: contextLength, n_threads: threads, seed: SAMPLING.seed });
    // `createCompletion` makes the same calls, but cannot continue after an end-of-generation token.
    async function complete(prompt, tokenCount) {
      await wllama.kvClear();
      const startMs = performance.now();
      await wllama.samplingInit({ temp: SAMPLING.temperature, top_k: SAMPLING.topK });
      const tokenIds = [...(wllama.mustAddBosToken() ? [wllama.getBOS()] : []), ...(await wllama.tokenize(prompt))];
      await wllama.decode(tokenIds, {});
      let { token } = await wllama.samplingSample();
      const firstTokenMs = performance.now();
      for (let count = 1; count < tokenCount; count++) {
        await wllama.decode([token], {});
        ({ token } = await wllama.samplingSample());
      }
      const decodeMs = performance.now() - firstTokenMs;
      return { promptTokens: tokenIds.length, prefillMs: firstTokenMs - startMs, decodeMs };
    }
    return { complete, dispose: () => wllama.exit() };
  },

  async [WLLAMA_3]({ source, device, threads, contextLength }) {
    const options = { n_ctx: contextLength, n_threads: threads, n_gpu_layers: device === "cpu" ? 0 : undefined };
    const wllama = await loadWllama3(source, options);
    async function complete(prompt, tokenCount) {
      const { temperature, topK, seed } = SAMPLING;
      const request = { prompt, max_tokens: tokenCount, ignore_eos: true, cache_prompt: false };
      const { timings } = await wllama.createCompletion({ ...request, temperature, top_k: topK, seed });
      return { promptTokens: timings.prompt_n, prefillMs: timings.prompt_ms, decodeMs: timings.predicted_ms };
    }
    return { complete, dispose: () => wllama.exit() };
  },
};
