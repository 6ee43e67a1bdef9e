import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeImage, loadImage, memoryStats, peekImage, Tensor } from "tensorspan/image";
import { allowTypedError, generateMutations } from "../support/corruption.mjs";
import { startFaultyServer } from "../support/faulty-server.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import { buildPng, expected, parsePngChunks, readFixture, summarizeImage } from "./support.mjs";

const getExpectedSummary = (name) => {
  const { file: _, ...expectedSummary } = expected.decode.find(({ file }) => file === name);
  return expectedSummary;
};

test("every format decodes to Pillow's pixels, and a peek agrees", async () => {
  for (const { file, ...expectedSummary } of expected.decode) {
    assert.deepEqual(await summarizeImage(await loadImage(readFixture(file))), expectedSummary, file);
    const [height, width, channels] = expectedSummary.shape;
    const extension = file.split(".")[1];
    const format = { jpg: "jpeg", ppm: "pnm" }[extension] ?? extension;
    assert.deepEqual(
      await peekImage(readFixture(file)),
      { height, width, channels, dtype: expectedSummary.dtype, format },
      file,
    );
  }
});

test("channels, resizing, cropping, orientation and draft match Pillow's pixels", async () => {
  for (const { file, options, ...expectedSummary } of expected.load) {
    assert.deepEqual(
      await summarizeImage(await loadImage(readFixture(file), options)),
      expectedSummary,
      `${file} ${JSON.stringify(options)}`,
    );
  }
});

test("dtype conversion preserves the white level", async () => {
  const loadValues = async (name, dtype) => Array.from((await loadImage(readFixture(name), { dtype })).data);
  const uint16Values = await loadValues("gray16.png");
  const uint8Values = await loadValues("rgb.bmp");
  const hdrValues = await loadValues("flat.hdr");
  assert.deepEqual(
    await loadValues("gray16.png", "uint8"),
    uint16Values.map((value) => Math.round(value / 257)),
  );
  assert.deepEqual(
    await loadValues("rgb.bmp", "uint16"),
    uint8Values.map((value) => value * 257),
  );
  assert.deepEqual(
    await loadValues("rgb.bmp", "float32"),
    uint8Values.map((value) => Math.fround(value / 255)),
  );
  assert.deepEqual(
    await loadValues("flat.hdr", "uint8"),
    hdrValues.map((value) => Math.min(255, Math.round(value * 255))),
  );
});

test("an eXIf chunk after the pixels is applied, unless orientation is false", async () => {
  const chunks = parsePngChunks(readFixture("exif-6.png"));
  const exifAfterPixels = buildPng(
    ["IHDR", "IDAT", "eXIf", "IEND"].flatMap((type) => chunks.filter((chunk) => chunk.type === type)),
  );
  assert.deepEqual(await summarizeImage(await loadImage(exifAfterPixels)), getExpectedSummary("exif-6.png"));
  assert.equal((await peekImage(exifAfterPixels)).width, 13);
  assert.equal((await peekImage(exifAfterPixels, { orientation: false })).width, 19);
});

test("a JPEG may have stray bytes between segments, and data after its end", async () => {
  const file = readFixture("420.jpg");
  const withStrayBytes = Buffer.concat([
    file.subarray(0, 20),
    Buffer.from("stray bytes"),
    file.subarray(20),
    createRandomBytes(99),
  ]);
  assert.deepEqual(await summarizeImage(await loadImage(withStrayBytes)), getExpectedSummary("420.jpg"));
});

test("a peek by URL reads the header and skips what it does not need", async (t) => {
  const pixels = Tensor.from(createRandomBytes(700 * 600 * 3), [700, 600, 3]);
  const files = {};
  for (const format of ["png", "jpeg", "bmp", "tga"]) files[`/${format}`] = await encodeImage(pixels, { format });
  const comment = Buffer.concat([Buffer.from("fffeffff", "hex"), Buffer.alloc(65533)]);
  files["/commented"] = Buffer.concat([files["/jpeg"].subarray(0, 2), comment, files["/jpeg"].subarray(2)]);
  for (const faults of [{}, { hideHeaders: true, omit: ["content-range"] }]) {
    const server = await startFaultyServer(files, faults);
    t.after(server.close);
    for (const path of Object.keys(files)) {
      const { height, width } = await peekImage(server.url + path);
      assert.deepEqual([height, width], [700, 600]);
      const bytesSent = server.requests
        .filter((entry) => entry.path === path)
        .reduce((sum, entry) => sum + entry.sent, 0);
      if (!faults.omit) assert.ok(bytesSent <= 48 << 10, `${path}: ${bytesSent} bytes`);
    }
  }
});

