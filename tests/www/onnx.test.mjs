import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { OnnxModel, Tensor } from "tensorspan";
import { encodeTinyConvnet } from "../../scripts/build/samples.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { FfmpegWorkspace } from "../video/ffmpeg.mjs";
import {
  dropFiles,
  getButton,
  pickFiles,
  readStatistic,
  readTableRows,
  showTab,
  startInspector,
  waitForHeading,
} from "./support.mjs";

const { openPage, hostFile, close } = await startInspector();
const workspace = new FfmpegWorkspace();
workspace.runFfmpeg("-f lavfi -i color=blue:s=48x32,format=rgb24 -frames:v 1 blue.png");
workspace.runFfmpeg("-f lavfi -i color=red:s=48x32:d=1:r=10 -c:v libvpx-vp9 red.webm");
workspace.runFfmpeg("-f lavfi -i aevalsrc=0.25:s=16000:d=0.5 level.wav");

/** Encodes a model that outputs the mean of each channel of its input. */
function encodeChannelMeansModel(shape) {
  const model = new OnnxWriter();
  model.addNode("Flatten", [model.addNode("GlobalAveragePool", [model.addInput("x", "float32", shape)])]);
  model.addOutput("means", "float32", shape.slice(0, 2));
  return model.encode();
}

