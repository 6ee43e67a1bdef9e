// A file with an inconsistent header or a corrupt region must decode with the right timeline, or be rejected.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadAudio, peekAudio } from "tensorspan/audio";
import { assertClose, concatBytes, loadSamples, readFixture } from "./support.mjs";

const CORRUPT = { code: "CorruptFile" };
/** The offsets of the `fmt ` fields from the start of the chunk's body. */
const FORMAT_OFFSETS = { nAvgBytesPerSec: 8, nBlockAlign: 12, wBitsPerSample: 14 };

/** Returns a copy of a WAV fixture in which the low 16 bits of `field` are `value`. */
function patchWav(name, field, value) {
  const file = Buffer.from(readFixture(name));
  file.writeUInt16LE(value, file.indexOf("fmt ") + 8 + FORMAT_OFFSETS[field]);
  return file;
}

const zeroRange = (file, start, end) => Buffer.from(file).fill(0, start, end);
const splice = (file, start, end, inserted = "") => concatBytes(file.subarray(0, start), inserted, file.subarray(end));

function findOffsets(file, signature) {
  const offsets = [];
  for (let offset = file.indexOf(signature); offset >= 0; offset = file.indexOf(signature, offset + 1)) {
    offsets.push(offset);
  }
  return offsets;
}

