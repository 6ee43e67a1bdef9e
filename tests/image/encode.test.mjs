import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import zlib from "node:zlib";
import { deflateSize, encodeImage, loadImage, peekImage, saveImage, Tensor } from "tensorspan/image";
import { createRandomBytes, createTempDirectory } from "../support/scratch.mjs";
import { parsePngChunks, readFixture } from "./support.mjs";

/** Returns the raw pixels that ffmpeg decodes from `file`. */
const decodeWithFfmpeg = (file, pixelFormat) =>
  new Uint8Array(execFileSync("ffmpeg", ["-v", "error", "-i", file, "-f", "rawvideo", "-pix_fmt", pixelFormat, "-"]));

test("ffmpeg decodes the lossless formats to the input pixels, and PNG has only three chunks", async (t) => {
  const directory = createTempDirectory(t);
  const cases = [
    ...["gray", "ya8", "rgb24", "rgba"].map((format, index) => ["png", "uint8", index + 1, format]),
    ...["gray16le", "ya16le", "rgb48le", "rgba64le"].map((format, index) => ["png", "uint16", index + 1, format]),
    ["BMP", "uint8", 3, "rgb24"],
    ["tga", "uint8", 4, "rgba"],
  ];
  for (const [extension, dtype, channels, pixelFormat] of cases) {
    const pixels = createRandomBytes(9 * 7 * channels * (dtype === "uint8" ? 1 : 2));
    const file = path.join(directory, `a b.${extension}`);
    await saveImage(Tensor.from(pixels, [9, 7, channels], { dtype }), file);
    assert.deepEqual(decodeWithFfmpeg(file, pixelFormat), pixels, `${extension} ${pixelFormat}`);
    if (extension !== "png") continue;
    assert.deepEqual(
      parsePngChunks(fs.readFileSync(file)).map(({ type }) => type),
      ["IHDR", "IDAT", "IEND"],
    );
  }
});

test("JPEG discards alpha, and its size depends on quality", async () => {
  const image = await loadImage(readFixture("rgba.png"));
  for (const [channels, outputChannels] of [
    [4, 3],
    [2, 1],
  ]) {
    const expected = (await loadImage(readFixture("rgba.png"), { channels: outputChannels })).data;
    const file = await encodeImage(await loadImage(readFixture("rgba.png"), { channels }), {
      format: "jpeg",
      quality: 100,
    });
    const actual = (await loadImage(file)).data;
    assert.equal(actual.length, expected.length);
    assert.ok(expected.every((value, index) => Math.abs(actual[index] - value) <= 4));
  }
  const measureSize = async (quality) => (await encodeImage(image, { format: "jpg", quality })).length;
  assert.ok((await measureSize(20)) < (await measureSize(90)) / 1.5);
});

test("a strided view and a single plane survive a round trip", async () => {
  const image = await loadImage(readFixture("rgba.png"));
  for (const view of [image.slice([null, null, -2], [3, 40, 3]), image.slice(null, null, 1)]) {
    assert.deepEqual(await (await loadImage(await encodeImage(view))).bytes(), await view.bytes());
  }
});

test("a stream target uses the format option, and a path without an extension is PNG", async (t) => {
  const image = Tensor.zeros([2, 3, 3], { dtype: "uint8" });
  const chunks = [];
  await saveImage(image, new WritableStream({ write: (chunk) => void chunks.push(chunk) }), { format: "bmp" });
  assert.equal((await peekImage(new Blob(chunks))).format, "bmp");
  const file = path.join(createTempDirectory(t), "mask");
  await saveImage(image, file);
  assert.equal((await peekImage(file)).format, "png");
});

test("a rejected image writes no file", async (t) => {
  const directory = createTempDirectory(t);
  const zeros = (shape, dtype = "uint8", options = {}) => Tensor.zeros(shape, { dtype, ...options });
  const cases = [
    [zeros([2, 2, 3]), "a.webp", "Unsupported", /a.webp: .*webp/],
    [zeros([2, 2], "uint16"), "a.jpg", "InvalidArgument", /PNG only/],
    [zeros([2, 2, 3], "float32"), "a.png", "InvalidArgument", /float32/],
    [zeros([2, 2, 5]), "a.png", "InvalidArgument", /channels/],
    [zeros([0, 2, 3]), "a.png", "InvalidArgument", /\[0, 2, 3]/],
    [zeros([4]), "a.png", "InvalidArgument", /\[4]/],
    [zeros([2, 2, 2, 3]), "a.png", "InvalidArgument", /batch/],
    [zeros([2, 2], "uint8", { semantic: { kind: "quantized", scale: 2 } }), "a.png", "InvalidArgument", /dequantize/],
    [zeros([1, 70_000]), "a.tga", "InvalidArgument", /a.tga/],
  ];
  for (const [image, name, status, message] of cases) {
    await assert.rejects(saveImage(image, path.join(directory, name)), { status, message });
  }
  assert.deepEqual(fs.readdirSync(directory), []);
});

test("deflateSize is close to zlib, and detects the same transcripts as repetitive", async () => {
  const sentence = "The ferry left at dawn, and by noon we could see the lighthouse beyond the second headland. ";
  const speech = `${sentence}Nobody spoke much. Later the cook brought up some soup, which we drank from tin mugs in the rain.`;
  const japanese = "今日は天気が良いので、川沿いを散歩してから図書館に寄りました。";
  const transcripts = [
    ...["Yes.", sentence, speech, japanese, `${speech} Thank you. Thank you.`, sentence.repeat(2)],
    ...["Thank you. ".repeat(12), sentence.repeat(5), speech + "and so on ".repeat(60), japanese.repeat(6)],
  ];
  const isRepetitive = [];
  for (const text of transcripts) {
    const bytes = Buffer.from(text);
    const size = await deflateSize(text);
    const zlibSize = zlib.deflateSync(bytes, { strategy: zlib.constants.Z_FIXED }).length;
    assert.ok(Math.abs(size - zlibSize) <= 2 + zlibSize / 20, `expected about ${zlibSize} bytes, got ${size}`);
    isRepetitive.push(bytes.length / size > 2.4);
    assert.equal(isRepetitive.at(-1), bytes.length / zlib.deflateSync(bytes).length > 2.4, text);
  }
  assert.equal(isRepetitive.filter(Boolean).length, 4);
  assert.equal(await deflateSize(new Uint8Array()), 8);
});
