import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { test } from "node:test";
import { encodeAudio, loadAudio, memoryStats, peekAudio } from "tensorspan/audio";
import { allowTypedError, generateMutations } from "../support/corruption.mjs";
import { startFaultyServer } from "../support/faulty-server.mjs";
import { createRandomBytes, createTempDirectory } from "../support/scratch.mjs";
import { assertClose, concatBytes, expected, loadSamples, readFixture, subsample } from "./support.mjs";

test("every format decodes to libsndfile's samples", async () => {
  for (const { file, info, sampled: expectedValues } of expected.decode) {
    assert.deepEqual(await peekAudio(readFixture(file)), info, file);
    assertClose(
      subsample(await loadSamples(readFixture(file)), expectedValues.length),
      expectedValues,
      /mp3|ogg/.test(file) ? 1e-5 : 1e-7,
      file,
    );
  }
});

test("loading and peeking at another sample rate report ceil(frames * toRate / fromRate) frames", async () => {
  for (const { file, info } of expected.decode) {
    for (const sampleRate of [16_000, 44_101]) {
      const { length } = await loadSamples(readFixture(file), { sampleRate, channels: 1 });
      assert.equal(length, Math.ceil((info.frames * sampleRate) / info.sampleRate), file);
    }
  }
});

test("channels are mixed by unweighted means", async () => {
  const surround = await loadSamples(readFixture("extensible.wav"));
  const computeMeans = (groups) =>
    Array.from({ length: 70 }, (_, frame) =>
      groups.map(
        (group) => group.reduce((sum, channel) => sum + surround[6 * frame + channel], 0) / (group.length || 1),
      ),
    ).flat();
  const mixes = [
    [[0, 1, 2, 3, 4, 5]],
    [
      [0, 2, 3, 4],
      [1, 2, 3, 5],
    ],
    [[0], [1], [2], [3], [4], [5], []],
  ];
  for (const groups of mixes) {
    assertClose(
      await loadSamples(readFixture("extensible.wav"), { channels: groups.length }),
      computeMeans(groups),
      1e-7,
      `${groups}`,
    );
  }
  const mono = Array.from(await loadSamples(readFixture("rf64.wav")));
  assertClose(
    await loadSamples(readFixture("rf64.wav"), { channels: 2 }),
    mono.flatMap((sample) => [sample, sample]),
    0,
    "stereo",
  );
  await assert.rejects(loadAudio(readFixture("extensible.wav"), { channels: 3 }), { status: "InvalidArgument" });
});

test("tags and junk before and after the audio do not change the samples", async () => {
  // 300 kB of cover art, which contains valid MP3 frames.
  const cover = concatBytes("ID3\x03\0\0\0\x12\x27\x60", Buffer.alloc(300_000, readFixture("mpeg2.mp3").subarray(200)));
  const id3v1Tag = concatBytes("TAG", Buffer.alloc(125));
  for (const name of ["gapless.mp3", "no_xing.mp3", "mono_16k.flac"]) {
    const clean = await loadSamples(readFixture(name));
    assert.deepEqual(await loadSamples(concatBytes(cover, readFixture(name), id3v1Tag)), clean, name);
    assert.deepEqual(
      await loadSamples(concatBytes(readFixture(name), "APETAGEX", createRandomBytes(5000))),
      clean,
      name,
    );
    assert.deepEqual(await loadSamples(concatBytes(readFixture(name), "\r\n--boundary--")), clean, name);
    if (name.endsWith("mp3"))
      assert.deepEqual(await loadSamples(concatBytes(Buffer.alloc(700), readFixture(name))), clean, name);
  }
});

test("concatenated files decode to both clips", async () => {
  for (const names of [
    ["gapless.mp3", "gapless.mp3"],
    ["stereo.ogg", "paged.ogg"],
  ]) {
    const first = await loadSamples(readFixture(names[0]));
    const second = await loadSamples(readFixture(names[1]));
    assertClose(await loadSamples(concatBytes(...names.map(readFixture))), [...first, ...second], 1e-4, `${names}`);
  }
  await assert.rejects(loadAudio(concatBytes(readFixture("gapless.mp3"), readFixture("mpeg2.mp3"))), {
    status: "Unsupported",
  });
});

test("a free-format MP3 decodes like the same frames with a bit rate index", async () => {
  const original = readFixture("gapless.mp3");
  const frames = original.subarray(original.indexOf(Buffer.from("fffb5", "hex"), original.indexOf("Info")));
  const freeFormat = Buffer.from(frames);
  for (let offset = 0; offset < freeFormat.length; offset += 208 + ((freeFormat[offset + 2] >> 1) & 1))
    freeFormat[offset + 2] &= 0x0f;
  assert.deepEqual(await loadSamples(freeFormat), await loadSamples(frames));
});

