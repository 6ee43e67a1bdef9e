// Regression tests for bugs that are known from similar tools, and that no other suite covers.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { loadCheckpoint, loadImage, OnnxModel, openCheckpoint, peekVideo, Tensor } from "tensorspan";
import { readJson, root } from "../../scripts/process.mjs";
import { fixture } from "../checkpoint/support.mjs";
import { addInt64Constant, encodeModel } from "../onnx/graphs.mjs";
import { runOnce } from "../onnx/models.mjs";
import { withPage } from "../support/browser.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import { FfmpegWorkspace } from "../video/ffmpeg.mjs";

test("a login page that comes with status 200 is reported as such by every reader", async (t) => {
  const { url } = await serveForTest(t, { "/m": Buffer.from("<!DOCTYPE html><title>Sign in</title>".padEnd(2000)) });
  for (const read of [openCheckpoint, OnnxModel.open, OnnxModel.peek, loadImage, peekVideo]) {
    await assert.rejects(read(`${url}/m`), { status: "InvalidArgument", message: /login page/ });
  }
});

test("a connection that ends at any byte of a header is resumed to the same result", async () => {
  const summarizeCheckpoint = async (source, options) =>
    [...(await loadCheckpoint(source, options)).tensors].map(([name, tensor]) => [name, tensor.dtype, tensor.shape]);
  for (const name of ["dtypes.safetensors", "values.gguf", "plain.npy"]) {
    const file = fixture(name);
    const expected = await summarizeCheckpoint(file);
    // Every response has one byte.
    const fetch = async (_, { headers }) => {
      const offset = Number(/\d+/.exec(new Headers(headers).get("range"))[0]);
      const range = { "content-range": `bytes ${offset}-${offset}/${file.length}` };
      return new Response(file.slice(offset, offset + 1), { status: 206, headers: range });
    };
    assert.deepEqual(await summarizeCheckpoint("http://127.0.0.1/m", { fetch }), expected);
  }
});

test("ONNX external data cannot leave the model's directory", async (t) => {
  const directory = createTempDirectory(t);
  const other = await serveForTest(t, { "/secret": new Uint8Array(4) });
  fs.mkdirSync(path.join(directory, "model"));
  for (const name of ["secret", "model/own"]) fs.writeFileSync(path.join(directory, name), Float32Array.of(3));
  const run = async (location) => {
    const file = path.join(directory, "model/m.onnx");
    fs.writeFileSync(
      file,
      encodeModel({}, (main) => [main.addExternalWeight([1], { location, offset: 0, length: 4 })]),
    );
    return runOnce(await OnnxModel.open(file), {});
  };
  assert.deepEqual([...(await run("own"))[0].data], [3]);
  for (const location of [
    "../secret",
    "a/../../secret",
    "..\\secret",
    path.join(directory, "secret"),
    `${other.url}/secret`,
  ]) {
    await assert.rejects(run(location), { status: "InvalidArgument", message: /inside the same directory/ });
  }
  assert.equal(other.requests.length, 0);
});

test("a photo of 12 megapixels becomes a model's input within an edge worker's memory", (t) => {
  const workspace = new FfmpegWorkspace();
  t.after(() => workspace.remove());
  workspace.runFfmpeg("-f lavfi -i testsrc2=size=4000x3000 -frames:v 1 photo.jpg");
  const measureReservedBytes = (draft) => {
    const program = `
      import { getReservedBytes } from "./tests/support/wasm-memory.mjs";
      import { toModelInput } from "tensorspan/image";
      await toModelInput(process.argv[1], { resize: 224, crop: 224, draft: ${draft} });
      console.log(getReservedBytes());`;
    const args = ["--input-type=module", "-e", program, workspace.getPath("photo.jpg")];
    return Number(execFileSync(process.execPath, args, { cwd: root }));
  };
  const [fullSize, scaled] = [false, true].map(measureReservedBytes);
  t.diagnostic(`${fullSize} bytes of wasm memory, and ${scaled} with draft`);
  // Its RGB pixels alone are 36 MB.
  assert.ok(
    [fullSize, scaled].every((bytes) => bytes > 0 && bytes < 12e6),
    `${fullSize} and ${scaled} bytes`,
  );
});

