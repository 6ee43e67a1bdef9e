// Checks the files that both hosts write with ffprobe and ffmpeg.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { after, before, test } from "node:test";
import { loadVideo, Tensor, VideoWriter } from "tensorspan/video";
import { createTempDirectory } from "../support/scratch.mjs";
import { FfmpegWorkspace } from "./ffmpeg.mjs";
import { HOSTS, openHosts } from "./hosts.mjs";
import { createGradients, getMeanError } from "./portable.mjs";

const workspace = new FfmpegWorkspace();
let hosts;
before(async () => {
  hosts = await openHosts(workspace);
});
after(() => hosts.close().finally(() => workspace.remove()));

const FRAME_COUNT = 30;
const SIZE = { width: 96, height: 64 };

/** Writes gradient frames, and a beep if there is an audio track, to a stream. */
async function writeClip({ VideoWriter, Tensor, createGradients, createBeep }, options) {
  const { width, height, audio } = options;
  const bytes = [];
  const write = (chunk) => void bytes.push(Array.from(chunk));
  const writer = await VideoWriter.open(new WritableStream({ write }), options);
  const frames = Tensor.from(createGradients(30, height, width), [30, height, width, 3]);
  await writer.write(frames.slice(0));
  if (audio) {
    const samples = createBeep(audio.sampleRate, audio.sampleRate, audio.channels);
    await writer.writeAudio(samples.subarray(0, 1000));
    await writer.writeAudio(
      Tensor.from(samples.subarray(1000), [audio.sampleRate - 1000 / audio.channels, audio.channels]),
    );
  }
  await writer.write(frames.slice([1, null]));
  return { written: await writer.close(), bytes: bytes.flat() };
}

async function checkClip(name, { written, bytes }, options, rate) {
  workspace.writeFile(name, Uint8Array.from(bytes));
  const { width, height, fps, audio } = options;
  const entries = "stream=codec_name,width,height,nb_read_frames,r_frame_rate,color_space,sample_rate,channels";
  const [video, audioStream] = workspace.runFfprobe(name, entries, "-count_frames").streams;
  const expectedStream = { codec_name: written.codec, width, height, r_frame_rate: rate, color_space: "bt709" };
  // VP8 has no tag but the container's, which not every ffprobe reports.
  if (written.codec === "vp8") video.color_space = "bt709";
  assert.deepEqual(video, { ...expectedStream, nb_read_frames: `${FRAME_COUNT}` });
  assert.deepEqual(
    [written.frames, written.bytes, written.durationSeconds],
    [FRAME_COUNT, bytes.length, FRAME_COUNT / fps],
  );
  assert.ok(
    workspace.getTimestamps(name).every((time, index) => Math.abs(time - index / fps) < 0.001),
    `${workspace.getTimestamps(name)}`,
  );
  const original = createGradients(FRAME_COUNT, height, width);
  const decodedPixels = workspace.decodeRgb(name);
  assert.ok(
    getMeanError(decodedPixels, original) < 4,
    `ffmpeg's frames have a mean error of ${getMeanError(decodedPixels, original)}`,
  );
  const { frames, info } = await loadVideo(workspace.getPath(name));
  assert.ok(getMeanError(frames.data.data, original) < 4);
  assert.equal(info.fps, fps);

  assert.deepEqual([audioStream?.codec_name, audioStream?.channels], [written.audioCodec, audio?.channels]);
  if (!audio) return;
  assert.equal(Number(audioStream.sample_rate), written.audioCodec === "opus" ? 48_000 : audio.sampleRate);
  const decodedAudio = workspace.decodeAudio(name, "-ar 8000");
  const getMagnitudes = (number) => decodedAudio.filter((_, index) => index % audio.channels === number).map(Math.abs);
  const edges = [getMagnitudes(0).findIndex((x) => x > 0.25), getMagnitudes(0).findLastIndex((x) => x > 0.25)];
  assert.ok(Math.abs(edges[0] / 8000 - 0.5) < 0.003 && Math.abs(edges[1] / 8000 - 0.75) < 0.003, `${edges}`);
  assert.ok(Math.abs(getMagnitudes(0).length / 8000 - 1) < 0.07, `${getMagnitudes(0).length} samples`);
  assert.ok(getMagnitudes(1).every((x) => x < 0.1));
}

