// The fixtures are llama.cpp's conversions of tiny Transformers models, from scripts/fixtures/conversions.py.
import assert from "node:assert/strict";
import fs from "node:fs";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { encodeGguf, encodeSafetensors, Metadata, OnnxModel, openCheckpoint } from "tensorspan";
import { createTensor } from "../support/models.mjs";
import { createWorkspace } from "./support.mjs";

const getFixturePath = (name) => fileURLToPath(new URL(`fixtures/conversions/${name}`, import.meta.url));
const ARCHITECTURES = fs.readdirSync(getFixturePath("")).flatMap((name) => /^.+(?=\.gguf$)/.exec(name) ?? []);
/** The tensors that the converter drops or generates. */
const UNPAIRED_NAME = /pooler\.dense|^rope_freqs/;

async function runDiff({ runCommand }, ...args) {
  const { stdout, stderr } = await runCommand("diff", ...args, "--json");
  assert.equal(stderr, "");
  return JSON.parse(stdout);
}

function assertLossless({ tensors }) {
  const pairs = tensors.filter(({ a, b }) => !UNPAIRED_NAME.test((a ?? b).name));
  assert.ok(pairs.length > 0);
  assert.deepEqual(
    pairs.filter(({ error }) => !(error?.relativeError < 1e-6)),
    [],
  );
}

describe("diff pairs a checkpoint with its GGUF", { concurrency: 2 }, () => {
  for (const [index, name] of ARCHITECTURES.entries()) {
    test(name, async (t) => {
      const paths = [`${name}.safetensors`, `${name}.gguf`].map(getFixturePath);
      assertLossless(await runDiff(createWorkspace(t), ...(index % 2 === 0 ? paths : paths.reverse())));
    });
  }
});

test("diff pairs a checkpoint with the safetensors export of its GGUF, with or without its metadata", async (t) => {
  const workspace = createWorkspace(t, { "model.safetensors": fs.readFileSync(getFixturePath("llama.safetensors")) });
  await workspace.runCommand("convert", getFixturePath("llama.gguf"), "export.safetensors");
  assertLossless(await runDiff(workspace, "model.safetensors", "export.safetensors"));
  const { metadata } = await runDiff(workspace, getFixturePath("llama.gguf"), "export.safetensors");
  assert.deepEqual(metadata, [{ key: "format", b: "pt" }]);

  const { tensors } = await workspace.openFile("export.safetensors");
  workspace.writeFile("bare.safetensors", await encodeSafetensors(tensors, { metadata: Metadata.from() }));
  const config = { model_type: "llama", num_attention_heads: 4, num_key_value_heads: 2 };
  workspace.writeFile("config.json", JSON.stringify(config));
  assertLossless(await runDiff(workspace, "bare.safetensors", "model.safetensors"));
});

test("diff compares the templates beside a checkpoint with those in a GGUF", async (t) => {
  const tensors = { w: createTensor([1]) };
  const templates = { "tokenizer.chat_template": "jinja", "tokenizer.chat_template.rag": "old" };
  const namedTemplates = Object.entries({ default: "overridden", rag: "new" });
  const workspace = createWorkspace(t, {
    "a.gguf": await encodeGguf(tensors, { metadata: Metadata.from(Object.entries(templates)) }),
    "b.safetensors": await encodeSafetensors(tensors),
    "chat_template.jinja": "jinja",
    "tokenizer_config.json": JSON.stringify({
      chat_template: namedTemplates.map(([name, template]) => ({ name, template })),
    }),
  });
  const { metadata } = await runDiff(workspace, "a.gguf", "b.safetensors");
  assert.deepEqual(
    metadata.filter(({ key }) => key in templates),
    [{ key: "tokenizer.chat_template.rag", a: "old", b: "new" }],
  );
  workspace.writeFile("tokenizer_config.json", "{");
  const { stderr } = await workspace.runCommand("diff", "a.gguf", "b.safetensors");
  assert.match(stderr, /warning: tokenizer_config\.json: it is not JSON/);
});

test("diff pairs the transposed, unnamed weights of an ONNX export", async (t) => {
  const workspace = createWorkspace(t);
  const { tensors } = await openCheckpoint(getFixturePath("llama.safetensors"));
  const weight = await (await tensors.get("model.layers.0.self_attn.q_proj.weight")).cast("float32");
  const model = await OnnxModel.create();
  model.addInput("x", { dtype: "float32", shape: [1, 8] }).addInitializer("onnx::MatMul_1", weight.reverseDims());
  const name = "/model/layers.0/self_attn/q_proj/MatMul";
  model.addNode({ name, opType: "MatMul", inputs: ["x", "onnx::MatMul_1"], outputs: ["y"] }).addOutput("y");
  await model.save(workspace.getPath("model.onnx"));
  for (const otherFile of ["llama.safetensors", "llama.gguf"]) {
    const [{ b, error, conversion }] = (await runDiff(workspace, "model.onnx", getFixturePath(otherFile))).tensors;
    assert.deepEqual([b.shape, error.unequal], [[16, 8], 0]);
    assert.match(conversion, /^A: transposed/);
  }
});

test("diff compares rows as stored if the head count does not divide them", async (t) => {
  const metadata = Metadata.from([["general.architecture", "llama"]]).with("llama.attention.head_count", 3, "uint32");
  const workspace = createWorkspace(t, {
    "a.safetensors": await encodeSafetensors({ "model.layers.0.self_attn.q_proj.weight": createTensor([8, 2]) }),
    "b.gguf": await encodeGguf({ "blk.0.attn_q.weight": createTensor([8, 2]).reverseDims() }, { metadata }),
  });
  assertLossless(await runDiff(workspace, "a.safetensors", "b.gguf"));
});

test("diff locates the differences within long texts and lists", async (t) => {
  const filler = "{{ message }} 😀\n".repeat(200);
  const tokens = Array.from({ length: 1000 }, (_, id) => `token${id}`);
  const encodeModel = (entries) =>
    encodeGguf({ w: createTensor([1]) }, { metadata: Metadata.from(Object.entries(entries)) });
  const workspace = createWorkspace(t, {
    "a.gguf": await encodeModel({
      template: `${filler}say user ${filler}`,
      tokens,
      name: "x",
      huge: filler.repeat(30),
    }),
    "b.gguf": await encodeModel({
      template: `${filler}say assistant ${filler}\u001b`,
      tokens: [...tokens.with(998, "other"), "last"],
      name: "x ",
      huge: `${filler.repeat(30)}end`,
    }),
  });
  const { status, stdout } = await workspace.runCommand("diff", "a.gguf", "b.gguf");
  assert.equal(status, 1);
  for (const expected of [
    "say [-user-]{+assistant+} ",
    "{+\\u001b+}",
    "{+end+}",
    '1,000 items, 2 different: [998] "token998", [1000] absent',
    '1,001 items, 2 different: [998] "other", [1000] "last"',
    '"x "',
  ]) {
    assert.ok(stdout.includes(expected), `expected ${expected} in ${stdout}`);
  }
  assert.ok(stdout.length < 1500 && stdout.isWellFormed(), stdout);
});
