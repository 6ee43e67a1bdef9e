// Reference implementations of views, casts and color conversion. It has no imports, so that a page can load it too.

/** Creates a seeded pseudorandom generator. */
export function createRandom(seed) {
  let state = seed * 7919 + 1;
  const nextInt = (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
  const pick = (choices) => choices[nextInt(choices.length)];
  const shuffle = (items) => {
    const remaining = [...items];
    return items.map(() => remaining.splice(nextInt(remaining.length), 1)[0]);
  };
  return { nextInt, pick, shuffle, bytes: (length) => Uint8Array.from({ length }, () => nextInt(256)) };
}

export const countElements = (shape) => shape.reduce((total, size) => total * size, 1);

/**
 * A reference tensor is a shape and its cells in row-major order. Views share cells, so they see each other's writes.
 */
export const createReference = (shape, values) => ({ shape, cells: Array.from(values, (value) => ({ value })) });
export const getValues = (reference) => reference.cells.map((cell) => cell.value);

/** Returns a view of `shape` whose cell at each index is the cell of `reference` at `getSourceIndex(index)`. */
export function remapReference(reference, shape, getSourceIndex) {
  const cells = Array.from({ length: countElements(shape) }, (_, flatIndex) => {
    const index = shape.map((size, axis) => Math.floor(flatIndex / countElements(shape.slice(axis + 1))) % size);
    return reference.cells[
      getSourceIndex(index).reduce((offset, position, axis) => offset * reference.shape[axis] + position, 0)
    ];
  });
  return { shape, cells };
}

/** The mantissa bit count, the minimum normal exponent and the maximum value of each float dtype. */
const FLOAT_FORMATS = {
  float4_e2m1fn: [1, 0, 6],
  float6_e2m3fn: [3, 0, 7.5],
  float8_e4m3fn: [3, -6, 448],
  float8_e5m2: [2, -14, 57344],
  float16: [10, -14, 65504],
  bfloat16: [7, -126, 3e38],
  float32: [23, -126, 3e38],
  float64: [52, -1022, 1e308],
};
const INTEGER_DTYPES = ["uint2", "int4", "uint4", "int8", "uint8", "int16", "int32", "int64"];
export const REFERENCE_DTYPES = [...Object.keys(FLOAT_FORMATS), ...INTEGER_DTYPES, "bool"];

/** Casts one value with saturation. The value must be well within the range of float16. */
export function castValue(value, sourceDType, targetDType) {
  if (targetDType === "bool") return Number(value !== 0);
  if (targetDType in FLOAT_FORMATS) {
    const [mantissaBits, minExponent, maxValue] = FLOAT_FORMATS[targetDType];
    const ulp = 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), minExponent) - mantissaBits);
    const steps = Math.abs(value) / ulp;
    const rounded = steps % 2 === 0.5 ? Math.floor(steps) : Math.round(steps);
    return Math.sign(value) * Math.min(rounded * ulp, maxValue);
  }
  const bits = Number(/\d+/.exec(targetDType)[0]);
  const wrapped = Number(BigInt[targetDType[0] === "u" ? "asUintN" : "asIntN"](bits, BigInt(Math.trunc(value))));
  const zeroesOutOfRange = sourceDType in FLOAT_FORMATS && (bits < 8 || !/^float(16|32|64)$/.test(sourceDType));
  return zeroesOutOfRange && wrapped !== Math.trunc(value) ? 0 : wrapped;
}

/**
 * Creates a random NV12 or I420 image with padded rows, its packed bytes, and a function that reads one pixel's Y, U
 * and V.
 */
export function createRandomImage(random, format, width, height) {
  const columns = Math.ceil(width / 2);
  const rows = Math.ceil(height / 2);
  const sizes = [[height, width], ...(format === "NV12" ? [[rows, 2 * columns]] : Array(2).fill([rows, columns]))];
  let end = random.nextInt(5);
  const planes = sizes.map(([planeRows, rowBytes]) => {
    const plane = { offset: end, stride: rowBytes + random.pick([0, 1, 7, 32]) };
    end += planeRows * plane.stride + random.nextInt(3);
    return plane;
  });
  const data = random.bytes(end);
  const getSample = (plane, x, y) => data[planes[plane].offset + y * planes[plane].stride + x];
  const getYuv = (x, y) =>
    format === "NV12"
      ? [getSample(0, x, y), getSample(1, x & ~1, y >> 1), getSample(1, x | 1, y >> 1)]
      : [getSample(0, x, y), getSample(1, x >> 1, y >> 1), getSample(2, x >> 1, y >> 1)];
  const packed = sizes.flatMap(([planeRows, rowBytes], plane) =>
    Array.from({ length: planeRows * rowBytes }, (_, i) => getSample(plane, i % rowBytes, Math.floor(i / rowBytes))),
  );
  return { image: { format, width, height, data, planes }, getYuv, packed };
}

/** Computes unrounded RGB from the luma coefficients in the standards. */
export function computeExactRgb([y, u, v], { matrix, range }) {
  const [kr, kb] = { bt601: [0.299, 0.114], bt709: [0.2126, 0.0722], bt2020: [0.2627, 0.0593] }[matrix];
  const luma = range === "full" ? y / 255 : (y - 16) / 219;
  const [pb, pr] = [u, v].map((chroma) => (chroma - 128) / (range === "full" ? 255 : 224));
  const red = luma + 2 * (1 - kr) * pr;
  const blue = luma + 2 * (1 - kb) * pb;
  return [red, (luma - kr * red - kb * blue) / (1 - kr - kb), blue].map((x) => 255 * Math.min(Math.max(x, 0), 1));
}
