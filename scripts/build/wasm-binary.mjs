// Reads and writes the sections of a wasm binary.

export const SECTION = { custom: 0, import: 2, memory: 5, global: 6, export: 7, code: 10, data: 11, dataCount: 12 };
export const EXTERNAL_KIND = { memory: 2, global: 3 };

export function encodeLeb128(value) {
  return value < 128 ? [value] : [(value & 127) | 128, ...encodeLeb128(value >>> 7)];
}

/** Concatenates `parts`, each of which is a buffer or an array of bytes. */
export const concatBytes = (parts) => Buffer.concat(parts.map((part) => Uint8Array.from(part)));
export const prefixWithLength = (bytes) => Buffer.concat([Buffer.from(encodeLeb128(bytes.length)), bytes]);
export const encodeName = (name) => prefixWithLength(Buffer.from(name));

export class WasmReader {
  offset = 0;

  constructor(bytes) {
    this.bytes = bytes;
  }

  get isAtEnd() {
    return this.offset >= this.bytes.length;
  }

  readByte() {
    return this.bytes[this.offset++];
  }

  /** Reads an unsigned LEB128 integer. A signed one has the same length, and the same value unless it is negative. */
  readLeb128() {
    const byte = this.readByte();
    if (byte === undefined) throw new Error("the wasm module ends inside an integer");
    return byte < 128 ? byte : (byte & 127) + 128 * this.readLeb128();
  }

  /** Reads one integer for each of `values`, and throws if any differs. */
  expectIntegers(...values) {
    for (const expected of values) {
      const actual = this.readLeb128();
      if (actual !== expected) throw new Error(`unexpected wasm layout: expected ${expected}, got ${actual}`);
    }
  }

  readBytes(length = this.bytes.length - this.offset) {
    this.offset += length;
    return this.bytes.subarray(this.offset - length, this.offset);
  }
}

export class WasmBinary {
  /** The `{ id, body }` of each section, in order. */
  sections = [];

  constructor(bytes) {
    const reader = new WasmReader(bytes);
    this.header = reader.readBytes(8);
    while (!reader.isAtEnd) this.sections.push({ id: reader.readByte(), body: reader.readBytes(reader.readLeb128()) });
  }

  getSection(id) {
    return this.sections.find((section) => section.id === id);
  }

  /** Appends the concatenation of `parts` to the vector that section `id` holds, and returns its index there. */
  appendEntry(id, parts) {
    const section = this.getSection(id);
    const reader = new WasmReader(section.body);
    const index = reader.readLeb128();
    section.body = concatBytes([encodeLeb128(index + 1), reader.readBytes(), ...parts]);
    return index;
  }

  encode() {
    return Buffer.concat([
      this.header,
      ...this.sections.flatMap(({ id, body }) => [Buffer.of(id), prefixWithLength(body)]),
    ]);
  }
}

/** Returns the body of the code section, as a view of `wasm`. */
export const getCodeSection = (wasm) => new WasmBinary(wasm).getSection(SECTION.code).body;
