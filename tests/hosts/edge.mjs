// Runs the example worker in workerd, with an R2 bucket and with a mock in place of the whole network.
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Response } from "miniflare";
import { readJson, root } from "../../scripts/process.mjs";
import { encodeSafetensorsHeader, join } from "../checkpoint/support.mjs";
import { startWorker } from "./workerd.mjs";

export const HUB = "https://hub.test";
export const API_TOKEN = "test-token";
const ALLOWED_HOSTS = ["hub.test", "*.storage.test"];
const CONFIG = readJson("examples/edge/wrangler.json");

/** Wraps the example, and reports each request's bucket calls and the size of wasm memory in response headers. */
const INSTRUMENTED_WORKER = `
  import worker from "./worker.mjs";
  const memories = [];
  WebAssembly.Instance = class extends WebAssembly.Instance {
    constructor(...args) {
      super(...args);
      memories.push(this.exports.memory);
    }
  };
  export default {
    async fetch(request, env, context) {
      let callCount = 0;
      const countCalls = (method) => (...args) => (callCount++, env.MODELS[method](...args));
      const MODELS = { get: countCalls("get"), head: countCalls("head") };
      const original = await worker.fetch(request, { ...env, MODELS }, context);
      const response = new Response(original.body, original);
      response.headers.set("bucket-calls", callCount);
      response.headers.set("wasm-bytes", memories.reduce((sum, memory) => sum + memory.buffer.byteLength, 0));
      return response;
    },
  };`;

/** Copies the example and its dependencies into `project`, and returns the path of the instrumented entry point. */
export function addExample(project) {
  for (const name of ["node_modules/@huggingface/tokenizers", "node_modules/@exodus/bytes"])
    fs.cpSync(path.join(root, name), project.getPath(name), { recursive: true, dereference: true });
  fs.cpSync(path.join(root, "examples/edge"), project.getPath("edge"), { recursive: true });
  project.writeFiles({ "edge/instrumented.mjs": INSTRUMENTED_WORKER });
  return project.getPath("edge/instrumented.mjs");
}

function createFileResponse(file, rangeHeader, headers) {
  const [, first, last] = /^bytes=(\d+)-(\d+)$/.exec(rangeHeader)?.map(Number) ?? [];
  if (first === undefined) return new Response(file, { headers });
  const body = file.subarray(first, last + 1);
  const contentRange = `bytes ${first}-${first + body.length - 1}/${file.length}`;
  return new Response(body, { status: 206, headers: { ...headers, "content-range": contentRange } });
}

/** Like Hugging Face, the hub redirects to a storage host. A `URL` in `files` is a redirect to that URL. */
function createMockResponse(files, request, headers) {
  const { origin, pathname } = new URL(request.url);
  const file = files[decodeURIComponent(pathname.slice(1))];
  const redirect = (location) => new Response(null, { status: 302, headers: { ...headers, location } });
  if (!file) return new Response(null, { status: 404 });
  if (file instanceof URL) return redirect(file.href);
  if (origin === HUB) return redirect(`https://eu.storage.test${pathname}`);
  return createFileResponse(file, request.headers.get("range"), headers);
}

/** Returns a `getHeaders` option with which the hub, but not the storage host, reports `commit`. */
export const reportCommit = (commit) => (url) => (url.startsWith(HUB) ? { "x-repo-commit": commit } : {});

/**
 * Starts the example that is bundled in `directory`. `files` are on the hub and `objects` in the bucket, both by name.
 * `beforeResponse(url)` may delay a mock response, and `getHeaders(url)` returns its version headers. `secrets` are the
 * worker's. The remaining options are miniflare's.
 */
export async function startExample(t, directory, options = {}) {
  const { files = {}, objects = {}, secrets = { API_TOKEN }, ...rest } = options;
  const { beforeResponse, getHeaders = reportCommit("c0ffee"), ...miniflareOptions } = rest;
  const outboundRequests = [];
  const worker = startWorker(t, directory, {
    compatibilityDate: CONFIG.compatibility_date,
    bindings: { ALLOWED_HOSTS, ...secrets },
    r2Buckets: CONFIG.r2_buckets.map(({ binding }) => binding),
    async outboundService(request) {
      outboundRequests.push({ url: request.url, authorization: request.headers.get("authorization") });
      await (beforeResponse?.(request.url) ?? sleep(0));
      return createMockResponse(files, request, getHeaders(request.url));
    },
    ...miniflareOptions,
  });
  const bucket = await worker.getR2Bucket("MODELS");
  for (const [key, bytes] of Object.entries(objects)) await bucket.put(key, new Uint8Array(Buffer.from(bytes)));

  /**
   * Sends an authenticated request, and follows its redirects after awaiting `onRedirect`. The result's `subrequests`
   * has a count for each hop, which is accurate only while no other request runs.
   */
  async function sendRequest(route, { onRedirect, ...init } = {}) {
    const subrequests = [];
    const defaults = { headers: { authorization: `Bearer ${API_TOKEN}` }, redirect: "manual" };
    for (let url = new URL(route, await worker.ready); ; ) {
      const previousCount = outboundRequests.length;
      const response = await worker.dispatchFetch(url, { ...defaults, ...init });
      const { status, headers } = response;
      subrequests.push(outboundRequests.length - previousCount + Number(headers.get("bucket-calls")));
      const text = await response.text();
      if (status !== 307) return { status, ...JSON.parse(text), subrequests, wasmBytes: +headers.get("wasm-bytes") };
      await onRedirect?.();
      url = headers.get("location");
    }
  }
  return {
    worker,
    bucket,
    outboundRequests,
    sendRequest,
    requestSummary: (query, init) => sendRequest(`/summary?${new URLSearchParams(query)}`, init),
    requestEmbeddings: (body, init) => sendRequest("/embed", { method: "POST", body: JSON.stringify(body), ...init }),
  };
}

/** Returns the files of a sharded model in `directory`, and its expected summary. Each tensor of shard n has n bytes. */
export function createShardedModel(directory, shardCount, tensorsPerShard) {
  const files = {};
  const weightMap = {};
  for (let number = 1; number <= shardCount; number++) {
    const shard = `model-${`${number}`.padStart(5, 0)}-of-${`${shardCount}`.padStart(6, 0)}.safetensors`;
    const createEntry = (_, index) => [
      `model.layers.${number}.mlp.experts.${index}.down_proj.weight_scale_inv`,
      number,
    ];
    const tensors = Array.from({ length: tensorsPerShard }, createEntry);
    files[`${directory}/${shard}`] = join(encodeSafetensorsHeader(tensors), Buffer.alloc(number * tensorsPerShard));
    for (const [name] of tensors) weightMap[name] = shard;
  }
  const index = `${directory}/model.safetensors.index.json`;
  files[index] = Buffer.from(JSON.stringify({ metadata: { directory }, weight_map: weightMap }, null, 2));
  const bytes = (tensorsPerShard * shardCount * (shardCount + 1)) / 2;
  const totals = { tensors: shardCount * tensorsPerShard, parameters: bytes, bytes };
  return { files, index, summary: { ...totals, bitsPerWeight: 8, dtypes: { uint8: totals } } };
}
