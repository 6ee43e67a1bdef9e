// A worker that generates the files of the suites in `workerData`, and serves them as a model hub would.
import { once } from "node:events";
import http from "node:http";
import { parentPort, workerData } from "node:worker_threads";
import { encodeGguf, encodeSafetensors, Tensor } from "tensorspan";

const TOKEN_COUNT = 152_000;

function createTensors(count, shape) {
  const tensor = Tensor.zeros(shape);
  return Array.from({ length: count }, (_, index) => [
    `model.layers.${index >> 3}.mlp.experts.${index & 7}.weight`,
    tensor,
  ]);
}

/** A byte-level vocabulary, in which half of the tokens are not ASCII. */
function createTokenizerMetadata() {
  const generateWord = (index) => (index % 2 ? "Ġ" : "") + (index * 2654435761).toString(36).slice(0, 3 + (index % 9));
  const mapTokens = (createItem) => Array.from({ length: TOKEN_COUNT }, (_, index) => createItem(index));
  return {
    "general.architecture": "qwen2",
    "tokenizer.ggml.tokens": mapTokens(generateWord),
    "tokenizer.ggml.token_type": mapTokens(() => 1),
    "tokenizer.ggml.merges": mapTokens((index) => `${generateWord(index >> 4)} ${generateWord(index + 1).slice(0, 4)}`),
  };
}

const FILES = {
  peek: { "tokenizer.gguf": () => encodeGguf(createTensors(400, [128, 128]), { metadata: createTokenizerMetadata() }) },
  header: {
    "300.safetensors": () => encodeSafetensors(createTensors(300, [32, 32])),
    "20000.safetensors": () => encodeSafetensors(createTensors(20_000, [4, 4])),
  },
  load: {
    "large.safetensors": () => encodeSafetensors(createTensors(64, [1024, 1024])),
    "small.safetensors": () => encodeSafetensors(createTensors(1024, [128, 128])),
  },
};

const files = {};
for (const [name, encode] of workerData.flatMap((suite) => Object.entries(FILES[suite] ?? {})))
  files[name] = await encode();

const server = http.createServer(({ url, headers }, response) => {
  const file = files[url.slice(url.lastIndexOf("/") + 1)];
  const [hasRange, first = 0, last = Infinity] = /(\d+)-(\d+)/.exec(headers.range) ?? [];
  const body = file.subarray(Number(first), Number(last) + 1);
  response.writeHead(hasRange ? 206 : 200, {
    "access-control-allow-origin": "*",
    "access-control-allow-headers": "*",
    "access-control-expose-headers": "*",
    "cache-control": "no-store",
    "content-length": body.length,
    etag: '"1"',
    ...(hasRange && { "content-range": `bytes ${first}-${Number(first) + body.length - 1}/${file.length}` }),
  });
  response.end(body);
});
await once(server.listen(0, "127.0.0.1"), "listening");
parentPort.postMessage(`http://127.0.0.1:${server.address().port}`);
