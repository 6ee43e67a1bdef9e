// The cases, which run unchanged in Node and in a page. Each returns `times`, for tensorspan and each baseline.
import { loadSafetensors, openSafetensors, peekGguf, Tensor } from "tensorspan";
import { measureInterleaved } from "../support/timing.mjs";

export const DEQUANTIZED_ELEMENTS = 4096 * 4096;
/** The elements and bytes per block. */
const BLOCK_LAYOUTS = { q4_k: [256, 144], q8_0: [32, 34], q4_0: [32, 18], q6_k: [256, 210], iq2_xs: [256, 74] };
const SLOW_CASE_OPTIONS = { warmups: 1, minRounds: 3, minMs: 0 };

const download = async (url) => (await fetch(url)).arrayBuffer();

async function benchmarkPeek(baseUrl, baselines) {
  const url = `${baseUrl}/tokenizer.gguf`;
  const buffer = await download(url);
  const hyllama = () => baselines.ggufMetadata(buffer);
  const readArrays = async () => [...(await peekGguf(buffer)).metadata.values()];
  const inMemory = await measureInterleaved({ header: () => peekGguf(buffer), readArrays, hyllama }, SLOW_CASE_OPTIONS);
  const byUrl = await measureInterleaved(
    { tensorspan: () => peekGguf(url), "@huggingface/gguf": () => baselines.gguf(url) },
    SLOW_CASE_OPTIONS,
  );
  return [
    { name: "Peek 152,000 tokens, in memory", times: { tensorspan: inMemory.header, hyllama: inMemory.hyllama } },
    {
      name: "Peek 152,000 tokens and read every array",
      times: { tensorspan: inMemory.readArrays, hyllama: inMemory.hyllama },
    },
    { name: "Peek 152,000 tokens, by URL", times: byUrl },
  ];
}

async function benchmarkHeader(hubUrl, baselines) {
  const results = [];
  for (const count of [300, 20_000]) {
    const path = `${count}.safetensors`;
    const actions = {
      tensorspan: () => openSafetensors(`${hubUrl}/${path}`),
      "@huggingface/hub": () => baselines.parseSafetensorsMetadata({ repo: "a/b", path, hubUrl }),
    };
    results.push({
      name: `Open a header of ${count} tensors`,
      times: await measureInterleaved(actions, { warmups: 5, minMs: 1000 }),
    });
  }
  return results;
}

async function benchmarkLoad(baseUrl) {
  const results = [];
  for (const [size, count] of [
    ["large", 64],
    ["small", 1024],
  ]) {
    const url = `${baseUrl}/${size}.safetensors`;
    const { totalBytes } = (await openSafetensors(url)).tensors;
    const times = await measureInterleaved(
      { tensorspan: () => loadSafetensors(url), "bare fetch": () => download(url) },
      SLOW_CASE_OPTIONS,
    );
    results.push({ name: `Load ${totalBytes / 2 ** 20} MiB in ${count} tensors`, bytes: totalBytes, times });
  }
  return results;
}

async function benchmarkDequantize() {
  const results = [];
  const into = new Float32Array(DEQUANTIZED_ELEMENTS);
  for (const [dtype, [blockSize, blockBytes]] of Object.entries(BLOCK_LAYOUTS)) {
    // These bytes make every scale a normal number.
    const blocks = new Uint8Array((into.length / blockSize) * blockBytes).map((_, index) => 8 + ((index * 7) % 47));
    const tensor = Tensor.from(blocks, [into.length / 4096, 4096], { dtype });
    const times = await measureInterleaved({
      fresh: () => tensor.dequantize(),
      reused: () => tensor.dequantize("float32", { into }),
    });
    results.push({ name: `Dequantize ${dtype}`, bytes: into.byteLength, dtype, times: { tensorspan: times.fresh } });
    results.push({
      name: `Dequantize ${dtype} into reused memory`,
      bytes: into.byteLength,
      times: { tensorspan: times.reused },
    });
  }
  const copyToNewBuffer = () => new Float32Array(into.length).set(into);
  return [
    ...results,
    {
      name: "Copy into new memory",
      bytes: into.byteLength,
      times: await measureInterleaved({ tensorspan: copyToNewBuffer }),
    },
  ];
}

export const SUITES = {
  peek: benchmarkPeek,
  header: benchmarkHeader,
  load: benchmarkLoad,
  dequantize: benchmarkDequantize,
};
