// The README's examples, and small stub models in place of those that they name.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { encodeTinyLlama } from "../../scripts/build/samples.mjs";
import { root } from "../../scripts/process.mjs";
import { serve } from "../../scripts/serve.mjs";
import { encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";

const VOCABULARY_SIZE = 30522;
const ANSWER_PIECES = ["It is", " Paris."];

/** Returns a model with MiniLM's inputs and output, whose embedding of a token is `[id + type + mask, -id + type + mask]`. */
export function createEncoderModel() {
  const model = new OnnxWriter();
  const addEmbedding = (input, rowCount, getValue) => {
    const table = Float32Array.from({ length: rowCount * 2 }, (_, index) => getValue(index >> 1, index & 1));
    return model.addNode("Gather", [
      model.addWeight([rowCount, 2], table),
      model.addInput(input, "int64", ["batch", "tokens"]),
    ]);
  };
  const words = addEmbedding("input_ids", VOCABULARY_SIZE, (id, column) => (column ? -id : id));
  const sum = model.addNode("Add", [words, addEmbedding("token_type_ids", 2, (type) => type)]);
  model.addNode("Add", [sum, addEmbedding("attention_mask", 2, (mask) => mask)]);
  model.addOutput("last_hidden_state", "float32", ["batch", "tokens", 2]);
  return model.encode();
}

/** Serves the stub models with CORS enabled, like a model hub. */
export async function serveModels() {
  return serve({
    files: {
      "/chat.gguf": await encodeScriptedModel(ANSWER_PIECES),
      "/model.gguf": await encodeTinyLlama(),
      "/model.onnx": createEncoderModel(),
    },
    cors: true,
  });
}

/** Returns the README's two examples as one program. The first, which chats, is in a block after its import. */
export function readExample() {
  const blocks = fs.readFileSync(path.join(root, "README.md"), "utf8").matchAll(/^```js\r?\n(.*?)^```/gms);
  const [chatExample, modelExample] = Array.from(blocks, (block) => block[1]);
  return `${chatExample.replace("\n", "\n{")}}\n${modelExample}`;
}

/** Returns the example with its URLs redirected to `hub`, and with a final statement that prints its results. */
export function createRunnableExample(hub) {
  const example = readExample()
    .replace(/https?:\/\/[^"'`]+SmolLM2[^"'`]+/, `${hub.url}/chat.gguf`)
    .replace("console.log(text)", "answer += text")
    .replace(/https:\/\/[^"'`]+\.(gguf|onnx)/g, `${hub.url}/model.$1`);
  assert.doesNotMatch(example.replaceAll(hub.url, ""), /https?:/, "the example has a URL without a stub model");
  const results = '[answer, metadata.get("general.architecture"), tensors.size, [...last_hidden_state.data]]';
  return `let answer = "";\n${example}\nconsole.log("results " + JSON.stringify(${results}));`;
}

/** Checks the last line that the runnable example printed. */
export function checkExampleOutput(line) {
  const ids = /input_ids:[^\]]*/.exec(readExample())[0].match(/\d+/g).map(Number);
  assert.equal(
    line,
    `results ${JSON.stringify([ANSWER_PIECES.join(""), "llama", 21, ids.flatMap((id) => [id + 1, 1 - id])])}`,
  );
}

/** Opens `url`, and returns the last line that the runnable example prints. Rejects with the page's first uncaught error. */
export async function getExampleOutput(browser, url) {
  const page = await browser.newPage();
  try {
    const output = Promise.race([
      page.waitForEvent("console", { predicate: (line) => line.text().startsWith("results "), timeout: 120_000 }),
      new Promise((_, reject) => page.on("pageerror", reject)),
    ]);
    const [line] = await Promise.all([output, page.goto(url, { waitUntil: "commit" })]);
    return line.text();
  } finally {
    await page.close();
  }
}
