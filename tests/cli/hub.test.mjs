// The spellings of a repository, and the commands' use of the download cache.
import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeGguf, Tensor } from "tensorspan";
import { encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { createModelFiles } from "../llm/support/onnx-models.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createWorkspace } from "./support.mjs";

/** Returns the files of a hub below `/mirror`. `revision` is the decoded name, and `kind` is "" or "datasets". */
function listHubFiles(repositoryFiles, revision = "main", kind = "") {
  const siblings = Object.keys(repositoryFiles).map((rfilename) => ({ rfilename }));
  const prefix = `/mirror/${kind && `${kind}/`}owner/repo/resolve/${revision}/`;
  return {
    [`/mirror/api/${kind || "models"}/owner/repo/revision/${revision}`]: Buffer.from(JSON.stringify({ siblings })),
    ...Object.fromEntries(Object.entries(repositoryFiles).map(([name, bytes]) => [prefix + name, bytes])),
  };
}

const encodeNamedTensor = (name) => encodeGguf({ [name]: Tensor.zeros([2]) });

test("each spelling of a repository resolves on a mirror with a path, and never to a projector or an imatrix", async (t) => {
  const auxiliaryFile = await encodeNamedTensor("auxiliary");
  const hub = await serveForTest(t, {
    ...listHubFiles({
      "imatrix.gguf": auxiliaryFile,
      "imatrix-m-Q8_0.gguf": auxiliaryFile,
      "m-BF16.imatrix.gguf": auxiliaryFile,
      "m-mmproj-Q4_K_M.gguf": auxiliaryFile,
      "q8/m-Q8_0.gguf": await encodeNamedTensor("main"),
      "q4/m-Q4_K_M-imatrix.gguf": await encodeNamedTensor("quantized"),
    }),
    ...listHubFiles({ "m.gguf": await encodeNamedTensor("proposed") }, "refs/pr/1"),
    ...listHubFiles({ "m.gguf": await encodeNamedTensor("dataset") }, "main", "datasets"),
  });
  const { inspectModel, assertFails } = createWorkspace(
    t,
    {},
    { HF_ENDPOINT: `${hub.url}/mirror/`, HF_TOKEN: "secret" },
  );
  const expectedNames = {
    "owner/repo/": "main",
    "owner/repo:q4_k_m": "quantized",
    "hf.co/owner/repo:Q4_K_M": "quantized",
    [`${hub.url}/mirror/owner/repo/tree/main/q4/`]: "quantized",
    "owner/repo@refs/pr/1": "proposed",
    "huggingface.co/owner/repo/tree/refs%2Fpr%2F1": "proposed",
    "hf.co/owner/repo/blob/refs/pr/1/m.gguf": "proposed",
    "datasets/owner/repo": "dataset",
    "hf.co/datasets/owner/repo/blob/main/m.gguf?download=true": "dataset",
  };
  for (const [address, expectedName] of Object.entries(expectedNames)) {
    assert.equal((await inspectModel(address)).tensors[0].name, expectedName, address);
  }
  await assertFails(["inspect", "owner/repo:Q4_K"], /expected a Q4_K GGUF file/);
  assert.ok(hub.requests.every(({ headers }) => headers.authorization === "Bearer secret"));
  await assertFails(["inspect", `${hub.url}/elsewhere/m.gguf`], /404/);
  assert.equal(hub.requests.at(-1).headers.authorization, undefined);
});

test("a model that has been run works while the hub is down, until it is deleted from the cache", async (t) => {
  let faults = {};
  const files = { "m-Q4_0.gguf": encodeScriptedModel(["small"]), "m-Q8_0.gguf": encodeScriptedModel(["large"]) };
  const hub = await serveForTest(t, listHubFiles(files), () => faults);
  const { runCommand, assertFails } = createWorkspace(t, {}, { HF_ENDPOINT: `${hub.url}/mirror` });
  async function getAnswer(...args) {
    const result = runCommand("run", ...args);
    result.child.stdin.end("Hello");
    return (await result).stdout;
  }
  const listCachedNames = async () =>
    JSON.parse((await runCommand("cache", "--json")).stdout).map(({ url }) => url.split("/").at(-1));

  assert.deepEqual([await getAnswer("owner/repo", "--no-cache"), await listCachedNames()], ["small\n", []]);
  assert.deepEqual([await getAnswer("owner/repo"), await getAnswer("owner/repo:Q8_0")], ["small\n", "large\n"]);
  faults = { status: 503 };
  assert.equal(await getAnswer("owner/repo:Q8_0"), "large\n");
  hub.close();
  assert.equal(await getAnswer("owner/repo"), "small\n");

  assert.match((await runCommand("cache", "delete", "owner/repo:Q4_0")).stdout, /^Deleted 1 file, \d+ kB/);
  assert.match((await runCommand("cache")).stdout, /m-Q8_0\.gguf +\d+ kB +of \d+ kB\n+1 file/);
  await assertFails(["cache", "delete", "owner/other"], /not in the cache/);
  await runCommand("cache", "clear");
  assert.deepEqual(await listCachedNames(), []);
});

test("run uses the ONNX model of a repository that has no GGUF file", async (t) => {
  const hub = await serveForTest(t, listHubFiles(createModelFiles("gpt2-merged")));
  const { runCommand } = createWorkspace(t, {}, { HF_ENDPOINT: `${hub.url}/mirror` });
  const result = runCommand("run", "owner/repo", "--raw", "--max-tokens", "1");
  result.child.stdin.end("abc");
  const { status, stderr } = await result;
  assert.equal(status, 0, stderr);
  assert.match(stderr, /prompt: \d+ tokens/);
});
