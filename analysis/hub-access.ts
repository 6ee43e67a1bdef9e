// Authorizes requests to Hugging Face, and explains why it denied access to a repository.
import { type IoOptions, TensorspanError } from "tensorspan";
import type { HubLink } from "./address.js";

/** A denial that another token, or accepting the repository's terms, can resolve. */
export class HubAccessError extends TensorspanError {}

/** Returns a `fetch` that sends the current token to `origin`. The host removes it at a redirect to another origin. */
export function createAuthorizedFetch(
  origin: string,
  getToken: () => string | undefined,
  sendRequest: IoOptions["fetch"] = fetch,
): IoOptions["fetch"] {
  return (url, init) => {
    const token = getToken();
    const headers = new Headers(init.headers);
    // A mistyped token may have characters that are invalid in a header. Once they are escaped, the hub rejects it.
    if (token && new URL(url).origin === origin) headers.set("authorization", `Bearer ${encodeURI(token)}`);
    return sendRequest(url, { ...init, headers });
  };
}

/** What is known about a denied request. */
interface HubRequest {
  hasToken: boolean;
  /** Whether the hub has listed the repository's files. Without a token, it does so only for a public or gated one. */
  isListed: boolean;
}

/** The hub responds with 401 to a missing or invalid token, and with 403 to a valid token that lacks access. */
function describeDenial(
  httpStatus: number,
  { repository, pageUrl }: HubLink,
  { hasToken, isListed }: HubRequest,
): string {
  const acceptTerms = `Accept its terms at ${pageUrl}`;
  if (!hasToken && isListed) return `the repository is gated. ${acceptTerms}, and provide an access token`;
  if (!hasToken) {
    return `the repository is gated or private, and needs an access token, or it does not exist. Check the spelling of the repository "${repository}"`;
  }
  if (httpStatus === 401) return "the token is invalid. Check that it is complete, and has not expired or been revoked";
  return `the token has no access to this repository. ${acceptTerms}, and let a fine-grained token read gated repositories`;
}

/** Returns a `HubAccessError` if `error` is a 401 or a 403 for the repository of `link`, and otherwise `error`. */
export function explainHubDenial(error: unknown, link: HubLink, request: HubRequest): unknown {
  const httpStatus = error instanceof TensorspanError ? error.httpStatus : undefined;
  if (httpStatus !== 401 && httpStatus !== 403) return error;
  const message = `${link.repository}: HTTP ${httpStatus}: ${describeDenial(httpStatus, link, request)}`;
  return new HubAccessError("PermissionDenied", message, { cause: error });
}
