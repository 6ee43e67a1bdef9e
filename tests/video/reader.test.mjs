// Frame selection, argument validation, abort and disposal.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { getEventListeners } from "node:events";
import fs from "node:fs";
import { after, before, test } from "node:test";
import { loadVideo, memoryStats, peekVideo, resizeImage, VideoReader, videoCapability } from "tensorspan";
import { FfmpegWorkspace, getPatternInput } from "./ffmpeg.mjs";

const workspace = new FfmpegWorkspace();
const clip = workspace.getPath("-a clip; $x.MP4");
let allFrames;
before(async () => {
  workspace.runFfmpeg(`${getPatternInput()} -f lavfi -i sine=d=1.2 -g 10 -preset veryfast clip.mp4`);
  workspace.runFfmpeg(`${getPatternInput({ rate: "30000/1001" })} -c:v libvpx -deadline realtime clip.webm`);
  fs.copyFileSync(workspace.getPath("clip.mp4"), clip);
  ({ frames: allFrames } = await loadVideo(clip));
});
after(() => workspace.remove());

async function openReader(t, options) {
  const reader = await VideoReader.open(clip, options);
  t.after(() => reader.dispose());
  return reader;
}

function assertFrames(batch, indices) {
  assert.deepEqual(batch.indices, indices);
  for (const [position, index] of indices.entries())
    assert.ok(Buffer.from(batch.at(position).data).equals(allFrames.at(index).data));
}

test("peeks at any kind of source", async () => {
  const bytes = workspace.readFile("clip.mp4");
  const unsizedSource = { read: async (offset, length) => bytes.subarray(offset, offset + length) };
  for (const source of [clip, bytes, new Blob([bytes]), new Response(bytes), unsizedSource]) {
    const { durationSeconds, ...info } = await peekVideo(source);
    assert.deepEqual(info, {
      width: 96,
      height: 64,
      frames: 30,
      fps: 25,
      startSeconds: 0,
      codec: "h264",
      hasAudio: true,
      pixelAspectRatio: 1,
    });
    assert.equal(durationSeconds.toFixed(6), "1.200000");
  }
  const { fps, codec, hasAudio } = await peekVideo(workspace.getPath("clip.webm"));
  assert.deepEqual([fps, codec, hasAudio], [30000 / 1001, "vp8", false]);
});

test("a batch indexes and iterates as views", () => {
  assert.deepEqual([allFrames.length, allFrames.data.dtype, allFrames.data.shape], [30, "uint8", [30, 64, 96, 3]]);
  assert.deepEqual(allFrames.at(-1).shape, [64, 96, 3]);
  assert.equal(allFrames.at(-1).data.byteOffset, 29 * 64 * 96 * 3);
  assert.ok([...allFrames].every((frame) => frame.data.buffer === allFrames.data.data.buffer));
  assert.ok(allFrames.durationSeconds.every((duration) => Math.abs(duration - 0.04) < 1e-9));
  assert.throws(() => allFrames.at(30), { status: "InvalidArgument" });
});

test("selects frames by range, time and count, in overlapping calls", async (t) => {
  const reader = await openReader(t);
  const cases = [
    [reader.framesInRange(8, 12), [8, 9, 10, 11]],
    [reader.framesInRange(20, 99, 4), [20, 24, 28]],
    [reader.framesInRange(5, 5), []],
    [reader.framesAtTimes([0.079, 0.08, 0, 1.2, 0.28]), [1, 2, 0, 29, 7]],
    [reader.sampleFrames(4), [0, 10, 19, 29]],
    [reader.sampleFrames(1), [0]],
    [reader.framesAt(new Int32Array([7, 7])), [7, 7]],
  ];
  for (const [batch, indices] of cases) assertFrames(await batch, indices);
});

test("batches follow any order of indices", async (t) => {
  const indices = [3, 3, 3, 3, 3, 9, 25, 12, 2, 1, 29];
  let frameCount = 0;
  for await (const batch of (await openReader(t)).batches(2, { indices })) {
    assertFrames(batch, indices.slice(frameCount, frameCount + 2));
    frameCount += batch.length;
  }
  assert.equal(frameCount, indices.length);
});

test("resizes frames exactly like images", async (t) => {
  const reader = await openReader(t, { resize: 32 });
  for (const options of [
    { resize: 32 },
    { resize: [40, 40], fit: "letterbox", filter: "bicubic" },
    { resize: 50, crop: 48 },
  ]) {
    const batch = await reader.framesAt([13], options.resize === 32 ? {} : options);
    const expected = await resizeImage(allFrames.at(13), options);
    assert.deepEqual([batch.at(0).shape, batch.at(0).data], [expected.shape, expected.data]);
  }
});

