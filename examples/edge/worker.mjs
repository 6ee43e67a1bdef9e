// An edge worker that summarizes checkpoints and embeds text. docs/edge.md describes its routes and deployment.
import { TensorspanError } from "tensorspan/checkpoint";
import { authenticate } from "./auth.mjs";
import { RequestBudget } from "./budget.mjs";
import { embedSequences, getCachedModel, loadModel, readEmbedRequest, tokenizeTexts } from "./embed.mjs";
import { createBucketFile, createRemoteFile } from "./files.mjs";
import { HttpError } from "./http-error.mjs";
import { LeaseMutex } from "./mutex.mjs";
import { parseProgress, summarizeFile, summarizeShards } from "./summary.mjs";
import { VersionPin } from "./version.mjs";

const HTTP_STATUS = {
  InvalidArgument: 422,
  Unsupported: 422,
  ResourceExhausted: 413,
  NotFound: 404,
  PermissionDenied: 403,
  Unavailable: 502,
};

/** All requests in an isolate share 128 MB, which fits either one large header or loading the model. */
const readMutex = new LeaseMutex();
/** A run that queued inside the graph would await another request's promise. */
const inferenceMutex = new LeaseMutex();

async function handleSummary(request, env, context) {
  const requestUrl = new URL(request.url);
  const url = requestUrl.searchParams.get("url");
  const key = requestUrl.searchParams.get("key");
  if (!url === !key) throw new HttpError(400, "expected exactly one of the parameters `url` and `key`");
  const progress = parseProgress(requestUrl.searchParams.get("progress"));

  async function summarize(budget) {
    const createFile = (pin) =>
      url ? createRemoteFile(url, env.ALLOWED_HOSTS, budget, pin) : createBucketFile(env.MODELS, key, budget, pin);
    const file = createFile();
    if (!/\.json$/i.test(file.name)) return summarizeFile(file, budget);
    const pin = new VersionPin(progress.version, budget);
    return { ...(await summarizeShards(createFile(pin), progress, budget, pin)), pin };
  }

  const { result, nextProgress, pin } = await readMutex.runExclusive(context, () => RequestBudget.run(summarize));
  if (progress.version || nextProgress) pin?.requireVerified();
  if (result) return Response.json(result);
  // The redirect passes the partial totals to a new request, which has its own subrequest limit.
  requestUrl.searchParams.set("progress", JSON.stringify(nextProgress));
  return Response.redirect(requestUrl.href, 307);
}

async function handleEmbed(request, env, context) {
  const { texts, truncate } = await readEmbedRequest(request);
  const model = getCachedModel() ?? (await readMutex.runExclusive(context, () => loadModel(env.MODELS)));
  const sequences = tokenizeTexts(model, texts, truncate);
  return Response.json({
    embeddings: await inferenceMutex.runExclusive(context, () => embedSequences(model, sequences)),
  });
}

const ROUTES = new Map([
  ["GET /summary", handleSummary],
  ["POST /embed", handleEmbed],
]);

export default {
  async fetch(request, env, context) {
    try {
      await authenticate(request, env.API_TOKEN);
      const handler = ROUTES.get(`${request.method} ${new URL(request.url).pathname}`);
      if (!handler) throw new HttpError(404, `unknown route; expected ${[...ROUTES.keys()].join(" or ")}`);
      return await handler(request, env, context);
    } catch (error) {
      if (!(error instanceof HttpError || error instanceof TensorspanError)) throw error;
      const status = error instanceof HttpError ? error.status : (HTTP_STATUS[error.status] ?? 500);
      const headers = status === 401 ? { "www-authenticate": "Bearer" } : {};
      return Response.json({ error: error.message }, { status, headers });
    }
  },
};