const CASES = [
  [{ fps: 30, audio: { sampleRate: 44_100, channels: 2 } }, "mp4 h264", "30/1"],
  [{ fps: 30000 / 1001, keyFrameInterval: 7 }, "mp4 h264", "30000/1001"],
  [{ fps: 25, format: "webm", keyFrameInterval: 10, audio: { sampleRate: 16_000, channels: 1 } }, "webm vp9", "25/1"],
  [{ fps: 12.5, codec: "vp9", audio: { sampleRate: 48_000, channels: 1, codec: "opus" } }, "mp4 vp9", "25/2"],
  [{ fps: 10, format: "webm", codec: "vp8", width: 97, height: 65 }, "webm vp8", "10/1"],
  [{ fps: 24, codec: "av1" }, "mp4 av1", "24/1"],
  [{ fps: 5, format: "webm", codec: "av1" }, "webm av1", "5/1"],
  [{ fps: 0.5, format: "webm", keyFrameInterval: 30 }, "webm vp9", "1/2"],
];

for (const host of HOSTS) {
  for (const [overrides, kind, rate] of CASES) {
    test(`${host} writes ${kind} at ${rate}${overrides.audio ? " with audio" : ""}`, async () => {
      const options = { ...SIZE, ...overrides };
      const result = await hosts[host](writeClip, options);
      assert.equal(`${result.written.format} ${result.written.codec}`, kind);
      if (host === "Node" && kind === "mp4 h264" && overrides.audio) assert.equal(result.written.audioCodec, "aac");
      await checkClip("written", result, options, rate);
    });
  }
}

const frame = Tensor.from(createGradients(1, 64, 96), [64, 96, 3]);

test("multichannel audio keeps its channel order", async () => {
  for (const [channels, name] of [3, 4, 5, 6, 7, 8].flatMap((count) => ["s.mp4", "s.webm"].map((n) => [count, n]))) {
    const writer = await VideoWriter.open(workspace.getPath(name), {
      ...SIZE,
      fps: 1,
      audio: { sampleRate: 48_000, channels },
    });
    await writer.write(frame);
    // Each channel has a 60 Hz tone, which the LFE channel preserves, in a different 100 ms slot.
    const getToneSample = (time, channel) =>
      Math.floor(time / 4800) === channel ? Math.sin((time * Math.PI) / 400) / 2 : 0;
    await writer.writeAudio(
      new Float32Array(48_000 * channels).map((_, index) =>
        getToneSample(Math.floor(index / channels), index % channels),
      ),
    );
    await writer.close();
    const decodedAudio = workspace.decodeAudio(name);
    const findLoudestChannel = (slot) => {
      const part = decodedAudio.subarray((slot * 4800 + 1200) * channels, (slot * 4800 + 3600) * channels);
      return part.indexOf(Math.max(...part)) % channels;
    };
    const order = [...Array(channels).keys()];
    assert.deepEqual(order.map(findLoudestChannel), order, `${channels} in ${name}`);
  }
  const browserError = await hosts.Chromium(({ VideoWriter, captureError }, size) => {
    const options = { ...size, fps: 1, format: "webm", audio: { sampleRate: 48_000, channels: 6 } };
    return captureError(VideoWriter.open(new WritableStream(), options));
  }, SIZE);
  assert.equal(browserError.status, "Unsupported");
  assert.match(browserError.message, /6-channel opus/);
});

test("int16 audio is scaled, floats are clipped, and the caller's samples are unchanged", async () => {
  const audio = { sampleRate: 48_000, channels: 1 };
  const writer = await VideoWriter.open(workspace.getPath("levels.mp4"), { ...SIZE, fps: 1, audio });
  await writer.write(frame);
  const outOfRange = new Float32Array(96_000).fill(3);
  for (const samples of [new Int16Array(9600).fill(16_384), new Float64Array(9600).fill(Number.NaN), outOfRange]) {
    await writer.writeAudio(samples);
  }
  await writer.close();
  const decodedAudio = workspace.decodeAudio("levels.mp4");
  const levels = [4800, 14_400, 24_000, 110_000].map((index) => decodedAudio[index]);
  // AAC is lossy, so the levels are rounded to a multiple of 0.5.
  assert.deepEqual(
    levels.map((level) => Math.round(2 * Math.abs(level)) / 2),
    [0.5, 0, 1, 1],
  );
  assert.equal(outOfRange[0], 3);
});

