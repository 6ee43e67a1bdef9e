import assert from "node:assert/strict";
import { test } from "node:test";
import { addStackGuard } from "../../scripts/build/stack-guard.mjs";

const FRAME_SIZE = 16;
const STACK_TOP = 1024;

/** A module whose export `f(depth)` pushes a frame, stores -1 in it, and recurses `depth` times. */
function createRecursiveModule() {
  // biome-ignore format: one row for each statement
  const body = [
    0, // no locals
    0x23, 0, 0x41, FRAME_SIZE, 0x6b, 0x24, 0, // stackPointer -= FRAME_SIZE
    0x43, 0x24, 0, 0x24, 0, 0x1a, // drop a float constant whose bytes resemble `global.set 0`
    0x23, 0, 0x41, 0x7f, 0x36, 2, 0, // memory[stackPointer] = -1
    0x20, 0, 0x04, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x10, 0, 0x0b, // if (depth) f(depth - 1)
    0x23, 0, 0x41, FRAME_SIZE, 0x6a, 0x24, 0, // stackPointer += FRAME_SIZE
    0x0b,
  ];
  // biome-ignore format: one row for each section
  return Buffer.from([
    0, 97, 115, 109, 1, 0, 0, 0,
    1, 5, 1, 0x60, 1, 0x7f, 0, // type (i32) -> ()
    3, 2, 1, 0, // function
    5, 3, 1, 0, 1, // memory
    6, 7, 1, 0x7f, 1, 0x41, 0x80, 0x08, 0x0b, // stackPointer = STACK_TOP
    7, 9, 2, 1, 102, 0, 0, 1, 109, 2, 0, // exports `f` and `m`
    10, body.length + 2, 1, body.length, ...body,
  ]);
}

const instantiate = () =>
  new WebAssembly.Instance(new WebAssembly.Module(addStackGuard(createRecursiveModule()))).exports;

test("frames that fit above the limit run unchanged", () => {
  const { f, stackPointer, stackLimit } = instantiate();
  stackLimit.value = STACK_TOP - 10 * FRAME_SIZE;
  f(9);
  assert.equal(stackPointer.value, STACK_TOP);
});

test("a frame below the limit traps before it is written", () => {
  const { f, m, stackLimit } = instantiate();
  stackLimit.value = STACK_TOP - 10 * FRAME_SIZE;
  assert.throws(() => f(20), WebAssembly.RuntimeError);
  assert.equal(new Uint8Array(m.buffer).indexOf(0xff), stackLimit.value);
});