test("a truncated file is rejected, unless it contains all pixels", async () => {
  for (const { file, digest } of expected.decode.filter(({ file }) => !file.startsWith("exif"))) {
    const bytes = readFixture(file);
    for (let length = bytes.length - 1; length >= 0; length -= 1 + (Math.min(length, bytes.length - length) >> 4)) {
      const result = await loadImage(bytes.subarray(0, length)).then(summarizeImage, (error) => error);
      assert.ok(result.digest === digest || result.status === "InvalidArgument", `${file} at ${length}: ${result}`);
    }
  }
  const withEarlyEoi = Buffer.concat([readFixture("large.jpg").subarray(0, 3000), Buffer.from("ffd9", "hex")]);
  for (const options of [{}, { resize: 20, draft: true }]) {
    await assert.rejects(loadImage(withEarlyEoi, options), { status: "InvalidArgument", message: /truncated/ });
  }
});

test("a JPEG without EOI or a PNG without IEND decodes only if all of its data is present", async () => {
  for (const file of ["420.jpg", "gray.jpg", "cmyk.jpg", "progressive.jpg", "palette.png", "gray16.png"]) {
    const bytes = readFixture(file);
    const dataLength = bytes.length - (file.endsWith("jpg") ? 2 : 12);
    for (let length = bytes.length - 1; length > 0; length -= length > dataLength - 40 ? 1 : 13) {
      for (const paddingBytes of [0, 5000]) {
        const input = Buffer.concat([bytes.subarray(0, length), Buffer.alloc(paddingBytes)]);
        const result = await loadImage(input).then(summarizeImage, (error) => error);
        const label = `${file} at ${length} of ${bytes.length} with ${paddingBytes} zeros`;
        if (length >= dataLength) assert.deepEqual(result, getExpectedSummary(file), label);
        else assert.match(String(result.status), /InvalidArgument|Unsupported/, label);
      }
    }
  }
});

test("a progressive JPEG that ends between two scans is rejected", async () => {
  const bytes = readFixture("progressive.jpg");
  const lastTableOffset = bytes.lastIndexOf(Buffer.from("ffc4", "hex"));
  await assert.rejects(loadImage(bytes.subarray(0, lastTableOffset)), { code: "TruncatedFile" });
});

test("a TIFF variant that cannot be decoded is Unsupported", async () => {
  const COMPRESSION = 259;
  const PHOTOMETRIC_INTERPRETATION = 262;
  const BITS_PER_SAMPLE = 258;
  for (const [tag, value] of [
    [COMPRESSION, 50_000],
    [PHOTOMETRIC_INTERPRETATION, 8],
    [BITS_PER_SAMPLE, 12],
  ]) {
    const bytes = Buffer.from(readFixture("pages.tiff"));
    bytes.writeUInt16LE(value, bytes.indexOf(Buffer.from([tag & 255, tag >> 8, 3, 0, 1, 0, 0, 0])) + 8);
    for (const read of [loadImage, peekImage]) await assert.rejects(read(bytes), { status: "Unsupported" });
  }
});

test("a corrupt file is rejected or decoded at the peeked size, without leaking memory", async () => {
  // This fills a bounded cache of the strings that cross to JavaScript.
  for (const { file } of expected.decode) await peekImage(readFixture(file));
  await loadImage(readFixture("rgba.png"));
  const before = memoryStats().wasmBytes;
  for (const { file } of expected.decode) {
    for (const bytes of generateMutations(readFixture(file), 60)) {
      const info = await allowTypedError(peekImage(bytes), file);
      const image = await allowTypedError(loadImage(bytes, { limits: { pixels: 200_000 } }), file);
      if (image) assert.deepEqual(image.shape, [info.height, info.width, info.channels], file);
    }
  }
  assert.equal(memoryStats().wasmBytes, before);
});

test("the error for an unsupported or non-image file names its format", async () => {
  const cases = [
    ["qoif", "Unsupported", /scan.png: .*QOI/],
    ["\0\0\0\x18ftypavif\0\0\0\0avifmif1", "Unsupported", /AVIF/],
    ["\0\0\0\x18ftypheic\0\0\0\0mif1heic", "Unsupported", /HEIC/],
    ["RIFF\0\0\0\0WAVEfmt ", "InvalidArgument", /WAV audio/],
    ["<!DOCTYPE html>", "InvalidArgument", /HTML/],
    ["", "InvalidArgument", /empty/],
  ];
  for (const [content, status, message] of cases) {
    const file = new File([Buffer.from(content, "latin1")], "scan.png");
    await assert.rejects(peekImage(file), { status, message });
    await assert.rejects(loadImage(file), { status, message });
  }
});

test("sizes are checked before anything is allocated", async () => {
  const buildPpmHeader = (side) => Buffer.from(`P6 ${side} ${side} 255 `);
  await assert.rejects(loadImage(buildPpmHeader(20_000)), { status: "ResourceExhausted", message: /limits.pixels/ });
  await assert.rejects(loadImage(buildPpmHeader(16_000)), { status: "InvalidArgument", message: /cannot hold/ });
  assert.equal((await peekImage(buildPpmHeader(20_000))).width, 20_000);
  await assert.rejects(loadImage(readFixture("rgba.png"), { limits: { pixels: 61 * 47 - 1 } }), /limits.pixels/);
  await assert.rejects(loadImage(readFixture("rgba.png"), { resize: 50_000 }), { status: "ResourceExhausted" });
});
