// Runs ONNX decoders and encoders behind `LanguageModel`. Their references are Transformers and ONNX Runtime.
import assert from "node:assert/strict";
import path from "node:path";
import { test } from "node:test";
import { loadLanguageModel } from "tensorspan/llm";
import { OnnxModel } from "tensorspan/onnx";
import { serve } from "../../scripts/serve.mjs";
import { withPage } from "../support/browser.mjs";
import { writeTempDirectory } from "../support/scratch.mjs";
import { loadForTest } from "./support/fixtures.mjs";
import { addPathPrefix, assertRowsClose, createModelFiles, DECODERS, EXPECTED } from "./support/onnx-models.mjs";

const { tokenIds, texts, query } = EXPECTED;
const GREEDY = { temperature: 0, maxTokens: 1 };
const DECODER_TOLERANCE = 2e-3;
const ENCODER_TOLERANCE = 5e-4;
const findArgmax = (row) => row.indexOf(Math.max(...row));

const loadFixture = (t, name, jsonFiles, options) =>
  loadForTest(t, writeTempDirectory(t, createModelFiles(name, jsonFiles)), options);

/** Loads the fixture `name` after `editModel` has changed its `OnnxModel`. */
async function loadEditedFixture(t, name, editModel) {
  const directory = writeTempDirectory(t, createModelFiles(name, {}, "original.bin"));
  const model = await OnnxModel.open(path.join(directory, "original.bin"));
  await editModel(model);
  await model.save(path.join(directory, "model.onnx"));
  return loadForTest(t, directory);
}

for (const [name, reference] of Object.entries(DECODERS)) {
  test(`${name} has the reference logits for every first position and chunk size`, async (t) => {
    const model = await loadFixture(t, name);
    assert.equal(model.task, "generate");
    for (const [firstPosition, end] of [
      [4, 8],
      [8, 12],
      [2, 3],
    ]) {
      const { data } = await model.computeLogits(tokenIds.slice(0, end), { firstPosition });
      assertRowsClose(data, EXPECTED.logits[reference].slice(firstPosition, end), DECODER_TOLERANCE);
    }
    for (const chunkSize of [undefined, 1, 5]) {
      const logits = await model.computeLogits(tokenIds, { chunkSize });
      assertRowsClose(logits.data, EXPECTED.logits[reference], DECODER_TOLERANCE, `chunkSize ${chunkSize}`);
    }
  });

  test(`${name} continues from its prefix cache, and after a shorter prompt`, async (t) => {
    const model = await loadFixture(t, name);
    const generateAfter = async (length) => {
      const { logprobs, usage } = await model.generate({
        prompt: Uint32Array.from(tokenIds.slice(0, length)),
        logprobs: 1,
        ...GREEDY,
      });
      const row = EXPECTED.logits[reference][length - 1];
      const logprob = Math.max(...row) - Math.log(row.reduce((sum, logit) => sum + Math.exp(logit), 0));
      assertRowsClose([logprobs[0].logprob], [logprob], 2 * DECODER_TOLERANCE, `${length} tokens`);
      return usage.cachedTokens;
    };
    assert.equal(await generateAfter(5), 0);
    assert.equal(await generateAfter(12), 5);
    // A recurrent state cannot be truncated.
    assert.equal(await generateAfter(8), name.startsWith("gpt2") ? 7 : 0);
  });
}

test("generation_config.json supplies the end tokens and the sampling defaults", async (t) => {
  const prompt = Uint32Array.from(tokenIds);
  const nextId = findArgmax(EXPECTED.logits.gpt2.at(-1));
  for (const defaults of [{ do_sample: false }, { do_sample: true, top_k: 1 }]) {
    const model = await loadFixture(t, "gpt2-merged", {
      "generation_config.json": { eos_token_id: [31, nextId], ...defaults },
    });
    for (let seed = 0; seed < 8; seed++) {
      const { finishReason, text } = await model.generate({ prompt, seed });
      assert.deepEqual({ finishReason, text }, { finishReason: "stop", text: "" });
    }
    assert.equal((await model.generate({ prompt, maxTokens: 3, ignoreEos: true })).finishReason, "length");
  }
});