test("invalid frames and samples are rejected, and the writer remains usable", async (t) => {
  const target = `${createTempDirectory(t)}/-My Clip.WebM`;
  const writer = await VideoWriter.open(target, { ...SIZE, fps: 5, audio: { sampleRate: 8000, channels: 2 } });
  const invalidFrames = [
    Tensor.zeros([96, 64, 3], { dtype: "uint8" }),
    Tensor.zeros([64, 96, 3]),
    frame.slice(0),
    frame.data,
  ];
  for (const frames of invalidFrames) await assert.rejects(writer.write(frames), { status: "InvalidArgument" });
  for (const samples of [Tensor.zeros([8, 3]), new Float32Array(3), new Int32Array(2), [0, 0]]) {
    await assert.rejects(writer.writeAudio(samples), { status: "InvalidArgument" });
  }
  const [, , written] = await Promise.all([writer.write(frame), writer.write(frame), writer.close()]);
  assert.deepEqual([written.format, written.frames, written.audioCodec], ["webm", 2, undefined]);
  assert.equal((await loadVideo(target)).frames.length, 2);
  await assert.rejects(writer.write(frame), { status: "InvalidArgument", message: /closed/ });
});

test("invalid options are rejected before anything is written", async (t) => {
  const directory = createTempDirectory(t);
  const cases = [
    ["a.avi", {}, "Unsupported"],
    ["a.webm", { codec: "h264" }, "Unsupported"],
    ["a.webm", { audio: { sampleRate: 8000, channels: 1, codec: "aac" } }, "Unsupported"],
    ["a.mp4", { width: 97 }, "InvalidArgument"],
    ["a.mp4", { fps: 0 }, "InvalidArgument"],
    ["a.mp4", { height: undefined }, "InvalidArgument"],
    ["missing/a.mp4", {}, "NotFound"],
  ];
  for (const [name, options, status] of cases) {
    await assert.rejects(VideoWriter.open(`${directory}/${name}`, { ...SIZE, fps: 5, ...options }), { status });
  }
  assert.deepEqual(fs.readdirSync(directory), []);
});

test("a discarded clip leaves the existing file unchanged, and no temporary file", async (t) => {
  const directory = createTempDirectory(t);
  const { TMPDIR = "" } = process.env;
  process.env.TMPDIR = directory;
  t.after(() => Object.assign(process.env, { TMPDIR }));
  fs.writeFileSync(`${directory}/a.mp4`, "old");
  for (const termination of ["signal", "abort", "dispose", "empty"]) {
    const controller = new AbortController();
    const writer = await VideoWriter.open(`${directory}/a.mp4`, { ...SIZE, fps: 5, signal: controller.signal });
    if (termination !== "empty") await writer.write(frame);
    const closing = writer.close();
    if (termination === "signal") setImmediate(() => controller.abort(new RangeError("enough")));
    else writer[termination]?.();
    await assert.rejects(closing, termination === "signal" ? RangeError : { status: "InvalidArgument" });
    assert.deepEqual([fs.readdirSync(directory), fs.readFileSync(`${directory}/a.mp4`, "utf8")], [["a.mp4"], "old"]);
  }
});

test("an unclosed writer does not keep the process alive", (t) => {
  const directory = createTempDirectory(t);
  const script = `import { Tensor, VideoWriter } from "tensorspan/video";
    const writer = await VideoWriter.open(new WritableStream(), { width: 2, height: 2, fps: 1 });
    await writer.write(Tensor.zeros([2, 2, 3], { dtype: "uint8" }));`;
  const env = { ...process.env, TMPDIR: directory };
  execFileSync(process.execPath, ["--input-type=module", "-e", script], { env, timeout: 60_000 });
  assert.deepEqual(fs.readdirSync(directory), []);
});
