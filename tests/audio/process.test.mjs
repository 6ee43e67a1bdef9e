import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { encodeAudio, loadAudio, logMel, resample, saveAudio, Tensor } from "tensorspan/audio";
import { createTempDirectory } from "../support/scratch.mjs";
import { assertClose, expected, readFixture, subsample } from "./support.mjs";

const generateTone = (hertz, rate, length) =>
  Float32Array.from({ length }, (_, index) => Math.sin((2 * Math.PI * hertz * index) / rate));

test("resampling preserves a tone, with zero delay", async () => {
  for (const [from, to] of [
    [44_100, 16_000],
    [8000, 22_050],
    [44_101, 16_000],
    [15_999, 16_000],
  ]) {
    for (const [filter, tolerance] of [
      ["hann", 2e-3],
      ["kaiser", 1e-5],
    ]) {
      const result = await resample(generateTone(700, from, 5000), from, to, { filter });
      assert.deepEqual(result.shape, [Math.ceil((5000 * to) / from)]);
      const trimEdges = (values) => values.subarray(200, -200);
      assertClose(
        trimEdges(result.data),
        trimEdges(generateTone(700, to, result.numel)),
        tolerance,
        `${filter} ${from} to ${to}`,
      );
    }
  }
});

test("frequencies above the output's Nyquist frequency are removed", async () => {
  for (const [filter, hertz, maxAmplitude] of [
    ["hann", 12_000, 2e-3],
    ["kaiser", 8300, 1e-4],
  ]) {
    const { data } = await resample(generateTone(hertz, 48_000, 3000), 48_000, 16_000, { filter });
    assert.ok(Math.max(...data.subarray(100, -100).map(Math.abs)) < maxAmplitude, filter);
  }
});

test("resampling while loading equals resampling afterwards", async () => {
  const { samples } = await loadAudio(readFixture("gapless.mp3"));
  const resampledOnLoad = await loadAudio(readFixture("gapless.mp3"), { sampleRate: 16_000 });
  assert.deepEqual((await resample(samples, 44_100, 16_000)).data, resampledOnLoad.samples.data);
  assert.deepEqual((await resample(samples, 44_100, 44_100)).data, samples.data);
  assert.deepEqual((await resample(new Float32Array(), 8000, 16_000)).shape, [0]);
  for (const rate of [0, -1, 1.5, 1e7])
    await assert.rejects(resample(samples, 44_100, rate), { status: "InvalidArgument" });
});

test("logMel matches transformers' features", async () => {
  const { samples } = await loadAudio(readFixture("mono_16k.flac"));
  for (const { options, shape, sampled: expectedValues } of expected.mel) {
    const features = await logMel(samples, options);
    assert.deepEqual(features.shape, shape);
    assertClose(
      subsample(await features.slice(null, [0, 60]).toArray(), expectedValues.length),
      expectedValues,
      1e-4,
      JSON.stringify(options),
    );
  }
  assert.deepEqual((await logMel(samples)).shape, [80, 3000]);
  assert.deepEqual((await logMel(new Float32Array(500_000))).shape, [80, 3125]);
  assertClose((await logMel(new Float32Array(160), { padTo: 0 })).data, Array(80).fill(-1.5), 1e-6, "silence");
});

test("logMel rejects samples that are not finite mono floats at 16 kHz", async () => {
  const invalidInputs = [
    (await loadAudio(readFixture("gapless.mp3"), { channels: 1 })).samples,
    (await loadAudio(readFixture("gapless.mp3"), { sampleRate: 16_000 })).samples,
    new Int16Array(400),
    Float32Array.of(Number.NaN),
  ];
  for (const samples of invalidInputs) await assert.rejects(logMel(samples), { status: "InvalidArgument" });
});

test("a decoded 16-bit WAV is encoded to the same bytes as libsndfile's", async (t) => {
  const { samples, info } = await loadAudio(readFixture("pcm_16.wav"));
  const file = path.join(createTempDirectory(t), "clip.WAV");
  await saveAudio(samples, info.sampleRate, file);
  assert.deepEqual(fs.readFileSync(file), readFixture("pcm_16.wav"));
});

test("encodeAudio clips every float dtype, preserves int16, and reads strided views", async () => {
  const encodeToPcm = async (samples) => [...new Int16Array((await encodeAudio(samples, 8000)).buffer, 44)];
  for (const dtype of ["float16", "bfloat16", "float32", "float64"]) {
    const samples = await Tensor.from(Float32Array.of(0.5, -1, 1, 7, -7, Number.NaN)).cast(dtype);
    assert.deepEqual(await encodeToPcm(samples), [16384, -32768, 32767, 32767, -32768, 0]);
  }
  assert.deepEqual(await encodeToPcm(Tensor.from(Int16Array.of(1, 2, 3, -4), [2, 2]).permute([1, 0])), [1, 3, 2, -4]);
});

test("a [channels, frames] tensor is rejected, and its transpose is accepted", async () => {
  const calls = [(samples) => encodeAudio(samples, 16_000), (samples) => resample(samples, 8000, 16_000), logMel];
  const channelsFirst = [Tensor.zeros([1, 16_000]), Tensor.zeros([2, 500]), Tensor.zeros([2, 4], { axes: ["C", "W"] })];
  for (const samples of channelsFirst) {
    for (const call of calls) await assert.rejects(call(samples), { code: "ShapeMismatch", message: /permute/ });
    const { info } = await loadAudio(await encodeAudio(samples.permute([1, 0]), 16_000));
    assert.deepEqual([info.channels, info.frames], samples.shape);
  }
});

test("a clip with fewer frames than channels is accepted if its layout is plausible or recorded", async () => {
  const { samples } = await loadAudio(readFixture("rf64.wav"), { channels: 100 });
  for (const clip of [Tensor.zeros([1, 8]), samples]) {
    assert.deepEqual((await loadAudio(await encodeAudio(clip, 8000))).samples.shape, clip.shape);
  }
});

test("a rejected waveform writes no file", async (t) => {
  const directory = createTempDirectory(t);
  const quantized = Tensor.zeros([4], { dtype: "int16", semantic: { kind: "quantized", scale: 2 } });
  const cases = [
    [Tensor.zeros([4]), 8000, "a.mp3", "Unsupported", /a.mp3: .*mp3/],
    [Tensor.zeros([4], { dtype: "int32" }), 8000, "a.wav", "InvalidArgument", /int32/],
    [Tensor.zeros([1, 2, 2]), 8000, "a.wav", "InvalidArgument", /\[1, 2, 2]/],
    [Tensor.zeros([0]), 8000, "a.wav", "InvalidArgument", /no samples/],
    [Tensor.zeros([4]), 0, "a.wav", "InvalidArgument", /sampleRate/],
    [Tensor.from(new Int16Array(1), [2 ** 31], { strides: [0] }), 8000, "a.wav", "InvalidArgument", /4 GiB/],
    [quantized, 8000, "a.wav", "InvalidArgument", /dequantize/],
  ];
  for (const [samples, rate, name, status, message] of cases) {
    await assert.rejects(saveAudio(samples, rate, path.join(directory, name)), { status, message });
  }
  assert.deepEqual(fs.readdirSync(directory), []);
});
