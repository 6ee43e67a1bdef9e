// Fixtures, and builders that assemble files byte by byte, independently of the writers under test.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { fileURLToPath } from "node:url";

export const getFixturePath = (name) => fileURLToPath(new URL(`./fixtures/${name}`, import.meta.url));
export const fixture = (name) => new Uint8Array(fs.readFileSync(getFixturePath(name)));
export const expected = JSON.parse(fs.readFileSync(getFixturePath("expected.json")));
export const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

/** Asserts that a checkpoint's tensors equal those that the format's reference library read from the fixture `name`. */
export async function assertMatchesFixture({ format, tensors }, name) {
  const actual = [];
  for (const [key, tensor] of await tensors.loadAll()) {
    const values = tensor.quantized ? await tensor.dequantize() : tensor;
    const bytes = await (format === "gguf" ? values.reverseDims() : values).bytes();
    const { dtype, shape } = tensors.entry(key);
    assert.ok(tensor.hasType({ dtype, shape }));
    actual.push({ name: key, dtype, shape, sha256: sha256(bytes) });
  }
  assert.deepEqual(actual, expected[name]);
}

/** Encode little-endian integers of 2, 4 or 8 bytes. */
export const [u16, u32, u64] = [2, 4, 8].map(
  (width) => (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer, 0, width),
);
export const join = (...parts) =>
  Buffer.concat(parts.flat(Infinity).map((part) => (typeof part === "string" ? Buffer.from(part, "latin1") : part)));

/** Returns the header of a safetensors file of `uint8` tensors. `sizes` holds pairs of name and length. */
export function encodeSafetensorsHeader(sizes) {
  let end = 0;
  const members = sizes.map(([name, size]) => {
    end += size;
    return `${JSON.stringify(name)}:{"dtype":"U8","shape":[${size}],"data_offsets":[${end - size},${end}]}`;
  });
  const json = Buffer.from(`{${members.join()}}`);
  return join(u64(json.length), json);
}

/** Returns a safetensors file of `count` tensors of `size` bytes, in which tensor `tN` is filled with N. */
export function createNumberedFile(count, size) {
  const numbers = Array.from({ length: count }, (_, index) => index);
  return join(
    encodeSafetensorsHeader(numbers.map((index) => [`t${index}`, size])),
    numbers.map((index) => Buffer.alloc(size, index)),
  );
}

/** Returns a `ByteSource` over `bytes` that records each read in `reads`. */
export function createRecordingSource(bytes) {
  const reads = [];
  const read = async (offset, length) => {
    reads.push({ offset, length });
    return Uint8Array.prototype.slice.call(bytes, offset, offset + length);
  };
  return { name: "counted", size: bytes.length, read, reads };
}

/** Returns a zip64 archive as pairs of offset and bytes. A member is `[name, bytes, size]`, padded with zeros to `size`. */
export function encodeZip64Parts(members) {
  const parts = [];
  const directory = [];
  let offset = 0;
  for (const [name, bytes, size = bytes.length] of members) {
    const zip64Marker = u32(0xffffffff);
    const local = join("PK\x03\x04", Buffer.alloc(22), u16(name.length), u16(3), name, "pad");
    const extra = join(u16(1), u16(24), u64(size), u64(size), u64(offset));
    directory.push(
      "PK\x01\x02",
      Buffer.alloc(16),
      zip64Marker,
      zip64Marker,
      u16(name.length),
      u16(28),
      Buffer.alloc(10),
      zip64Marker,
      name,
      extra,
    );
    parts.push([offset, join(local, bytes)]);
    offset += local.length + size;
  }
  const { length } = join(directory);
  const end = join(
    "PK\x06\x06",
    u64(44),
    Buffer.alloc(12),
    u64(members.length),
    u64(members.length),
    u64(length),
    u64(offset),
  );
  const locator = join("PK\x06\x07", u32(0), u64(offset + length), u32(1));
  return [...parts, [offset, join(directory, end, locator, "PK\x05\x06", Buffer.alloc(16, 255), u16(0))]];
}

export const encodeZip64 = (members) => join(encodeZip64Parts(members).map(([, bytes]) => bytes));

const pickleString = (text) => ["X", u32(text.length), text];
const pickleInt = (value) => ["\x8a\x08", u64(value)];

/** Returns the pickle of a dict of one-dimensional tensors, each of which is `{ name, key, count, offset, length }`. */
export function pickleStateDict(tensors, storage = "ByteStorage") {
  const pickleItem = ({ name, key, count, offset = 0, length = count }) => [
    [pickleString(name), "ctorch._utils\n_rebuild_tensor_v2\n(("],
    [pickleString("storage"), `ctorch\n${storage}\n`, pickleString(key), pickleString("cpu"), pickleInt(count), "tQ"],
    [pickleInt(offset), pickleInt(length), "\x85K\x01\x85\x89}tRs"],
  ];
  return join("\x80\x02}", tensors.map(pickleItem), ".");
}

/** Writes pairs of offset and bytes to a file, leaving holes between them. */
export function writeSparse(file, parts, size) {
  const descriptor = fs.openSync(file, "w");
  for (const [offset, bytes] of parts) fs.writeSync(descriptor, bytes, 0, bytes.length, offset);
  if (size) fs.ftruncateSync(descriptor, size);
  fs.closeSync(descriptor);
}

/** Returns a GGUF file with no tensors and one array value. `parts` are its item type, its length and its items. */
export const encodeGgufArrayFile = (...parts) => join("GGUF", u32(3), u64(0), u64(1), u64(1), "k", u32(9), ...parts);
