import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import * as esbuild from "esbuild";
import { Miniflare } from "miniflare";
import { loadAudio, loadImage, logMel, toModelInput } from "tensorspan";
import { listFiles, root } from "../../scripts/process.mjs";
import { withPage } from "../support/browser.mjs";
import { createTempDirectory } from "../support/scratch.mjs";

const PHOTO = "tests/image/fixtures/exif-6.jpg";
const CLIP = "tests/audio/fixtures/gapless.mp3";
const resolveFile = (file) => new URL(`../../${file}`, import.meta.url);

test("Chromium matches Node, encodes GPU tensors, and decodes the encoded PNG unchanged", async () => {
  const runInPage = async ([photo, clip]) => {
    const api = await import("tensorspan");
    const gpuImage = await (await api.loadImage(photo)).to("webgpu");
    const bitmap = await createImageBitmap(new Blob([await api.encodeImage(gpuImage)]));
    const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
    context.drawImage(bitmap, 0, 0);
    const { samples } = await api.loadAudio(clip, { sampleRate: 16000, channels: 1 });
    return [
      context.getImageData(0, 0, bitmap.width, bitmap.height),
      await api.toModelInput(gpuImage, { resize: 24, crop: 20 }),
      await api.logMel(await samples.to("webgpu"), { padTo: 0 }),
    ].map(({ data }) => Array.from(data));
  };
  const { samples } = await loadAudio(resolveFile(CLIP), { sampleRate: 16000, channels: 1 });
  const nodeResults = [
    await loadImage(resolveFile(PHOTO), { channels: 4 }),
    await toModelInput(resolveFile(PHOTO), { resize: 24, crop: 20 }),
    await logMel(samples, { padTo: 0 }),
  ];
  const results = await withPage({}, (page) => page.evaluate(runInPage, [`/${PHOTO}`, `/${CLIP}`]));
  assert.deepEqual(
    results,
    nodeResults.map(({ data }) => Array.from(data)),
  );
});

test("an edge worker matches Node", async (t) => {
  const contents = `
    import { loadAudio } from "tensorspan/audio";
    import { toModelInput } from "tensorspan/image";
    export default {
      async fetch(request) {
        const body = new Response(request.body);
        const result = request.url.endsWith("jpg") ? toModelInput(body, { resize: 24 }) : (await loadAudio(body)).samples;
        return new Response((await result).data);
      },
    };`;
  const outdir = createTempDirectory(t);
  const bundleOptions = { bundle: true, format: "esm", conditions: ["workerd"], loader: { ".wasm": "copy" } };
  await esbuild.build({ ...bundleOptions, stdin: { contents, resolveDir: root }, outdir });
  const modules = [
    { type: "ESModule", path: path.join(outdir, "stdin.js") },
    ...listFiles(outdir, ".wasm").map((file) => ({ type: "CompiledWasm", path: file })),
  ];
  const worker = new Miniflare({ modules, modulesRoot: outdir, compatibilityDate: "2025-09-01", cf: false });
  t.after(() => worker.dispose());
  const runInWorker = async (file) => {
    const request = { method: "POST", body: fs.readFileSync(resolveFile(file)) };
    return new Float32Array(
      await (await worker.dispatchFetch(new URL(file, await worker.ready), request)).arrayBuffer(),
    );
  };
  assert.deepEqual(await runInWorker(PHOTO), (await toModelInput(resolveFile(PHOTO), { resize: 24 })).data);
  assert.deepEqual(await runInWorker(CLIP), (await loadAudio(resolveFile(CLIP))).samples.data);
});
