// The worker's entry point. It holds one model, and serves the page's calls about it.
import { hasStatus } from "../../../analysis/errors.js";
import { HubAccessError } from "../../../analysis/hub-access.js";
import type { WorkerRequest } from "../protocol.js";
import { explainDenial, setToken } from "./location.js";
import { methods } from "./methods.js";
import { postResponse, throttle } from "./respond.js";

/** A partial result may be large, so it is sent less often than progress. */
const PARTIAL_INTERVAL_MS = 250;

const controllersById = new Map<number, AbortController>();

/** Returns the message of `error`, followed by what the user can do about it on this page. */
function formatError(error: unknown): string {
  const message = error instanceof Error ? error.message : String(error);
  if (error instanceof HubAccessError) return `${message}.\nEnter a token in the field above.`;
  if (hasStatus(error, "PermissionDenied") && error.httpStatus) {
    return `${message}.\nThis page sends a token only to Hugging Face. Open the model again, or download it and drop it here.`;
  }
  if (hasStatus(error, "Unavailable") && ["NetworkError", "Timeout", "Unavailable"].includes(error.code)) {
    return `${message}.\nIf the server stays unreachable from this page, download the file and drop it here.`;
  }
  return message;
}

self.onmessage = async ({ data: request }: MessageEvent<WorkerRequest>) => {
  if ("cancelId" in request) return controllersById.get(request.cancelId)?.abort();
  const { id, method, args, token } = request;
  setToken(token);
  const controller = new AbortController();
  controllersById.set(id, controller);
  const reportProgress = throttle((fraction: number) => postResponse({ id, fraction }));
  const reportPartial = throttle(
    (getPartial: () => unknown) => postResponse({ id, partial: getPartial() }),
    PARTIAL_INTERVAL_MS,
  );
  const job = { signal: controller.signal, reportProgress, reportPartial };
  try {
    postResponse({ id, value: await Reflect.apply(methods[method as keyof typeof methods], methods, [job, ...args]) });
  } catch (cause) {
    const error = explainDenial(cause);
    reportPartial.flush();
    postResponse({ id, error: formatError(error), needsToken: error instanceof HubAccessError });
  } finally {
    controllersById.delete(id);
  }
};
