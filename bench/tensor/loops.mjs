// Plain JavaScript baselines. Each fills `target` or allocates its result, and is monomorphic in its array type, which
// is the best case for a JIT compiler.

export function transposeFloat32(source, rowCount, columnCount, target = new Float32Array(source.length)) {
  for (let column = 0, offset = 0; column < columnCount; column++) {
    for (let row = 0; row < rowCount; row++) target[offset++] = source[row * columnCount + column];
  }
  return target;
}

export function transposeUint16(source, rowCount, columnCount, target = new Uint16Array(source.length)) {
  for (let column = 0, offset = 0; column < columnCount; column++) {
    for (let row = 0; row < rowCount; row++) target[offset++] = source[row * columnCount + column];
  }
  return target;
}

export function deinterleaveRgb(source, pixelCount, target = new Uint8Array(source.length)) {
  for (let pixel = 0, offset = 0; pixel < pixelCount; pixel++) {
    target[pixel] = source[offset++];
    target[pixelCount + pixel] = source[offset++];
    target[2 * pixelCount + pixel] = source[offset++];
  }
  return target;
}

export function dropAlpha(source, pixelCount, target = new Uint8Array(3 * pixelCount)) {
  for (let sourceOffset = 0, offset = 0; sourceOffset < 4 * pixelCount; sourceOffset += 4) {
    target[offset++] = source[sourceOffset];
    target[offset++] = source[sourceOffset + 1];
    target[offset++] = source[sourceOffset + 2];
  }
  return target;
}

/** Rounds the float32 `bits` to the nearest even float of `width` bits. An overflow produces `overflowBits`. */
function roundToMinifloat(bits, width, mantissaBits, bias, overflowBits) {
  const sign = (bits >>> 31) << (width - 1);
  const exponent = ((bits >>> 23) & 255) - 127 + bias;
  if (exponent < -mantissaBits) return sign;
  const droppedBits = 23 - mantissaBits + (exponent < 1 ? 1 - exponent : 0);
  const value = exponent < 1 ? (bits & 0x7fffff) | 0x800000 : (exponent << 23) | (bits & 0x7fffff);
  return (
    sign |
    Math.min((value + (1 << (droppedBits - 1)) - 1 + ((value >>> droppedBits) & 1)) >>> droppedBits, overflowBits)
  );
}

export function castToFloat16(source, target = new Uint16Array(source.length)) {
  const bits = new Int32Array(source.buffer);
  for (let i = 0; i < bits.length; i++) target[i] = roundToMinifloat(bits[i], 16, 10, 15, 0x7c00);
  return target;
}

export function castToFloat8(source, target = new Uint8Array(source.length)) {
  const bits = new Int32Array(source.buffer);
  for (let i = 0; i < bits.length; i++) target[i] = roundToMinifloat(bits[i], 8, 3, 7, 0x7f);
  return target;
}

export function castToBfloat16(source, target = new Uint16Array(source.length)) {
  const bits = new Int32Array(source.buffer);
  for (let i = 0; i < bits.length; i++) {
    const value = bits[i];
    target[i] = (value & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (value + 0x7fff + ((value >>> 16) & 1)) >>> 16;
  }
  return target;
}

export function castFromFloat16(source, target = new Float32Array(source.length)) {
  const bits = new Int32Array(target.buffer);
  for (let i = 0; i < source.length; i++) {
    const sign = source[i] & 0x8000;
    const magnitude = source[i] & 0x7fff;
    if (magnitude < 0x400) target[i] = (sign ? -magnitude : magnitude) * 2 ** -24;
    else bits[i] = (sign << 16) | ((magnitude << 13) + (magnitude < 0x7c00 ? 0x38000000 : 0x70000000));
  }
  return target;
}

export function castFromUint8(source, target = new Float32Array(source.length)) {
  for (let i = 0; i < source.length; i++) target[i] = source[i];
  return target;
}

/** BT.601, limited range, in integers. */
export function convertNv12ToRgb(source, width, height, target = new Uint8ClampedArray(width * height * 3)) {
  for (let y = 0, offset = 0; y < height; y++) {
    const chroma = width * (height + (y >> 1));
    for (let x = 0; x < width; x++) {
      const luma = 298 * (source[y * width + x] - 16) + 128;
      const u = source[chroma + (x & ~1)] - 128;
      const v = source[chroma + (x | 1)] - 128;
      target[offset++] = (luma + 409 * v) >> 8;
      target[offset++] = (luma - 100 * u - 208 * v) >> 8;
      target[offset++] = (luma + 516 * u) >> 8;
    }
  }
  return target;
}
