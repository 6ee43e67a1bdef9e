import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeSafetensors, listModelFiles, loadText, openCheckpoint, Tensor } from "tensorspan";
import { encodeZip64, pickleStateDict } from "./support.mjs";

const IN_FEATURES = 256;
const OUT_FEATURES = 96;
const WEIGHT_COUNT = IN_FEATURES * OUT_FEATURES;

/** Encodes zeros from a map of names to `[dtype, ...shape]`. */
const encodeLayout = (layout) =>
  encodeSafetensors(Object.entries(layout).map(([name, [dtype, ...shape]]) => [name, Tensor.zeros(shape, { dtype })]));

const countParameters = async (layout, config) =>
  (await openCheckpoint(await encodeLayout(layout))).summary({ config }).parameters;

test("torch tensors that share a storage count once", async () => {
  const views = [
    { name: "embedding", key: "0", count: 10 },
    { name: "head", key: "0", count: 10 },
    { name: "slice", key: "0", count: 10, offset: 2, length: 4 },
    { name: "first", key: "1", count: 10, length: 3 },
    { name: "second", key: "1", count: 10, offset: 3, length: 7 },
  ];
  const storages = ["0", "1"].map((key) => [`a/data/${key}`, Buffer.alloc(10)]);
  const checkpoint = await openCheckpoint(encodeZip64([["a/data.pkl", pickleStateDict(views)], ...storages]));
  const { tensors, parameters, bytes } = checkpoint.summary();
  assert.deepEqual({ tensors, parameters, bytes }, { tensors: 5, parameters: 20, bytes: 20 });
});

test("slices of a large torch storage count once, although they are read separately", async () => {
  const count = 33 << 20;
  const views = [
    { name: "whole", key: "0", count },
    { name: "slice", key: "0", count, offset: 100, length: 1000 },
    { name: "first", key: "1", count, offset: 50, length: 100 },
    { name: "overlapping", key: "1", count, offset: 120, length: 100 },
    { name: "disjoint", key: "1", count, offset: 5000, length: 7 },
  ];
  const storages = ["0", "1"].map((key) => [`a/data/${key}`, Buffer.alloc(count)]);
  const checkpoint = await openCheckpoint(encodeZip64([["a/data.pkl", pickleStateDict(views)], ...storages]));
  const { parameters, bytes } = checkpoint.summary();
  assert.deepEqual({ parameters, bytes }, { parameters: count + 170 + 7, bytes: count + 170 + 7 });
});

test("a stored copy of a tied embedding counts once if the config ties it", async () => {
  const layout = { "model.embed_tokens.weight": ["float32", 5, 4], "lm_head.weight": ["float32", 5, 4] };
  assert.equal(await countParameters(layout, { tie_word_embeddings: true }), 20);
  assert.equal(await countParameters(layout, { tie_word_embeddings: false }), 40);
});

test("packed weights count as the parameters of the layer that they encode", async () => {
  const countWords = (valueCount, bits) => (valueCount * bits) / 32;
  const createGptq = (bits) => ({
    "l.qweight": ["int32", countWords(IN_FEATURES, bits), OUT_FEATURES],
    "l.qzeros": ["int32", 2, countWords(OUT_FEATURES, bits)],
    "l.scales": ["float16", 2, OUT_FEATURES],
    "l.g_idx": ["int32", IN_FEATURES],
  });
  const createMlx = (bits, groupSize) => ({
    "l.weight": ["uint32", OUT_FEATURES, countWords(IN_FEATURES, bits)],
    "l.scales": ["float16", OUT_FEATURES, IN_FEATURES / groupSize],
    "l.biases": ["float16", OUT_FEATURES, IN_FEATURES / groupSize],
  });
  const layouts = [
    ...[2, 3, 4, 8].map(createGptq),
    ...[32, 64, 128].flatMap((groupSize) => [2, 3, 4, 6, 8].map((bits) => createMlx(bits, groupSize))),
    // AWQ.
    {
      "l.qweight": ["int32", IN_FEATURES, OUT_FEATURES / 8],
      "l.qzeros": ["int32", 2, OUT_FEATURES / 8],
      "l.scales": ["float16", 2, OUT_FEATURES],
    },
    // bitsandbytes, with 4 and 8 bits.
    {
      "l.weight": ["uint8", WEIGHT_COUNT / 2, 1],
      "l.weight.absmax": ["uint8", WEIGHT_COUNT / 64],
      "l.weight.quant_map": ["float32", 16],
      "l.weight.nested_absmax": ["float32", 2],
      "l.weight.nested_quant_map": ["float32", 256],
      "l.weight.quant_state.bitsandbytes__nf4": ["uint8", 160],
    },
    {
      "l.weight": ["int8", OUT_FEATURES, IN_FEATURES],
      "l.SCB": ["float32", OUT_FEATURES],
      "l.weight_format": ["uint8"],
    },
    // compressed-tensors, MXFP4 and FP8.
    ...[4, 8].map((bits) => ({
      "l.weight_packed": ["int32", OUT_FEATURES, countWords(IN_FEATURES, bits)],
      "l.weight_scale": ["float16", OUT_FEATURES, 2],
      "l.weight_shape": ["int64", 2],
    })),
    { "l.proj_blocks": ["uint8", OUT_FEATURES, 8, 16], "l.proj_scales": ["uint8", OUT_FEATURES, 8] },
    { "l.weight": ["float8_e4m3fn", OUT_FEATURES, IN_FEATURES], "l.weight_scale_inv": ["float32", 1, 2] },
  ];
  for (const layout of layouts) {
    const actual = await countParameters({ ...layout, "norm.weight": ["float16", IN_FEATURES] });
    assert.equal(actual, WEIGHT_COUNT + IN_FEATURES, JSON.stringify(layout));
  }
  assert.equal(await countParameters(createMlx(8, 32), { quantization: { bits: 8, group_size: 32 } }), WEIGHT_COUNT);
  assert.equal(await countParameters({ "l.weight": ["float32", 3, 2], "l.scales": ["float32", 3] }), 9);
});

test("one shard says which it is, and allShards opens its siblings", async () => {
  const names = [0, 1, 2].map((number) => `m-0000${number}-of-00002.safetensors`);
  const files = await Promise.all(
    names.map(async (name) => new File([await encodeLayout({ [name]: ["uint8", 1] })], name)),
  );
  assert.deepEqual((await openCheckpoint(files[1])).summary().shard, { number: 1, count: 2 });
  assert.deepEqual((await openCheckpoint(files[1], { allShards: true })).shard, { number: 1, count: 2 });
  const whole = await openCheckpoint(files);
  assert.deepEqual([whole.tensors.names(), whole.summary().shard], [names, undefined]);
});

test("listModelFiles lists each model once, in order of preference", () => {
  const paths = [
    "README.md",
    "training_args.bin",
    "onnx/model.onnx",
    "mmproj.gguf",
    "q4-00002-of-00002.gguf",
    "q4-00001-of-00002.gguf",
    "._model.safetensors",
    "model-00001-of-00002.safetensors",
    "model.safetensors.index.json",
  ];
  assert.deepEqual(
    listModelFiles(paths).map(({ path }) => path),
    ["model.safetensors.index.json", "q4-00001-of-00002.gguf", "onnx/model.onnx", "training_args.bin", "mmproj.gguf"],
  );
});

test("loadText decodes UTF-8 and UTF-16", async () => {
  for (const encoding of ["utf8", "utf16le"]) assert.equal(await loadText(Buffer.from("\ufeffé", encoding)), "é");
});