test("config.json supplies the architecture and the context length, and tokenizer_config.json the template", async (t) => {
  const model = await loadFixture(t, "gpt2-kept-logits", {
    "config.json": { model_type: "gpt2", n_positions: 16 },
    "tokenizer_config.json": { chat_template: "{% for message in messages %}<s>{{ message.content }}{% endfor %}" },
  });
  assert.deepEqual([model.architecture, model.contextLength], ["gpt2", 16]);
  const { usage, finishReason } = await model.generate({
    messages: [{ role: "user", content: "hello" }],
    ignoreEos: true,
  });
  assert.deepEqual([usage.promptTokens, finishReason], [6, "length"]);
  await assert.rejects(model.generate({ prompt: "a".repeat(17) }), { status: "InvalidArgument", message: /17.*16/ });
});

test("config.json may have a BOM, an integral float and Python's Infinity", async (t) => {
  const config = '\ufeff{\r\n"n_positions": 16.0, "time_step_limit": [0.0, Infinity]\r\n}';
  const model = await loadForTest(
    t,
    writeTempDirectory(t, { ...createModelFiles("gpt2-merged"), "config.json": config }),
  );
  assert.equal(model.contextLength, 16);
});

test("a model opens by its URL prefix, its own URL, its own path and a File[]", async (t) => {
  const files = createModelFiles("gpt2-kept-logits");
  const server = await serve({ files: addPathPrefix("/repo/", files) });
  t.after(server.close);
  const sources = [
    `${server.url}/repo/`,
    `${server.url}/repo/onnx/model.onnx`,
    path.join(writeTempDirectory(t, files), "onnx/model.onnx"),
    Object.entries(files).map(([name, bytes]) => new File([bytes], path.basename(name))),
  ];
  for (const source of sources) {
    const model = await loadForTest(t, source);
    assertRowsClose((await model.computeLogits(tokenIds)).data, EXPECTED.logits.gpt2, DECODER_TOLERANCE);
  }
});

test("a missing, ambiguous or invalid file is an error that names it", async (t) => {
  const { "tokenizer.json": tokenizer, "onnx/model.onnx": model } = createModelFiles("gpt2-merged");
  const cases = [
    [{ "model.onnx": model }, /tokenizer\.json/],
    [{ "tokenizer.json": tokenizer }, /expected a GGUF or ONNX model/],
    [{ "tokenizer.json": tokenizer, "a.onnx": model, "b.onnx": model }, /a\.onnx, b\.onnx/],
    [{ "tokenizer.json": tokenizer, "model.onnx": model, "config.json": "{" }, /\bconfig\.json is not valid JSON/],
    [
      { "tokenizer.json": tokenizer, "model.onnx": model, "config.json": '{"n_ctx": "64"}' },
      /number in the key "n_ctx"/,
    ],
  ];
  for (const [files, message] of cases)
    await assert.rejects(loadLanguageModel(writeTempDirectory(t, files)), { message });
});

const POOLING_CASES = [
  ["bert-hidden-states", undefined, "mean"],
  ["bert-hidden-states", { pooling_mode_mean_tokens: true, pooling_mode_cls_token: false }, "mean"],
  ["bert-hidden-states", { pooling_mode_cls_token: true }, "first"],
  ["bert-hidden-states", { pooling_mode: "lasttoken" }, "last"],
  ["bert-pooled", { pooling_mode_max_tokens: true }, "pooled"],
];
for (const [name, config, key] of POOLING_CASES) {
  test(`${name} with the pooling ${JSON.stringify(config)} embeds each text as Transformers does alone`, async (t) => {
    const model = await loadFixture(t, name, config && { "1_Pooling/config.json": config });
    assert.deepEqual([model.task, model.embeddingSize], ["embed", 8]);
    assertRowsClose((await model.embed(texts, { normalize: false })).data, EXPECTED[key], ENCODER_TOLERANCE);
    const unitRows = EXPECTED[key].map((row) => row.map((value) => value / Math.hypot(...row)));
    assertRowsClose((await model.embed(texts)).data, unitRows, ENCODER_TOLERANCE);
  });
}

