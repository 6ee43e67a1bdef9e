// The inspector's Chat and Tokenizer tabs, and its comparison of two models on a text.
import assert from "node:assert/strict";
import path from "node:path";
import { after, before, describe, test } from "node:test";
import { encodeSafetensors, Tensor } from "tensorspan";
import { buildLlama } from "../llm/support/architectures.mjs";
import { encodeBigramModel, encodeConstantModel, encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { encodeEncoderCase } from "../llm/support/encoder-cases.mjs";
import { encodeGguf } from "../llm/support/gguf-writer.mjs";
import { createModelFiles, EXPECTED } from "../llm/support/onnx-models.mjs";
import { encodeModelPair, PERPLEXITY_TEXT, readExpectedMeasures } from "../llm/support/perplexity-cases.mjs";
import { CHAT_TEMPLATE, CONTROL_IDS, VOCABULARY_SIZE } from "../llm/support/vocabulary.mjs";
import { serveHub } from "../support/models.mjs";
import { writeTempDirectory } from "../support/scratch.mjs";
import {
  getButton,
  getLoadedBytes,
  listPhoneFaults,
  pickFiles,
  readStatistic,
  showTab,
  startInspector,
} from "./support.mjs";

const MARKUP = '<img src="x" onerror="alert(1)">';
const ANSWER_PIECES = ["Hello", " <b>world</b> ", MARKUP];
const ANSWER = ANSWER_PIECES.join("");
const WEIGHTS = await encodeSafetensors({ weight: Tensor.zeros([1]) });

const getField = (page, label) => page.getByRole("textbox", { name: label, exact: true });
const waitForText = (locator, text) => locator.filter({ hasText: text }).first().waitFor();

/** Waits until answer `number` has ended, and returns its text and its footer. */
async function readAnswer(page, number) {
  const answer = page.getByRole("article", { name: `Answer ${number}` });
  await waitForText(answer.locator("footer"), /prompt in|Stopped/);
  return { text: await answer.locator("p").textContent(), footer: await answer.locator("footer").textContent() };
}

async function sendMessage(page, text) {
  await getField(page, "Message").fill(text);
  await page.keyboard.press("Enter");
}

describe("the inspector's language tools", () => {
  let inspector;
  before(async () => {
    inspector = await startInspector();
  });
  after(() => inspector.close());

  /** Opens the tab `tab` of a hosted GGUF. */
  const openGguf = (t, tab, name, bytes) => inspector.openPage(t, { model: inspector.hostFile(name, bytes), tab });

  test("the start page chats in one click, and a conversation streams as text", async (t) => {
    const repository = "bartowski/SmolLM2-135M-Instruct-GGUF";
    const rfilename = "SmolLM2-135M-Instruct-Q4_K_M.gguf";
    Object.assign(inspector.files.files, {
      [`/api/models/${repository}/revision/main`]: JSON.stringify({ siblings: [{ rfilename }] }),
      [`/${repository}/resolve/main/${rfilename}`]: encodeScriptedModel(ANSWER_PIECES),
    });
    const page = await inspector.openPage(t);
    await getButton(page, "Chat with SmolLM2 135M (105 MB)").click();
    await sendMessage(page, "0123");
    const first = await readAnswer(page, 1);
    assert.equal(first.text, ANSWER);
    assert.match(first.footer, /^3 tokens · [\d.]+ tokens\/s · \d+-token prompt in .* · CPU$/);
    assert.equal(await page.getByRole("log").locator("img, b").count(), 0);

    // The system prompt and the first turn are part of the second prompt.
    await getField(page, "System prompt").fill("9".repeat(100));
    await sendMessage(page, "0123");
    const countPromptTokens = ({ footer }) => Number(/(\d+)-token/.exec(footer)[1]);
    assert.ok(countPromptTokens(await readAnswer(page, 2)) > 2 * countPromptTokens(first) + 100);

    await getField(page, "Max tokens").fill("0");
    await waitForText(page.getByRole("alert"), "Max tokens must be an integer of at least 1");
    assert.ok(await getButton(page, "Regenerate").isDisabled());
    await getField(page, "Max tokens").fill("1");
    await getButton(page, "Regenerate").click();
    await page.getByText(/^Cut off/).waitFor();
    assert.equal((await readAnswer(page, 2)).text, "Hello");

    await getField(page, "Max tokens").fill("");
    await getField(page, "JSON schema (optional)").fill('{ "type": "nothing" }');
    await getButton(page, "Regenerate").click();
    await page.getByRole("log").getByRole("alert").waitFor();
    await getField(page, "JSON schema (optional)").fill('{ "const": [1] }');
    await getButton(page, "Retry").click();
    await waitForText(page.getByRole("article"), /^\[\s*1/);
    assert.deepEqual(JSON.parse((await readAnswer(page, 2)).text), [1]);

    await sendMessage(page, "9".repeat(5000));
    await waitForText(page.getByRole("alert"), "the context holds 4,096. Send a shorter message");
    await sendMessage(page, "0");
    assert.deepEqual(JSON.parse((await readAnswer(page, 3)).text), [1]);

    // A link to the same view starts no download by itself.
    await page.reload();
    await getButton(page, /^Load [\d.]+ kB and chat$/).waitFor();
    await getButton(page, "Delete them").click();
  });

  test("an endless answer stops, and its tokens show their probabilities and alternatives", async (t) => {
    const model = encodeConstantModel({ a: Math.log(0.75), b: Math.log(0.25) }, { "llama.context_length": 1 << 20 });
    const page = await openGguf(t, "chat", "constant.gguf", model);
    await getButton(page, / and chat$/).click();
    await getField(page, "Temperature").fill("0");
    await sendMessage(page, "Go");
    await waitForText(page.getByRole("article"), /^aaa.*tokens\/s/);
    await getButton(page, "Stop").click();
    assert.match((await readAnswer(page, 1)).footer, /^Stopped/);

    await getField(page, "Max tokens").fill("3");
    await getButton(page, "Regenerate").click();
    await page.getByText(/^Cut off/).waitFor();
    await page.getByLabel("Color by probability").check();
    const token = page.locator(".colored span").first();
    assert.equal(await token.evaluate(({ style }) => style.getPropertyValue("--probability")), "0.750");
    await token.hover();
    const alternatives = page.getByRole("tooltip").getByRole("listitem");
    await alternatives.first().waitFor();
    assert.deepEqual((await alternatives.allTextContents()).slice(0, 2), ["a75%", "b25%"]);
    await page.mouse.move(0, 0);
    await page.locator(".colored").press("End");
    await page.locator(".colored span:nth-child(3).current").waitFor();
  });

  test("a chat runs on WebGPU", async (t) => {
    const page = await openGguf(t, "chat", "scripted.gguf", encodeScriptedModel(ANSWER_PIECES));
    await page.getByLabel("Device").selectOption("webgpu");
    await page.getByText(/in this page on WebGPU/).waitFor();
    await getButton(page, / and chat$/).click();
    await sendMessage(page, "Hi");
    const { text, footer } = await readAnswer(page, 1);
    assert.equal(text, ANSWER);
    assert.match(footer, / · WebGPU/);
  });

  test("the size of the download is stated before any weight is read, and a failed download is retried", async (t) => {
    const model = encodeGguf(buildLlama({ width: 512, feedForwardLength: 1024, type: "q8_0", layerCount: 3 }));
    const page = await openGguf(t, "chat", "large.gguf", model);
    const button = getButton(page, `Download ${Number((model.length / 1e6).toPrecision(3))} MB and chat`);
    await button.waitFor();
    assert.ok((await getLoadedBytes(page)) < model.length / 2);
    delete inspector.files.files["/large.gguf"];
    await button.click();
    await waitForText(page.getByRole("alert"), "large.gguf");
    inspector.hostFile("large.gguf", model);
    await getButton(page, "Retry").click();
    await getField(page, "Message").waitFor();
  });

  test("a gated repository chats with a token, and every control fits a phone", async (t) => {
    const hub = await serveHub({ "model.gguf": encodeScriptedModel(ANSWER_PIECES) }, "secret", { isGated: true });
    const gatedInspector = await startInspector({ hub: hub.url });
    const route = { model: "acme/llama", compare: "acme/llama", tab: "chat" };
    const page = await gatedInspector.openPage(t, route, { viewport: { width: 390, height: 800 } });
    t.after(() => gatedInspector.close().then(hub.close));
    await page.getByLabel("Hugging Face token").fill("secret");
    await page.keyboard.press("Enter");
    await getButton(page, / and chat$/).click();
    await sendMessage(page, "Hi");
    assert.equal((await readAnswer(page, 1)).text, ANSWER);
    assert.deepEqual(await listPhoneFaults(page), []);
    await showTab(page, "Tokenizer");
    await page.locator(".rendered-prompt").waitFor();
    assert.deepEqual(await listPhoneFaults(page), []);
    await showTab(page, "Compare");
    await getButton(page, /^Compare predictions/).click();
    await page.getByRole("slider").waitFor();
    assert.deepEqual(await listPhoneFaults(page), []);
  });

  test("a picked directory with an ONNX decoder and no template continues a text", async (t) => {
    const page = await inspector.openPage(t);
    await pickFiles(page, "Folder", writeTempDirectory(t, createModelFiles("gpt2-merged")));
    await page.getByRole("heading", { name: "model.onnx" }).waitFor();
    await showTab(page, "Chat");
    await getButton(page, /^Load .* and chat$/).click();
    await getField(page, "Temperature").fill("0");
    await getField(page, "Max tokens").fill("1");
    await sendMessage(page, "br");
    // The letters are the tokens 1 and 17, with which the reference logits start.
    const expectedLogits = EXPECTED.logits.gpt2[1];
    const expectedLetter = String.fromCharCode(97 + expectedLogits.indexOf(Math.max(...expectedLogits)));
    assert.equal((await readAnswer(page, 1)).text, expectedLetter);
    await showTab(page, "Tokenizer");
    await waitForText(page.getByRole("region", { name: "Vocabulary" }).getByRole("status"), /^32$/);
  });

  test("a model that cannot chat says why, and offers the files that may", async (t) => {
    const unsupported = buildLlama();
    unsupported.metadata["general.architecture"] = "mamba";
    const page = await inspector.openPage(t);
    const files = {
      "model.safetensors": WEIGHTS,
      "a.gguf": encodeGguf(unsupported),
      "b.gguf": encodeEncoderCase("bert-mean"),
      ...createModelFiles("gpt2-merged", {}, "elsewhere.onnx"),
    };
    delete files["tokenizer.json"];
    await pickFiles(page, "Files", files);
    await page.getByRole("heading", { name: "model.safetensors" }).waitFor();
    await showTab(page, "Chat");
    await waitForText(page.getByRole("alert"), "needs a GGUF or ONNX file");
    await getField(page, "System prompt").fill("Retained");
    await getButton(page, "a.gguf").click();
    await waitForText(page.getByRole("alert"), "mamba");
    assert.equal(await getField(page, "System prompt").inputValue(), "Retained");
    await getButton(page, "b.gguf").click();
    await waitForText(page.getByRole("alert"), "b.gguf is an encoder");
    await getButton(page, "elsewhere.onnx").click();
    await waitForText(page.getByRole("alert"), "elsewhere.onnx has no tokenizer.json");
  });

  test("Compare has llama.cpp's figures for a pasted text, and a plot by position", async (t) => {
    const [model, compare] = Object.entries(encodeModelPair()).map((file) => inspector.hostFile(...file));
    const page = await inspector.openPage(t, { model, compare, tab: "compare" });
    await getField(page, "Text to predict").fill(PERPLEXITY_TEXT);
    await page.getByLabel("Window").selectOption("128");
    await getButton(page, /^Compare predictions/).click();
    const { otherPerplexity, klDivergence, topTokenAgreement } = readExpectedMeasures(128);
    for (const [label, expected] of [
      ["Perplexity of B", otherPerplexity.value],
      ["Mean KL divergence", klDivergence.value],
      ["Same top token", 100 * topTokenAgreement.value],
    ]) {
      const actual = Number.parseFloat(await readStatistic(page, label));
      assert.ok(Math.abs(actual / expected - 1) < 0.005, `${label}: expected ${expected}, got ${actual}`);
    }
    await page.getByRole("slider").press("Home");
    await page.locator('[role="slider"][aria-valuenow="65"]').waitFor();
    await getButton(page, "Use the sample text").click();
    await page.getByRole("slider").waitFor({ state: "detached" });

    await getField(page, "Text to predict").fill("Retained");
    await getField(page, "The other model").fill(model);
    await page.keyboard.press("Enter");
    await page.getByText(`B is ${path.basename(model)}.`).waitFor();
    assert.equal(await getField(page, "Text to predict").inputValue(), "Retained");
  });

  test("the tokenizer encodes, renders each named template, and searches decoded text", async (t) => {
    const metadata = {
      "tokenizer.chat_template.shout": "{{ messages[0].content | upper }} \n\n{% if x %} a {% endif %}",
    };
    const model = encodeBigramModel([" cafés", " café", "中文", "中", "café"], () => ({}), metadata);
    const page = await openGguf(t, "tokenizer", "vocabulary.gguf", model);
    await getField(page, "Text to tokenize").fill("é the<|im_end|>");
    const tokens = page.getByRole("list", { name: "Tokens of the text" }).getByRole("listitem");
    await waitForText(tokens, "<|im_end|>");
    assert.deepEqual(await tokens.allTextContents(), ["<s>", "<0xC3>", "<0xA9>", " the", "<|im_end|>"]);
    await page.getByLabel("Show IDs").check();
    await waitForText(tokens, `${CONTROL_IDS["<|im_end|>"]}`);

    for (const [query, expectedOffsets] of Object.entries({ café: [4, 1, 0], 中: [3, 2] })) {
      await page.getByLabel("Search by text or index").fill(query);
      await page.getByText(`${expectedOffsets.length} of ${VOCABULARY_SIZE + 5}`).waitFor();
      const expectedIds = expectedOffsets.map((offset) => `${VOCABULARY_SIZE + offset}`);
      assert.deepEqual(await page.locator(".item .number").allTextContents(), expectedIds);
    }

    await getField(page, "Message 1").fill("hey");
    const prompt = page.locator(".rendered-prompt");
    await waitForText(prompt, "hey");
    assert.equal(await prompt.textContent(), "<|im_start|>user\nhey<|im_end|>\n<|im_start|>assistant\n");
    assert.equal(await page.locator(".template").innerText(), CHAT_TEMPLATE);
    assert.equal(await page.locator(".template [data-indent]").first().getAttribute("data-indent"), "\n  ");
    await page.getByLabel("Template", { exact: true }).selectOption("shout");
    await waitForText(prompt, "HEY");
    assert.equal(await page.locator(".template").innerText(), metadata["tokenizer.chat_template.shout"]);
  });

  test("a corrupt tokenizer file hides no other, and every source of templates is read", async (t) => {
    const page = await inspector.openPage(t);
    const directory = writeTempDirectory(t, {
      "model.safetensors": WEIGHTS,
      "tokenizer.json": "{",
      "vocab.json": JSON.stringify({ a: 0, b: 1, ab: 2 }),
      "merges.txt": "#version: 0.2\r\na b\r\n",
      "tokenizer_config.json": JSON.stringify({
        chat_template: ["default", "rag"].map((name) => ({ name, template: name })),
      }),
      "chat_template.json": JSON.stringify({ chat_template: "from JSON" }),
      "additional_chat_templates/tool_use.jinja": "tools",
    });
    await pickFiles(page, "Folder", directory);
    await page.getByRole("heading", { name: "model.safetensors" }).waitFor();
    await showTab(page, "Tokenizer");
    await waitForText(page.getByRole("alert"), "tokenizer.json: it is not JSON");
    await getField(page, "Text to tokenize").fill("abb");
    await page.getByText("2 tokens", { exact: true }).first().waitFor();
    const labels = await page.getByLabel("Template", { exact: true }).locator("option").allTextContents();
    assert.deepEqual(labels, ["tool_use", "default", "default (tokenizer_config.json)", "rag"]);
    assert.equal(await page.locator(".template").textContent(), "from JSON");

    await pickFiles(page, "Files", {
      "b.safetensors": WEIGHTS,
      "vocab.txt": "[UNK]\nto\n##ken\n",
      "tokenizer_config.json": "[",
    });
    await page.getByRole("heading", { name: "b.safetensors" }).waitFor();
    await showTab(page, "Tokenizer");
    await waitForText(page.getByRole("alert"), "tokenizer_config.json: it is not JSON");
    await getField(page, "Text to tokenize").fill("Token");
    await waitForText(page.getByRole("list", { name: "Tokens of the text" }), /^ token$/);
  });
});
