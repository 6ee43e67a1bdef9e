import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, describe, test } from "node:test";
import { encodeGguf, Metadata, Tensor } from "tensorspan";
import { encodeTinyConvnet, encodeTinyLlama } from "../../scripts/build/samples.mjs";
import { serve } from "../../scripts/serve.mjs";
import { getFixturePath } from "../checkpoint/support.mjs";
import { createShardedRepository, serveHub } from "../support/models.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import {
  dropFiles,
  getButton,
  listPhoneFaults,
  openAddress,
  pickFiles,
  readStatistic,
  readTableRows,
  showTab,
  startInspector,
  waitForHeading,
} from "./support.mjs";

const repository = await createShardedRepository();
const hub = await serveHub(repository, "secret");
const { openPage, hostFile, close } = await startInspector({ hub: hub.url });

describe("opening a model in the inspector", () => {
  after(() => close().then(hub.close));

  test("starts on a sample, with its totals, treemap and memory", async (t) => {
    const page = await openPage(t);
    assert.equal(await readStatistic(page, "Architecture"), "llama");
    assert.equal(await page.evaluate(() => crossOriginIsolated), true);
    // 86,016 weights in blocks of 32 that take 34 bytes, and 320 of 4 bytes.
    assert.deepEqual(
      [
        await readStatistic(page, "Parameters"),
        await readStatistic(page, "Weights"),
        await readStatistic(page, "Bits per weight"),
      ],
      ["86.3K", "92.7 kB", "8.59"],
    );
    assert.deepEqual((await readTableRows(page, "Types"))[1], ["float32", "5", "320", "1.28 kB", "1.38%"]);
    // 2 layers, 2 heads of 16, keys and values, 2 bytes each.
    await page.getByLabel("Context length").fill("1000");
    assert.equal(await readStatistic(page, "KV cache"), "256 kB");
    await page.getByTitle("blk.[0–1].ffn_up.weight: 17.4 kB").click();
    await waitForHeading(page, "blk.0.ffn_up.weight");
  });

  test("puts the model and the view in the URL, and restores them from it", async (t) => {
    const page = await openPage(t);
    await openAddress(page, hostFile("my model & co.gguf", await encodeTinyLlama()));
    await waitForHeading(page, "my model & co.gguf");
    await showTab(page, "Tensors");
    await page.getByRole("treeitem", { name: /token_embd/ }).click();
    await page.reload();
    await waitForHeading(page, "my model & co.gguf");
    await waitForHeading(page, "token_embd.weight");
    await page.goBack();
    await waitForHeading(page, "tiny-llama.gguf");
  });

  test("opens a gated repository with a token that no other host receives", async (t) => {
    const page = await openPage(t, { model: "acme/llama" });
    assert.match(await page.getByRole("alert").textContent(), /401.*gated.*token/s);
    await getButton(page, "Token").click();
    await page.getByLabel("Hugging Face token").fill("secret");
    await getButton(page, "Open").click();
    assert.deepEqual([await readStatistic(page, "Tensors"), await readStatistic(page, "KV cache")], ["2", "256 kB"]);
    await page.getByLabel("File", { exact: true }).selectOption("other.gguf");
    await waitForHeading(page, "other.gguf");
    await openAddress(page, `${hub.url}/acme/llama/blob/main/model-00002-of-00002.safetensors`);
    await waitForHeading(page, "model-00002-of-00002.safetensors");
    assert.equal(await readStatistic(page, "Tensors"), "2");
    assert.ok(!page.url().includes("secret"));

    const otherHost = await serveHub(repository, "secret");
    t.after(otherHost.close);
    await openAddress(page, `${otherHost.url}/acme/llama/resolve/main/other.gguf`);
    await page.getByRole("alert").waitFor();
    assert.deepEqual(new Set(otherHost.hubAuthorizations), new Set([undefined]));
    assert.deepEqual(new Set(hub.storageAuthorizations), new Set([undefined]));
  });

  test("opens a directory of shards, dropped or picked, with its tokenizer", async (t) => {
    const directory = createTempDirectory(t);
    for (const [name, content] of Object.entries(repository)) fs.writeFileSync(path.join(directory, name), content);
    const page = await openPage(t);
    await waitForHeading(page, "tiny-llama.gguf");
    await dropFiles(page, directory);
    await waitForHeading(page, "model.safetensors.index.json");
    await dropFiles(page, ...[2, 1].map((part) => getFixturePath(`split-0000${part}-of-00002.gguf`)));
    await waitForHeading(page, "split-00001-of-00002.gguf");
    await pickFiles(page, "Folder", directory);
    await waitForHeading(page, "model.safetensors.index.json");
    assert.equal(await readStatistic(page, "Tensors"), "2");

    await showTab(page, "Tokenizer");
    const template = "{% for m in messages %}{% if m %}{{ m }}{% endif %}{% endfor %}";
    assert.equal(await page.locator("pre").textContent(), template);
    assert.deepEqual(await page.locator(".item").allTextContents(), ["0dog", "1Ġcat", "2<s>special"]);
    await page.getByLabel("Search by text or index").fill(" CA");
    assert.deepEqual(await page.locator(".item").allTextContents(), ["1Ġcat"]);
  });

  test("reports corrupt JSON files next to a model", async (t) => {
    const page = await openPage(t);
    await pickFiles(page, "Files", { ...repository, "config.json": "{", "tokenizer.json": "{" });
    await page.getByText(/^config\.json: it is not JSON/).waitFor();
    assert.equal(await readStatistic(page, "Tensors"), "2");
    await showTab(page, "Tokenizer");
    await page.getByText(/^tokenizer\.json: it is not JSON/).waitFor();
  });

  test("labels a shard whose siblings are absent", async (t) => {
    const page = await openPage(t);
    const name = "model-00002-of-00002.safetensors";
    await pickFiles(page, "Files", { [name]: repository[name] });
    assert.equal(await readStatistic(page, "Shard"), "2 of 2");
  });

  test("detects the format by content, not by name", async (t) => {
    const page = await openPage(t);
    for (const [name, bytes, format] of [
      ["weights.GGUF", encodeTinyConvnet(), "ONNX"],
      ["weights.onnx", await encodeTinyLlama(), "GGUF"],
    ]) {
      await pickFiles(page, "Files", { [name]: bytes });
      await waitForHeading(page, name);
      assert.equal(await readStatistic(page, "Format"), format);
    }
  });

  test("searches metadata, browses its lists, and shows markup as text", async (t) => {
    const markup = "<em>a</em> &amp; <u id=x>";
    const pairs = [
      ["general.architecture", markup],
      [markup, markup],
      ["tokenizer.chat_template", markup],
      ["tokenizer.ggml.tokens", Array(9).fill(markup)],
    ];
    const model = hostFile(
      "<em>.gguf",
      await encodeGguf({ [markup]: Tensor.zeros([1]) }, { metadata: Metadata.from(pairs) }),
    );
    const page = await openPage(t, { model, tensor: markup });
    assert.equal(await readStatistic(page, "Architecture"), markup);
    await showTab(page, "Tensors");
    await waitForHeading(page, markup);
    await showTab(page, "Tokenizer");
    await waitForHeading(page, "Chat template");
    await showTab(page, "Metadata");
    await getButton(page, "Browse tokenizer.ggml.tokens").click();
    await waitForHeading(page, "tokenizer.ggml.tokens");
    assert.equal(await page.locator(".item:visible").last().textContent(), `8${markup}`);
    await page.getByLabel("Search metadata").fill("ARCHI");
    assert.deepEqual(await readTableRows(page, "Metadata"), [["general.architecture", markup, "string"]]);
    assert.equal(await page.locator("em, u").count(), 0);
  });

  test("reports the cause and the next step if a file cannot be opened", async (t) => {
    const serverWithoutCors = await serve({ files: { "/a.gguf": await encodeTinyLlama() } });
    t.after(serverWithoutCors.close);
    const page = await openPage(t);
    for (const [address, reason] of [
      [hostFile("missing.onnx", "").replace("missing", "absent"), /absent\.onnx.*404/],
      [hostFile("login.gguf", "<!doctype html><title>Sign in</title>"), /login\.gguf.*web page/],
      [hostFile("pointer.safetensors", "version https://git-lfs.github.com/spec/v1\n"), /pointer.*git lfs pull/],
      [`${serverWithoutCors.url}/a.gguf`, /CORS.*drop it/s],
      ["not an address", /neither/],
    ]) {
      await openAddress(page, address);
      await page.getByRole("alert").filter({ hasText: reason }).waitFor();
      assert.equal(await page.getByRole("tab").count(), 0);
    }
  });

  test("cancels a slow download by terminating its worker", { timeout: 120_000 }, async (t) => {
    const slowServer = await serve({ cors: true, delayMs: 5000 });
    t.after(slowServer.close);
    const page = await openPage(t);
    await waitForHeading(page, "tiny-llama.gguf");
    await openAddress(page, `${slowServer.url}/slow.gguf`);
    await getButton(page, "Cancel").click();
    while (page.workers().length > 0) await page.waitForTimeout(20);
    assert.match(await page.locator("main").innerText(), /^Opening was canceled.\s+Retry$/);
  });

  test("fits a phone in every tab, which the arrow keys reach, and follows a dark scheme", async (t) => {
    const page = await openPage(
      t,
      { tensor: "output.weight" },
      { viewport: { width: 360, height: 740 }, colorScheme: "dark" },
    );
    for (const [name, bytes] of [
      [`${"long".repeat(40)}.gguf`, await encodeTinyLlama()],
      ["a.onnx", encodeTinyConvnet()],
    ]) {
      await pickFiles(page, "Files", { [name]: bytes });
      await waitForHeading(page, name);
      await showTab(page, "Overview");
      for (const tab of await page.getByRole("tab").allTextContents()) {
        await page.getByRole("tabpanel", { name: tab }).locator(".card, .notice:not(.working)").first().waitFor();
        assert.deepEqual(await listPhoneFaults(page), [], tab);
        await page.keyboard.press("ArrowRight");
      }
    }
    const background = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.ok(Math.max(...background.match(/\d+/g)) < 64, background);
  });
});
