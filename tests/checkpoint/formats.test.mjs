import assert from "node:assert/strict";
import { File } from "node:buffer";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import * as api from "tensorspan";
import { serveForTest } from "../support/faulty-server.mjs";
import { createRandomBytes, createTempDirectory } from "../support/scratch.mjs";
import {
  assertMatchesFixture,
  createNumberedFile,
  encodeSafetensorsHeader,
  encodeZip64,
  expected,
  fixture,
  getFixturePath,
  join,
  pickleStateDict,
  u64,
} from "./support.mjs";

const { loadNpy, loadTorch, openCheckpoint, openSafetensors, openTorch, peekSafetensorsMetadata } = api;
const SECOND_PART = "split-00002-of-00002.gguf";

for (const name of Object.keys(expected)) {
  test(`${name} equals what the reference library reads, from every kind of source`, async (t) => {
    const files = { [`/${name}`]: fixture(name), [`/${SECOND_PART}`]: fixture(SECOND_PART) };
    const sources = [getFixturePath(name)];
    for (const faults of [{}, { ignoreRange: true }, { omit: ["content-range", "content-length"] }]) {
      sources.push(`${(await serveForTest(t, files, faults)).url}/${name}`);
    }
    sources.push(await fetch(sources[1]), {
      name,
      read: async (offset, length) => fixture(name).slice(offset, offset + length),
      sibling: fixture,
    });
    for (const source of sources) await assertMatchesFixture(await openCheckpoint(source), name);
  });
}

test("the caller's bytes are shared read-only, and never modified", async () => {
  for (const name of ["big.npy", "big-endian.gguf", "stored.npz", "training.pt"]) {
    const bytes = fixture(name);
    await assertMatchesFixture(await openCheckpoint(bytes), name);
    assert.deepEqual(bytes, fixture(name));
  }
  assert.equal((await loadNpy(fixture("plain.npy"))).readOnly, true);
  assert.equal((await loadNpy(getFixturePath("plain.npy"))).readOnly, false);
});

test("a corrupt file yields a typed error or a result, and never a crash", async () => {
  for (const [seed, name] of Object.keys(expected).entries()) {
    const random = new Uint16Array(createRandomBytes(600, seed).buffer);
    for (let round = 0; round < random.length; round += 2) {
      let bytes = fixture(name);
      const offset = random[round] % bytes.length;
      if (round % 10 === 0) bytes = bytes.subarray(0, offset);
      else bytes[offset] = random[round + 1];
      await api.loadCheckpoint(bytes).catch(({ status, message }) => {
        assert.match(`${status}`, /InvalidArgument|Unsupported|NotFound|ResourceExhausted/, `${name}: ${message}`);
      });
    }
  }
});

test("torch keeps strides, offsets and shared storage, and returns plain values as metadata", async () => {
  const { tensors, metadata } = await openTorch(getFixturePath("training.pt"));
  const base = await tensors.get("model.base");
  const part = await tensors.get("model.part");
  assert.deepEqual([part.strides, part.byteOffset], [[24, 8], 24]);
  assert.equal((await tensors.get("model.transposed")).reverseDims().data.buffer, base.data.buffer);
  assert.equal(tensors.residentBytes, 96);
  assert.deepEqual(
    [...metadata],
    [
      ["state.0.1", null],
      ["epoch", 7],
      ["betas", [0.9, 0.5]],
      ["seed", 2n ** 60n],
      ["run", "a"],
    ],
  );
});

test("foreign objects of a pickle are records, whose plain values are metadata", async () => {
  for (const name of ["objects.pt", "objects-protocol-5.pt"]) {
    const { metadata, foreignNames } = await openTorch(getFixturePath(name));
    const expectedValues = {
      "args.lr": 0.25,
      "args.precision": "half",
      "args.output": "runs",
      "config.model.width": 8,
      "config.model.sizes": [1, 2],
      metrics: [0.5, 1.5, 0.1, -3, 2n ** 63n, true],
      "matrix.0": [1, -2],
      "matrix.1": [3, 4],
      "history.loss": [2, 1],
      generator: Uint8Array.of(...Array(16).fill(255), 0),
      "trainer.step": 12,
      "trainer.callbacks.0.interval": 5,
      command: "echo executed",
    };
    const actualValues = Object.fromEntries([...metadata].filter(([key]) => !key.startsWith("optimizer.")));
    assert.deepEqual(actualValues, expectedValues, name);
    for (const foreignName of ["argparse.Namespace", "__main__.Trainer", "posix.system"]) {
      assert.equal(foreignNames.filter((actual) => actual === foreignName).length, 1, foreignName);
    }
  }
  assert.deepEqual((await openTorch(getFixturePath("training.pt"))).foreignNames, []);
});

