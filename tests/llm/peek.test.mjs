// `peekLanguageModel`, and the options that it shares with `loadLanguageModel`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadLanguageModel, loadTokenizer, peekLanguageModel } from "tensorspan/llm";
import { buildLlama } from "./support/architectures.mjs";
import { encodeEncoderCase } from "./support/encoder-cases.mjs";
import { loadForTest } from "./support/fixtures.mjs";
import { encodeGguf } from "./support/gguf-writer.mjs";
import { createSyntheticSource } from "./support/large-model.mjs";
import { createModelFiles } from "./support/onnx-models.mjs";
import { CHAT_TEMPLATE } from "./support/vocabulary.mjs";

const createOnnxSource = (name) =>
  Object.entries(createModelFiles(name, {}, "model.onnx")).map(([path, bytes]) => new File([bytes], path));

test("a peek describes a generative model, and reads none of its weights", async () => {
  const source = createSyntheticSource(buildLlama({ layerCount: 16, width: 1024, headCount: 16, contextLength: 777 }));
  let readBytes = 0;
  const onRead = (_, byteCount) => {
    readBytes += byteCount;
  };
  const { tokenizer, ...header } = await peekLanguageModel(source, { device: "cpu", onRead });
  assert.deepEqual(header, { isGenerative: true, contextLength: 777, device: "cpu", fallbackReason: undefined });
  assert.equal(tokenizer.chatTemplate, CHAT_TEMPLATE);
  assert.ok(readBytes < source.size / 20, `read ${readBytes} of ${source.size} bytes`);
});

test("a peek tells decoders from encoders in both formats", async () => {
  const sources = [encodeEncoderCase("bert-mean"), createOnnxSource("bert-pooled"), createOnnxSource("gpt2-merged")];
  const headers = await Promise.all(sources.map((source) => peekLanguageModel(source, { device: "cpu" })));
  assert.deepEqual(
    headers.map(({ isGenerative }) => isGenerative),
    [false, false, true],
  );
});

test("a peek rejects what a load rejects", async () => {
  const model = buildLlama();
  await assert.rejects(peekLanguageModel(encodeGguf(model), { maxMemoryBytes: 1000 }), { status: "ResourceExhausted" });
  model.metadata["general.architecture"] = "mamba";
  await assert.rejects(peekLanguageModel(encodeGguf(model)), { code: "Unsupported", message: /mamba/ });
});

test("a misspelled option is rejected with its name", async (t) => {
  const bytes = encodeGguf(buildLlama());
  const expected = { code: "InvalidArgument", message: /no key "contextSize"/ };
  for (const load of [loadLanguageModel, peekLanguageModel, loadTokenizer]) {
    await assert.rejects(load(bytes, { contextSize: 8 }), expected);
  }
  await assert.rejects((await loadForTest(t, bytes)).computeLogits([1], { contextSize: 8 }), expected);
});
