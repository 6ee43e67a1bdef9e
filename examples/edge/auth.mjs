import { HttpError } from "./http-error.mjs";

const computeDigest = (text) => crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));

/** Throws unless `request` has `secret` as its bearer token. If `secret` is unset or empty, every request fails. */
export async function authenticate(request, secret) {
  if (typeof secret !== "string" || secret.trim() === "") {
    throw new HttpError(503, "the API_TOKEN secret is not set. Run `npx wrangler secret put API_TOKEN`");
  }
  const token = /^Bearer +(.+)$/i.exec(request.headers.get("authorization") ?? "")?.[1] ?? "";
  // Digests have equal lengths, so the comparison time reveals neither the content nor the length of the secret.
  if (!crypto.subtle.timingSafeEqual(await computeDigest(token), await computeDigest(secret))) {
    throw new HttpError(401, "expected the header `Authorization: Bearer API_TOKEN` with this worker's secret");
  }
}
