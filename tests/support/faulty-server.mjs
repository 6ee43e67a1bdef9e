// A loopback server that serves ranges of files, and injects the faults that real servers have.
import { once } from "node:events";
import http from "node:http";
import { gzipSync } from "node:zlib";

/**
 * Serves `files` (path to bytes, which may be replaced later) with CORS. `faults` is an object, or a
 * function that returns one for each entry added to `requests`:
 *
 * - `status`, `headers`, `body`: respond with these instead of the file. `headers` alone adds to the usual ones.
 * - `ignoreRange`: always respond with 200. `gzip`: compress a response that is not a range.
 * - `hideHeaders`: expose none to CORS. `omit`: names of headers not to send.
 * - `maxRange`: cap the length of a range. `dropAfter`, `stallAfter`: disconnect or stall after this many bytes.
 *
 * Each entry of `requests` has `index`, `method`, `path`, `query`, `headers`, and `sent`, the body's bytes so far.
 */
export async function startFaultyServer(files, faults = {}) {
  const requests = [];
  const server = http.createServer((request, response) => {
    const { pathname, search } = new URL(request.url, "http://localhost");
    const { method, headers } = request;
    const logEntry = {
      index: requests.length,
      method,
      path: decodeURIComponent(pathname),
      query: search,
      headers,
      sent: 0,
    };
    requests.push(logEntry);
    response.setHeader("access-control-allow-origin", "*");
    if (method === "OPTIONS") {
      const allowed = headers["access-control-request-headers"] ?? "";
      return response.writeHead(204, { "access-control-allow-headers": allowed }).end();
    }
    const fault = (typeof faults === "function" ? faults(logEntry) : faults) ?? {};
    if (!fault.hideHeaders) response.setHeader("access-control-expose-headers", "*");
    if (fault.status) return response.writeHead(fault.status, fault.headers).end(fault.body);
    const reply = createReply(files[logEntry.path], headers.range, fault);
    for (const name of fault.omit ?? []) delete reply.headers[name];
    response.writeHead(reply.status, { ...reply.headers, ...fault.headers });
    sendBody(response, reply.body, fault, logEntry);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    requests,
    bytesSent: () => requests.reduce((sum, { sent }) => sum + sent, 0),
    close() {
      server.closeAllConnections();
      server.close();
    },
  };
}

const versions = new WeakMap();
let lastVersion = 0;

function createReply(file, rangeHeader, { ignoreRange, gzip, maxRange = Infinity }) {
  if (!file) return { status: 404, headers: {}, body: Buffer.from("not found") };
  if (!versions.has(file)) versions.set(file, ++lastVersion);
  const version = versions.get(file);
  const headers = { etag: `"v${version}"`, "last-modified": new Date(version * 1000).toUTCString() };
  const withBody = (status, body, extraHeaders) => ({
    status,
    body,
    headers: { ...headers, "content-length": body.length, ...extraHeaders },
  });
  const range = !ignoreRange && /^bytes=(\d+)-(\d+)$/.exec(rangeHeader ?? "");
  if (!range) return gzip ? withBody(200, gzipSync(file), { "content-encoding": "gzip" }) : withBody(200, file);
  const first = Number(range[1]);
  if (first >= file.length) return withBody(416, Buffer.alloc(0), { "content-range": `bytes */${file.length}` });
  const last = Math.min(Number(range[2]), file.length - 1, first + maxRange - 1);
  return withBody(206, file.subarray(first, last + 1), { "content-range": `bytes ${first}-${last}/${file.length}` });
}

async function sendBody(response, body, { dropAfter = Infinity, stallAfter = Infinity }, logEntry) {
  const end = Math.min(body.length, dropAfter, stallAfter);
  response.flushHeaders();
  while (logEntry.sent < end && !response.destroyed) {
    const chunk = body.subarray(logEntry.sent, Math.min(end, logEntry.sent + 65536));
    logEntry.sent += chunk.length;
    await new Promise((resolve) => response.write(chunk, resolve));
  }
  if (end === body.length) response.end();
  else if (end === dropAfter) setTimeout(() => response.destroy(), 20);
}

/** Starts a `startFaultyServer` that stops when the test `t` ends. */
export async function serveForTest(t, files, faults) {
  const server = await startFaultyServer(files, faults);
  t.after(server.close);
  return server;
}
