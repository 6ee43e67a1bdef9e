// Connects real OpenAI clients to the handler, with no network.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import OpenAI from "openai";
import { createOpenAiHandler } from "tensorspan/llm";

export const CLIENT_OPTIONS = { baseURL: "http://localhost/v1", apiKey: "unused" };

/** Returns the official client as `openai`, and the AI SDK's `provider`. */
export function createClients(models) {
  const options = { ...CLIENT_OPTIONS, fetch: createOpenAiHandler(models) };
  return {
    openai: new OpenAI({ ...options, maxRetries: 0 }),
    provider: createOpenAICompatible({
      ...options,
      name: "local",
      includeUsage: true,
      supportsStructuredOutputs: true,
    }),
  };
}

/** Returns a `model` that forwards to `target`, and appends each generation request to `requests`. */
export function observeRequests(target) {
  const requests = [];
  const forwardTo = (method) => (request) => {
    requests.push(request);
    return target[method](request);
  };
  return {
    model: { ...target, generate: forwardTo("generate"), generateStream: forwardTo("generateStream") },
    requests,
  };
}
