// Small models, and a mock of Hugging Face, for the tests of the inspector and of the command.
import { once } from "node:events";
import http from "node:http";
import { encodeGguf, encodeSafetensors, Metadata, Tensor } from "tensorspan";
import { startFaultyServer } from "./faulty-server.mjs";

/** Creates a float32 tensor whose element at each row-major `index` is `getValue(index)`. */
export const createTensor = (shape, getValue = (index) => index) =>
  Tensor.from(
    Float32Array.from({ length: shape.reduce((a, b) => a * b, 1) }, (_, index) => getValue(index)),
    shape,
  );

/** Encodes two healthy tensors, and one for each finding of the health scan. */
export const createUnhealthyCheckpoint = () =>
  encodeSafetensors({
    fine: createTensor([4, 4]),
    norm: createTensor([4], () => 1),
    broken: Tensor.from([1, NaN, NaN, Infinity]),
    zero: Tensor.zeros([4]),
    flat: createTensor([4, 4], () => 7),
  });

/** Returns the files of a two-shard llama repository, by name. */
export async function createShardedRepository() {
  const names = [1, 2].map((number) => `model-0000${number}-of-00002.safetensors`);
  const config = { architectures: ["LlamaForCausalLM"], num_hidden_layers: 2, hidden_size: 64, num_attention_heads: 4 };
  return {
    [names[0]]: await encodeSafetensors({ "model.layers.0.w": createTensor([4, 4]) }),
    [names[1]]: await encodeSafetensors({ "model.layers.1.w": createTensor([4, 4]) }),
    "model.safetensors.index.json": JSON.stringify({
      weight_map: { "model.layers.0.w": names[0], "model.layers.1.w": names[1] },
    }),
    "config.json": JSON.stringify({ ...config, num_key_value_heads: 2, max_position_embeddings: 1000 }),
    "tokenizer.json": JSON.stringify({
      model: { vocab: { Ġcat: 1, dog: 0 } },
      added_tokens: [{ id: 2, content: "<s>", special: true }],
    }),
    "tokenizer_config.json": JSON.stringify({
      chat_template: "{% for m in messages %}{% if m %}{{ m }}{% endif %}{% endfor %}",
    }),
    "other.gguf": await encodeGguf({ only: createTensor([3]) }),
  };
}

/**
 * Encodes one llama as safetensors and as GGUF. The query's rows are interleaved in GGUF. Each weight of the up
 * projection is 2.5 before quantization and 2 after, which is an error of 20%.
 */
export async function createLlamaAndQuantization() {
  const interleaved = [0, 2, 1, 3, 4, 6, 5, 7];
  const block = Uint8Array.of(0x00, 0x3c, ...Array(32).fill(2));
  const original = {
    "model.layers.0.self_attn.q_proj.weight": createTensor([8, 2]),
    "model.layers.0.mlp.up_proj.weight": createTensor([1, 32], () => 2.5),
    "model.norm.weight": createTensor([3]),
    "lm_head.weight": createTensor([2]),
  };
  const converted = {
    "blk.0.attn_q.weight": createTensor([8, 2], (index) => 2 * interleaved[index >> 1] + (index % 2)).reverseDims(),
    "blk.0.ffn_up.weight": Tensor.from(block, [1, 32], { dtype: "q8_0" }).reverseDims(),
    "output_norm.weight": createTensor([4]),
    "rope_freqs.weight": createTensor([2]),
  };
  const metadata = Metadata.from([["general.architecture", "llama"]]).with("llama.attention.head_count", 2, "uint32");
  return [await encodeSafetensors(original), await encodeGguf(converted, { metadata })];
}

const HUB_COMMIT = "0123456789abcdef0123456789abcdef01234567";
const HUB_EXPOSED_HEADERS =
  "X-Repo-Commit,X-Request-Id,X-Error-Code,X-Error-Message,X-Total-Count,ETag,Link,Accept-Ranges,Content-Range,X-Linked-Size,X-Linked-ETag,X-Xet-Hash";
/** The token of a user who has an account on the hub, and no access to its repository. */
export const UNAUTHORIZED_TOKEN = "unauthorized";

/** Returns the status and the `X-Error-Code` with which Hugging Face denies a request, or `undefined`. */
function findHubDenial({ isListing, isKnownRepository, authorization }, token, isGated) {
  // The list of a gated repository's files is public.
  if (isKnownRepository && (!token || authorization === `Bearer ${token}` || (isGated && isListing))) return undefined;
  const isAuthenticated = [token, UNAUTHORIZED_TOKEN].some((valid) => authorization === `Bearer ${valid}`);
  if (isKnownRepository && isGated) return [isAuthenticated ? 403 : 401, "GatedRepo"];
  return [isAuthenticated ? 404 : 401, "RepoNotFound"];
}

/**
 * Serves `files` as the repository acme/llama, with the statuses, redirects and CORS headers of Hugging Face. With a
 * `token` the repository is private, or gated if `isGated`. A text file gets a relative 307, and any other file a 302 to
 * a signed URL of `storage`, a `startFaultyServer` with `faults`. `hubAuthorizations` and `storageAuthorizations` list
 * the Authorization header of each request.
 */
export async function serveHub(files, token, { isGated = false, faults } = {}) {
  const hubAuthorizations = [];
  let validToken = token;
  const toEntry = ([name, content]) => [`/${name}`, Buffer.from(content)];
  const storage = await startFaultyServer(Object.fromEntries(Object.entries(files).map(toEntry)), faults);
  const server = http.createServer(({ method, url, headers }, response) => {
    const { origin = "https://huggingface.co", authorization } = headers;
    response
      .setHeader("access-control-allow-origin", origin)
      .setHeader("access-control-expose-headers", HUB_EXPOSED_HEADERS)
      .setHeader("vary", "Origin");
    if (method === "OPTIONS") {
      return response
        .writeHead(200, { "access-control-allow-headers": headers["access-control-request-headers"] })
        .end();
    }
    hubAuthorizations.push(authorization);
    const path = decodeURIComponent(url.split("?")[0]);
    const isListing = path === "/api/models/acme/llama/revision/main";
    const denial = findHubDenial(
      { isListing, isKnownRepository: path.includes("/acme/llama/"), authorization },
      validToken,
      isGated,
    );
    if (denial) return response.writeHead(denial[0], { "x-error-code": denial[1] }).end();
    if (isListing)
      return response.end(JSON.stringify({ siblings: Object.keys(files).map((rfilename) => ({ rfilename })) }));
    const cachePrefix = `/api/resolve-cache/models/acme/llama/${HUB_COMMIT}/`;
    const name = path.replace("/acme/llama/resolve/main/", "").replace(cachePrefix, "");
    if (!files[name]) return response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
    response.setHeader("x-repo-commit", HUB_COMMIT);
    if (path.startsWith(cachePrefix)) return response.end(files[name]);
    if (/\.(json|txt|jinja)$/.test(name))
      return response.writeHead(307, { location: `${cachePrefix}${name}?etag=1` }).end();
    const location = `${storage.url}/${name}?X-Amz-Signature=${hubAuthorizations.length}`;
    return response.writeHead(302, { location, "x-linked-size": files[name].length }).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    storage,
    /** Revokes the valid token, and accepts `newToken` instead. */
    replaceToken(newToken) {
      validToken = newToken;
    },
    hubAuthorizations,
    get storageAuthorizations() {
      return storage.requests.filter(({ method }) => method !== "OPTIONS").map(({ headers }) => headers.authorization);
    },
    close() {
      server.close().closeAllConnections();
      storage.close();
    },
  };
}
