// The example worker, with stub models. matrix/edge.test.mjs has the real MiniLM, and measures memory.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertClose } from "../audio/support.mjs";
import { createNumberedFile, fixture } from "../checkpoint/support.mjs";
import { API_TOKEN, addExample, createShardedModel, HUB, reportCommit, startExample } from "./edge.mjs";
import { createProject } from "./project.mjs";
import { createEncoderModel } from "./readme-example.mjs";
import { bundleWorker } from "./workerd.mjs";

const project = createProject();
const bundle = await bundleWorker(addExample(project), project.getPath("deployed"));

const WORDS = ["[UNK]", "[CLS]", "[SEP]", "a", "b", "c", "d", "e", "f"];
const TOKENIZER = {
  added_tokens: [],
  normalizer: null,
  pre_tokenizer: { type: "BertPreTokenizer" },
  post_processor: { type: "BertProcessing", cls: ["[CLS]", 1], sep: ["[SEP]", 2] },
  decoder: null,
  model: { type: "WordPiece", unk_token: "[UNK]", vocab: Object.fromEntries(WORDS.map((word, id) => [word, id])) },
};
const ENCODER = {
  "all-MiniLM-L6-v2/model_quantized.onnx": createEncoderModel(),
  "all-MiniLM-L6-v2/tokenizer.json": JSON.stringify(TOKENIZER),
  "all-MiniLM-L6-v2/tokenizer_config.json": "{}",
};
const [PART_1, PART_2] = [1, 2].map((part) => `split-0000${part}-of-00002.gguf`);
const SPLIT = { [`a b/${PART_1}`]: fixture(PART_1), [`a b/${PART_2}`]: fixture(PART_2) };
const createIndex = (shard) => Buffer.from(JSON.stringify({ weight_map: { t0: shard } }));

/** The stub model's hidden state for a token is `[id + 1, 1 - id]`. */
function assertEmbedding(vector, words) {
  const ids = ["[CLS]", ...words, "[SEP]"].map((word) => WORDS.indexOf(word));
  const sum = ids.reduce((a, b) => a + b);
  const pooled = [ids.length + sum, ids.length - sum];
  const unit = pooled.map((value) => value / Math.hypot(...pooled));
  assertClose(vector, unit, 1e-9, words.join(" "));
}

test("it summarizes a split GGUF, from a URL and from the bucket", async (t) => {
  const example = await startExample(t, bundle, { files: SPLIT, objects: SPLIT });
  const totals = { tensors: 3, parameters: 18, bytes: 36 };
  for (const query of [{ url: `${HUB}/a b/${PART_1}` }, { key: `a b/${PART_1}` }]) {
    const { format, summary, metadata, subrequests } = await example.requestSummary(query);
    assert.deepEqual(summary, { ...totals, bitsPerWeight: 16, dtypes: { float16: totals } });
    assert.deepEqual([format, metadata["general.architecture"], subrequests], ["gguf", "test", [4]]);
  }
});

test("it summarizes many shards in several requests, of at most 50 subrequests each", async (t) => {
  const { files, index, summary } = createShardedModel("many", 31, 3);
  const example = await startExample(t, bundle, { files, objects: files });
  for (const query of [{ url: `${HUB}/${index}` }, { key: index }]) {
    const response = await example.requestSummary(query);
    assert.deepEqual(
      [response.format, response.summary, response.metadata],
      ["safetensors", summary, { directory: "many" }],
    );
    assert.equal(response.subrequests.length, 2);
    assert.ok(Math.max(...response.subrequests) <= 50, `${response.subrequests}`);
  }
});

test("it reads an index with a byte order mark", async (t) => {
  const { files, index, summary } = createShardedModel("saved", 2, 3);
  const text = `\ufeff${files[index]}\r\n`;
  const saved = { "saved/8.JSON": Buffer.from(text), "saved/16.json": Buffer.from(text, "utf16le") };
  const example = await startExample(t, bundle, { objects: { ...files, ...saved } });
  for (const key of Object.keys(saved)) assert.deepEqual((await example.requestSummary({ key })).summary, summary);
});

