import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { test } from "node:test";
import { Tensor } from "tensorspan";
import { createRandom } from "./reference.mjs";

const cases = JSON.parse(fs.readFileSync(new URL("fixtures/casts.json", import.meta.url), "utf8"));

for (const [dtype, sets] of Object.entries(cases)) {
  test(`${dtype} casts to every dtype as NumPy and ml_dtypes do`, async () => {
    for (const { count, bytes, digests } of Object.values(sets)) {
      const source = Tensor.from(Buffer.from(bytes, "base64"), [count], { dtype });
      for (const [targetDType, digest] of Object.entries(digests)) {
        const result = await (await source.cast(targetDType)).bytes();
        assert.equal(createHash("sha256").update(result).digest("hex").slice(0, 8), digest, `to ${targetDType}`);
      }
    }
  });
}

test("a cast of several chunks keeps every element at its index", async () => {
  const values = Int8Array.from({ length: 200_003 }, (_, index) => ((index * 7) % 13) - 6);
  for (const dtype of ["int4", "float6_e2m3fn", "float16", "complex128"]) {
    assert.deepEqual((await (await Tensor.from(values).cast(dtype)).cast("int8")).data, values, dtype);
  }
});

test("SIMD casts match the scalar fallback that a NaN triggers", async () => {
  const random = createRandom(1);
  const floats = Float32Array.from(
    { length: 480 },
    () => (random.nextInt(8193) - 4096) * 2 ** (random.nextInt(48) - 38),
  );
  floats.set([0, -0, 1e-45, -1e-30, 3e38, 448, 464, 465, 248, 61440, 65519, 65520, 7.75, Infinity]);
  const afterNan = Tensor.from(Float32Array.of(...Array(16).fill(NaN), ...floats));
  for (const dtype of Object.keys(cases).filter((name) => /float(\d_|16)/.test(name))) {
    for (const saturate of [false, true]) {
      const vector = await Tensor.from(floats).cast(dtype, { saturate });
      const scalar = await afterNan.cast(dtype, { saturate });
      assert.deepEqual(await vector.bytes(), await scalar.slice([16]).bytes(), `to ${dtype}`);
      assert.deepEqual(await vector.toArray(), (await scalar.toArray()).slice(16), `from ${dtype}`);
    }
  }
});

test("a cast keeps the storage order", async () => {
  const columns = await Tensor.from([1, 2, 3, 4, 5, 6], [2, 3]).reverseDims().cast("uint8");
  assert.deepEqual(columns.strides, [1, 3]);
  assert.deepEqual([...(await columns.payloadBytes())], [1, 2, 3, 4, 5, 6]);
  assert.deepEqual([...(await columns.bytes())], [1, 4, 2, 5, 3, 6]);
});

test("saturate keeps a float8 finite", async () => {
  const large = Tensor.from([1000, -1000]);
  assert.deepEqual(await (await large.cast("float8_e4m3fn")).toNested(), [NaN, NaN]);
  assert.deepEqual(await (await large.cast("float8_e4m3fn", { saturate: true })).toNested(), [448, -448]);
});
