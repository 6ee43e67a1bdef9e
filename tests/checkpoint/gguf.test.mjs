import assert from "node:assert/strict";
import { test } from "node:test";
import { memoryStats, openGguf, peekGguf, Tensor } from "tensorspan";
import { serveForTest } from "../support/faulty-server.mjs";
import { assertMatchesFixture, fixture, getFixturePath, join, u32, u64 } from "./support.mjs";

const encodeString = (value) => [u64(value.length), value];
const encodeHeader = (records, pairs) => join("GGUF", u32(3), u64(records.length), u64(pairs.length), pairs, records);

const NUMBERS = { uint8: 255, int8: -128, uint16: 65535, int16: -2, uint32: 2 ** 32 - 1, int32: -3, float32: 0.5 };
const SCALARS = { ...NUMBERS, uint64: 2n ** 64n - 1n, int64: -4, float64: 0.1, bool: true };

test("every type of value is read, in both byte orders", async () => {
  for (const name of ["values.gguf", "big-endian.gguf"]) {
    const { metadata } = await peekGguf(fixture(name));
    for (const [type, value] of Object.entries(SCALARS)) {
      assert.deepEqual([metadata.get(type), metadata.typeOf(type)], [value, type]);
      assert.deepEqual([metadata.get(`${type}s`), metadata.typeOf(`${type}s`)], [[value, value], `${type}[]`]);
    }
    assert.deepEqual(metadata.get("tokens"), ["a", "🙂é", "\ufffd", "\ufeffz"]);
    assert.deepEqual(metadata.get("nested"), [[1, 2], [3]]);
    assert.deepEqual([...metadata.keys()].slice(0, 3), ["general.architecture", "uint8", "uint8s"]);
  }
});

test("a peeked checkpoint has entries and a summary, but rejects reads", async () => {
  const peeked = await peekGguf(getFixturePath("values.gguf"));
  const { tensors } = peeked;
  assert.deepEqual(tensors.entry("w"), { name: "w", dtype: "float32", shape: [3, 2], bytes: 24, quantized: false });
  const dtypes = { float32: { tensors: 1, parameters: 6, bytes: 24 }, int16: { tensors: 1, parameters: 5, bytes: 10 } };
  assert.deepEqual(peeked.summary(), { tensors: 2, parameters: 11, bytes: 34, bitsPerWeight: 272 / 11, dtypes });
  assert.equal(JSON.parse(JSON.stringify(peeked)).metadata.uint64, "18446744073709551615");
  for (const call of [tensors.get("w"), tensors.loadAll(), tensors.prefetch(["w"]), tensors.loadInto({})]) {
    await assert.rejects(call, { status: "InvalidArgument", message: /header only/ });
  }
});

test("a prefix of any length reports the bytes needed, until it contains the header", async () => {
  const file = fixture("values.gguf");
  const options = { checkpointBytes: file.length };
  const headerBytes = Buffer.from(file).indexOf("ids") + 3 + 4 + 8 + 4 + 8;
  for (let length = 0; length < headerBytes; length++) {
    const { status, neededBytes } = await peekGguf(file.subarray(0, length), options).catch((error) => error);
    assert.equal(status, "Unavailable");
    assert.ok(neededBytes > length && neededBytes <= headerBytes);
    await assert.rejects(peekGguf(file.subarray(0, length)), { status: "InvalidArgument" });
  }
  const prefix = file.subarray(0, headerBytes);
  assert.deepEqual((await peekGguf(prefix, options)).tensors.names(), ["w", "ids"]);
  await assert.rejects(peekGguf(prefix, { checkpointBytes: headerBytes + 8 }), { status: "InvalidArgument" });
});

test("an 8 MB header costs at most 4 requests and twice its size, even where the size is hidden", async (t) => {
  for (const [count, length] of [
    [250_000, 8],
    [4000, 1000],
  ]) {
    const strings = [
      u32(9),
      u32(8),
      u64(count),
      Buffer.alloc(count * (8 + length), join(encodeString("x".repeat(length)))),
    ];
    const headerBytes = encodeHeader(
      [],
      [
        [encodeString("tokens"), strings],
        [encodeString("merges"), strings],
      ],
    );
    const server = await serveForTest(t, { "/m": join(headerBytes, Buffer.alloc(20e6)) }, { omit: ["content-range"] });
    const peeked = await peekGguf(`${server.url}/m`);
    assert.ok(headerBytes.length >= 8e6 && server.requests.length <= 4 && server.bytesSent() <= 2 * headerBytes.length);
    assert.equal(peeked.metadata.get("merges")[count - 1], "x".repeat(length));
    assert.deepEqual(peeked.toJSON().metadata.tokens, { type: "string[]", length: count });
  }
});