test("the pooling option replaces the pooling config", async (t) => {
  const model = await loadFixture(t, "bert-hidden-states", undefined, { pooling: "cls" });
  assertRowsClose((await model.embed(texts, { normalize: false })).data, EXPECTED.first, ENCODER_TOLERANCE);
});

test("an embedding does not depend on the other texts of a request", async (t) => {
  const model = await loadFixture(t, "bert-hidden-states");
  const distinctTexts = Array.from({ length: 41 }, (_, index) => "abc".repeat(20).slice(index % 3, 4 + index));
  const rows = [];
  for (const text of distinctTexts) rows.push([...(await model.embed([text])).data]);
  const indices = Array.from({ length: 1100 }, (_, index) => (index * 7) % rows.length);
  const { data } = await model.embed(indices.map((index) => distinctTexts[index]));
  assertRowsClose(
    data,
    indices.map((index) => rows[index]),
    1e-5,
  );
});

test("an encoder with fixed shapes pads its texts and its last batch", async (t) => {
  const model = await loadEditedFixture(t, "bert-hidden-states", (onnx) => {
    for (const { name } of onnx.inputs) onnx.replaceInput(name, { shape: [2, 40] });
  });
  assert.equal(model.contextLength, 40);
  assertRowsClose((await model.embed(texts, { normalize: false })).data, EXPECTED.mean, ENCODER_TOLERANCE);
});

test("a cross-encoder scores each pair as Transformers does", async (t) => {
  const model = await loadFixture(t, "bert-cross-encoder");
  assert.equal(model.task, "rerank");
  const results = await model.rerank(query, texts);
  const scores = results.toSorted((a, b) => a.index - b.index).map(({ score }) => score);
  assertRowsClose(scores, EXPECTED.scores, ENCODER_TOLERANCE);
});

test("an encoder rejects a long text unless it may truncate, and a stage that it cannot compute", async (t) => {
  const model = await loadFixture(t, "bert-hidden-states", { "config.json": { max_position_embeddings: 64 } });
  await assert.rejects(model.embed(["a ".repeat(63)]), { status: "InvalidArgument", message: /65 tokens.*64/ });
  assert.deepEqual(
    (await model.embed(["a ".repeat(100)], { truncate: true })).data,
    (await model.embed(["a ".repeat(62)])).data,
  );
  await assert.rejects(model.generate({ prompt: "a" }), { status: "Unsupported", message: /embed/ });
  const modules = [{ type: "sentence_transformers.models.Dense" }];
  await assert.rejects(loadFixture(t, "bert-hidden-states", { "modules.json": modules }), {
    status: "Unsupported",
    message: /Dense/,
  });
});

// A software adapter compiles shaders slowly, so this runs one decoder unless ALL_GPU_CASES is set.
test("decoders and encoders have the same results on WebGPU", async () => {
  const decoderNames = process.env.ALL_GPU_CASES ? Object.keys(DECODERS) : ["gpt2-kept-logits"];
  const names = [...decoderNames, "bert-hidden-states"];
  const files = Object.assign({}, ...names.map((name) => addPathPrefix(`/${name}/`, createModelFiles(name))));
  const runModels = async ({ names, tokenIds, texts }) => {
    const { withModel } = await import("/tests/llm/support/page.mjs");
    const runModel = async (model) => {
      const tensor =
        model.task === "embed"
          ? model.embed(texts, { normalize: false })
          : model.computeLogits(tokenIds, { chunkSize: 6 });
      return [...(await tensor).data];
    };
    const results = {};
    for (const name of names) results[name] = await withModel(`/${name}/`, {}, runModel);
    return results;
  };
  const results = await withPage({ files }, (page) => page.evaluate(runModels, { names, tokenIds, texts }));
  for (const name of decoderNames) {
    assertRowsClose(results[name], EXPECTED.logits[DECODERS[name]], DECODER_TOLERANCE, name);
  }
  assertRowsClose(results["bert-hidden-states"], EXPECTED.mean, ENCODER_TOLERANCE);
});