test("it rejects invalid requests and disallowed hosts", async (t) => {
  const many = createShardedModel("many", 31, 1);
  const files = {
    ...many.files,
    "many/index": many.files[many.index],
    "model.safetensors": createNumberedFile(1, 4),
    "text.gguf": Buffer.from("no checkpoint, just some text"),
    "config.json": Buffer.from("{}"),
    "text-map.json": Buffer.from('{"weight_map": "model.safetensors"}'),
    "dense.json": Buffer.from(`[${"{},".repeat(125_000)}{}]`),
    "loop.json": new URL(`${HUB}/loop.json`),
    "redirect.gguf": new URL("https://elsewhere.test/model.safetensors"),
    "redirect.json": new URL("https://elsewhere.test/config.json"),
    "downgrades.gguf": new URL("http://hub.test/model.safetensors"),
    "shard-redirect.json": createIndex("redirect.gguf"),
    "directory/other-host.json": createIndex("https://elsewhere.test/model.safetensors"),
    "directory/no-scheme.json": createIndex("//elsewhere.test/model.safetensors"),
    "directory/parent.json": createIndex("../model.safetensors"),
  };
  const objects = {
    "model.safetensors": files["model.safetensors"],
    "directory/parent.json": files["directory/parent.json"],
  };
  const example = await startExample(t, bundle, { files, objects });
  const getHubQuery = (name) => ({ url: `${HUB}/${name}` });
  for (const [query, status, message] of [
    [{ url: "https://elsewhere.test/model.safetensors" }, 403, /elsewhere\.test is not allowed/],
    [{ url: "https://hub.test.elsewhere.test/model.safetensors" }, 403, /is not allowed/],
    [{ url: "https://otherstorage.test/model.safetensors" }, 403, /is not allowed/],
    [{ url: "https://hub.test:8443/model.safetensors" }, 403, /is not allowed/],
    [getHubQuery("redirect.gguf"), 403, /elsewhere\.test is not allowed/],
    [getHubQuery("redirect.json"), 403, /elsewhere\.test is not allowed/],
    [getHubQuery("downgrades.gguf"), 403, /http:\/\/hub\.test is not allowed/],
    [getHubQuery("shard-redirect.json"), 403, /elsewhere\.test is not allowed/],
    [getHubQuery("directory/other-host.json"), 422, /other-host\.json.*elsewhere\.test/],
    [getHubQuery("directory/no-scheme.json"), 422, /no-scheme\.json.*elsewhere\.test/],
    [getHubQuery("directory/parent.json"), 422, /parent\.json.*\.\.\/model/],
    [{ key: "directory/parent.json" }, 422, /parent\.json.*\.\.\/model/],
    [getHubQuery("many/index"), 413, /more than 50 subrequests/],
    [getHubQuery("loop.json"), 413, /more than 50 subrequests/],
    [getHubQuery("text.gguf"), 422, /text\.gguf/],
    [getHubQuery("config.json"), 422, /no weight_map/],
    [getHubQuery("text-map.json"), 422, /no weight_map/],
    [getHubQuery("dense.json"), 413, /250000 values/],
    [getHubQuery("absent.gguf"), 404, /absent\.gguf/],
    [{ key: "absent.gguf" }, 404, /absent\.gguf/],
    [{ url: "model.gguf" }, 400, /absolute URL/],
    [{ ...getHubQuery(many.index), progress: '{"shardCount":-1,"dtypes":{},"version":{"time":0}}' }, 400, /progress/],
    [{ ...getHubQuery(many.index), progress: '{"shardCount":6,"dtypes":{}}' }, 400, /progress/],
    [{}, 400, /exactly one/],
  ]) {
    const response = await example.requestSummary(query);
    assert.equal(response.status, status, JSON.stringify([query, response]));
    assert.match(response.error, message);
    assert.ok(response.subrequests[0] <= 50);
  }
  assert.deepEqual(
    new Set(example.outboundRequests.map(({ url }) => new URL(url).origin)),
    new Set([HUB, "https://eu.storage.test"]),
  );
  assert.equal((await example.requestEmbeddings({ texts: "text" })).status, 400);
  assert.equal((await example.requestEmbeddings({ texts: ["a".repeat(200_000)] })).status, 413);
  assert.match((await example.requestEmbeddings({ texts: ["a"] })).error, /missing from the bucket/);
});

test("it embeds texts, and loads its model once", async (t) => {
  const example = await startExample(t, bundle, { objects: ENCODER });
  const first = await example.requestEmbeddings({ texts: ["a b", "f ".repeat(254)] });
  assertEmbedding(first.embeddings[0], ["a", "b"]);
  assertEmbedding(first.embeddings[1], Array(254).fill("f"));
  assert.deepEqual(first.subrequests, [3]);
  assert.deepEqual((await example.requestEmbeddings({ texts: ["c"] })).subrequests, [0]);
});

test("it rejects a text of more than 256 tokens unless the request asks for truncation", async (t) => {
  const example = await startExample(t, bundle, { objects: ENCODER });
  const texts = ["a", `${"f ".repeat(254)} b`];
  for (const truncate of [undefined, false]) {
    const { status, error } = await example.requestEmbeddings({ texts, truncate });
    assert.equal(status, 413);
    assert.match(error, /texts\[1] has 257 tokens; the limit is 256/);
  }
  assert.equal((await example.requestEmbeddings({ texts, truncate: "false" })).status, 400);
  const { embeddings, subrequests } = await example.requestEmbeddings({ texts, truncate: true });
  assertEmbedding(embeddings[1], Array(254).fill("f"));
  assert.deepEqual(subrequests, [0], "a rejected text must not unload the model");
});

