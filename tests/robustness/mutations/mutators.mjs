// File mutators. Each takes `randomInt(limit)`, a seeded generator of integers in `[0, limit)`.
import { createHash } from "node:crypto";
import { setMode } from "./onnx.mjs";
import { parseMessage, serializeMessage } from "./protobuf.mjs";

/** Returns a `randomInt` whose sequence is determined by the string `seed`. */
export function createRandomInt(seed) {
  let state = (createHash("md5").update(seed).digest().readUInt32LE() % 2147483646) + 1;
  return (limit) => {
    state = (state * 48271) % 2147483647;
    return Math.floor((state / 2147483647) * limit);
  };
}

const chooseItem = (items, randomInt) => items[randomInt(items.length)];

/** Returns a small integer, or one near a power of two at which integer arithmetic overflows. */
function generateBoundaryInteger(randomInt) {
  if (randomInt(2)) return BigInt(randomInt(8) - 2);
  return (
    (1n << chooseItem([7n, 8n, 15n, 16n, 29n, 30n, 31n, 31n, 32n, 32n, 33n, 53n, 62n, 63n], randomInt)) +
    BigInt(randomInt(3) - 1)
  );
}

const spliceBytes = (file, offset, count, inserted) =>
  Buffer.concat([file.subarray(0, offset), inserted, file.subarray(offset + count)]);

function writeNumber(file, offset, randomInt) {
  const bytes = Buffer.from(
    BigInt64Array.of(generateBoundaryInteger(randomInt)).buffer,
    0,
    chooseItem([2, 4, 4, 8], randomInt),
  );
  return spliceBytes(file, offset, bytes.length, randomInt(2) ? bytes : bytes.reverse());
}

function writeDigits(file, offset, randomInt) {
  const digits = /\d+/.exec(file.toString("latin1", offset, offset + 200));
  return digits
    ? spliceBytes(file, offset + digits.index, digits[0].length, Buffer.from(`${generateBoundaryInteger(randomInt)}`))
    : file.subarray(0, offset);
}

const BYTE_MUTATORS = [
  (file, offset, randomInt) => spliceBytes(file, offset, 1, Buffer.of(randomInt(256))),
  (file, offset, randomInt) => spliceBytes(file, offset, 1, Buffer.of(file[offset] ^ (1 << randomInt(8)))),
  writeNumber,
  writeNumber,
  writeNumber,
  writeDigits,
  (file, offset, randomInt) =>
    spliceBytes(file, offset, randomInt(32), file.subarray(randomInt(file.length)).subarray(0, randomInt(32))),
];

/** Returns a copy of `file` with one to three mutations, half of them near its ends, where headers and directories are. */
export function mutateBytes(file, randomInt) {
  let copy = file;
  for (let remaining = 1 + randomInt(3); remaining > 0; remaining--) {
    const distance = randomInt(Math.min(copy.length, 160));
    const offset = chooseItem(
      [distance, distance, Math.max(copy.length - 1 - distance, 0), ...Array(3).fill(randomInt(copy.length))],
      randomInt,
    );
    copy = chooseItem(BYTE_MUTATORS, randomInt)(copy, offset, randomInt);
  }
  return copy;
}

/** Returns a setter for each integer at any depth of the message `bytes`, and for each 8 bytes of raw tensor data. */
function listSetters(bytes, rebuild) {
  const fields = parseMessage(bytes) ?? [];
  return fields.flatMap(([key, value], index) => {
    const set = (changed) => rebuild(serializeMessage(fields.with(index, [key, changed])));
    if (typeof value === "bigint") return [set];
    if (key >>> 3 !== 9 || value.length % 8 !== 0 || value.length > 64) return listSetters(value, set);
    const setWord = (start) => (number) =>
      set(spliceBytes(value, start, 8, Buffer.from(BigInt64Array.of(number).buffer)));
    return Array.from({ length: value.length / 8 }, (_, word) => setWord(8 * word));
  });
}

/** Usually mutates sizes, attributes and indices and keeps the protobuf valid, so that the mutation reaches an operator. */
export function mutateModel(file, randomInt) {
  if (randomInt(5) === 0) return mutateBytes(file, randomInt);
  let copy = file;
  for (let remaining = 1 + randomInt(2); remaining > 0; remaining--)
    copy = chooseItem(
      listSetters(copy, (bytes) => bytes),
      randomInt,
    )(generateBoundaryInteger(randomInt));
  return setMode(copy, randomInt(2) ? randomInt(2) : randomInt(32));
}
