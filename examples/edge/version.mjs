// Ensures that an index and its shards belong to one version of the model, across all requests of a summary.
//
// Comparing the index alone is insufficient, because a retrained model has an identical index.
import { HttpError } from "./http-error.mjs";

/** `Last-Modified` is rounded down to this resolution. */
const HTTP_DATE_MILLISECONDS = 1000;

/**
 * A version is `{ commit }` on a host that reports its repository's commit, as Hugging Face does. Elsewhere it is
 * `{ time }`, the time of the first read: files that have not been modified since then all existed at that time.
 */
export class VersionPin {
  /** `undefined` until the first file is read. */
  version;
  /** The first file that had neither a commit nor a modification time. */
  #unversionedName;
  #budget;

  /** `version` is that of the summary's first request, if this request continues one. */
  constructor(version, budget) {
    this.version = version;
    this.#budget = budget;
  }

  /** Checks an R2 object. */
  checkObject({ key, uploaded }) {
    this.version ??= { time: Date.now() };
    this.#checkUnmodified(key, uploaded.getTime());
  }

  /** Checks one response for the file `name`. Hugging Face reports the commit on the redirect to its storage host. */
  checkResponse(name, { ok, headers }) {
    const commit = headers.get("x-repo-commit");
    if (commit) this.version ??= { commit };
    // The server's own clock is used, so that clock skew cannot hide a modification.
    if (ok) this.version ??= { time: Date.parse(headers.get("date")) || Date.now() };
    if (this.version?.commit) {
      if (commit && commit !== this.version.commit) this.#rejectChange(name);
    } else if (ok) {
      this.#checkUnmodified(name, Date.parse(headers.get("last-modified")) + HTTP_DATE_MILLISECONDS);
    }
  }

  /** Throws unless the version of every file so far could be checked. */
  requireVerified() {
    if (this.#unversionedName === undefined) return;
    const cause = "has neither X-Repo-Commit nor Last-Modified, so its version cannot be pinned across requests";
    throw new HttpError(422, `${this.#unversionedName} ${cause}. Copy the model to the bucket`);
  }

  #checkUnmodified(name, modifiedTime) {
    if (Number.isNaN(modifiedTime)) this.#unversionedName ??= name;
    else if (!(modifiedTime <= this.version.time)) this.#rejectChange(name);
  }

  #rejectChange(name) {
    this.#budget.abort(new HttpError(409, `${name} changed during the summary. Request it again without \`progress\``));
  }
}
