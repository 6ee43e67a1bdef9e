// Adds a stack overflow check to a wasm module.
//
// The main thread's stack starts near address 0 and grows down, so its overflow traps as an out-of-bounds access.
// A worker's stack lies among heap blocks, which an unchecked overflow would silently overwrite.
import {
  EXTERNAL_KIND,
  encodeLeb128,
  encodeName,
  prefixWithLength,
  SECTION,
  WasmBinary,
  WasmReader,
} from "./wasm-binary.mjs";

const OPCODE = {
  unreachable: 0x00,
  if: 0x04,
  end: 0x0b,
  globalGet: 0x23,
  globalSet: 0x24,
  i32Const: 0x41,
  i32LtU: 0x49,
};
const EMPTY_BLOCK_TYPE = 0x40;
const MUTABLE_I32 = [0x7f, 1];
/** The linker makes the stack pointer the first global. */
const STACK_POINTER = 0;

/** Each row is `[firstOpcode, lastOpcode, integerCount, byteCount]`: LEB128 immediates, followed by raw bytes. */
// biome-ignore format: one row for each kind of instruction
const IMMEDIATES = {
  plain: [
    [0x00, 0x01, 0, 0], [0x05, 0x05, 0, 0], [0x0b, 0x0b, 0, 0], [0x0f, 0x0f, 0, 0], [0x1a, 0x1b, 0, 0],
    [0x02, 0x04, 1, 0], // block, loop, if
    [0x0c, 0x0e, 1, 0], // br, br_if, and the label count of br_table
    [0x10, 0x10, 1, 0], [0x11, 0x11, 2, 0], // call, call_indirect
    [0x1c, 0x1c, 2, 0], // select with one type
    [0x20, 0x26, 1, 0], // locals, globals and tables
    [0x28, 0x3e, 2, 0], // loads and stores
    [0x3f, 0x42, 1, 0], [0x43, 0x43, 0, 4], [0x44, 0x44, 0, 8], // memory.size, memory.grow, constants
    [0x45, 0xc4, 0, 0], // arithmetic
    [0xd0, 0xd0, 1, 0], [0xd1, 0xd1, 0, 0], [0xd2, 0xd2, 1, 0], // references
  ],
  252: [
    [0, 7, 0, 0], // saturating conversions
    [8, 8, 2, 0], [9, 9, 1, 0], [10, 10, 2, 0], [11, 11, 1, 0], // bulk memory
    [12, 12, 2, 0], [13, 13, 1, 0], [14, 14, 2, 0], [15, 17, 1, 0], // tables
  ],
  253: [
    [0, 11, 2, 0], [84, 91, 2, 1], [92, 93, 2, 0], // vector loads and stores
    [12, 13, 0, 16], // v128.const, i8x16.shuffle
    [21, 34, 0, 1], // lane access
    [14, 0x113, 0, 0], // arithmetic, including relaxed SIMD
  ],
};

/** Reads one instruction, and returns its first byte and its last integer immediate. */
function readInstruction(reader) {
  const firstByte = reader.readByte();
  const opcode = firstByte in IMMEDIATES ? reader.readLeb128() : firstByte;
  const layout = (IMMEDIATES[firstByte] ?? IMMEDIATES.plain).find(([first, last]) => opcode >= first && opcode <= last);
  if (!layout) throw new Error(`cannot add stack checks: unknown wasm opcode ${firstByte} ${opcode}`);
  const [, , integerCount, byteCount] = layout;
  let immediate;
  for (let index = 0; index < integerCount; index++) immediate = reader.readLeb128();
  reader.offset += byteCount;
  const isBranchTable = firstByte === 0x0e;
  for (let index = 0; isBranchTable && index <= immediate; index++) reader.readLeb128();
  return { firstByte, immediate };
}

/** Returns the function `body` with `check` inserted after each write of the stack pointer. */
function instrumentFunction(body, check) {
  const reader = new WasmReader(body);
  const localGroupCount = reader.readLeb128();
  for (let index = 0; index < 2 * localGroupCount; index++) reader.readLeb128();
  const parts = [];
  let partStart = 0;
  while (!reader.isAtEnd) {
    const { firstByte, immediate } = readInstruction(reader);
    if (firstByte === OPCODE.globalSet && immediate === STACK_POINTER) {
      parts.push(body.subarray(partStart, reader.offset), check);
      partStart = reader.offset;
    }
  }
  return Buffer.concat([...parts, body.subarray(partStart)]);
}

/**
 * Returns `wasm` with the exported globals `stackPointer` and `stackLimit`. A function traps, before it writes to its
 * frame, if it moves `stackPointer` below `stackLimit`, which is initially 0.
 *
 * A leaf function may use up to 128 bytes below the stack pointer without moving it, so set the limit that much higher.
 */
export function addStackGuard(wasm) {
  const binary = new WasmBinary(wasm);
  const globals = new WasmReader(binary.getSection(SECTION.global).body);
  globals.readLeb128();
  globals.expectIntegers(...MUTABLE_I32);
  const stackLimit = encodeLeb128(binary.appendEntry(SECTION.global, [MUTABLE_I32, [OPCODE.i32Const, 0, OPCODE.end]]));
  binary.appendEntry(SECTION.export, [encodeName("stackPointer"), [EXTERNAL_KIND.global, STACK_POINTER]]);
  binary.appendEntry(SECTION.export, [encodeName("stackLimit"), [EXTERNAL_KIND.global], stackLimit]);

  const isBelowLimit = [OPCODE.globalGet, STACK_POINTER, OPCODE.globalGet, ...stackLimit, OPCODE.i32LtU];
  const check = Buffer.of(...isBelowLimit, OPCODE.if, EMPTY_BLOCK_TYPE, OPCODE.unreachable, OPCODE.end);
  const code = binary.getSection(SECTION.code);
  const reader = new WasmReader(code.body);
  const bodies = Array.from({ length: reader.readLeb128() }, () => reader.readBytes(reader.readLeb128()));
  const instrumented = bodies.map((body) => prefixWithLength(instrumentFunction(body, check)));
  code.body = Buffer.concat([Buffer.from(encodeLeb128(bodies.length)), ...instrumented]);
  return binary.encode();
}
