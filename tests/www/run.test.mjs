import assert from "node:assert/strict";
import fs from "node:fs";
import { after, describe, test } from "node:test";
import { OnnxModel } from "tensorspan";
import { encodePlainDecoder } from "../onnx/decoders.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { FfmpegWorkspace } from "../video/ffmpeg.mjs";
import { dropFiles, getButton, pickFiles, readStatistic, readTableRows, startInspector } from "./support.mjs";

const { openPage, hostFile, close } = await startInspector();
const workspace = new FfmpegWorkspace();
workspace.runFfmpeg("-f lavfi -i color=blue:s=48x32,format=rgb24 -frames:v 1 blue.png");
workspace.runFfmpeg("-f lavfi -i color=red:s=32x48,format=rgb24 -frames:v 1 red.png");
workspace.runFfmpeg("-f lavfi -i aevalsrc=0.25:s=16000:d=3 level.wav");
workspace.runFfmpeg("-f lavfi -i color=red:s=48x32:d=3:r=2 -f lavfi -i sine=d=3 -c:v libvpx-vp9 -c:a libopus red.webm");

const readFixture = (path) => fs.readFileSync(new URL(`../${path}`, import.meta.url));

/** Encodes a model of one float input. `addNodes` adds the nodes after it, of which the last computes the output. */
function encodeModel(shape, addNodes = (model, x) => model.addNode("Identity", [x])) {
  const model = new OnnxWriter();
  addNodes(model, model.addInput("x", "float32", shape));
  model.addOutput("y", "float32", ["y0", "y1", "y2", "y3", "y4"].slice(0, shape.length));
  return model.encode();
}

/** Encodes a model whose three scores are the means of the channels of an image. */
function encodeColorClassifier() {
  const model = new OnnxWriter();
  model.addNode("Flatten", [model.addNode("GlobalAveragePool", [model.addInput("x", "float32", ["N", 3, "H", "W"])])]);
  model.addOutput("logits", "float32", ["N", 3]);
  return model.encode();
}

let modelCount = 0;

/** Opens the Run tab of `modelBytes`, which is hosted next to the JSON files `configs`. */
async function openRunTab(page, modelBytes, configs = {}) {
  const name = `model${modelCount++}`;
  for (const [file, config] of Object.entries(configs)) hostFile(file, JSON.stringify(config));
  const fragment = new URLSearchParams({ model: hostFile(`${name}.onnx`, modelBytes), tab: "run" });
  await page.evaluate((hash) => Object.assign(location, { hash }) && undefined, `${fragment}`);
  await page.getByRole("heading", { name: `${name}.onnx` }).waitFor();
}

/** Waits for a run, and returns the dtype and shape that `card` shows. The test fails with the message of an error. */
async function readResultType(page, card = "Outputs") {
  await page.locator('section[aria-label="Profile"], [role="alert"]').waitFor();
  assert.deepEqual(await page.getByRole("alert").allTextContents(), []);
  return page.locator(`section[aria-label="${card}"] > .bar > .muted`).textContent();
}

