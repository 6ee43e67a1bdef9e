// Translates the parameters of OpenAI's API into a `GenerateRequest`. The model validates the values that pass through.
import { checkEnum, checkInteger } from "../../core/arguments.js";
import { createArgumentError, describeType, TensorspanError } from "../../core/error.js";
import type { GenerateRequest } from "../types.js";
import { isJsonObject, type JsonObject } from "./http.js";

const MAX_CHOICE_COUNT = 128;

/** The option for each parameter whose value needs no conversion. Those that OpenAI lacks have llama.cpp's and vLLM's names. */
const SAMPLING_OPTIONS = {
  max_tokens: "maxTokens",
  max_completion_tokens: "maxTokens",
  temperature: "temperature",
  top_p: "topP",
  top_k: "topK",
  min_p: "minP",
  presence_penalty: "presencePenalty",
  frequency_penalty: "frequencyPenalty",
  repetition_penalty: "repetitionPenalty",
  repeat_penalty: "repetitionPenalty",
  logit_bias: "logitBias",
  seed: "seed",
  stop: "stop",
  ignore_eos: "ignoreEos",
} satisfies Record<string, keyof GenerateRequest>;

/** These select a model, or concern only OpenAI's accounting, storage and latency. */
const IGNORED_PARAMETERS = [
  "model",
  "user",
  "metadata",
  "store",
  "service_tier",
  "safety_identifier",
  "prompt_cache_key",
  "prompt_cache_retention",
  "prediction",
];

/** A parsed request to either completion endpoint. */
export interface CompletionParameters {
  /** One request for each choice. */
  requests: GenerateRequest[];
  /** The number of consecutive requests that have the same prompt. */
  choicesPerPrompt: number;
  isStream: boolean;
  includesUsage: boolean;
  maxToolCalls?: number;
}

const omitNullish = (object: JsonObject) =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined && value !== null));

/** Reads the parameters of a request body, and rejects those that were not read, since they would have no effect. */
export class ParameterReader {
  readonly #unread: Map<string, unknown>;

  constructor(body: JsonObject) {
    this.#unread = new Map(Object.entries(omitNullish(body)));
    for (const name of IGNORED_PARAMETERS) this.#unread.delete(name);
  }

  /** Returns the parameter `name`, or `undefined` if it is absent or null. */
  take(name: string): unknown {
    const value = this.#unread.get(name);
    this.#unread.delete(name);
    return value;
  }

  takeBoolean(name: string): boolean | undefined {
    const value = this.take(name);
    if (value === undefined || typeof value === "boolean") return value;
    throw createArgumentError(`\`${name}\` must be a boolean, got ${describeType(value)}`);
  }

  takeObject(name: string): JsonObject | undefined {
    const value = this.take(name);
    if (value === undefined || isJsonObject(value)) return value;
    throw createArgumentError(`\`${name}\` must be an object, got ${describeType(value)}`);
  }

  /** Accepts an unsupported parameter if it has its default value. */
  skipDefault(name: string, defaultValue: unknown): void {
    if (this.#unread.get(name) === defaultValue) this.#unread.delete(name);
  }

  rejectUnread(): void {
    const [name] = this.#unread.keys();
    if (name !== undefined) throw new TensorspanError("Unsupported", `the parameter \`${name}\` is not supported`);
  }
}

/** Reads the parameters that both endpoints have, and combines them with each of `prompts`. */
function parseSharedParameters(reader: ParameterReader, prompts: JsonObject[]): CompletionParameters {
  const options: JsonObject = {};
  for (const [name, option] of Object.entries(SAMPLING_OPTIONS)) options[option] = reader.take(name) ?? options[option];
  const choicesPerPrompt = checkInteger("n", reader.take("n") ?? 1, 1);
  const choiceCount = choicesPerPrompt * prompts.length;
  if (choiceCount > MAX_CHOICE_COUNT) {
    throw createArgumentError(`a request may have at most ${MAX_CHOICE_COUNT} choices, got ${choiceCount}`);
  }
  const isStream = reader.takeBoolean("stream") ?? false;
  const includesUsage = reader.takeObject("stream_options")?.include_usage === true;
  reader.rejectUnread();
  const requests = prompts.flatMap((prompt) =>
    Array.from({ length: choicesPerPrompt }, (_, index) => {
      const seed = typeof options.seed === "number" ? options.seed + index : options.seed;
      return omitNullish({ ...options, ...prompt, seed }) as GenerateRequest;
    }),
  );
  return { requests, choicesPerPrompt, isStream, includesUsage };
}

function parseMessages(messages: unknown): JsonObject[] {
  if (!Array.isArray(messages) || messages.length === 0 || !messages.every(isJsonObject)) {
    throw createArgumentError("`messages` must be a non-empty array of objects");
  }
  return messages.map((message) => {
    // Clients send back the message of a response, with its null members.
    const { role, reasoning_content: reasoning, ...fields } = omitNullish(message);
    return omitNullish({ reasoning, ...fields, role: role === "developer" ? "system" : role });
  });
}

/** Returns the JSON schema that `response_format` requires, if any. */
function parseResponseFormat({ type, json_schema: format }: JsonObject): unknown {
  checkEnum("response_format.type", type as string, ["text", "json_object", "json_schema"]);
  if (type === "text") return undefined;
  if (type === "json_schema" && !isJsonObject(format)) {
    throw createArgumentError(`\`response_format.json_schema\` must be an object, got ${describeType(format)}`);
  }
  return (format as JsonObject | undefined)?.schema ?? { type: "object" };
}

export function parseChatParameters(reader: ParameterReader): CompletionParameters {
  const topLogprobCount = reader.take("top_logprobs");
  const hasLogprobs = reader.takeBoolean("logprobs");
  if (topLogprobCount !== undefined && !hasLogprobs)
    throw createArgumentError("`top_logprobs` requires `logprobs: true`");
  const maxToolCalls = reader.takeBoolean("parallel_tool_calls") === false ? 1 : undefined;
  const prompt = {
    messages: parseMessages(reader.take("messages")),
    logprobs: hasLogprobs ? (topLogprobCount ?? 0) : undefined,
    jsonSchema: parseResponseFormat(reader.takeObject("response_format") ?? { type: "text" }),
    tools: reader.take("tools"),
    toolChoice: reader.take("tool_choice"),
    templateVariables: omitNullish({
      reasoning_effort: reader.take("reasoning_effort"),
      ...reader.takeObject("chat_template_kwargs"),
    }),
  };
  return { ...parseSharedParameters(reader, [prompt]), maxToolCalls };
}

function parsePrompt(prompt: unknown): string | Uint32Array {
  if (typeof prompt === "string") return prompt;
  if (Array.isArray(prompt)) return Uint32Array.from(prompt, (id, index) => checkInteger(`prompt[${index}]`, id, 0));
  throw createArgumentError(
    `\`prompt\` must be a string, token ids, or an array of either, got ${describeType(prompt)}`,
  );
}

export function parseTextParameters(reader: ParameterReader): CompletionParameters {
  reader.skipDefault("echo", false);
  reader.skipDefault("best_of", 1);
  reader.skipDefault("suffix", "");
  const prompt = reader.take("prompt");
  const isBatch = Array.isArray(prompt) && prompt.length > 0 && typeof prompt[0] !== "number";
  const logprobs = reader.take("logprobs");
  // OpenAI's default for this endpoint.
  const maxTokens = reader.take("max_tokens") ?? 16;
  const prompts = (isBatch ? prompt : [prompt]).map((item) => ({ prompt: parsePrompt(item), logprobs, maxTokens }));
  return parseSharedParameters(reader, prompts);
}
