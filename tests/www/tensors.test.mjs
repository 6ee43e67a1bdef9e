import assert from "node:assert/strict";
import path from "node:path";
import { after, describe, test } from "node:test";
import { encodeSafetensors, loadNpy } from "tensorspan";
import { serve } from "../../scripts/serve.mjs";
import { createNumberedFile, getFixturePath, join, u64, writeSparse } from "../checkpoint/support.mjs";
import { writeHugeGguf } from "../support/huge-gguf.mjs";
import { createLlamaAndQuantization, createTensor, createUnhealthyCheckpoint } from "../support/models.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import {
  downloadFile,
  dropFiles,
  getButton,
  getLoadedBytes,
  pickFiles,
  readStatistic,
  readTableRows,
  startInspector,
  waitForHeading,
} from "./support.mjs";

const { openPage, hostFile, close } = await startInspector();
const readRowNames = (page) => page.getByRole("treeitem").locator(".name").allTextContents();
const readCursorValue = (page) => page.getByLabel("Value at the cursor").textContent();

describe("tensors in the inspector", () => {
  after(close);

  test("lists a 40 GB GGUF from under 20 MB, samples a huge tensor, and cancels a scan", async (t) => {
    const directory = createTempDirectory(t);
    writeHugeGguf(path.join(directory, "huge.gguf"));
    const server = await serve({ mounts: { "/": directory }, cors: true });
    t.after(server.close);
    const listRangeSizes = () =>
      server.requests.map(({ range }) => range.match(/\d+/g).reduce((first, last) => last - first + 1));
    const countFetchedBytes = () => listRangeSizes().reduce((sum, size) => sum + size);
    const page = await openPage(t, { model: `${server.url}/huge.gguf`, tab: "tensors" });
    await page.getByRole("treeitem", { name: /part_b/ }).click();
    await page.getByText(/^Read [\d.]+ MB of 40 GB$/).waitFor();
    await page.getByRole("treeitem", { name: /blk\.3\.part_b/ }).click();
    await page.getByText("Sample: 1,048,576 values").waitFor();
    assert.ok(countFetchedBytes() < 20e6, `${countFetchedBytes()} bytes`);

    await getButton(page, "Scan").click();
    await page.locator("progress[value]").waitFor();
    await getButton(page, "Cancel").click();
    await page.getByRole("treeitem", { name: /blk\.4\.part_b/ }).click();
    await page.getByText("Sample:").waitFor();
    const before = server.requests.length;
    await page.waitForTimeout(500);
    assert.equal(server.requests.length, before);
  });

  test("folds, sorts and filters the tree, by keyboard too", async (t) => {
    const page = await openPage(t, { tab: "tensors" });
    await page.getByRole("tree").focus();
    assert.deepEqual((await readRowNames(page)).slice(0, 3), [
      "token_embd.weight",
      "blk.[0–1]×18",
      "attn_norm.weight×2",
    ]);
    for (const key of ["ArrowDown", "ArrowDown", "ArrowRight", "ArrowDown", "ArrowDown", "Enter"])
      await page.keyboard.press(key);
    await waitForHeading(page, "blk.1.attn_norm.weight");
    await page.getByLabel("Fold layers").uncheck();
    await page.getByLabel("Filter tensors").fill("BLK.1.ATTN");
    await getButton(page, "Sort by size").click();
    assert.deepEqual(
      await readRowNames(page),
      ["norm", "k", "v", "q", "output"].map((part) => `blk.1.attn_${part}.weight`),
    );
  });

  test("folds layers in their order, and does not fold an exporter's counters", async (t) => {
    const keys = ["h_10.a", "h_10.b", "h_2.a", "h_2.b", "Conv_7", "Conv_8"];
    const model = hostFile("names.safetensors", await encodeSafetensors(keys.map((key) => [key, createTensor([1])])));
    const page = await openPage(t, { model, tab: "tensors" });
    await page.getByRole("treeitem").nth(1).click();
    await page.getByRole("treeitem", { name: /h_2\.a/ }).waitFor();
    assert.deepEqual(await readRowNames(page), ["h_[2–10]×4", "a×2", "h_2.a", "h_10.a", "b×2", "Conv_7", "Conv_8"]);
  });

  test("renders few elements for 100,000 rows", async (t) => {
    const page = await openPage(t, {
      model: hostFile("many.safetensors", createNumberedFile(100_000, 1)),
      tab: "tensors",
    });
    await page.getByRole("tree").press("End");
    await page.getByRole("treeitem", { name: /t99999/ }).waitFor();
    assert.ok((await readRowNames(page)).length < 60);
    await getButton(page, "Sort by name").dblclick();
    await page.getByRole("tree").press("Home");
    assert.deepEqual((await readRowNames(page)).slice(0, 2), ["t99999", "t99998"]);
  });

  test("reads only the chosen tensor, and shows its statistics, histogram, heatmap and values", async (t) => {
    const tensors = {
      before: createTensor([1 << 18]),
      ramp: createTensor([40, 50], (index) => (index === 1 ? NaN : index - 1000)),
    };
    const page = await openPage(t, {
      model: hostFile("ramp.safetensors", await encodeSafetensors(tensors)),
      tab: "tensors",
    });
    await page.getByText(/^Read [1-9]/).waitFor();
    const headerBytes = await getLoadedBytes(page);
    await page.getByRole("treeitem", { name: /ramp/ }).click();
    assert.deepEqual(
      [await readStatistic(page, "Min"), await readStatistic(page, "Max"), await readStatistic(page, "NaN")],
      ["-1000", "999", "1"],
    );
    await page.locator(`[data-bytes="${headerBytes + 8000}"]`).waitFor();
    const bins = await page.getByRole("img", { name: "Histogram" }).locator("title").allTextContents();
    assert.equal(
      bins.reduce((sum, bin) => sum + Number(bin.split(": ")[1]), 0),
      1999,
    );

    const heatmap = page.getByLabel(/^Heatmap/);
    const readCornerPixel = () =>
      heatmap.evaluate((canvas) => [...canvas.getContext("2d").getImageData(0, canvas.height - 1, 1, 1).data]);
    const isWarm = ([red, , blue]) => red > blue;
    assert.ok(isWarm(await readCornerPixel()));
    for (const key of ["ArrowDown", "ArrowRight", "ArrowRight", "+", "+"]) await heatmap.press(key);
    assert.equal(await readCursorValue(page), "[1, 2] = -948");
    assert.ok(!isWarm(await readCornerPixel()));
    assert.deepEqual((await readTableRows(page, "Values"))[0].slice(0, 4), ["[0, 0]", "-1000", "NaN", "-998"]);
  });

  test("shows the true indices of sampled values, and measures the whole on request", async (t) => {
    const tensor = createTensor([4200, 1024], (index) => (index === 200 * 1024 ? Infinity : index));
    const page = await openPage(t, {
      model: hostFile("big.safetensors", await encodeSafetensors({ tensor })),
      tab: "tensors",
      tensor: "tensor",
    });
    await page.getByLabel(/^Heatmap/).click();
    const [row, column, value] = (await readCursorValue(page)).match(/\d+/g).map(Number);
    assert.ok(row > 1024);
    assert.deepEqual([value, await readStatistic(page, "Inf")], [1024 * row + column, "0"]);
    await getButton(page, "Measure all").click();
    await page.getByText("of the whole tensor").waitFor();
    assert.equal(await readStatistic(page, "Inf"), "1");
  });

  test("scans for NaN, Inf and dead tensors", async (t) => {
    const page = await openPage(t, {
      model: hostFile("sick.safetensors", await createUnhealthyCheckpoint()),
      tab: "tensors",
    });
    await getButton(page, "Scan").click();
    assert.deepEqual(await readTableRows(page, "Findings"), [
      ["broken", "2 NaNs, 1 Inf"],
      ["zero", "dead: all zero"],
      ["flat", "dead: constant"],
    ]);
  });

  test("compares a model with its quantization", async (t) => {
    const [original, quantized] = await createLlamaAndQuantization();
    const page = await openPage(t, { model: hostFile("a.safetensors", original), tab: "compare" });
    await pickFiles(page, "Choose its files", { "b.gguf": quantized });
    for (const label of ["Only in A", "Only in B", "Other shape", "Other dtype"])
      assert.equal(await readStatistic(page, label), "1");
    assert.deepEqual((await readTableRows(page, "Metadata that differs"))[0], [
      "general.architecture",
      "absent",
      "llama",
    ]);
    await getButton(page, /^Compare values/).click();
    assert.equal(await readStatistic(page, "Other values"), "1");
    assert.deepEqual((await readTableRows(page, "Tensors that differ"))[0].slice(1), [
      "float32 1 × 32",
      "q8_0 1 × 32",
      "20%",
      "0.5",
      "1",
    ]);
    await dropFiles(page, getFixturePath("plain.npy"));
    await page.getByText("A is a.safetensors, and B is plain.npy").waitFor();
  });

  test("reads and exports values past 4 GiB in a dropped file of 5 GB", async (t) => {
    const file = path.join(createTempDirectory(t), "large.safetensors");
    const [rowCount, columnCount] = [40_000, 32_768];
    const matrixBytes = 4 * rowCount * columnCount;
    const header = JSON.stringify({
      matrix: { dtype: "F32", shape: [rowCount, columnCount], data_offsets: [0, matrixBytes] },
      tail: { dtype: "F32", shape: [1], data_offsets: [matrixBytes, matrixBytes + 4] },
    });
    const tailOffset = 8 + header.length + matrixBytes;
    const lastValues = new Uint8Array(Float32Array.of(7, 9).buffer);
    writeSparse(
      file,
      [
        [0, join([u64(header.length), header])],
        [tailOffset - 4, lastValues],
      ],
      tailOffset + 4,
    );
    const element = rowCount * columnCount - 1;
    const page = await openPage(t, { local: "large.safetensors", tab: "tensors", tensor: "matrix", element });
    await page.getByText("Drop large.safetensors here again").waitFor();
    await dropFiles(page, file);
    await page.getByText("[39999, 32767] = 7").waitFor();
    await page.getByText("5.24 GB file").waitFor();
    await page.getByRole("treeitem", { name: /tail/ }).click();
    await waitForHeading(page, "tail");
    assert.deepEqual([...(await (await loadNpy(await downloadFile(page, "Save as npy"))).toArray())], [9]);
    assert.ok((await getLoadedBytes(page)) < 20e6);
  });
});