describe("the Run tab", () => {
  after(() => close().then(() => workspace.remove()));

  test("runs each kind of decoder on default inputs, and again with a past", async (t) => {
    const page = await openPage(t);
    for (const modelBytes of [
      readFixture("onnx/fixtures/llama/model_q4.onnx"),
      readFixture("llm/fixtures/onnx/gpt2-merged.onnx"),
      readFixture("llm/fixtures/onnx/qwen35-moe.onnx"),
      encodePlainDecoder(),
    ]) {
      await openRunTab(page, modelBytes);
      await getButton(page, "Run").click();
      assert.match(await readResultType(page), / × 16 × /);
      await page.getByLabel(/^past\w*$/).fill("5");
      assert.equal(await page.getByRole("table", { name: "Profile" }).count(), 0);
      await page.keyboard.press("Enter");
      await readResultType(page);
      await page.getByLabel("Tensor", { exact: true }).selectOption({ index: 1 });
      assert.match(await readResultType(page), / × 21 × /);
    }
  });

  test("finds the sizes of a decoder whose dimensions have no names", async (t) => {
    const model = await OnnxModel.open(readFixture("onnx/fixtures/llama/model.onnx"));
    for (const { name, shape } of model.inputs) {
      model.replaceInput(name, { shape: shape.map((size) => (typeof size === "string" ? "?" : size)) });
    }
    const page = await openPage(t, { model: hostFile("unnamed.onnx", await model.encode()), tab: "run" });
    await page.getByLabel("input_ids[0]").fill("2");
    await page.keyboard.press("Enter");
    assert.equal(await readResultType(page), "float32 · 2 × 16 × 320");
  });

  test("derives a size from the expression in its name, until the user sets it", async (t) => {
    const page = await openPage(t);
    await openRunTab(page, encodeModel(["rows", "2*(rows + 1) // 3"]));
    const derivedField = page.getByLabel("2*(rows + 1) // 3");
    for (const [field, text, expected] of [
      [page.getByLabel("rows", { exact: true }), "7", "7 × 5"],
      [derivedField, "9", "7 × 9"],
      [page.getByLabel("rows", { exact: true }), "2", "2 × 2"],
    ]) {
      await field.fill(text);
      await page.keyboard.press("Enter");
      assert.equal(await readResultType(page), `float32 · ${expected}`);
      assert.equal(await derivedField.inputValue(), expected.at(-1));
    }
  });

  test("fits media to each layout of input", async (t) => {
    const page = await openPage(t);
    const addOffsets = (shape) => (model, x) =>
      model.addNode("Add", [x, model.addWeight(shape, new Float32Array(shape.reduce((a, b) => a * b)))]);
    const convolve = (model, x) => model.addNode("Conv", [x, model.addWeight([1, 128, 1], new Float32Array(128))]);
    for (const [file, shape, expectedShape, expectedNote, addNodes] of [
      ["blue.png", ["N", "H", "W", "C"], "1 × 224 × 224 × 3"],
      ["blue.png", [3, "a", "b"], "3 × 224 × 224"],
      ["blue.png", ["N", 28, 28], "1 × 28 × 28"],
      ["blue.png", ["N", 3, "H", "W"], "1 × 3 × 384 × 384", undefined, addOffsets([384])],
      ["red.webm", ["N", "T", 8, 8, 3], "1 × 8 × 8 × 8 × 3"],
      ["red.webm", ["N", 80, 100], "1 × 80 × 100", /only the first 1 s of 3(\.\d+)? s/],
      ["level.wav", ["N", "time", 64], "1 × 300 × 64"],
      ["level.wav", ["N", 1, 40, 500], "1 × 1 × 40 × 500", /3 s are padded with silence to 5 s/],
      ["level.wav", ["N", "a", "b"], "1 × 128 × 300", undefined, convolve],
      ["level.wav", ["N", "feature_size", "sequence_length"], "1 × 80 × 3000", /to 30 s/, addOffsets([3000])],
      ["level.wav", ["N", 2, 8000], "1 × 2 × 8000", /only the first 0.5 s of 3 s/],
    ]) {
      await openRunTab(page, encodeModel(shape, addNodes));
      await pickFiles(page, "Choose a file", { [file]: workspace.readFile(file) });
      assert.equal(await readResultType(page, "Inputs from files"), `float32 · ${expectedShape}`, `${shape}`);
      assert.match((await page.locator("p.notice").allTextContents()).join(), expectedNote ?? /^$/);
    }
    await pickFiles(page, "Choose a file", { "blue.png": workspace.readFile("blue.png") });
    assert.match(await page.getByRole("alert").textContent(), /blue\.png.*expected audio or a video/);
  });

  test("puts the channels of an image on the input's channel axis", async (t) => {
    const page = await openPage(t);
    await openRunTab(
      page,
      encodeModel([1, 4, 4, 3], (model, x) => model.addNode("ReduceMean", [x], { axes: [1, 2] })),
    );
    await dropFiles(page, workspace.getPath("blue.png"));
    // Full blue, normalized as for ImageNet: (1 - 0.406) / 0.225.
    assert.deepEqual((await readTableRows(page, "Greatest values"))[0], ["2", "2.64"]);
  });

  test("labels each batch item on either device, and clears the labels when a setting changes", async (t) => {
    const page = await openPage(t);
    await openRunTab(page, encodeColorClassifier(), {
      "config.json": { id2label: { 0: "red", 1: "green", 2: "<b>blue</b>" } },
      "preprocessor_config.json": { image_mean: [0, 0, 0], image_std: [0.5, 0.5, 0.5], size: { height: 8, width: 8 } },
    });
    const assertLabels = async (expectedProbability) => {
      assert.deepEqual((await readTableRows(page, "Labels of item 0"))[0], ["<b>blue</b>", expectedProbability]);
      assert.deepEqual((await readTableRows(page, "Labels of item 1"))[0], ["red", expectedProbability]);
    };
    const selectAndRun = async (label, option) => {
      await page.getByLabel(label, { exact: true }).selectOption(option);
      await page.getByRole("region", { name: "Predictions" }).waitFor({ state: "detached" });
      await getButton(page, "Run").click();
    };
    await dropFiles(page, workspace.getPath("blue.png"), workspace.getPath("red.png"));
    // The softmax of (2, 0, 0) is e² / (e² + 2).
    await assertLabels("78.7%");
    assert.equal(await readResultType(page, "Inputs from files"), "float32 · 2 × 3 × 8 × 8");
    assert.deepEqual((await page.locator("h3:visible").allTextContents()).slice(0, 2), [
      "Run on this device",
      "Predictions",
    ]);
    await selectAndRun("Device", "WebGPU");
    await assertLabels("78.7%");
    assert.match(await readStatistic(page, "Device"), /^WebGPU/);
    await selectAndRun("Pixels", "0 to 255");
    await assertLabels("100%");
    await getButton(page, "Clear").click();
    await page.getByRole("region", { name: "Predictions" }).waitFor({ state: "detached" });
  });
});
