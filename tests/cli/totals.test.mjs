// Parameter counts and KV cache sizes.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { encodeGguf, encodeSafetensors, Metadata, OnnxModel, Tensor } from "tensorspan";
import { createWorkspace } from "./support.mjs";

const weights = await encodeSafetensors({ w: Tensor.zeros([1]) });

async function getCacheValuesPerToken(t, config) {
  const { inspectModel } = createWorkspace(t, { "model.safetensors": weights, "config.json": JSON.stringify(config) });
  return (await inspectModel(".")).overview.languageModel?.cacheValuesPerToken ?? 0;
}

test("the KV cache has the size that Transformers allocates", async (t) => {
  for (const { config, valuesPerToken } of JSON.parse(
    fs.readFileSync(new URL("fixtures/kv-cache.json", import.meta.url)),
  )) {
    assert.equal(await getCacheValuesPerToken(t, config), valuesPerToken, JSON.stringify(config));
  }
});

test("the KV cache follows each config's spelling of its dimensions", async (t) => {
  const falcon = { hidden_size: 8192, num_attention_heads: 128, num_hidden_layers: 60, multi_query: true };
  const qwen = { hidden_size: 3584, num_attention_heads: 28, num_hidden_layers: 28, num_key_value_heads: 4 };
  const qwenAsText = Object.fromEntries(Object.entries(qwen).map(([key, value]) => [key, `${value}`]));
  const whisper = { num_hidden_layers: 4, d_model: 384, decoder_attention_heads: 6, is_encoder_decoder: true };
  // Each expected value is layers × KV heads × head size × 2. Falcon-40B's is 1.01 GB at 8,192 tokens of float16.
  for (const [className, config, expectedCount] of [
    ["FalconForCausalLM", { ...falcon, new_decoder_architecture: true, num_kv_heads: 8 }, 60 * 8 * 64 * 2],
    ["RWForCausalLM", { hidden_size: 8192, n_head: 128, n_head_kv: 8, n_layer: 60 }, 60 * 8 * 64 * 2],
    ["Qwen2_5_VLForConditionalGeneration", { ...qwen, vision_config: { depth: 32 } }, 28 * 4 * 128 * 2],
    ["Qwen2_5_VLForConditionalGeneration", { text_config: qwen }, 28 * 4 * 128 * 2],
    ["Qwen2ForCausalLM", { ...qwenAsText, multi_query: "false" }, 28 * 4 * 128 * 2],
    ["LlavaForConditionalGeneration", { text_config: { model_type: "llama" } }, 32 * 32 * 128 * 2],
    [
      "Qwen2_5OmniModel",
      { thinker_config: { architectures: ["Qwen2OmniNaViTThinkerForConditionalGeneration"], text_config: qwen } },
      28 * 4 * 128 * 2,
    ],
    ["Ovis", { llm_config: { ...qwen, architectures: ["Qwen2ForCausalLM"] } }, 28 * 4 * 128 * 2],
    ["MiniCPMV", { ...qwen, vision_config: {}, auto_map: { AutoModelForCausalLM: "m.MiniCPMV" } }, 28 * 4 * 128 * 2],
    ["WhisperForConditionalGeneration", whisper, 0],
    ["CLIPModel", { text_config: qwen }, 0],
  ]) {
    assert.equal(await getCacheValuesPerToken(t, { architectures: [className], ...config }), expectedCount, className);
  }
});

test("a GGUF encoder has no KV cache, even without attention.causal", async (t) => {
  const { inspectModel, writeFile } = createWorkspace(t);
  for (const [architecture, expectedCount] of Object.entries({ bert: 0, t5encoder: 0, falcon: 2 * 64 * 2 })) {
    const dimensions = Object.entries({ block_count: 2, embedding_length: 64, "attention.head_count": 4 });
    const pairs = dimensions.map(([key, value]) => [`${architecture}.${key}`, value]);
    const metadata = Metadata.from([["general.architecture", architecture], ...pairs]);
    writeFile("a.gguf", await encodeGguf({}, { metadata }));
    assert.equal((await inspectModel("a.gguf")).overview.languageModel?.cacheValuesPerToken ?? 0, expectedCount);
  }
});

test("a MatMulNBits weight counts as K × N parameters, without its padding, scales and zero points", async (t) => {
  const model = await OnnxModel.create();
  const attributes = { K: 40, N: 6, bits: 4, block_size: 32 };
  model
    .setOpset("com.microsoft", 1)
    .addInput("x", { dtype: "float32", shape: [1, 40] })
    .addInitializer("b", Tensor.zeros([6, 2, 16], { dtype: "uint8" }))
    .addInitializer("s", Tensor.zeros([12]))
    .addInitializer("z", Tensor.zeros([6], { dtype: "uint8" }))
    .addNode({
      opType: "MatMulNBits",
      domain: "com.microsoft",
      inputs: ["x", "b", "s", "z"],
      outputs: ["y"],
      attributes,
    })
    .addOutput("y");
  const { overview } = await createWorkspace(t, { "a.onnx": await model.encode() }).inspectModel("a.onnx");
  assert.deepEqual([overview.parameters, overview.bytes], [240, 192 + 48 + 6]);
});
