// The inspector after a failure, a cancellation or a navigation: the user can always go on, and the view is kept.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, describe, test } from "node:test";
import { encodeSafetensors, Tensor } from "tensorspan";
import { encodeTinyLlama } from "../../scripts/build/samples.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createTensor, serveHub, UNAUTHORIZED_TOKEN } from "../support/models.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import {
  dropFiles,
  getButton,
  getFragment,
  getLoadedBytes,
  openAddress,
  readStatistic,
  readTableRows,
  showTab,
  startInspector,
  waitForAlert,
  waitForFocus,
  waitForHeading,
} from "./support.mjs";

const UNAVAILABLE = { status: 503, headers: { "retry-after": "0" } };
const llama = await encodeTinyLlama();
const repository = { "m.Q4_0.gguf": llama, "m.Q8_0.gguf": llama, "m.truncated.gguf": llama.subarray(0, 20_000) };
repository["large/m.safetensors"] = await encodeSafetensors({
  skipped: Tensor.zeros([1 << 20]),
  last: createTensor([4]),
});
const hub = await serveHub(repository, "secret", { isGated: true });
const { openPage, close } = await startInspector({ hub: hub.url });
const getRangeStart = ({ headers }) => Number(/\d+/.exec(headers.range ?? "")?.[0] ?? 0);