test("a call whose result the pickle discards is listed", async () => {
  const archive = encodeZip64([["a/data.pkl", "\x80\x02cos\nsystem\nU\x02ls\x85R0}."]]);
  assert.deepEqual((await openTorch(archive)).foreignNames, ["os.system"]);
});

test("objects that all reference one another are each listed once", async () => {
  const indices = Array.from({ length: 30 }, (_, index) => String.fromCharCode(index));
  const objects = indices.map((index) => `cm\nC\n)Rq${index}0`);
  const references = indices.map((index) => `K${index}h${index}`).join("");
  const states = indices.map((index) => `h${index}(U\x02idK${index}${references}u0`);
  const { metadata } = await openTorch(
    encodeZip64([["a/data.pkl", `\x80\x02${objects.join("")}${states.join("")}h\x00.`]]),
  );
  assert.deepEqual([...metadata.values()], [...indices.keys()]);
});

test("big-endian torch storage is swapped", async () => {
  const pickle = pickleStateDict([{ name: "w", key: "0", count: 2 }], "ShortStorage");
  const file = encodeZip64([
    ["a/data.pkl", pickle],
    ["a/byteorder", "big"],
    ["a/data/0", "\x01\x02\x00\x03"],
  ]);
  assert.deepEqual([...(await loadTorch(file)).tensors.get("w").data], [258, 3]);
});

test("an unsupported or corrupt file is rejected with its cause", async () => {
  const createPickleArchive = (code) => encodeZip64([["a/data.pkl", code]]);
  const createViewArchive = (fields, data) =>
    encodeZip64([
      ["a/data.pkl", pickleStateDict([{ name: "w", key: "0", ...fields }])],
      ["a/data/0", data],
    ]);
  const createSafetensors = (text) => join(u64(text.length), text);
  const cases = [
    [fixture("sparse.pt"), "Unsupported", /_rebuild_sparse_tensor.*to_dense/],
    [fixture("legacy.pt"), "Unsupported", /legacy/],
    [fixture("deflated.pt"), "Unsupported", /compressed/],
    [
      encodeZip64([
        ["a/data.pkl", "N."],
        ["a/constants.pkl", "N."],
      ]),
      "Unsupported",
      /TorchScript/,
    ],
    [createPickleArchive("\x80\x02]q\x00h\x00a."), "InvalidArgument", /contains itself/],
    [createPickleArchive(`\x80\x02]q\x00${"h\x00\x86q\x00".repeat(50)}.`), "ResourceExhausted", /repeats/],
    [createPickleArchive(`\x80\x02]${"\x85".repeat(100)}.`), "ResourceExhausted", /nesting/],
    [createViewArchive({ count: 4, offset: 2 }, "abcd"), "InvalidArgument", /"w".*past the end/],
    [createViewArchive({ count: 9 }, "abcd"), "InvalidArgument", /storage of 9 bytes, got 4/],
    [
      join(
        encodeSafetensorsHeader([
          ["a", 1],
          ["a", 1],
        ]),
        "xy",
      ),
      "InvalidArgument",
      /more than once/,
    ],
    [join(createNumberedFile(1, 4), "x"), "InvalidArgument", /belong to no tensor/],
    [createNumberedFile(1, 4).subarray(0, -1), "InvalidArgument", /truncated/],
    [createSafetensors('{"a":{"dtype":"F7","shape":[],"data_offsets":[0,0]}}'), "Unsupported", /F7/],
    [
      createSafetensors('{"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}'),
      "InvalidArgument",
      /large/,
    ],
    [join("<!DOCTYPE html><p>Sign in"), "InvalidArgument", /HTML/],
    [join("version https://git-lfs.github.com/spec/v1\n"), "InvalidArgument", /LFS/],
    [new Uint8Array(), "InvalidArgument", /empty/],
  ];
  for (const [bytes, status, message] of cases) await assert.rejects(openCheckpoint(bytes), { status, message });
  await assert.rejects(openSafetensors(getFixturePath("values.gguf")), { message: /values\.gguf: .*found a GGUF/ });
  await assert.rejects(openCheckpoint(createNumberedFile(3, 1), { limits: { tensors: 2 } }), {
    status: "ResourceExhausted",
  });
});

