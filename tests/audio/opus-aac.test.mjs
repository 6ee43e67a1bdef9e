import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { test } from "node:test";
import { loadAudio, memoryStats, peekAudio } from "tensorspan/audio";
import { withPage } from "../support/browser.mjs";
import { allowTypedError, generateMutations } from "../support/corruption.mjs";
import { startFaultyServer } from "../support/faulty-server.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import { assertClose, concatBytes, loadSamples, readFixture, subsample } from "./support.mjs";

const references = JSON.parse(readFixture("opus-aac.json"));
const getFrameCount = (name) => references.find(({ file }) => file === name).info.frames;
const runFfmpeg = (...args) => execFileSync("ffmpeg", ["-v", "error", "-y", ...args]);

/** Returns a copy of a fixture in which the first occurrence of `text` is replaced. */
function replaceText(name, text, replacement) {
  const bytes = Buffer.from(readFixture(name));
  bytes.write(replacement, bytes.indexOf(text, 0, "latin1"), "latin1");
  return bytes;
}

async function assertRejected(source, expectedError, label) {
  for (const read of [loadAudio, peekAudio]) await assert.rejects(read(source), expectedError, label);
}

test("every container and codec decodes to ffmpeg's length and samples", async () => {
  for (const { file, info, sampled } of references) {
    assert.deepEqual(await peekAudio(readFixture(file)), info, file);
    assertClose(subsample(await loadSamples(readFixture(file)), sampled.length), sampled, 1e-4, file);
    const { length } = await loadSamples(readFixture(file), { sampleRate: 16_000, channels: 1 });
    assert.equal(length, Math.ceil((info.frames * 16_000) / info.sampleRate), file);
  }
});

test("the edit list of a fragmented file discards the encoder delay", async (t) => {
  const output = `${createTempDirectory(t)}/fragmented.mp4`;
  const input = new URL("fixtures/aac.m4a", import.meta.url).pathname;
  runFfmpeg("-i", input, "-c", "copy", "-movflags", "empty_moov+delay_moov", "-frag_duration", "100000", output);
  assert.deepEqual(await loadSamples(output), await loadSamples(input));
});

test("chained Ogg streams and concatenated ADTS files decode to both clips", async () => {
  const [first, second] = ["hybrid.opus", "celt.opus"].map(readFixture);
  const expected = Float32Array.from([...(await loadSamples(first)), ...(await loadSamples(second))]);
  assert.deepEqual(await loadSamples(concatBytes(first, second)), expected);
  const adts = readFixture("adts.aac");
  const { length } = await loadSamples(concatBytes(adts, adts, "TAG", Buffer.alloc(125)), { channels: 1 });
  assert.equal(length, 2 * getFrameCount("adts.aac"));
});

test("a file that lacks data is rejected", async () => {
  for (const { file } of references) {
    const bytes = readFixture(file);
    // A live WebM may end between blocks, so it is cut inside the last one.
    const fractions = file === "recorder.webm" ? [0.02, 0.995] : [0.02, 0.41, 0.62, 0.83];
    for (const fraction of fractions) {
      const input = bytes.subarray(0, Math.floor(bytes.length * fraction));
      await assertRejected(input, { status: "InvalidArgument" }, `${file} at ${input.length}`);
    }
  }
  const ogg = readFixture("silk.opus");
  const lastPage = ogg.lastIndexOf("OggS");
  const withoutPage = concatBytes(ogg.subarray(0, ogg.lastIndexOf("OggS", lastPage - 1)), ogg.subarray(lastPage));
  await assertRejected(withoutPage, { code: "CorruptFile" });
});

test("a recording that ends between two blocks, pages or fragments decodes up to there", async () => {
  for (const [file, end] of [
    ["silk.opus", readFixture("silk.opus").lastIndexOf("OggS")],
    ["opus-fragmented.mp4", readFixture("opus-fragmented.mp4").lastIndexOf("moof") - 4],
    ["recorder.webm", readFixture("recorder.webm").lastIndexOf(Buffer.from("1f43b675", "hex"))],
  ]) {
    const samples = await loadSamples(readFixture(file).subarray(0, end));
    const complete = await loadSamples(readFixture(file));
    assert.ok(samples.length > 0 && samples.length < complete.length, file);
    assert.deepEqual(samples, complete.subarray(0, samples.length), file);
  }
});