test("a file with a placeholder length decodes completely", async () => {
  const fileSize = readFixture("pcm_16.wav").length;
  for (const placeholder of [0xffffffff, 0x7ffff000, 0, 2e9, 1e9 - 1, 2 ** 30 - 36, fileSize, fileSize - 8]) {
    const wav = Buffer.from(readFixture("pcm_16.wav"));
    wav.writeUInt32LE(placeholder, 40);
    assert.deepEqual(await loadSamples(wav), await loadSamples(readFixture("pcm_16.wav")));
  }
  assert.deepEqual(
    await loadSamples(Buffer.from(readFixture("mono_16k.flac")).fill(0, 22, 26)),
    await loadSamples(readFixture("mono_16k.flac")),
  );
});

test("a file that is shorter than it declares is rejected", async () => {
  for (const { file } of expected.decode.filter(({ file }) => file !== "no_xing.mp3")) {
    const bytes = readFixture(file);
    for (const length of [3, 30, bytes.length >> 1, Math.floor(bytes.length * 0.7)]) {
      for (const read of [loadAudio, peekAudio]) {
        await assert.rejects(read(bytes.subarray(0, length)), { status: "InvalidArgument" }, `${file} at ${length}`);
      }
    }
  }
});

test("a peek at a long FLAC reads its two ends, and detects a truncated last frame", async (t) => {
  // 150 frames, so that the last frame numbers take two bytes.
  const source = "anoisesrc=r=8000:seed=1,atrim=end_sample=614000";
  const path = `${createTempDirectory(t)}/long.flac`;
  execFileSync("ffmpeg", ["-v", "error", "-f", "lavfi", "-i", source, "-frame_size", "4096", path]);
  const file = fs.readFileSync(path);
  let bytesRead = 0;
  const onProgress = ({ loaded }) => {
    bytesRead = loaded;
  };
  for (const completeFile of [file, concatBytes(file, "TAG", Buffer.alloc(125))]) {
    assert.equal((await peekAudio(completeFile, { onProgress })).frames, 614_000);
    assert.ok(bytesRead < 64 << 10, `${bytesRead} of ${file.length} bytes`);
  }
  await assert.rejects(peekAudio(file.subarray(0, -100)), { status: "InvalidArgument", message: /truncated/ });
});

test("a corrupt file is rejected or decoded at the peeked length, without leaking memory", async () => {
  const decodeMutations = async (count) => {
    for (const { file } of expected.decode) {
      for (const bytes of [readFixture(file), ...generateMutations(readFixture(file), count)]) {
        const info = await allowTypedError(peekAudio(bytes), file);
        const clip = await allowTypedError(loadAudio(bytes), file);
        if (clip) assert.deepEqual(clip.info, info, file);
      }
    }
    return memoryStats().wasmBytes;
  };
  // The first pass fills a bounded cache of the strings that cross to JavaScript.
  assert.equal(await decodeMutations(40), await decodeMutations(40));
});

test("the error for an unsupported or non-audio file names its format", async () => {
  const cases = [
    [`OggS${"\0".repeat(24)}Speex   `, "Unsupported", /clip.mp3: .*Speex/],
    ["FORM\0\0\0\0AIFF", "Unsupported", /AIFF/],
    ["\x89PNG\r\n\x1a\n", "InvalidArgument", /PNG image/],
    ["<html>", "InvalidArgument", /HTML/],
    ["", "InvalidArgument", /empty/],
  ];
  for (const [content, status, message] of cases) {
    const file = new File([concatBytes(content)], "clip.mp3");
    await assert.rejects(peekAudio(file), { status, message });
    await assert.rejects(loadAudio(file), { status, message });
  }
});

test("a long file is streamed, a peek reads only its header, and loading can be aborted", async (t) => {
  const frames = 12_000_000;
  const header = Buffer.from(await encodeAudio(new Int16Array(1), 48_000)).subarray(0, 44);
  header.writeUInt32LE(2 * frames, 40);
  const file = concatBytes(header, Buffer.alloc(2 * frames, "\0\x20"));
  const server = await startFaultyServer({ "/long.wav": file });
  t.after(server.close);
  assert.equal((await peekAudio(`${server.url}/long.wav`)).frames, frames);
  assert.ok(server.requests.length === 1 && server.requests[0].sent <= 16 << 10);

  let peakBytes = 0;
  const onProgress = () => {
    peakBytes = Math.max(peakBytes, memoryStats().wasmBytes);
  };
  const { samples } = await loadAudio(`${server.url}/long.wav`, { sampleRate: 16_000, onProgress });
  assert.equal(samples.numel, frames / 3);
  assert.ok(samples.data.subarray(20, -20).every((sample) => Math.abs(sample - 0.25) < 1e-3));
  assert.ok(peakBytes > 0 && peakBytes < 4 << 20, `${peakBytes} bytes`);

  const controller = new AbortController();
  const aborted = loadAudio(file, {
    signal: controller.signal,
    onProgress: () => controller.abort("aborted by the test"),
  });
  await assert.rejects(aborted, (reason) => reason === "aborted by the test");
  for (const source of [file, readFixture("no_xing.mp3")]) {
    await assert.rejects(loadAudio(source, { limits: { samples: 5000 } }), { status: "ResourceExhausted" });
  }
});
