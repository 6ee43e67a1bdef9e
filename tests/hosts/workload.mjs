// The test's side of app/tasks.js: the files that it reads, the server that it reports to, and the expected results.
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { json } from "node:stream/consumers";
import { root } from "../../scripts/process.mjs";
import { serve } from "../../scripts/serve.mjs";
import { assertClose, expected as clips, readFixture as readAudioFixture, subsample } from "../audio/support.mjs";
import { expected as checkpoints, sha256 } from "../checkpoint/support.mjs";
import { expected as images } from "../image/support.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { FfmpegWorkspace, getPatternInput } from "../video/ffmpeg.mjs";

const ROW_COUNT = 1024;
const WIDTH = 192;
const FRAME_COUNT = 12;
const REPORT_TIMEOUT_MS = 180_000;

/** Creates a matmul of small integers, whose float32 result is exact in any summation order. */
function createMatmulCase() {
  const x = Float32Array.from({ length: ROW_COUNT * WIDTH }, (_, index) => (index % 13) - 6);
  const weights = Float32Array.from({ length: WIDTH * WIDTH }, (_, index) => (index % 7) - 3);
  const y = Float32Array.from({ length: ROW_COUNT * WIDTH }, (_, index) => {
    const column = index % WIDTH;
    let sum = 0;
    for (let k = 0; k < WIDTH; k++) sum += x[index - column + k] * weights[k * WIDTH + column];
    return sum;
  });
  const model = new OnnxWriter();
  model.addNode("MatMul", [
    model.addInput("x", "float32", [ROW_COUNT, WIDTH]),
    model.addWeight([WIDTH, WIDTH], weights),
  ]);
  model.addOutput("y", "float32", [ROW_COUNT, WIDTH]);
  return { model: model.encode(), x: new Uint8Array(x.buffer), digest: sha256(y) };
}

/** Creates a clip without color tags, which is ffmpeg's default, and the reference pixels of frame 7. */
function createClip(name, encoder) {
  const workspace = new FfmpegWorkspace();
  workspace.runFfmpeg(`${getPatternInput({ frames: FRAME_COUNT })} -c:v ${encoder} -pix_fmt yuv420p -g 5 ${name}`);
  const file = workspace.readFile(name);
  const pixels = workspace.decodeRgb(name);
  workspace.remove();
  const frameBytes = pixels.length / FRAME_COUNT;
  return { file, frame: pixels.subarray(7 * frameBytes, 8 * frameBytes) };
}

/** Checks that ffmpeg decodes all three frames of the clip `bytes` to the color that the app wrote. */
function checkWrittenClip(bytes) {
  const workspace = new FfmpegWorkspace();
  workspace.writeFile("flat.webm", Buffer.from(bytes));
  const pixels = workspace.decodeRgb("flat.webm");
  workspace.remove();
  const expected = Array(3 * 48 * 64).fill([200, 120, 40]);
  assertClose(pixels, expected.flat(), 4, "written video");
}

/** Starts a server that emits the body of each request to `/` as a `report` event, and rejects other paths. */
async function serveReports() {
  const server = http.createServer(async (request, response) => {
    if (request.url !== "/") return response.writeHead(403).end();
    const results = await json(request);
    response.writeHead(204, { "access-control-allow-origin": "*" }).end();
    server.emit("report", results);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/** Starts the servers, and copies the app into `project`. */
export async function startWorkload(project) {
  const matmul = createMatmulCase();
  const vp9 = createClip("a.webm", "libvpx-vp9");
  const h264 = createClip("a.mp4", "libx264");
  const getFixtureMount = (area) => [`/${area}/`, path.join(root, "tests", area, "fixtures")];
  const files = await serve({
    mounts: Object.fromEntries(["checkpoint", "image", "audio"].map(getFixtureMount)),
    files: { "/matmul.onnx": matmul.model, "/x": matmul.x, "/vp9.webm": vp9.file, "/h264.mp4": h264.file },
    cors: true,
  });
  const reports = await serveReports();
  const reportsUrl = `http://127.0.0.1:${reports.address().port}`;
  fs.cpSync(new URL("app", import.meta.url), project.directory, { recursive: true });
  project.writeFiles({ "servers.js": `export const FILES = "${files.url}";\nexport const REPORTS = "${reportsUrl}";` });

  return {
    reportsUrl,
    async waitForReport() {
      return (await once(reports, "report", { signal: AbortSignal.timeout(REPORT_TIMEOUT_MS) }))[0];
    },
    checkOnnx(results, threads) {
      assert.deepEqual(results, { digest: matmul.digest, threads, waitCount: 0 });
    },
    /** Compares `results` with the reference tools' output. `threads` and `codecs` are the host's expected capabilities. */
    checkResults(results, { threads, codecs }) {
      for (const [area, { error }] of Object.entries(results)) assert.ok(!error, `${area}: ${error}`);
      assert.deepEqual(results.checkpoint, {
        names: checkpoints["split-00001-of-00002.gguf"].map(({ name }) => name),
        dequantized: checkpoints["blocks.gguf"].find(({ name }) => name === "q4_k").sha256,
      });
      const { digest } = images.decode.find(({ file }) => file === "420.jpg");
      assert.deepEqual([results.image.decoded.slice(0, 16), results.image.throughPng.slice(0, 16)], [digest, digest]);
      const mp3 = clips.decode.find(({ file }) => file === "gapless.mp3");
      assert.deepEqual(results.audio.info, mp3.info);
      assertClose(subsample(results.audio.samples, mp3.sampled.length), mp3.sampled, 1e-5, "audio");
      const opus = JSON.parse(readAudioFixture("opus-aac.json")).find(({ file }) => file === "recorder.webm");
      assert.deepEqual(results.audio.opusInfo, opus.info);
      assert.equal(results.video.frames, FRAME_COUNT);
      assertClose(results.video.vp9 ?? [], codecs ? vp9.frame : [], 2, "VP9");
      assertClose(results.video.h264 ?? [], codecs ? h264.frame : [], 2, "H.264");
      if (codecs) checkWrittenClip(results.video.written);
      this.checkOnnx(results.onnx, threads);
    },
    close() {
      files.close();
      reports.close().closeAllConnections();
    },
  };
}