test("an invalid header is rejected without leaking wasm memory", async () => {
  const encodeTensorInfo = (type, offset, ...shape) => [
    encodeString(`t${offset}`),
    u32(shape.length),
    shape.map(u64),
    u32(type),
    u64(offset),
  ];
  const createFile = (...records) => join(encodeHeader(records, []), Buffer.alloc(500));
  const cases = [
    [join("GGUF", u32(1), Buffer.alloc(16)), "Unsupported", /version 1/],
    [join("GGUF", u32(3), u64(2 ** 60), u64(0)), "InvalidArgument", /corrupt/],
    [createFile(encodeTensorInfo(4, 0, 32)), "Unsupported", /type 4/],
    [createFile(encodeTensorInfo(8, 0, 33)), "InvalidArgument", /q8_0 block size 32, got 33/],
    [createFile(encodeTensorInfo(0, 0, 16), encodeTensorInfo(0, 32, 4)), "InvalidArgument", /overlaps/],
    [createFile(encodeTensorInfo(0, 4, 1)), "InvalidArgument", /alignment/],
    [createFile(encodeTensorInfo(0, 0, 1, 1, 1, 1, 1)), "InvalidArgument", /5 dimensions/],
    [encodeHeader([], [[encodeString("general.alignment"), u32(4), u32(0)]]), "InvalidArgument", /alignment/],
    [
      encodeHeader([], [[encodeString("k"), u32(9), Array(99).fill([u32(9), u64(1)]), u32(0), u64(0)]]),
      "ResourceExhausted",
      /nesting/,
    ],
  ];
  await peekGguf(fixture("values.gguf"));
  const initialBytes = memoryStats().wasmBytes;
  for (const [bytes, status, message] of cases) await assert.rejects(peekGguf(bytes), { status, message });
  assert.equal(memoryStats().wasmBytes, initialBytes);
});

test("any part opens the entire split model, and a part without siblings is an error", async () => {
  const model = await openGguf(getFixturePath("split-00002-of-00002.gguf"));
  await assertMatchesFixture(model, "split-00001-of-00002.gguf");
  assert.equal(model.metadata.get("general.architecture"), "test");
  await assert.rejects(peekGguf(fixture("split-00001-of-00002.gguf")), { status: "NotFound", message: /part 1 of 2/ });
});

test("dequantize keeps the order of a slice, rounds to other floats, and checks its blocks", async () => {
  const tensor = await (await openGguf(fixture("blocks.gguf"))).tensors.get("q4_k");
  const values = await tensor.dequantize();
  assert.deepEqual(
    [values.shape, values.strides],
    [
      [512, 3],
      [4, 2048],
    ],
  );
  assert.deepEqual(
    await (await tensor.slice(null, [1, 3]).dequantize()).toArray(),
    await values.slice(null, [1, 3]).toArray(),
  );
  assert.deepEqual(await (await tensor.dequantize("bfloat16")).bytes(), await (await values.cast("bfloat16")).bytes());
  const into = new Float32Array(1536);
  await tensor.dequantize("float32", { into });
  assert.deepEqual(into, values.reverseDims().data);
  await assert.rejects(async () => Tensor.from(new Uint8Array(35), [32], { dtype: "q8_0" }).dequantize(), {
    status: "InvalidArgument",
  });
});

test("dequantize applies the scales of a quantized semantic", async () => {
  const semantic = { kind: "quantized", scale: [0.5, 2], zeroPoint: [1, 0], axis: 0 };
  const tensor = Tensor.from(Int8Array.of(1, 3, 5, -1, 0, 1), [2, 3], { semantic });
  assert.deepEqual([...(await tensor.dequantize()).data], [0, 1, 2, -2, 0, 2]);
  assert.deepEqual([...(await (await tensor.reverseDims().dequantize("float64")).toArray())], [0, -2, 1, 0, 2, 2]);
});
