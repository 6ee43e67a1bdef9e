// A loopback static server with byte ranges, for the inspector, the tests and the benchmarks.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { pipeline, Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

const CONTENT_TYPES = {
  ".css": "text/css",
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript",
  ".json": "application/json",
  ".mjs": "text/javascript",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};
const ISOLATION_HEADERS = {
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-embedder-policy": "require-corp",
};
const CORS_HEADERS = { "access-control-allow-origin": "*", "access-control-expose-headers": "*" };

const bufferEtags = new Map();

/** Returns an entity tag that is unique to `content`, a buffer or a string, without hashing it. */
function getBufferEtag(content) {
  if (!bufferEtags.has(content)) bufferEtags.set(content, `"${randomUUID()}"`);
  return bufferEtags.get(content);
}

/** Returns the `size`, `etag` and `stream(start, end)` of the URL path `name`, or `undefined` if it is not served. */
function findContent(name, mounts, files) {
  if (Object.hasOwn(files, name)) {
    const bytes = typeof files[name] === "string" ? Buffer.from(files[name]) : files[name];
    return {
      size: bytes.length,
      etag: getBufferEtag(files[name]),
      stream: (start, end) => Readable.from([bytes.subarray(start, end + 1)]),
    };
  }
  const prefixes = Object.keys(mounts).filter((prefix) => name.startsWith(prefix));
  const [prefix] = prefixes.sort((a, b) => b.length - a.length);
  if (prefix === undefined) return undefined;
  // Joining to the root first drops every `..` that would escape the mounted directory.
  const file = path.join(mounts[prefix], path.join("/", name.slice(prefix.length)));
  const stat = fs.statSync(file, { throwIfNoEntry: false });
  if (!stat?.isFile()) return undefined;
  return {
    size: stat.size,
    etag: `"${stat.mtimeMs}"`,
    stream: (start, end) => fs.createReadStream(file, { start, end, highWaterMark: 1 << 20 }),
  };
}

function sendContent(request, response, name, content) {
  if (!content) return response.writeHead(404).end("not found");
  const { size } = content;
  const range = /^bytes=(\d+)-(\d*)$/.exec(request.headers.range ?? "");
  const start = range ? Number(range[1]) : 0;
  const end = Math.min(range?.[2] ? Number(range[2]) : size, size - 1);
  if (range && start > end) return response.writeHead(416, { "content-range": `bytes */${size}` }).end();
  response.writeHead(range ? 206 : 200, {
    "accept-ranges": "bytes",
    etag: content.etag,
    "content-type": CONTENT_TYPES[path.extname(name)] ?? "application/octet-stream",
    "content-length": end - start + 1,
    ...(range && { "content-range": `bytes ${start}-${end}/${size}` }),
  });
  // A client that aborts the download is not an error.
  return size === 0 ? response.end() : pipeline(content.stream(start, end), response, () => {});
}

/**
 * Serves until `close()`. The result's `requests` lists `{ path, range }` for each request so far.
 *
 * - `mounts`: directories by URL prefix, as in `{ "/models/": directory }`.
 * - `files`: bytes or text by URL path. They take precedence over `mounts`, and may be added at any time.
 * - `isolated`: whether pages are cross-origin isolated.
 * - `cors`: whether pages of other origins may read the responses.
 * - `delayMs`: the delay before each response.
 */
export async function serve({ mounts = {}, files = {}, isolated = false, cors = false, delayMs = 0, port = 0 } = {}) {
  const requests = [];
  const headers = Object.entries({
    "cache-control": "no-store",
    ...(isolated && ISOLATION_HEADERS),
    ...(cors && CORS_HEADERS),
  });
  const server = http.createServer(async (request, response) => {
    if (delayMs > 0) await sleep(delayMs);
    for (const [name, value] of headers) response.setHeader(name, value);
    try {
      const name = decodeURIComponent(request.url.split("?")[0]).replace(/\/$/, "/index.html");
      requests.push({ path: name, range: request.headers.range });
      sendContent(request, response, name, findContent(name, mounts, files));
    } catch {
      response.writeHead(400).end("invalid path");
    }
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const close = () => {
    server.close();
    server.closeAllConnections();
  };
  return { url: `http://127.0.0.1:${server.address().port}`, files, requests, close };
}
