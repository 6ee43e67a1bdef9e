// Routes the requests of OpenAI's API to language models.
import { checkInteger, checkKeys, type Named, toEntries } from "../../core/arguments.js";
import { createArgumentError } from "../../core/error.js";
import type { LanguageModelLike } from "../model-interface.js";
import { CHAT_FORMAT, CompletionJob, TEXT_FORMAT } from "./completions.js";
import { createEmbeddings } from "./embeddings.js";
import {
  createErrorResponse,
  createEventStreamResponse,
  createJsonResponse,
  HttpError,
  type JsonObject,
  readJsonBody,
} from "./http.js";
import { ParameterReader, parseChatParameters, parseTextParameters } from "./parameters.js";

/** The options of `createOpenAiHandler`. */
export interface OpenAiHandlerOptions {
  /** A request with a larger body gets the status 413. The default is 8 MiB. */
  maxBodyBytes?: number;
  /** While this many requests are running or queued, another gets the status 429. The default is no limit. */
  maxPendingRequests?: number;
}

/** A function with the signature of `fetch`. It rejects only if the request is aborted. */
export type OpenAiHandler = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

/** Matches an endpoint at the end of a path, so that the handler works under any base URL. */
const ENDPOINT_PATTERN = /\/(chat\/completions|completions|embeddings|models)\/?$|\/(models)\/(.+)$/;

class Router {
  readonly #models: Map<string, LanguageModelLike>;
  readonly #maxBodyBytes: number;
  readonly #maxPendingRequests: number;
  readonly #creationTime = Math.floor(Date.now() / 1000);
  readonly #pendingRequests = new Set<Request>();

  constructor(models: Map<string, LanguageModelLike>, options: OpenAiHandlerOptions) {
    checkKeys("options", options, ["maxBodyBytes", "maxPendingRequests"]);
    this.#models = models;
    this.#maxBodyBytes = checkInteger("maxBodyBytes", options.maxBodyBytes ?? 8 << 20, 1);
    this.#maxPendingRequests = checkInteger("maxPendingRequests", options.maxPendingRequests ?? 2 ** 32 - 1, 1);
  }

  async route(request: Request): Promise<Response> {
    request.signal.throwIfAborted();
    const { pathname } = new URL(request.url);
    const [, collection, itemCollection, encodedName] = ENDPOINT_PATTERN.exec(pathname) ?? [];
    const endpoint = collection ?? itemCollection;
    if (!endpoint) {
      const expected = "/chat/completions, /completions, /embeddings or /models";
      throw new HttpError(404, "unknown_url", `expected a path that ends in ${expected}, got ${pathname}`);
    }
    const method = endpoint === "models" ? "GET" : "POST";
    if (request.method !== method) {
      throw new HttpError(405, "method_not_allowed", `${pathname} requires ${method}, got ${request.method}`);
    }
    return method === "GET" ? createJsonResponse(this.#describeModels(encodedName)) : this.#run(endpoint, request);
  }

  #describeModels(encodedName: string | undefined): JsonObject {
    const describe = (id: string) => ({ id, object: "model", created: this.#creationTime, owned_by: "tensorspan" });
    const names = [...this.#models.keys()];
    if (encodedName === undefined) return { object: "list", data: names.map(describe) };
    const decodedName = new URLSearchParams(`name=${encodedName.replace(/[+&]/g, encodeURIComponent)}`).get("name");
    return describe(this.#findModel(decodedName)[0]);
  }

  /** Returns the name and the model for a request's `model` parameter. A single model serves every name. */
  #findModel(name: unknown): [string, LanguageModelLike] {
    const entry = [...this.#models].find(([modelName]) => modelName === name || this.#models.size === 1);
    if (entry) return entry;
    const message = `\`model\` must be one of ${[...this.#models.keys()].join(", ")}, got ${JSON.stringify(name)}`;
    throw new HttpError(404, "model_not_found", message);
  }

  async #run(endpoint: string, request: Request): Promise<Response> {
    if (this.#pendingRequests.size >= this.#maxPendingRequests) {
      const message = `${this.#maxPendingRequests} requests are already running or queued. Retry later`;
      throw new HttpError(429, "rate_limit_exceeded", message);
    }
    // The set also keeps `request` from being collected, after which Node would not forward an abort to its signal.
    this.#pendingRequests.add(request);
    const release = () => this.#pendingRequests.delete(request);
    const controller = new AbortController();
    const { signal } = controller;
    request.signal.addEventListener("abort", () => controller.abort(request.signal.reason));
    let isStreaming = false;
    try {
      const body = await readJsonBody(request, this.#maxBodyBytes);
      const [name, model] = this.#findModel(body.model);
      const reader = new ParameterReader(body);
      if (endpoint === "embeddings") return createJsonResponse(await createEmbeddings(model, name, reader, signal));
      const isChat = endpoint === "chat/completions";
      const parameters = isChat ? parseChatParameters(reader) : parseTextParameters(reader);
      const job = new CompletionJob(model, name, parameters, isChat ? CHAT_FORMAT : TEXT_FORMAT);
      if (!parameters.isStream) return createJsonResponse(await job.generateResponse(signal));
      const response = await createEventStreamResponse(job.generateEvents(signal), controller, release);
      isStreaming = true;
      return response;
    } finally {
      if (!isStreaming) release();
    }
  }
}

/**
 * Returns a `fetch` function that implements the chat completions, completions, embeddings and models endpoints of
 * OpenAI's API. `models` is one model, which answers under any name, or several by name.
 */
export function createOpenAiHandler(
  models: LanguageModelLike | Named<LanguageModelLike>,
  options: OpenAiHandlerOptions = {},
): OpenAiHandler {
  const isModel = (value: unknown): value is LanguageModelLike => typeof Object(value).generateStream === "function";
  const entries = isModel(models) ? [[models.architecture, models] as const] : toEntries(models, "models");
  if (entries.length === 0 || !entries.every(([, model]) => isModel(model))) {
    throw createArgumentError("`models` must be a loaded language model, or at least one such model by name");
  }
  const router = new Router(new Map(entries), options);
  return async (input, init) => {
    const request = new Request(input, init);
    try {
      return await router.route(request);
    } catch (error) {
      request.signal.throwIfAborted();
      return createErrorResponse(error);
    }
  };
}
