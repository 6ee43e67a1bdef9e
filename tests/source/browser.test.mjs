// Tests the paths of a download that only a browser has: reads into a buffer, and its own Cache API.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { after, test } from "node:test";
import { openPage } from "../support/browser.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { createRandomBytes } from "../support/scratch.mjs";

const ELEMENT_COUNT = 500_000;

/** The second half of its weight is zero, so that the compressed file is shorter than the model. */
function encodeModel() {
  const weight = new Float32Array(ELEMENT_COUNT);
  new Uint8Array(weight.buffer).set(createRandomBytes(weight.byteLength / 2));
  const writer = new OnnxWriter();
  writer.addNode("Identity", [writer.addWeight([ELEMENT_COUNT], weight)]);
  writer.addOutput("y", "float32", [ELEMENT_COUNT]);
  return { file: writer.encode(), digest: createHash("sha256").update(weight).digest("base64") };
}

const { file, digest } = encodeModel();
const { page, close } = await openPage();
after(close);

/** Runs in the page. The wasm module is requested 100 ms after the model's first response, so the body arrives first. */
async function digestWeight({ url, options }) {
  const fetchNow = fetch;
  const { promise: modelResponse, resolve } = Promise.withResolvers();
  globalThis.fetch = async (input, init) => {
    if (!input.endsWith(".wasm")) return fetchNow(input, init).finally(() => setTimeout(resolve, 100));
    await modelResponse;
    return fetchNow(input, init);
  };
  const { OnnxModel } = await import("tensorspan/onnx");
  try {
    const { data } = await (await OnnxModel.open(url, options)).initializers.get("weight0");
    return btoa(String.fromCharCode(...new Uint8Array(await crypto.subtle.digest("SHA-256", data))));
  } catch (error) {
    return error.code;
  }
}

async function digestAfterReload(server, options) {
  await page.reload();
  return page.evaluate(digestWeight, { url: `${server.url}/model.onnx`, options });
}

const FIRST_RESPONSE_FAULTS = {
  "is complete": {},
  "is compressed": { gzip: true },
  "has no Content-Length": { omit: ["content-length"] },
  "is cut off": { dropAfter: 300_000 },
  "is an error": { status: 503, body: "unavailable", headers: { "retry-after": "0" } },
};

for (const [description, faults] of Object.entries(FIRST_RESPONSE_FAULTS)) {
  test(`a model that arrives before the wasm module is intact if the first response ${description}`, async (t) => {
    const server = await serveForTest(t, { "/model.onnx": file }, ({ index }) => (index === 0 ? faults : {}));
    assert.equal(await digestAfterReload(server), digest);
  });
}

test("a model that arrives before the wasm module is checked against limits.fileBytes", async (t) => {
  const server = await serveForTest(t, { "/model.onnx": file });
  assert.equal(await digestAfterReload(server, { limits: { fileBytes: file.length - 1 } }), "LimitExceeded");
});

test("a model that fills several entries of the browser's cache is intact during an outage", async (t) => {
  let faults = {};
  const server = await serveForTest(t, { "/model.onnx": file }, () => faults);
  assert.equal(await digestAfterReload(server, { cache: true }), digest);
  faults = { status: 503 };
  assert.equal(await digestAfterReload(server, { cache: true }), digest);
});
