import assert from "node:assert/strict";
import { test } from "node:test";
import { memoryStats, Tensor } from "tensorspan";
import { checkChain, checkPlanes, checkTiles } from "./properties.mjs";
import { countElements, createRandom } from "./reference.mjs";

test("random chains of views, casts and writes match the reference", async () => {
  for (let seed = 0; seed < 600; seed++) await checkChain(seed, ["cpu"]);
  for (let seed = 0; seed < 20; seed++) await checkChain(seed, ["cpu"], [2, 3, 4, 70, 131]);
});

test("planes pack and convert in every color space", async () => {
  for (let seed = 0; seed < 90; seed++) await checkPlanes(seed, "cpu");
  for (let seed = 0; seed < 2; seed++) await checkPlanes(seed, "cpu", [301, 333]);
});

test("tiles are read and written in place", async () => {
  for (let seed = 0; seed < 100; seed++) await checkTiles(seed, "cpu");
});

test("views that span several chunks are read and written completely", async () => {
  const random = createRandom(1);
  const reversed = [null, null, -1];
  const shapes = [
    [1, 701, 515],
    [301, 411, 3],
    [3, 301, 411],
    [320, 400, 4],
    [40, 90, 101],
    [1, 2, 200_003],
  ];
  for (const ArrayClass of [Uint8Array, Uint16Array, Float32Array, Float64Array]) {
    for (const shape of shapes) {
      const data = new ArrayClass(countElements(shape));
      for (let i = 0; i < data.length; i++) data[i] = i % 65521;
      const tensor = Tensor.from(data, shape);
      const ranges = random.pick([[], [null, reversed], [null, null, [1]], [null, [0, null, 2], reversed]]);
      for (const view of [
        tensor.permute([2, 0, 1]),
        tensor.permute([1, 2, 0]),
        tensor.slice(...ranges).reverseDims(),
      ]) {
        const [, rowCount, columnCount] = view.shape;
        const strides = view.strides.map((stride) => stride / data.BYTES_PER_ELEMENT);
        const baseOffset = view.byteOffset / data.BYTES_PER_ELEMENT;
        const expected = new ArrayClass(view.numel);
        const expectedAfter = data.slice();
        for (let i = 0; i < expected.length; i++) {
          const offset =
            baseOffset +
            Math.floor(i / (rowCount * columnCount)) * strides[0] +
            (Math.floor(i / columnCount) % rowCount) * strides[1] +
            (i % columnCount) * strides[2];
          expected[i] = data[offset];
          expectedAfter[offset] = data[offset] + 1;
        }
        assert.ok(Buffer.from(expected.buffer).equals(await view.bytes()), `reading ${view}`);
        await view.write(expected.map((value) => value + 1));
        assert.ok(Buffer.from(expectedAfter.buffer).equals(new Uint8Array(data.buffer)), `writing ${view}`);
      }
    }
  }
});

test("memoryStats returns to its initial value after 1,000 cycles", async () => {
  const runCycle = async () => {
    const image = Tensor.fromPlanes({ format: "NV12", width: 4, height: 2, data: new Uint8Array(12) });
    await (await (await image.toRgb()).permute([2, 0, 1]).cast("int4")).contiguous();
    await assert.rejects(image.toRgb({ matrix: "none" }), { status: "InvalidArgument" });
  };
  // The first error makes the bindings allocate a table that they keep.
  await runCycle();
  const start = memoryStats();
  for (let i = 0; i < 1000; i++) await runCycle();
  assert.deepEqual(memoryStats(), start);
});
