// Derives the variant of a module that several threads can instantiate over one memory, and bindings for both variants.
// Rewriting the binary needs neither a nightly compiler nor a second build.
import {
  concatBytes,
  EXTERNAL_KIND,
  encodeLeb128,
  encodeName,
  SECTION,
  WasmBinary,
  WasmReader,
} from "./wasm-binary.mjs";

const MAX_PAGES = 65536;
/** The flags of memory limits that are shared and have a maximum. */
const SHARED_LIMITS = 3;
const I32_CONST = 0x41;
const END = 0x0b;

/** Returns the start address of the segments in `dataSection`, and the bytes from there to the end of the last one. */
function readMemoryImage(dataSection) {
  const reader = new WasmReader(dataSection);
  const segments = Array.from({ length: reader.readLeb128() }, () => {
    reader.expectIntegers(0, I32_CONST);
    const address = reader.readLeb128();
    reader.expectIntegers(END);
    return { address, bytes: reader.readBytes(reader.readLeb128()) };
  });
  const start = Math.min(...segments.map(({ address }) => address));
  const image = Buffer.alloc(Math.max(...segments.map(({ address, bytes }) => address + bytes.length)) - start);
  for (const { address, bytes } of segments) image.set(bytes, address - start);
  return { start, image };
}

/**
 * Returns `wasm` with its memory imported as the shared memory `host.memory`.
 *
 * The data segments move to the custom section "memory", since each new instance would otherwise reset the statics that
 * the others use. That section holds the initial page count and the data's address, each as uint32, and then the data.
 */
export function convertToSharedMemory(wasm) {
  const binary = new WasmBinary(wasm);
  const memory = new WasmReader(binary.getSection(SECTION.memory).body);
  // One memory, without a maximum.
  memory.expectIntegers(1, 0);
  const pageCount = memory.readLeb128();
  const memoryType = [EXTERNAL_KIND.memory, SHARED_LIMITS, ...encodeLeb128(pageCount), ...encodeLeb128(MAX_PAGES)];
  binary.appendEntry(SECTION.import, [encodeName("host"), encodeName("memory"), memoryType]);

  const { start, image } = readMemoryImage(binary.getSection(SECTION.data).body);
  const header = new Uint8Array(Uint32Array.of(pageCount, start).buffer);
  binary.sections = binary.sections.filter(({ id }) => ![SECTION.memory, SECTION.data, SECTION.dataCount].includes(id));
  binary.sections.push({ id: SECTION.custom, body: concatBytes([encodeName("memory"), header, image]) });
  return binary.encode();
}

/** Growing a shared memory does not detach its views, and browsers' text codecs reject views of shared memory. */
const GLUE_PATCHES = [
  [/(cached\w+Memory0)\.(byteLength === 0|buffer\.detached === true)/g, "$1.buffer !== wasm.memory.buffer"],
  [/cachedTextDecoder\.decode\(bytes\)/g, "cachedTextDecoder.decode(bytes.slice())"],
  [/if \(!\('encodeInto' in cachedTextEncoder\)\)/g, "if (true)"],
  [/^import \* as \w+ from ["']host["'];?$/gm, ""],
  [/("host": \w+,\s*)+/g, "host,"],
];

/** Patches wasm-bindgen's output `source` to support shared memory, and to read its `host` imports from a variable. */
export function patchGlueForSharedMemory(source) {
  return GLUE_PATCHES.reduce((code, [pattern, replacement]) => {
    const patched = code.replace(pattern, replacement);
    if (patched === code) throw new Error(`the generated bindings no longer match ${pattern}. Update GLUE_PATCHES`);
    return patched;
  }, source);
}
