// Compares the WebP decoder with libwebp, which wasm-vips contains, on files from two encoders and on assembled ones.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { loadImage, peekImage } from "tensorspan/image";
import Vips from "wasm-vips";
import { createRandomBytes } from "../support/scratch.mjs";
import { FfmpegWorkspace, getPatternInput } from "../video/ffmpeg.mjs";
import { readFixture } from "./support.mjs";

const vips = await Vips({ dynamicLibraries: [] });
after(() => vips.shutdown());

async function assertMatchesLibwebp(file, label) {
  const expected = vips.Image.newFromBuffer(file);
  const actual = await loadImage(file);
  assert.deepEqual(actual.shape, [expected.height, expected.width, expected.bands], label);
  assert.equal(Buffer.compare(actual.data, expected.writeToMemory()), 0, label);
}

/** Returns pixels with smooth, noisy and repeating regions, each of whose samples has one of `levelCount` values. */
function generatePixels(width, height, channels, levelCount = 256) {
  const noise = createRandomBytes(width * height * channels, width);
  const samples = noise.map((random, index) => {
    const x = Math.floor(index / channels) % width;
    const y = Math.floor(index / channels / width);
    const wave = 120 + 110 * Math.sin(x / 9 + (index % channels)) * Math.cos(y / 7);
    const value = [wave, wave + random / 16, random, ((x + 2 * y) % 3) * 100][((x >> 4) + (y >> 5)) % 4];
    return Math.floor((value * levelCount) / 256) * Math.floor(255 / (levelCount - 1));
  });
  return vips.Image.newFromMemory(samples, width, height, channels, "uchar").copy({
    interpretation: channels < 3 ? "b-w" : "srgb",
  });
}

function buildChunk(fourcc, ...parts) {
  const payload = Buffer.concat(parts);
  const header = Buffer.from(fourcc.padEnd(8), "latin1");
  header.writeUInt32LE(payload.length, 4);
  return Buffer.concat([header, payload, Buffer.alloc(payload.length % 2)]);
}

const buildWebp = (...chunks) => buildChunk("RIFF", Buffer.from("WEBP"), ...chunks);

function buildExtendedHeader(flags, width, height) {
  const fields = Buffer.alloc(10);
  fields[0] = flags;
  fields.writeUIntLE(width - 1, 4, 3);
  fields.writeUIntLE(height - 1, 7, 3);
  return buildChunk("VP8X", fields);
}

const ALPHA_FLAG = 0x10;
/** The `VP8 ` chunk of an image of 61×47 pixels. */
const LOSSY_CHUNK = readFixture("lossy.webp").subarray(12);

test("lossy files of every size parity and quality match libwebp", async () => {
  const sizes = ["1x1", "2x35", "15x16", "16x17", "33x2", "48x32", "131x90"];
  for (const [index, size] of sizes.entries()) {
    const pixels = generatePixels(...size.split("x").map(Number), 3 + (index % 2));
    for (const Q of [1, 40, 80, 100]) await assertMatchesLibwebp(pixels.webpsaveBuffer({ Q }), `${size}, Q ${Q}`);
  }
});

test("libvpx key frames with the simple filter, sharpness and token partitions match libwebp", async (t) => {
  const workspace = new FfmpegWorkspace();
  t.after(() => workspace.remove());
  const IVF_HEADER_BYTES = 44;
  const input = getPatternInput({ size: "150x146", frames: 1 });
  for (const options of ["-profile:v 1", "-profile:v 3 -slices 2", "-sharpness 6 -slices 8 -error-resilient 1"]) {
    const stream = workspace.runFfmpeg(`${input} -c:v libvpx -qmin 30 -qmax 50 ${options} -f ivf -`);
    await assertMatchesLibwebp(buildWebp(buildChunk("VP8 ", stream.subarray(IVF_HEADER_BYTES))), options);
  }
});

test("lossless files with every transform and palette packing match libwebp", async () => {
  for (const [channels, levelCount] of ["1x2", "1x4", "1x13", "3x5", "3x256", "4x256"].map((text) => text.split("x"))) {
    for (const [width, height, effort] of [
      [1, 70, 4],
      [67, 1, 4],
      [101, 75, 0],
      [101, 75, 5],
    ]) {
      const file = generatePixels(width, height, +channels, +levelCount).webpsaveBuffer({ lossless: true, effort });
      await assertMatchesLibwebp(file, `${width}×${height}×${channels}, ${levelCount} levels, effort ${effort}`);
    }
  }
});

test("a lossless file that is larger than the reference window matches libwebp", async () => {
  const pixels = generatePixels(1001, 40, 3, 5).replicate(1, 90);
  await assertMatchesLibwebp(pixels.webpsaveBuffer({ lossless: true, effort: 0, Q: 30 }));
});

test("uncompressed alpha with each filter matches libwebp", async () => {
  for (const filter of [0, 1, 2, 3]) {
    const alpha = buildChunk("ALPH", Buffer.of(filter << 2), createRandomBytes(61 * 47, filter));
    await assertMatchesLibwebp(buildWebp(buildExtendedHeader(ALPHA_FLAG, 61, 47), alpha, LOSSY_CHUNK), `${filter}`);
  }
});

test("unknown chunks are skipped, and chunks that the flags declare may be absent", async () => {
  const ALL_STILL_FLAGS = 0x3c;
  const file = buildWebp(buildExtendedHeader(ALL_STILL_FLAGS, 61, 47), buildChunk("JUNK", Buffer.of(1)), LOSSY_CHUNK);
  const expected = await loadImage(readFixture("lossy.webp"), { channels: 4 });
  assert.deepEqual((await loadImage(file)).data, expected.data);
  assert.equal((await peekImage(file)).channels, 4);
});

test("the error for an inconsistent file names the cause", async () => {
  const shortenBitstream = (name, fourcc) => buildWebp(buildChunk(fourcc, readFixture(name).subarray(20, -40)));
  const shortAlpha = buildChunk("ALPH", Buffer.alloc(100));
  for (const [file, message] of [
    [shortenBitstream("lossy.webp", "VP8 "), /cannot decode row 32 of 47/],
    [shortenBitstream("lossless.webp", "VP8L"), /ends before the last pixel/],
    [buildWebp(buildExtendedHeader(0, 62, 47), LOSSY_CHUNK), /61×47 .* canvas of 62×47/],
    [buildWebp(buildExtendedHeader(ALPHA_FLAG, 61, 47), shortAlpha, LOSSY_CHUNK), /"ALPH" chunk ends/],
    [buildWebp(buildChunk("VP8L", Buffer.of(0x2f))), /at least 5 bytes in the "VP8L" chunk, got 1/],
  ]) {
    await assert.rejects(loadImage(file), { code: "CorruptFile", message });
  }
});