test("JavaScript and wasm of different versions are rejected", async (t) => {
  const directory = createTempDirectory(t);
  const { version } = readJson("package.json");
  fs.writeFileSync(path.join(directory, "package.json"), '{"type":"module"}');
  fs.cpSync(path.join(root, "pkg/wasm/checkpoint.wasm"), path.join(directory, "wasm/checkpoint.wasm"));
  fs.mkdirSync(path.join(directory, "node"));
  for (const name of fs.readdirSync(path.join(root, "pkg/node"))) {
    const text = fs.readFileSync(path.join(root, "pkg/node", name), "utf8");
    fs.writeFileSync(path.join(directory, "node", name), text.replaceAll(`"${version}"`, '"9.9.9"'));
  }
  const stale = await import(pathToFileURL(path.join(directory, "node/checkpoint.js")));
  await assert.rejects(stale.loadNpy(fixture("plain.npy")), {
    status: "Unavailable",
    message: /JavaScript is from 9\.9\.9/,
  });
});

/** Runs each `[file, inputs]` on WebGPU, where an input is `[shape, numbers]`. */
const runOnWebGpu = (cases) =>
  withPage({}, (page) =>
    page.evaluate(
      async (cases) => {
        const { OnnxModel, Tensor } = await import("tensorspan");
        const results = [];
        for (const [bytes, inputSpecs] of cases) {
          const graph = await (await OnnxModel.open(Uint8Array.from(bytes))).compile({ device: "webgpu" });
          const inputs = Object.entries(inputSpecs).map(([name, [shape, values]]) => [
            name,
            Tensor.from(values, shape),
          ]);
          const values = Array.from((await graph.run(Object.fromEntries(inputs)))[0].data);
          results.push({ values, devices: [...new Set(graph.explain().steps.map(({ device }) => device))] });
        }
        return results;
      },
      cases.map(([file, inputs]) => [[...file], inputs]),
    ),
  );

test("on WebGPU a float16 norm does not overflow, and wide concatenations and shape arithmetic need no CPU step", async () => {
  const FLOAT32 = 1;
  const FLOAT16 = 10;
  const norm = encodeModel({ x: ["float32", 1, 4] }, (main, x) => {
    const [half, scale] = [x, main.addWeight([4], Float32Array.of(1, 1, 1, 1))].map((value) =>
      main.addNode("Cast", [value], { to: FLOAT16 }),
    );
    return [main.addNode("Cast", [main.addNode("LayerNormalization", [half, scale])], { to: FLOAT32 })];
  });
  const names = [..."abcdefghijkl"];
  const concatenated = encodeModel(
    Object.fromEntries(names.map((name) => [name, ["float32", "n"]])),
    (main, ...inputs) => [
      main.addNode("Sum", [
        main.addNode(
          "Concat",
          inputs.map((value) => main.addNode("Neg", [value])),
          { axis: 0 },
        ),
      ]),
    ],
  );
  const reshaped = encodeModel({ x: ["float32", "n", 4] }, (main, x) => {
    const rows = main.addNode("Mul", [main.addNode("Shape", [x], { end: 1 }), addInt64Constant(main, 2)]);
    const shape = main.addNode("Concat", [rows, main.addWeight([1], BigInt64Array.of(2n))], { axis: 0 });
    return [main.addNode("ReduceMax", [main.addNode("Reshape", [x, shape])], { axes: [1] })];
  });
  const results = await runOnWebGpu([
    [
      norm,
      {
        x: [
          [1, 4],
          [60000, -60000, 60000, -60000],
        ],
      },
    ],
    [concatenated, Object.fromEntries(names.map((name, index) => [name, [[1], [index + 1]]]))],
    [
      reshaped,
      {
        x: [
          [1, 4],
          [1, 2, 4, 3],
        ],
      },
    ],
  ]);
  const expected = [[1, -1, 1, -1], names.map((_, index) => -index - 1), [2, 4]];
  assert.deepEqual(
    results,
    expected.map((values) => ({ values, devices: ["webgpu"] })),
  );
});

test("an int8 matmul is exact past float32's precision, in one step", async () => {
  const k = 1001;
  const model = (await OnnxModel.create())
    .addInput("x", { dtype: "uint8", shape: [1, k] })
    .addInitializer("w", Tensor.from(new Int8Array(k).fill(127), [k, 1]))
    .addNode({ opType: "MatMulInteger", inputs: ["x", "w"], outputs: ["y"] })
    .addOutput("y");
  const graph = await model.compile({ device: "cpu" });
  const { y } = await graph.run({ x: Tensor.from(new Uint8Array(k).fill(255), [1, k]) });
  assert.deepEqual([y.data[0], graph.explain().steps.map(({ kind }) => kind)], [k * 255 * 127, ["matmul"]]);
  graph.dispose();
});
