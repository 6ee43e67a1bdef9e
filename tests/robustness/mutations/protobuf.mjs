// Protobuf with no schema: a message is a list of `[key, value]`, where a value is a bigint or bytes.
import { encodeVarint } from "../../support/onnx-writer.mjs";

const FIXED_BYTES = { 1: 8, 5: 4 };

/** Returns the fields of `bytes`, or `undefined` if it is not a valid message. */
export function parseMessage(bytes) {
  let offset = 0;
  const readVarint = () => {
    let value = 0n;
    for (let shift = 0n; shift < 70n && offset < bytes.length; shift += 7n) {
      value |= BigInt(bytes[offset] & 127) << shift;
      if (bytes[offset++] < 128) return value;
    }
  };
  const readBytes = (length) => {
    if (!(offset + length <= bytes.length)) return undefined;
    offset += length;
    return bytes.subarray(offset - length, offset);
  };
  const fields = [];
  while (offset < bytes.length) {
    const key = Number(readVarint());
    const value = key % 8 === 0 ? readVarint() : readBytes(key % 8 === 2 ? Number(readVarint()) : FIXED_BYTES[key % 8]);
    if (!(key >= 8) || value === undefined) return undefined;
    fields.push([key, value]);
  }
  return fields;
}

/** The inverse of `parseMessage`. */
export function serializeMessage(fields) {
  const parts = fields.flatMap(([key, value]) => {
    if (key % 8 === 0) return [encodeVarint(key), encodeVarint(value)];
    return key % 8 === 2 ? [encodeVarint(key), encodeVarint(value.length), value] : [encodeVarint(key), value];
  });
  return Buffer.concat(parts);
}

/** Returns the values of field `number` whose `typeof` is `type`: "bigint" or "object". */
export function getFieldValues(fields, number, type = "object") {
  return fields.filter(([key, value]) => key >>> 3 === number && typeof value === type).map(([, value]) => value);
}