/** Returns the offsets of the frames of an MPEG-1 fixture. */
function findMp3Frames(file, sampleRate) {
  const KBPS = [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
  const offsets = [];
  for (let offset = file.indexOf(Buffer.from("fffb", "hex")); offset < file.length; ) {
    offsets.push(offset);
    offset += Math.floor((144_000 * KBPS[file[offset + 2] >> 4]) / sampleRate) + ((file[offset + 2] >> 1) & 1);
  }
  return offsets;
}

test("PCM with a wrong nBlockAlign or nAvgBytesPerSec decodes to the same samples", async () => {
  for (const name of ["pcm_u8.wav", "pcm_16.wav", "pcm_24.wav", "float.wav", "alaw.wav", "extensible.wav"]) {
    const expected = await loadSamples(readFixture(name));
    for (const blockAlign of [0, 1, 2, 3, 4, 6, 12, 16, 32, 48]) {
      assert.deepEqual(await loadSamples(patchWav(name, "nBlockAlign", blockAlign)), expected, `${name} ${blockAlign}`);
    }
    assert.deepEqual(await loadSamples(patchWav(name, "nAvgBytesPerSec", 7)), expected, name);
  }
});

test("a wBitsPerSample that is impossible for the encoding is ignored", async () => {
  for (const [name, bits] of [
    ["pcm_16.wav", 0],
    ["float.wav", 16],
    ["ulaw.wav", 16],
  ]) {
    assert.deepEqual(
      await loadSamples(patchWav(name, "wBitsPerSample", bits)),
      await loadSamples(readFixture(name)),
      name,
    );
  }
});

test("24-bit samples in 4-byte containers are decoded only if they are zero-padded", async () => {
  const packed = readFixture("pcm_24.wav");
  const padded = patchWav("pcm_32.wav", "wBitsPerSample", 24).fill(0, 44);
  for (let index = 0; index < 140; index++) packed.copy(padded, 45 + 4 * index, 44 + 3 * index, 47 + 3 * index);
  assert.deepEqual(await loadSamples(padded), await loadSamples(packed));
  await assert.rejects(loadAudio(patchWav("pcm_24.wav", "nBlockAlign", 8)), { ...CORRUPT, message: /nBlockAlign/ });
});

test("ADPCM with a wrong nBlockAlign is rejected", async () => {
  for (const blockAlign of [0, 128, 512]) {
    await assert.rejects(peekAudio(patchWav("ms_adpcm.wav", "nBlockAlign", blockAlign)), CORRUPT);
  }
});

test("an empty data chunk that another chunk follows has no frames", async () => {
  const file = concatBytes(readFixture("pcm_16.wav").subarray(0, 40), "\0\0\0\0LIST\x04\0\0\0INFO");
  file.writeUInt32LE(file.length - 8, 4);
  assert.equal((await loadSamples(file)).length, 0);
});

test("an MP3 that has lost frames is rejected, with or without a Xing header", async () => {
  for (const [name, sampleRate] of [
    ["no_xing.mp3", 32_000],
    ["gapless.mp3", 44_100],
  ]) {
    const file = readFixture(name);
    const frames = findMp3Frames(file, sampleRate);
    for (const index of [1, 2, 3, 4]) {
      const corruptFiles = [
        zeroRange(file, frames[index], frames[index] + 4),
        zeroRange(file, frames[index], frames[index + 1]),
        zeroRange(file, frames[index] - 30, frames[index + 1] + 30),
        splice(file, frames[index] - 30, frames[index] + 30),
      ];
      for (const corrupt of corruptFiles) await assert.rejects(loadAudio(corrupt), CORRUPT, `${name} frame ${index}`);
    }
  }
  const file = readFixture("no_xing.mp3");
  const frames = findMp3Frames(file, 32_000);
  await assert.rejects(peekAudio(zeroRange(file, frames[4], frames[5])), { message: new RegExp(`byte ${frames[4]}`) });
});

test("an MP3 with fewer frames than its Xing header declares decodes only if it ends with a whole frame", async () => {
  const file = readFixture("gapless.mp3");
  const end = findMp3Frames(file, 44_100)[5];
  const { samples, info } = await loadAudio(file);
  const expected = samples.data.subarray(0, (4 * 1152 - 1105) * info.channels);
  assert.deepEqual(await loadSamples(file.subarray(0, end)), expected);
  for (const input of [-1, 1, 3, 50].map((extra) => file.subarray(0, end + extra))) {
    await assert.rejects(loadAudio(input), { code: "TruncatedFile" });
  }
  await assert.rejects(loadAudio(zeroRange(file, end)), { code: "TruncatedFile" });
});

test("junk between MP3 frames is skipped if it cannot have replaced a frame", async () => {
  const id3v2Tag = "ID3\x03\0\0\0\0\0\x02\0\0";
  for (const [name, sampleRate, junk] of [
    ["gapless.mp3", 44_100, "junk".repeat(500)],
    ["no_xing.mp3", 32_000, "\0".repeat(100)],
    ["no_xing.mp3", 32_000, id3v2Tag],
    ["no_xing.mp3", 32_000, `TAG${"x".repeat(125)}`],
  ]) {
    const file = readFixture(name);
    const offset = findMp3Frames(file, sampleRate)[4];
    assert.deepEqual(await loadSamples(splice(file, offset, offset, junk)), await loadSamples(file), name);
  }
});

test("zeros that follow a tag between two MP3 frames are rejected, and are skipped after the last frame", async () => {
  const file = readFixture("no_xing.mp3");
  const frames = findMp3Frames(file, 32_000);
  for (const tag of ["ID3\x03\0\0\0\0\0\x02\0\0", `TAG${"x".repeat(125)}`]) {
    const junk = tag + "\0".repeat(16 << 10);
    await assert.rejects(loadAudio(splice(file, frames[3], frames[4], junk)), CORRUPT);
    assert.deepEqual(await loadSamples(concatBytes(file, junk)), await loadSamples(file));
  }
});

test("corruption inside one MP3 frame does not shift later samples", async () => {
  const file = readFixture("no_xing.mp3");
  const frames = findMp3Frames(file, 32_000);
  const expected = await loadSamples(file);
  const actual = await loadSamples(Buffer.from(file).fill(0xee, frames[2] + 4, frames[3]));
  assert.equal(actual.length, expected.length);
  assertClose(actual.subarray(-2304), expected.subarray(-2304), 1e-6, "last frame");
});

test("a FLAC of unknown length that has lost a frame is rejected", async () => {
  const file = zeroRange(readFixture("mono_16k.flac"), 22, 26);
  const firstFrame = file.indexOf(Buffer.from("fff8", "hex"), 42);
  const start = findOffsets(file, file.subarray(firstFrame, firstFrame + 4))[1];
  const end = file.lastIndexOf(Buffer.from("fff8", "hex"));
  const corruptFiles = [
    zeroRange(file, start, end),
    splice(file, start, end),
    splice(file, start, end, "\0".repeat(1e5)),
  ];
  for (const corrupt of corruptFiles) {
    for (const read of [loadAudio, peekAudio]) await assert.rejects(read(corrupt), CORRUPT);
  }
});

test("limits.samples stops the decoding of an oversized Vorbis page, but not of an ordinary one", async () => {
  const options = { channels: 1, sampleRate: 1000, limits: { samples: 1000 } };
  await assert.rejects(loadAudio(readFixture("oversized-page.ogg"), options), { code: "LimitExceeded" });
  assert.equal((await loadSamples(readFixture("paged.ogg"), options)).length, Math.ceil((12345 * 1000) / 22050));
});

test("an Ogg chain that has lost a page is rejected", async () => {
  const first = readFixture("stereo.ogg");
  const file = concatBytes(first, readFixture("paged.ogg"));
  const pages = findOffsets(file, "OggS").filter((offset) => offset >= first.length);
  for (const index of [0, 3]) {
    await assert.rejects(loadAudio(zeroRange(file, pages[index], pages[index + 1])), CORRUPT);
    await assert.rejects(loadAudio(splice(file, pages[index], pages[index + 1])), CORRUPT);
  }
  assert.deepEqual(await loadSamples(concatBytes(first, "\0".repeat(500))), await loadSamples(first));
});