test("another codec, a change of format and a missing audio track are reported", async () => {
  for (const [input, code, message] of [
    [replaceText("aac.m4a", "mp4a", "alac"), "UnsupportedCodec", /alac/],
    [replaceText("aac.m4a", "mp4a", "enca"), "Unsupported", /encrypted/],
    [replaceText("aac.mka", "A_AAC", "A_AC3"), "UnsupportedCodec", /A_AC3/],
    [replaceText("aac-video.mov", "soun", "text"), "WrongFormat", /no audio track/],
    [concatBytes(readFixture("silk.opus"), readFixture("celt.opus")), "Unsupported", /changes from 1 channels/],
    [concatBytes(readFixture("celt.opus"), readFixture("stereo.ogg")), "Unsupported", /expected Opus/],
    [concatBytes(readFixture("recorder.webm"), readFixture("recorder.webm")), "Unsupported", /second Matroska/],
  ]) {
    await assertRejected(input, { code, message });
  }
  await assert.rejects(loadAudio(readFixture("celt.opus"), { limits: { samples: 5000 } }), /limits.samples/);
});

test("a corrupt file is rejected or decoded at the peeked length, without leaking memory", async () => {
  const decodeMutations = async () => {
    for (const { file } of references) {
      for (const bytes of generateMutations(readFixture(file), Number(process.env.MUTATION_COUNT ?? 20))) {
        const info = await allowTypedError(peekAudio(bytes), file);
        const clip = await allowTypedError(loadAudio(bytes), file);
        if (clip) assert.deepEqual(clip.info, info, file);
      }
    }
    return memoryStats().wasmBytes;
  };
  // The first pass fills the codecs' tables and a bounded cache of strings.
  assert.equal(await decodeMutations(), await decodeMutations());
});

test("the soundtrack of a large video is streamed, and a peek at an MP4 reads only its index", async (t) => {
  const directory = createTempDirectory(t);
  const audio = ["-f", "lavfi", "-i", "sine=r=8000:d=4"];
  // 25 MB of uncompressed frames.
  const video = ["-f", "lavfi", "-i", "color=s=640x480:r=10:d=4", "-c:v", "rawvideo", "-pix_fmt", "uyvy422"];
  const variants = { "plain.mov": [], "fragmented.mov": ["-movflags", "empty_moov", "-frag_duration", "500000"] };
  for (const [name, options] of Object.entries({ ...variants, "video.mkv": [] })) {
    const [withVideo, withoutVideo] = [`${directory}/${name}`, `${directory}/audio-${name}`];
    runFfmpeg(...audio, ...video, ...options, "-c:a", "aac", withVideo);
    runFfmpeg(...audio, ...options, "-c:a", "aac", withoutVideo);
    const server = await startFaultyServer({ "/video": fs.readFileSync(withVideo) });
    t.after(server.close);
    if (name === "plain.mov") {
      await peekAudio(`${server.url}/video`);
      assert.ok(server.requests.reduce((sum, { sent }) => sum + sent, 0) < 1 << 20);
    }
    const expected = await loadSamples(withoutVideo);
    const baselineBytes = memoryStats().wasmBytes;
    let peakBytes = 0;
    const onProgress = () => {
      peakBytes = Math.max(peakBytes, memoryStats().wasmBytes - baselineBytes);
    };
    assert.deepEqual(await loadSamples(`${server.url}/video`, { onProgress }), expected, name);
    assert.ok(peakBytes < 6 << 20, `${name}: ${peakBytes} bytes`);
  }
});

test("a browser fetches the opus-aac module only for a file that needs it", async () => {
  await withPage({}, async (page) => {
    const urls = [];
    page.on("request", (request) => urls.push(request.url()));
    const countFrames = (file) =>
      page.evaluate(async (url) => {
        const { loadAudio } = await import("tensorspan/audio");
        return (await loadAudio(url)).info.frames;
      }, `/tests/audio/fixtures/${file}`);
    const isModuleFetched = () => urls.some((url) => url.endsWith("opus-aac.wasm"));
    await countFrames("stereo.ogg");
    assert.equal(isModuleFetched(), false);
    assert.equal(await countFrames("recorder.webm"), getFrameCount("recorder.webm"));
    assert.equal(isModuleFetched(), true);
  });
});
