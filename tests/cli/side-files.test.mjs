// The shard index and config.json next to a model: absent, corrupt, or failing to load.
import assert from "node:assert/strict";
import { test } from "node:test";
import { serveForTest } from "../support/faulty-server.mjs";
import { createShardedRepository } from "../support/models.mjs";
import { createWorkspace } from "./support.mjs";

const INDEX = "model.safetensors.index.json";
const FIRST_SHARD = "model-00001-of-00002.safetensors";
const SECOND_SHARD = "model-00002-of-00002.safetensors";
const repository = await createShardedRepository();

const omitFiles = (...names) =>
  Object.fromEntries(Object.entries(repository).filter(([name]) => !names.includes(name)));
const createFailure = (status) => ({ status, headers: { "retry-after": "0" } });

/** Serves `files` with the faults that `getFault` returns, and returns the URL of the second shard. */
async function serveShard(t, files, getFault) {
  const contents = Object.entries(files).map(([name, content]) => [`/${name}`, Buffer.from(content)]);
  const server = await serveForTest(t, Object.fromEntries(contents), getFault);
  return `${server.url}/${SECOND_SHARD}`;
}

test("transient failures of the index and the config are retried", async (t) => {
  const failedPaths = new Set();
  const url = await serveShard(t, repository, ({ path }) => {
    if (!path.endsWith(".json") || failedPaths.has(path)) return undefined;
    return createFailure(failedPaths.add(path).size === 1 ? 429 : 503);
  });
  const { overview, stderr } = await createWorkspace(t).inspectModel(url);
  assert.deepEqual([overview.tensors, overview.architecture, failedPaths.size, stderr], [2, "LlamaForCausalLM", 2, ""]);
});

test("a file that keeps failing is an error, and convert writes nothing", async (t) => {
  const { assertFails, listFiles } = createWorkspace(t);
  const serveFailing = (files, name, status) =>
    serveShard(t, files, ({ path }) => (path === `/${name}` ? createFailure(status) : undefined));
  await Promise.all([
    assertFails(["convert", await serveFailing(repository, INDEX, 503), "out.safetensors"], /index\.json.*503/),
    assertFails(["convert", await serveFailing(repository, INDEX, 403), "out.safetensors"], /index\.json.*403/),
    assertFails(["inspect", await serveFailing(omitFiles(INDEX), FIRST_SHARD, 429)], /00001-of.*429/),
    assertFails(["inspect", await serveFailing(repository, "config.json", 503)], /config\.json.*503/),
  ]);
  assert.deepEqual(listFiles(), []);
});

test("without an index, the shards are found by name", async (t) => {
  const files = omitFiles(INDEX);
  const indexPage = {
    status: 200,
    headers: { "content-type": "text/html" },
    body: "<!DOCTYPE html><title>App</title>",
  };
  const { inspectModel } = createWorkspace(t, files);
  const urls = [
    await serveShard(t, files),
    await serveShard(t, files, ({ path }) => (files[path.slice(1)] ? undefined : indexPage)),
  ];
  for (const address of [".", SECOND_SHARD, ...urls]) {
    const { overview, stderr } = await inspectModel(address);
    assert.deepEqual([overview.parameters, overview.shard, stderr], [32, undefined, ""], address);
  }
});

test("a shard without its siblings is labeled, and is converted only on request", async (t) => {
  const { inspectModel, runCommand, assertFails, openFile } = createWorkspace(t, omitFiles(INDEX, FIRST_SHARD));
  assert.deepEqual((await inspectModel(SECOND_SHARD)).overview.shard, { number: 2, count: 2 });
  assert.match((await runCommand("inspect", SECOND_SHARD)).stdout, /Shard +2 of 2/);
  await assertFails(["convert", SECOND_SHARD, "out.gguf"], /expected all 2 shards/);
  assert.equal((await runCommand("convert", SECOND_SHARD, "out.gguf", "--tensor", "*")).status, 0);
  assert.deepEqual((await openFile("out.gguf")).tensors.names(), ["model.layers.1.w"]);
});

test("JSON is read as PowerShell and Python write it", async (t) => {
  const files = { ...repository };
  files["config.json"] = files["config.json"].replace("{", '{"limit": [NaN, -Infinity], "note": "\\"NaN",');
  for (const name of ["config.json", INDEX]) files[name] = Buffer.from(`\ufeff${files[name]}\r\n`, "utf16le");
  const { overview, tensors } = await createWorkspace(t, files).inspectModel(SECOND_SHARD);
  assert.deepEqual([overview.architecture, tensors.length], ["LlamaForCausalLM", 2]);
});

test("a corrupt config is a warning, and a corrupt index is an error", async (t) => {
  const { inspectModel, assertFails, writeFile } = createWorkspace(t, { ...repository, "config.json": "{" });
  const { tensors, stderr } = await inspectModel(SECOND_SHARD);
  assert.equal(tensors.length, 2);
  assert.match(stderr, /config\.json: it is not JSON/);
  for (const content of ['{"weight_map": {"a": "b",}}', '{"metadata": {', ""]) {
    writeFile(INDEX, content);
    await assertFails(["inspect", SECOND_SHARD], /index\.json.*shard index/);
  }
});