test("rejects invalid frame selections", async (t) => {
  const reader = await openReader(t);
  const calls = [[30], [-1], [1.5], ["1"], 3].map((indices) => () => reader.framesAt(indices));
  calls.push(
    () => reader.framesAtTimes([1.3]),
    () => reader.framesAtTimes([Number.NaN]),
    () => reader.framesInRange(31),
    () => reader.framesInRange(0, 5, 0),
    () => reader.sampleFrames(-1),
    () => reader.batches(0).next(),
    () => reader.framesAt([0], { resize: 0 }),
  );
  for (const call of calls) await assert.rejects(call, { status: "InvalidArgument" }, `${call}`);
});

test("loadVideo rejects a clip above maxBytes, and suggests VideoReader", async () => {
  await assert.rejects(loadVideo(clip, { maxBytes: 500_000 }), { status: "ResourceExhausted", message: /VideoReader/ });
  assert.equal((await loadVideo(clip, { maxBytes: 500_000, resize: 16 })).frames.length, 30);
});

test("rejects a file that is not a complete video", async () => {
  workspace.runFfmpeg("-i clip.mp4 -vn -c copy audio.mp4");
  workspace.runFfmpeg("-i clip.webm -c copy clip.avi");
  workspace.runFfmpeg("-i clip.mp4 -c copy -movflags faststart first.mp4");
  const cases = [
    [workspace.readFile("audio.mp4"), "InvalidArgument", /no video track/],
    [workspace.readFile("clip.avi"), "Unsupported", /AVI/],
    [workspace.readFile("clip.mp4").subarray(0, 5000), "InvalidArgument", /truncated/],
    [workspace.readFile("first.mp4").subarray(0, -9000), "InvalidArgument", /truncated/],
    [workspace.readFile("clip.webm").subarray(0, -900), "InvalidArgument", /truncated/],
    [workspace.getPath("missing.mp4"), "NotFound", /missing\.mp4/],
  ];
  for (const [source, status, message] of cases) await assert.rejects(loadVideo(source), { status, message });
});

test("a truncated live recording keeps its complete frames", async () => {
  workspace.runFfmpeg("-i clip.webm -c copy -live 1 live.webm");
  const truncatedLength = Number(workspace.runFfprobe("live.webm", "packet=pos").packets[20].pos) + 10;
  assert.equal((await loadVideo(workspace.readFile("live.webm").subarray(0, truncatedLength))).frames.length, 20);
});

test("an abort or dispose rejects pending calls, and leaks no memory", async () => {
  const { wasmBytes } = memoryStats();
  assert.ok(wasmBytes > 0);
  const reader = await VideoReader.open(clip);
  const controller = new AbortController();
  const aborted = reader.framesInRange(0, 30, 1, { signal: controller.signal });
  setTimeout(() => controller.abort(new RangeError("enough")), 5);
  await assert.rejects(aborted, RangeError);
  for await (const batch of reader.batches(2)) if (batch.indices[0] === 2) break;

  const batches = reader.batches(2);
  const { value: earlierBatch } = await batches.next();
  const running = reader.framesAt([29]);
  reader.dispose();
  const calls = [running, batches.next(), reader.framesAt([0])];
  await Promise.all(calls.map((call) => assert.rejects(call, { status: "InvalidArgument", message: /disposed/ })));
  assertFrames(earlierBatch, [0, 1]);
  assert.equal(memoryStats().wasmBytes, wasmBytes);
});

test("without ffmpeg, peeking works and decoding reports what is missing", () => {
  assert.equal(videoCapability(), true);
  const script = `import { loadVideo, peekVideo, videoCapability } from "tensorspan/video";
    const clip = process.argv[1];
    const { status, message } = await loadVideo(clip).catch((error) => error);
    console.log(videoCapability(), (await peekVideo(clip)).frames, status, message);`;
  const output = execFileSync(process.execPath, ["--input-type=module", "-e", script, clip], { env: { PATH: "" } });
  assert.match(`${output}`, /^false 30 Unsupported .*no ffmpeg on PATH\. Install ffmpeg/);
});

test("concurrent calls add one listener to their signal", async () => {
  const { signal } = new AbortController();
  const reader = await VideoReader.open(clip, { signal });
  const reads = Array.from({ length: 3 }, () => reader.framesAt([0]));
  assert.equal(getEventListeners(signal, "abort").length, 1);
  await Promise.all(reads);
  reader.dispose();
});