describe("ONNX and media in the inspector", () => {
  after(() => close().then(() => workspace.remove()));

  test("navigates the graph along its edges, with each node's attributes and shapes", async (t) => {
    const page = await openPage(t, { model: hostFile("net.onnx", encodeTinyConvnet()) });
    assert.deepEqual(await readTableRows(page, "Inputs"), [["image", "float32", "batch × 3 × 64 × 64"]]);
    await showTab(page, "Graph");
    await page.getByRole("listbox").press("ArrowDown");
    await waitForHeading(page, "Conv");
    assert.deepEqual(await readTableRows(page, "Attributes"), [
      ["pads", "[1, 1, 1, 1]"],
      ["strides", "[2, 2]"],
    ]);
    assert.deepEqual(await readTableRows(page, "Node outputs"), [["Conv0float32 batch × 16 × 32 × 32", "Relu"]]);
    await page.getByRole("option", { name: /Gemm/ }).click();
    await getButton(page, "weight6").click();
    await page.getByText("float32 · 64 × 10").waitFor();
    await page.getByLabel(/^Heatmap/).waitFor();
  });

  test("finds a node in a later page of a long graph", async (t) => {
    const model = new OnnxWriter();
    let x = model.addInput("x", "float32", [1]);
    for (let index = 0; index < 450; index++) x = model.addNode(index === 440 ? "Tanh" : "Relu", [x]);
    model.addOutput("y", "float32", [1]);
    const page = await openPage(t, { model: hostFile("long.onnx", model.encode()), tab: "graph" });
    await page.getByLabel("Find a node").fill("tanh");
    await page.keyboard.press("Enter");
    await page.getByRole("option", { name: /Tanh/, selected: true }).waitFor();
  });

  test("shows constants and enum attributes by value, and finds a node by its weight", async (t) => {
    const model = (await OnnxModel.create()).addInput("x", { dtype: "int64", shape: [1] });
    const addNode = (opType, inputs, output, attributes) =>
      model.addNode({ opType, inputs, outputs: [output], attributes });
    addNode("Constant", [], "tenth", { value: Tensor.from([0.1], []) });
    addNode("Constant", [], "ramp", { value: Tensor.from(Float32Array.from({ length: 1001 }, (_, index) => index)) });
    addNode("ConstantOfShape", ["x"], "filled", { value: Tensor.from([7n]) });
    addNode("Cast", ["filled"], "floats", { to: 1 });
    addNode("Sum", ["floats", "tenth", "ramp", "layer.bias"], "y");
    model.addInitializer("layer.bias", Tensor.from([1])).addOutput("y");
    const page = await openPage(t, { model: hostFile("constants.onnx", await model.encode()), tab: "graph" });
    const findNode = async (query, title) => {
      await page.getByLabel("Find a node").fill(query);
      await page.keyboard.press("Enter");
      await waitForHeading(page, title);
    };
    await findNode("filled", "ConstantOfShape");
    assert.deepEqual(await readTableRows(page, "Attributes"), [["value", "int64 [7]"]]);
    await findNode("cast", "Cast");
    assert.deepEqual(await readTableRows(page, "Attributes"), [["to", "float32 (1)"]]);
    await findNode("layer.bias", "Sum");
    assert.deepEqual((await readTableRows(page, "Node inputs"))[1], ["tenthfloat32 scalar0.1", "Constant"]);
    await getButton(page, "Constant").last().click();
    assert.equal(await readStatistic(page, "Mean"), "500");
    await page.getByLabel("Find a node").fill("absent");
    await page.getByText("No node, tensor or weight has that name.").waitFor();
  });

  test("draws a short burst of long audio in the waveform", async (t) => {
    workspace.runFfmpeg("-f lavfi -i sine=r=24000:d=10 -af adelay=2000,apad=whole_dur=200 burst.flac");
    const page = await openPage(t, { model: hostFile("burst.flac", workspace.readFile("burst.flac")) });
    const path = await page.getByLabel("Waveform").locator("path").getAttribute("d");
    const amplitudes = Array.from(path.matchAll(/V([\d.]+)/g), ([, amplitude]) => Number(amplitude));
    const toSeconds = (column) => (200 * column) / amplitudes.length;
    // ffmpeg's sine has the amplitude 1/8.
    const isLoud = (amplitude) => amplitude > 0.12;
    assert.deepEqual([amplitudes.findIndex(isLoud), amplitudes.findLastIndex(isLoud) + 1].map(toSeconds), [2, 12]);
    assert.equal(await readStatistic(page, "Max"), "0.125");
  });

  test("runs on either device, with a profile", async (t) => {
    const page = await openPage(t, { model: hostFile("net.onnx", encodeTinyConvnet()), tab: "run" });
    for (const device of ["CPU", "WebGPU"]) {
      await page.getByLabel("Device", { exact: true }).selectOption(device);
      await getButton(page, "Run").click();
      await page.locator("dd", { hasText: device }).waitFor();
      // Ten probabilities.
      assert.equal(await readStatistic(page, "Mean"), "0.1");
      const [, kernel, time] = (await readTableRows(page, "Profile")).find(([nodes]) => nodes.includes("Conv2"));
      assert.match(`${kernel} ${time}`, /convolution.* ms$/);
    }
  });

  test("generates inputs of the chosen sizes, and reports a shape mismatch", async (t) => {
    const model = new OnnxWriter();
    const floats = model.addNode("Cast", [model.addInput("ids", "int64", ["length"])], { to: 1 });
    model.addNode("Add", [floats, model.addWeight([5], Float32Array.of(0, 1, 9, 3, 4))]);
    model.addOutput("sum", "float32", [5]);
    const page = await openPage(t, { model: hostFile("five.onnx", model.encode()), tab: "run" });
    await getButton(page, "Run").click();
    assert.match(await page.getByRole("alert").textContent(), /five\.onnx|ids/);
    await page.getByLabel("length").fill("5");
    await page.keyboard.press("Enter");
    assert.deepEqual((await readTableRows(page, "Greatest values"))[0], ["2", "10"]);
  });

  test("shows the decoded tensor of an image, a video or an audio file", async (t) => {
    const page = await openPage(t);
    for (const [file, name, type, shape] of [
      ["blue.png", "blue.png", "uint8", "32 × 48 × 3"],
      ["red.webm", "red.webm", "uint8", "8 × 32 × 48 × 3"],
      ["level.wav", "no extension", "float32", "8000 × 1"],
    ]) {
      await pickFiles(page, "Files", { [name]: workspace.readFile(file) });
      await waitForHeading(page, name);
      assert.deepEqual([await readStatistic(page, "Type"), await readStatistic(page, "Shape")], [type, shape]);
    }
    assert.equal(await readStatistic(page, "Mean"), "0.25");
  });

  test("feeds dropped media to the open model", async (t) => {
    for (const [file, shape, expected] of [
      // Full blue and full red, normalized as for ImageNet.
      ["blue.png", [1, 3, 8, 8], [2, (1 - 0.406) / 0.225]],
      ["red.webm", [1, 3, 4, 8, 8], [0, (1 - 0.485) / 0.229]],
    ]) {
      const page = await openPage(t, { model: hostFile("means.onnx", encodeChannelMeansModel(shape)) });
      await waitForHeading(page, "Inputs");
      await dropFiles(page, workspace.getPath(file));
      const [index, value] = (await readTableRows(page, "Greatest values"))[0].map(Number);
      assert.ok(index === expected[0] && Math.abs(value - expected[1]) < 0.06, `${file}: ${index}, ${value}`);
    }
    const page = await openPage(t, {
      model: hostFile("means.onnx", encodeChannelMeansModel([1, 1, "samples"])),
      tab: "run",
    });
    await pickFiles(page, "Choose a file", { "level.wav": workspace.readFile("level.wav") });
    assert.equal(await readStatistic(page, "Mean"), "0.25");
    await page.getByText("1 × 1 × 8000").waitFor();
  });
});
