// The cases of bench/tensor.mjs, which run the same in Node and in a page.
import { Tensor } from "tensorspan";
import { measureInterleaved } from "../support/timing.mjs";
import * as loops from "./loops.mjs";

function generateValues(ArrayType, length, scale) {
  const values = new ArrayType(length);
  for (let i = 0; i < length; i++) values[i] = (Math.imul(i + 1, 2654435761) / 2 ** 31) * scale;
  return values;
}

/** Generates a smooth, unsaturated image, because noise would cause branch mispredictions in the loop's clamping. */
function generateNv12(width, height) {
  const data = new Uint8Array(width * height * 1.5);
  for (let i = 0; i < data.length; i++) data[i] = i < width * height ? 60 + ((i >> 3) % 130) : 112 + ((i >> 4) % 32);
  return data;
}

/** Yields `[name, tensorspan implementation, JavaScript loop]` for each case. */
function* generateCases() {
  for (const [ArrayType, loop, rows, columns] of [
    [Float32Array, loops.transposeFloat32, 384, 500],
    [Float32Array, loops.transposeFloat32, 1500, 1100],
    [Float32Array, loops.transposeFloat32, 2048, 2048],
    [Uint16Array, loops.transposeUint16, 1536, 4000],
  ]) {
    const source = generateValues(ArrayType, rows * columns, 1000);
    const view = Tensor.from(source, [rows, columns]).reverseDims();
    yield [
      `transpose ${view.dtype} ${rows}×${columns}`,
      (into) => view.bytes(into),
      (into) => loop(source, rows, columns, into),
    ];
  }
  for (const [width, height] of [
    [640, 480],
    [1920, 1080],
  ]) {
    const pixelCount = width * height;
    const size = `${width}×${height}`;
    const rgb = generateValues(Uint8Array, 3 * pixelCount, 255);
    const rgba = generateValues(Uint8Array, 4 * pixelCount, 255);
    const planes = generateNv12(width, height);
    const channelsFirst = Tensor.from(rgb, [height, width, 3]).permute([2, 0, 1]);
    yield [
      `HWC to CHW uint8 ${size}`,
      (into) => channelsFirst.bytes(into),
      (into) => loops.deinterleaveRgb(rgb, pixelCount, into),
    ];
    const canvas = Tensor.from(rgba, [height, width, 4], { semantic: { kind: "image" } });
    yield [`RGBA to RGB ${size}`, (into) => canvas.toRgb({ into }), (into) => loops.dropAlpha(rgba, pixelCount, into)];
    const frame = Tensor.fromPlanes({ format: "NV12", width, height, data: planes });
    yield [
      `NV12 to RGB ${size}`,
      (into) => frame.toRgb({ into }),
      (into) => loops.convertNv12ToRgb(planes, width, height, into),
    ];
  }
  for (const [length, label] of [
    [150_000, "150k"],
    [4_000_000, "4M"],
  ]) {
    const floats = generateValues(Float32Array, length, 4);
    for (const [source, from, to, loop] of [
      [floats, "float32", "float16", loops.castToFloat16],
      [loops.castToFloat16(floats), "float16", "float32", loops.castFromFloat16],
      [floats, "float32", "bfloat16", loops.castToBfloat16],
      [floats, "float32", "float8_e4m3fn", loops.castToFloat8],
      [generateValues(Uint8Array, length, 255), "uint8", "float32", loops.castFromUint8],
    ]) {
      const tensor = Tensor.from(source.buffer, [length], { dtype: from });
      yield [`${from} to ${to} ${label}`, (into) => tensor.cast(to, { into }), (into) => loop(source, into)];
    }
  }
}

/**
 * Returns the median milliseconds of each case whose name contains `only`, writing to new and to reused memory. `copy`
 * is the time of a memory copy of the output's size.
 */
export async function timeCases(only) {
  const results = [];
  for (const [name, tensorspan, loop] of generateCases()) {
    if (!name.includes(only)) continue;
    const reused = loop();
    const bytes = new Uint8Array(reused.buffer);
    const actual = new Uint8Array(bytes.length);
    await tensorspan(actual);
    const tolerance = name.startsWith("NV12") ? 1 : 0;
    if (actual.some((byte, i) => Math.abs(byte - bytes[i]) > tolerance))
      throw new Error(`${name}: the output differs from that of the JavaScript loop`);
    const options = { warmups: 5, minMs: 200 };
    results.push({
      name,
      fresh: await measureInterleaved({ tensorspan, loop, copy: () => actual.slice() }, options),
      reused: await measureInterleaved(
        { tensorspan: () => tensorspan(reused), loop: () => loop(reused), copy: () => bytes.set(actual) },
        options,
      ),
    });
  }
  return results;
}
