// `tensorspan serve`: serves OpenAI's API for one model, on loopback only.
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { parseArgs } from "node:util";
import { createOpenAiHandler, type OpenAiHandler } from "tensorspan/llm";
import { parseIntegerOption, requireOperands, UsageError } from "./arguments.js";
import { LOAD_OPTIONS, loadOperand } from "./language-model.js";
import type { CommandContext } from "./open.js";
import { escapeControlCharacters } from "./terminal.js";

const LOOPBACK_ADDRESS = "127.0.0.1";
const DEFAULT_PORT = 8080;
const MAX_PORT = 65535;
const DEFAULT_MAX_REQUESTS = 16;
/** Any other `Host` is a name that a web page has pointed at this machine, as in DNS rebinding. */
const LOOPBACK_HOST = /^(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/i;

function parseOrigin(text: string): string {
  const origin = URL.canParse(text) ? new URL(text).origin : "null";
  if (origin !== "null") return origin;
  throw new UsageError(`--allow-origin must be an origin such as http://localhost:5173, got "${text}"`);
}

function createErrorResponse(status: number, code: string, message: string): Response {
  return Response.json({ error: { message, type: "invalid_request_error", param: null, code } }, { status });
}

/** Returns the response to a request that must not reach the model, or `undefined` for any other request. */
function screenRequest({ method, headers }: http.IncomingMessage, allowedOrigins: string[]): Response | undefined {
  if (!LOOPBACK_HOST.test(headers.host ?? "")) {
    return createErrorResponse(403, "forbidden_host", `the Host header must name localhost, got "${headers.host}"`);
  }
  if (headers.origin !== undefined && !allowedOrigins.includes(headers.origin)) {
    const message = `the origin ${headers.origin} is not allowed. Start the server with --allow-origin`;
    return createErrorResponse(403, "forbidden_origin", message);
  }
  if (method !== "OPTIONS") return undefined;
  const allowedHeaders = headers["access-control-request-headers"] ?? "";
  return new Response(null, { status: 204, headers: { "access-control-allow-headers": allowedHeaders } });
}

function createRequestListener(handler: OpenAiHandler, allowedOrigins: string[]): http.RequestListener {
  return async (incoming, outgoing) => {
    const { method, url, headers } = incoming;
    const controller = new AbortController();
    outgoing.on("close", () => controller.abort());
    try {
      const body = method === "POST" ? (Readable.toWeb(incoming) as ReadableStream) : undefined;
      const init = { method, body, duplex: "half", signal: controller.signal };
      const response =
        screenRequest(incoming, allowedOrigins) ?? (await handler(new URL(`${url}`, "http://localhost"), init));
      if (headers.origin && allowedOrigins.includes(headers.origin)) {
        outgoing.setHeader("access-control-allow-origin", headers.origin);
      }
      // A client may finish sending before it reads the response, so the unread part of the body is discarded.
      incoming.removeAllListeners("data").resume();
      outgoing.writeHead(response.status, { ...Object.fromEntries(response.headers), vary: "origin" });
      await pipeline((response.body as AsyncIterable<Uint8Array> | null) ?? [], outgoing);
    } catch {
      // The client has disconnected, or its request line is not one that `Request` accepts.
      outgoing.destroy();
    }
  };
}

export async function runServe(args: string[], context: CommandContext): Promise<number> {
  const options = {
    ...LOAD_OPTIONS,
    port: { type: "string" },
    "allow-origin": { type: "string", multiple: true },
    "max-requests": { type: "string" },
  } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [operand] = requireOperands(positionals, ["<model>"]);
  const port = parseIntegerOption("--port", values.port, 0, MAX_PORT) ?? DEFAULT_PORT;
  const maxPendingRequests = parseIntegerOption("--max-requests", values["max-requests"], 1) ?? DEFAULT_MAX_REQUESTS;
  const allowedOrigins = (values["allow-origin"] ?? []).map(parseOrigin);

  const { name, model } = await loadOperand(operand, values, context);
  const handler = createOpenAiHandler({ [name]: model }, { maxPendingRequests });
  const server = http.createServer(createRequestListener(handler, allowedOrigins));
  try {
    await once(server.listen(port, LOOPBACK_ADDRESS), "listening").catch((cause: Error) => {
      throw new Error(`cannot listen on port ${port}: ${cause.message}. Select another with --port`, { cause });
    });
    const url = `http://${LOOPBACK_ADDRESS}:${(server.address() as AddressInfo).port}/v1`;
    console.log(`Serving ${escapeControlCharacters(name)} at ${url}`);
    // This rejects on a termination signal.
    await once(server, "close", { signal: context.signal });
    return 0;
  } finally {
    server.close().closeAllConnections();
    model.dispose();
  }
}
