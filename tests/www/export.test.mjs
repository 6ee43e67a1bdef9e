import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { encodeGguf, encodeSafetensors, loadNpy, Metadata, openCheckpoint, Tensor } from "tensorspan";
import { encodeTinyLlama } from "../../scripts/build/samples.mjs";
import { assertMatchesFixture, expected, fixture, getFixturePath, sha256 } from "../checkpoint/support.mjs";
import {
  downloadFile,
  dropFiles,
  getButton,
  showTab,
  startInspector,
  waitForAlert,
  waitForHeading,
} from "./support.mjs";

const { openPage, hostFile, close } = await startInspector();

describe("exports from the inspector", () => {
  after(close);

  test("exports a quantized tensor as npy, and a selection as safetensors", async (t) => {
    const page = await openPage(t, {
      model: hostFile("blocks.gguf", fixture("blocks.gguf")),
      tab: "tensors",
      tensor: "q8_0",
    });
    const hash = expected["blocks.gguf"].find(({ name }) => name === "q8_0").sha256;
    await page.getByText("[0, 0] =").waitFor();
    const array = await loadNpy(await downloadFile(page, "Save as npy"));
    assert.deepEqual([array.shape, sha256(await array.bytes())], [[3, 64], hash]);
    await page.getByLabel("Filter tensors").fill("q8_0");
    await page.getByLabel("Export q8_0").check();
    await showTab(page, "Export");
    const { tensors } = await openCheckpoint(await downloadFile(page, "Save as safetensors"));
    assert.deepEqual([tensors.names(), sha256(await (await tensors.get("q8_0")).bytes())], [["q8_0"], hash]);
  });

  test("streams a torch file to the picked file, at the stated size, and handles a closed picker", async (t) => {
    const page = await openPage(t, { model: hostFile("training.pt", fixture("training.pt")), tab: "export" });
    // A headless browser has no picker to operate, so this one returns a real handle from the origin's file system.
    await page.evaluate(() => {
      const errors = ["AbortError", "NotAllowedError"].map((name) => new DOMException(`picker: ${name}`, name));
      window.showSaveFilePicker = async ({ suggestedName }) => {
        if (errors.length > 0) throw errors.shift();
        return (await navigator.storage.getDirectory()).getFileHandle(suggestedName, { create: true });
      };
    });
    await getButton(page, "Save as safetensors").click();
    assert.equal(await page.getByRole("alert").or(page.getByText("Saved")).count(), 0);
    await getButton(page, "Save as safetensors").click();
    await waitForAlert(page, "picker: NotAllowedError");
    await getButton(page, "Retry").click();
    await page.getByText("Saved training-export.safetensors").waitFor();
    const bytes = await page.evaluate(async () => {
      const handle = await showSaveFilePicker({ suggestedName: "training-export.safetensors" });
      return [...new Uint8Array(await (await handle.getFile()).arrayBuffer())];
    });
    await assertMatchesFixture(await openCheckpoint(Uint8Array.from(bytes)), "training.pt");
    await page.getByText(`${Number((bytes.length / 1000).toPrecision(3))} kB file`).waitFor();
    await page.getByLabel("Weights", { exact: true }).selectOption("float16");
    await page.getByText("Saved").waitFor({ state: "detached" });
  });

  test("edits a list, keeps a value typed before its key, and rejects an invalid value at once", async (t) => {
    const storedMetadata = Metadata.from([["names", ["a\n", "b"]]])
      .with("ids", [2n ** 63n, 1], "uint64[]")
      .with("scales", [0.1, 1 / 3], "float32[]")
      .with("count", 1, "uint8");
    const model = hostFile("lists.gguf", await encodeGguf({}, { metadata: storedMetadata }));
    const page = await openPage(t, { model, tab: "export" });
    const keyField = page.getByLabel("Key", { exact: true });
    const valueField = page.getByLabel("Value", { exact: true });
    await valueField.fill("256");
    await keyField.pressSequentially("count");
    await waitForAlert(page, /"count": 256 .*uint8/);
    await valueField.fill("255");
    for (const [key, item] of Object.entries({ names: '"c"', ids: "2", scales: "2" })) {
      await keyField.fill(key);
      await page.getByText(/^The type is .*\[\]/).waitFor();
      while (!(await valueField.inputValue())) await page.waitForTimeout(20);
      await valueField.fill((await valueField.inputValue()).replace(/]$/, `, ${item}]`));
    }
    await page.getByRole("alert").waitFor({ state: "detached" });
    const { metadata } = await openCheckpoint(await downloadFile(page, "Save as GGUF"));
    assert.deepEqual(Object.fromEntries(metadata), {
      names: ["a\n", "b", "c"],
      ids: [2n ** 63n, 1, 2],
      scales: [0.1, 1 / 3, 2].map(Math.fround),
      count: 255,
    });
    await page.getByText("Saved lists-edited.gguf").waitFor();
    await valueField.fill("[]");
    await page.getByText("Saved").waitFor({ state: "detached" });
  });

  test("exports a GGUF with edited metadata, and rejects a value of the wrong type", async (t) => {
    const page = await openPage(t, { tab: "export" });
    const editMetadata = async (key, value) => {
      await page.getByLabel("Key", { exact: true }).fill(key);
      if (value) await page.getByLabel("Value", { exact: true }).fill(value);
      await getButton(page, value ? "Set" : "Remove").click();
    };
    await editMetadata("general.name");
    await editMetadata("llama.block_count", "many");
    await page.evaluate(() => Object.assign(window, { showSaveFilePicker: undefined }));
    await getButton(page, "Save as GGUF").click();
    assert.match(await page.getByRole("alert").textContent(), /llama\.block_count.*uint32/);
    await editMetadata("llama.block_count", "7");
    const file = await downloadFile(page, "Save as GGUF");
    const { metadata } = await openCheckpoint(file);
    assert.deepEqual(
      [metadata.get("llama.block_count"), metadata.typeOf("llama.block_count"), metadata.has("general.name")],
      [7, "uint32", false],
    );
    assert.deepEqual(file.subarray(-90_000), (await encodeTinyLlama()).subarray(-90_000));
  });

  test("saves the values that were typed without pressing Set", async (t) => {
    const page = await openPage(t, { tab: "export" });
    for (const [key, value] of Object.entries({ "general.name": "First", "my.key": "Second" })) {
      await page.getByLabel("Key", { exact: true }).fill(key);
      await page.getByLabel("Value", { exact: true }).fill(value);
    }
    const { metadata } = await openCheckpoint(await downloadFile(page, "Save as GGUF"));
    assert.deepEqual([metadata.get("general.name"), metadata.get("my.key")], ["First", "Second"]);
  });

  test("keeps the model after a drop that does not open, and asks before discarding edits", async (t) => {
    const page = await openPage(t, { tab: "export" });
    const valueField = page.getByLabel("Value", { exact: true });
    await page.getByLabel("Key", { exact: true }).fill("my.key");
    await valueField.fill("Unsaved");
    await dropFiles(page, getFixturePath("expected.json"));
    await page.getByRole("alert").filter({ hasText: "expected.json" }).waitFor();
    const dropModel = () => dropFiles(page, getFixturePath("plain.npy"));
    const changeUrl = () => page.evaluate(() => void setTimeout(() => location.assign("#model=other")));
    const answerDialog = (action, answer) =>
      Promise.all([page.waitForEvent("dialog").then((dialog) => dialog[answer]()), action()]);
    for (const action of [dropModel, changeUrl, () => getButton(page, "ONNX").click()]) {
      await answerDialog(action, "dismiss");
      assert.equal(await valueField.inputValue(), "Unsaved");
    }
    await answerDialog(dropModel, "accept");
    await waitForHeading(page, "plain.npy");
  });

  test("rejects an export that overflows float16", async (t) => {
    const model = hostFile("large.safetensors", await encodeSafetensors({ large: Tensor.from([1e5]) }));
    const page = await openPage(t, { model, tab: "export" });
    await page.getByLabel("Weights", { exact: true }).selectOption("float16");
    await page.evaluate(() => Object.assign(window, { showSaveFilePicker: undefined }));
    await getButton(page, "Save as safetensors").click();
    assert.match(await page.getByRole("alert").textContent(), /"large".*overflow float16/);
  });
});
