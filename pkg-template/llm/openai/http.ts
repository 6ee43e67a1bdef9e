// The HTTP conventions of OpenAI's API: JSON bodies, error objects and server-sent events.
import { type Status, TensorspanError } from "../../core/error.js";

export type JsonObject = Record<string, unknown>;

/** An error with its own HTTP status. */
export class HttpError extends Error {
  readonly httpStatus: number;
  readonly code: string;

  constructor(httpStatus: number, code: string, message: string) {
    super(message);
    this.httpStatus = httpStatus;
    this.code = code;
  }
}

const HTTP_STATUSES: Partial<Record<Status, number>> = { InvalidArgument: 400, Unsupported: 400, DeviceLost: 503 };

export const isJsonObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const createJsonResponse = (body: unknown, status = 200): Response =>
  new Response(JSON.stringify(body), { status, headers: { "content-type": "application/json" } });

function getHttpStatus(error: unknown): number {
  if (error instanceof HttpError) return error.httpStatus;
  if (!(error instanceof TensorspanError) || error.code === "Disposed") return 500;
  return error.code === "LimitExceeded" ? 400 : (HTTP_STATUSES[error.status] ?? 500);
}

function formatError(error: unknown): JsonObject {
  const { message = String(error), code = null } = Object(error) as { message?: string; code?: string };
  const type = getHttpStatus(error) < 500 ? "invalid_request_error" : "server_error";
  return { error: { message, type, param: null, code } };
}

export const createErrorResponse = (error: unknown): Response =>
  createJsonResponse(formatError(error), getHttpStatus(error));

/** Parses the body of `request`, which must be a JSON object. It stops reading once the body exceeds `maxBytes`. */
export async function readJsonBody(request: Request, maxBytes: number): Promise<JsonObject> {
  // Firefox has no `Request.body`.
  const reader = (request.body ?? (await request.blob()).stream()).getReader();
  const decoder = new TextDecoder();
  let text = "";
  let byteCount = 0;
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    byteCount += chunk.value.length;
    if (byteCount > maxBytes) {
      throw new HttpError(413, "request_too_large", `the request body exceeds the limit of ${maxBytes} bytes`);
    }
    text += decoder.decode(chunk.value, { stream: true });
  }
  let body: unknown;
  try {
    body = JSON.parse(text);
  } catch (cause) {
    throw new HttpError(400, "invalid_json", `the request body is not valid JSON: ${(cause as Error).message}`);
  }
  if (isJsonObject(body)) return body;
  throw new HttpError(400, "invalid_json", "the request body must be a JSON object");
}

/**
 * Streams `events` as server-sent events. An error before the first event rejects, so that it can set the HTTP status.
 *
 * Events are buffered without backpressure, because a client that stops reading must not hold the model. Canceling the
 * body aborts `controller`, which must end `events`. `onEnd` is called when they have ended.
 */
export async function createEventStreamResponse(
  events: AsyncIterator<JsonObject>,
  controller: AbortController,
  onEnd: () => void,
): Promise<Response> {
  const encodeEvent = (data: string) => new TextEncoder().encode(`data: ${data}\n\n`);
  const firstResult = await events.next();
  async function forwardEvents(stream: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    let lastData = "[DONE]";
    try {
      for (let result = firstResult; !result.done && !controller.signal.aborted; result = await events.next()) {
        stream.enqueue(encodeEvent(JSON.stringify(result.value)));
      }
      await events.return?.();
    } catch (error) {
      lastData = JSON.stringify(formatError(error));
    }
    onEnd();
    if (controller.signal.aborted) return stream.error(controller.signal.reason);
    stream.enqueue(encodeEvent(lastData));
    stream.close();
  }
  const body = new ReadableStream<Uint8Array>({
    start: (stream) => void forwardEvents(stream),
    cancel: (reason) => controller.abort(reason),
  });
  return new Response(body, { headers: { "content-type": "text/event-stream", "cache-control": "no-cache" } });
}