describe("recovery and navigation in the inspector", () => {
  after(() => close().then(hub.close));

  test("explains each denial of a gated repository, and keeps the view across its files and links", async (t) => {
    const page = await openPage(t, { model: "acme/llama" });
    for (const [message, token] of [
      [/401: the repository is gated\. Accept its terms at .*\/acme\/llama/, "wrong"],
      [/401: the token is invalid/, UNAUTHORIZED_TOKEN],
      [/403: the token has no access/, "secret"],
    ]) {
      await waitForAlert(page, message);
      await waitForFocus(page.getByLabel("Hugging Face token"));
      await page.keyboard.insertText(token);
      await page.keyboard.press("Enter");
    }
    const tile = page.getByTitle(/ffn_up/);
    await tile.press("Enter");
    await page.getByRole("treeitem", { name: /blk\.0\.ffn_up/, selected: true }).waitFor();
    await waitForFocus(page.getByRole("tab", { name: "Tensors" }));
    await page.goBack();
    await waitForFocus(tile);
    await page.goForward();

    const menu = page.getByLabel("File", { exact: true });
    await menu.press("ArrowDown");
    await waitForHeading(page, "m.Q8_0.gguf");
    await waitForHeading(page, "blk.0.ffn_up.weight");
    await page.keyboard.press("ArrowDown");
    await waitForAlert(page, /m\.truncated\.gguf.*truncated/);
    await waitForFocus(menu);
    await getButton(page, "Open").click();
    await waitForHeading(page, "m.Q4_0.gguf");
    await waitForHeading(page, "blk.0.ffn_up.weight");
    await openAddress(page, "acme/llama:Q8_0");
    await waitForHeading(page, "m.Q8_0.gguf");
    await waitForHeading(page, "blk.0.ffn_up.weight");
    assert.deepEqual(new Set(hub.storageAuthorizations), new Set([undefined]));
  });

  test("asks for a token when the open model's token expires, and retries with the new one", async (t) => {
    t.after(() => hub.replaceToken("secret"));
    const page = await openPage(t, { model: "acme/llama", file: "large/m.safetensors", tab: "tensors" });
    const field = page.getByLabel("Hugging Face token");
    await field.fill("secret");
    await field.press("Enter");
    await page.getByRole("tree").waitFor();
    hub.replaceToken("renewed");
    await page.getByRole("treeitem", { name: /skipped/ }).click();
    await waitForAlert(page, /401: the token is invalid/);
    await field.fill("renewed");
    await getButton(page, "Retry").click();
    assert.equal(await readStatistic(page, "Max"), "0");
    assert.deepEqual(new Set(hub.storageAuthorizations), new Set([undefined]));
  });

  test("opens a readable model of a Trainer directory, and asks for it again after a reload", async (t) => {
    const directory = path.join(createTempDirectory(t), "run");
    const model = await encodeSafetensors({ weight: createTensor([4]) });
    const files = {
      "training_args.bin": "arguments",
      "checkpoint-500/model.safetensors": model,
      "checkpoint-1000/model.safetensors": model,
      "checkpoint-1500/model.safetensors": model.subarray(0, -1),
    };
    for (const [name, content] of Object.entries(files)) {
      fs.mkdirSync(path.dirname(path.join(directory, name)), { recursive: true });
      fs.writeFileSync(path.join(directory, name), content);
    }
    const page = await openPage(t);
    await waitForHeading(page, "tiny-llama.gguf");
    await dropFiles(page, directory);
    await waitForAlert(page, /checkpoint-1500.*truncated.*Opened run\/checkpoint-1000\/model\.safetensors instead/);
    const menu = page.getByLabel("File", { exact: true });
    await menu.selectOption("run/checkpoint-500/model.safetensors");
    await showTab(page, "Tensors");
    await page.getByRole("treeitem").click();
    await page.reload();
    await page.getByText(/^Drop run here again/).waitFor();
    await dropFiles(page, directory);
    await waitForHeading(page, "weight");
    assert.equal(await menu.inputValue(), "run/checkpoint-500/model.safetensors");
  });

  test("retries a failed or canceled read, and resumes a scan at the tensor that failed", async (t) => {
    // The scan reads a tensor of more than 32 MiB separately from its neighbors.
    const values = new Float32Array(2200 * 4096);
    values[1234 * 4096 + 567] = NaN;
    const tensors = { first: Tensor.from([1, Infinity]), large: Tensor.from(values, [2200, 4096]) };
    const files = { "/m.safetensors": await encodeSafetensors(tensors), "/config.json": Buffer.from("{}") };
    let getFault = ({ path }) => path === "/config.json" && UNAVAILABLE;
    const server = await serveForTest(t, files, (request) => getFault(request) || {});
    const page = await openPage(t, { model: `${server.url}/m.safetensors`, tab: "tensors" });
    await waitForAlert(page, /config\.json.*503/);
    getFault = () => undefined;
    await getButton(page, "Retry").click();
    await page.getByRole("alert").waitFor({ state: "detached" });
    await page.getByRole("tree").waitFor();

    getFault = () => ({ stallAfter: 0 });
    await page.getByRole("treeitem", { name: /first/ }).click();
    await getButton(page, "Cancel").press("Enter");
    await waitForFocus(getButton(page, "Retry"));
    getFault = () => UNAVAILABLE;
    await page.keyboard.press("Enter");
    await waitForAlert(page, "503");
    getFault = (request) => getRangeStart(request) > 1 << 20 && UNAVAILABLE;
    await page.getByRole("treeitem", { name: /first/ }).click();
    assert.equal(await readStatistic(page, "Inf"), "1");

    await getButton(page, "Scan").click();
    await waitForAlert(page, "503");
    await page.getByText("1 tensor to look at among the first 1 of 2 tensors.").waitFor();
    assert.deepEqual(await readTableRows(page, "Findings"), [["first", "1 Inf"]]);
    getFault = () => undefined;
    const requestCount = server.requests.length;
    await getButton(page, "Resume").click();
    await getButton(page, "1 NaN").click();
    const largeOffset = files["/m.safetensors"].length - values.byteLength;
    assert.equal(Math.min(...server.requests.slice(requestCount).map(getRangeStart)), largeOffset);
    assert.equal((await readTableRows(page, "Findings")).length, 2);
    await page.getByText("[1234, 567] = NaN").waitFor();
    assert.deepEqual([await readStatistic(page, "NaN"), getFragment(page).element], ["1", `${1234 * 4096 + 567}`]);
  });

  test("shows the traffic of a server that ignores Range", async (t) => {
    const file = await encodeSafetensors({ skipped: Tensor.zeros([1 << 22]), last: createTensor([4]) });
    const server = await serveForTest(t, { "/m.safetensors": file }, { ignoreRange: true });
    const page = await openPage(t, { model: `${server.url}/m.safetensors`, tab: "tensors", tensor: "last" });
    await page.getByText("This server ignores Range").waitFor();
    assert.equal(await readStatistic(page, "Max"), "3");
    while ((await getLoadedBytes(page)) < file.length) await page.waitForTimeout(20);
    assert.ok((await getLoadedBytes(page)) <= server.bytesSent());
  });
});
