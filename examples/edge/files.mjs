// The two locations of a checkpoint: a URL or an R2 bucket. Both factories return the same interface:
//
// - `name` and `options`: the name for error messages, and the read options for tensorspan.
// - `openBody()`: a stream of all the file's bytes.
// - `openSource()` and `sibling(name)`: the file and its shards as tensorspan sources.
//
// Their `pin`, if provided, is a `VersionPin` that checks every file read.
import { HttpError } from "./http-error.mjs";

/** Whether `url` is HTTPS on the default port of one of `allowedHosts`. `*.example.com` matches every subdomain. */
function isAllowed(url, allowedHosts) {
  const matches = (host) => (host.startsWith("*.") ? url.hostname.endsWith(host.slice(1)) : url.hostname === host);
  return url.protocol === "https:" && url.port === "" && allowedHosts.some(matches);
}

/** The file at `href`. Every request for it or for its siblings goes to one of `allowedHosts`. */
export function createRemoteFile(href, allowedHosts, budget, pin) {
  if (!URL.canParse(href)) throw new HttpError(400, "`url` must be an absolute URL");
  const url = new URL(href);
  const name = url.origin + url.pathname;

  // This follows no redirect. tensorspan requests each hop itself, so each one is checked and counted.
  async function fetchHop(target, init) {
    const hop = new URL(target);
    if (!isAllowed(hop, allowedHosts)) budget.abort(new HttpError(403, `${hop.protocol}//${hop.host} is not allowed`));
    budget.countSubrequest();
    const response = await fetch(hop, { ...init, redirect: "manual" });
    pin?.checkResponse(hop.origin + hop.pathname, response);
    return response;
  }

  async function openBody(target = url) {
    const response = await fetchHop(target, { signal: budget.signal }).catch(() => {
      throw new HttpError(502, `${name}: the server did not respond`);
    });
    if (response.ok) return response.body;
    await response.body?.cancel();
    const location = response.status < 400 && response.headers.get("location");
    if (location && URL.canParse(location, target)) return openBody(new URL(location, target));
    throw new HttpError({ 401: 403, 403: 403, 404: 404 }[response.status] ?? 502, `${name}: HTTP ${response.status}`);
  }

  const sibling = (path) => new URL(`./${path.split("/").map(encodeURIComponent).join("/")}${url.search}`, url);
  return { name, options: { fetch: fetchHop }, openBody, openSource: () => url, sibling };
}

/** The object `key` of an R2 bucket. */
export function createBucketFile(bucket, key, budget, pin) {
  async function callBucket(method, options) {
    budget.countSubrequest();
    const object = await bucket[method](key, options);
    if (!object) budget.abort(new HttpError(404, `${key}: no such object in the bucket`));
    pin?.checkObject(object);
    return object;
  }

  const sibling = (name) => createBucketFile(bucket, key.replace(/[^/]*$/, "") + name, budget, pin).openSource();

  /** Returns a `ByteSource` whose reads are conditional on the object's current ETag. */
  async function openSource() {
    const { size, etag } = await callBucket("head");
    async function read(offset, length) {
      const object = await callBucket("get", { range: { offset, length }, onlyIf: { etagMatches: etag } });
      if (!object.body) budget.abort(new HttpError(409, `${key} changed between two reads. Request it again`));
      return new Uint8Array(await object.arrayBuffer());
    }
    return { name: key, size, read, sibling };
  }

  return { name: key, options: {}, openBody: async () => (await callBucket("get")).body, openSource, sibling };
}