/** Sends each route with the `authorization` header, and checks that it fails with `status` before any subrequest. */
async function assertDenied(example, authorization, status) {
  const init = { headers: authorization === undefined ? {} : { authorization } };
  for (const response of [
    await example.requestSummary({ key: `a b/${PART_1}` }, init),
    await example.requestSummary({ url: `${HUB}/a b/${PART_1}` }, init),
    await example.requestEmbeddings({ texts: ["a"] }, init),
  ]) {
    assert.deepEqual([response.status, response.subrequests], [status, [0]], authorization);
  }
}

test("it requires the secret on every route, and never forwards it", async (t) => {
  const example = await startExample(t, bundle, { files: SPLIT, objects: { ...SPLIT, ...ENCODER } });
  for (const authorization of [undefined, "Bearer", API_TOKEN, `Bearer ${API_TOKEN}x`, "Bearer test"]) {
    await assertDenied(example, authorization, 401);
  }
  assert.equal((await example.requestSummary({ url: `${HUB}/a b/${PART_1}` })).status, 200);
  assert.deepEqual(new Set(example.outboundRequests.map(({ authorization }) => authorization)), new Set([null]));
});

test("it fails closed if the secret is unset or empty", async (t) => {
  for (const secrets of [{}, { API_TOKEN: "" }]) {
    const example = await startExample(t, bundle, { secrets, files: SPLIT, objects: { ...SPLIT, ...ENCODER } });
    for (const authorization of [undefined, "Bearer", "Bearer undefined"])
      await assertDenied(example, authorization, 503);
  }
});

test("it rejects a summary whose files change between its redirects, even if the index is identical", async (t) => {
  const { files, index, summary } = createShardedModel("changing", 31, 1);
  const lastShard = Object.keys(files).at(-2);
  let getHeaders;
  const example = await startExample(t, bundle, { files, objects: files, getHeaders: (url) => getHeaders(url) });
  const url = `${HUB}/${index}`;
  async function assertChangeDetected(query, onRedirect) {
    assert.deepEqual((await example.requestSummary(query)).summary, summary);
    const { status, error, subrequests } = await example.requestSummary(query, { onRedirect });
    assert.deepEqual([status, subrequests.length], [409, 2], error);
  }

  getHeaders = reportCommit("first");
  await assertChangeDetected({ url }, () => {
    getHeaders = reportCommit("second");
  });

  const unmodified = { date: "Wed, 01 Jan 2020 12:00:00 GMT", "last-modified": "Wed, 01 Jan 2020 11:00:00 GMT" };
  const modified = { date: "Wed, 01 Jan 2020 12:00:09 GMT", "last-modified": "Wed, 01 Jan 2020 12:00:00 GMT" };
  getHeaders = () => unmodified;
  await assertChangeDetected({ url }, () => {
    getHeaders = (url) => (url.endsWith(lastShard) ? modified : unmodified);
  });

  await assertChangeDetected({ key: index }, () => example.bucket.put(lastShard, new Uint8Array(files[lastShard])));
});

test("it does not redirect a summary whose version cannot be pinned", async (t) => {
  const large = createShardedModel("large", 31, 1);
  const small = createShardedModel("small", 3, 1);
  const example = await startExample(t, bundle, { files: { ...large.files, ...small.files }, getHeaders: () => ({}) });
  const { status, error, subrequests } = await example.requestSummary({ url: `${HUB}/${large.index}` });
  assert.deepEqual([status, subrequests.length], [422, 1]);
  assert.match(error, /cannot be pinned/);
  assert.deepEqual((await example.requestSummary({ url: `${HUB}/${small.index}` })).summary, small.summary);
});

test("concurrent requests to a cold worker each get their own response, even if others fail or disconnect", async (t) => {
  const models = [2, 3, 4, 5].map((shards) => createShardedModel(`model-${shards}`, shards, shards));
  const files = Object.assign({}, ...models.map(({ files }) => files));
  const controller = new AbortController();
  const beforeResponse = (url) => {
    if (url.includes("canceled")) controller.abort();
    return sleep(20);
  };
  const example = await startExample(t, bundle, { files, objects: { ...files, ...ENCODER }, beforeResponse });
  await Promise.all([
    assert.rejects(example.requestSummary({ url: `${HUB}/canceled.gguf` }, { signal: controller.signal }), {
      name: "AbortError",
    }),
    ...WORDS.slice(3).map(async (word) =>
      assertEmbedding((await example.requestEmbeddings({ texts: [word] })).embeddings[0], [word]),
    ),
    ...models.flatMap(({ index, summary }) => [
      example
        .requestSummary({ url: `${HUB}/${index}` })
        .then((response) => assert.deepEqual(response.summary, summary)),
      example.requestSummary({ key: index }).then((response) => assert.deepEqual(response.summary, summary)),
      example
        .requestSummary({ url: `https://elsewhere.test/${index}` })
        .then(({ status }) => assert.equal(status, 403)),
    ]),
  ]);
});