test("a corrupt deflated member fails its checksum", async () => {
  const bytes = Buffer.from(fixture("deflated.npz"));
  bytes[bytes.indexOf("PK\x01\x02", "latin1") + 16] ^= 1;
  await assert.rejects((await openCheckpoint(bytes)).tensors.get("plain"), { status: "InvalidArgument" });
});

test("a sharded checkpoint opens from its index, its directory or a File[], in the index's order", async (t) => {
  const files = {
    "model.safetensors.index.json":
      '\ufeff{\r\n"metadata":{"total_size":3},\r\n"weight_map":{"b":"s 1","2":"s2","1":"s 1"}}',
    "s 1": join(
      encodeSafetensorsHeader([
        ["1", 1],
        ["b", 1],
      ]),
      "\x01\x02",
    ),
    s2: join(encodeSafetensorsHeader([["2", 1]]), "\x03"),
    "training_args.bin": "other",
  };
  const directory = createTempDirectory(t);
  for (const [name, content] of Object.entries(files)) fs.writeFileSync(path.join(directory, name), content);
  const fileList = Object.entries(files).map(([name, content]) => new File([content], name));
  for (const source of [path.join(directory, "model.safetensors.index.json"), directory, fileList]) {
    const { tensors, metadata } = await api.loadSafetensors(source);
    assert.deepEqual(
      [...tensors].map(([name, tensor]) => [name, tensor.data[0]]),
      [
        ["b", 2],
        ["2", 3],
        ["1", 1],
      ],
    );
    assert.equal(metadata.get("total_size"), 3);
  }
  fs.rmSync(path.join(directory, "s2"));
  await assert.rejects(openCheckpoint(directory), { status: "NotFound", message: /s2/ });
  assert.deepEqual((await peekSafetensorsMetadata(directory)).toJSON(), { total_size: 3 });
  assert.deepEqual([...(await peekSafetensorsMetadata(fixture("dtypes.safetensors")))], [["format", "pt"]]);
});

test("an index cannot leave its directory, or name a tensor that its shard lacks", async () => {
  const createIndexFiles = (file) => [
    new File([`{"weight_map":{"x":"${file}"}}`], "m.safetensors.index.json"),
    new File([createNumberedFile(1, 1)], "s"),
  ];
  await assert.rejects(openCheckpoint(createIndexFiles("../s")), {
    status: "InvalidArgument",
    message: /inside the same directory/,
  });
  await assert.rejects(openCheckpoint(createIndexFiles("s")), { status: "InvalidArgument", message: /no such tensor/ });
});

test("each shard's header costs one request", async (t) => {
  const files = {};
  const weightMap = {};
  const warnings = [];
  for (let shard = 0; shard < 40; shard++) {
    const names = Array.from({ length: 300 }, (_, index) => `layers.${shard}.${index}`);
    files[`/s${shard}`] = join(encodeSafetensorsHeader(names.map((name) => [name, 1000])), Buffer.alloc(300_000));
    for (const name of names) weightMap[name] = `s${shard}`;
  }
  files["/index"] = Buffer.from(JSON.stringify({ weight_map: weightMap }));
  const server = await serveForTest(t, files);
  process.on("warning", (warning) => warnings.push(warning));
  const { tensors } = await openCheckpoint(`${server.url}/index`, { signal: new AbortController().signal });
  assert.equal(server.requests.filter(({ path }) => path !== "/index").length, 40);
  await tensors.loadAll();
  assert.equal(server.requests.filter(({ path }) => path !== "/index").length, 80);
  assert.deepEqual(warnings, []);
});
