// Checks the JavaScript types of a request, and converts it to the runtime's form. Rust checks the values' ranges.
import { checkInteger, checkKeys, checkOptions } from "../core/arguments.js";
import { createArgumentError, describeType } from "../core/error.js";
import type { GenerateOptions } from "../wasm/runtime.js";
import { serializeJson } from "./chat.js";
import { ChatOutput } from "./chat-output.js";
import type { Tokenizer } from "./tokenizer.js";
import type { GenerateRequest } from "./types.js";

const COUNT_KEYS = ["maxTokens", "topK", "logprobs"] as const;
const NUMBER_KEYS = [
  "temperature",
  "topP",
  "minP",
  "repetitionPenalty",
  "presencePenalty",
  "frequencyPenalty",
  "seed",
] as const;
const BOOLEAN_KEYS = ["ignoreEos", "speculativeDecoding"] as const;
const OTHER_KEYS = [
  "prompt",
  "messages",
  "templateVariables",
  "logitBias",
  "stop",
  "signal",
  "jsonSchema",
  "tools",
  "toolChoice",
];

/** A request in the form that the wasm modules take. */
export interface PreparedRequest {
  prompt: Uint32Array;
  options: GenerateOptions;
  /** The argument of `ConstraintCompiler.compileConstraint`. */
  constraint?: object | string;
  /** The parser of the answer to a conversation, which the caller must dispose of. */
  chatOutput?: ChatOutput;
}

/** Returns `value`, the argument `name`, if `typeof` gives `type`. */
export function checkType<T>(name: string, value: T, type: string): T {
  if (typeof value === type) return value;
  throw createArgumentError(`\`${name}\` must be of type ${type}, got ${describeType(value)}`);
}

/** Returns a copy of `tokenIds`, the argument `name`. */
export function copyTokenIds(name: string, tokenIds: ArrayLike<number>): Uint32Array {
  if (!Array.isArray(tokenIds) && !ArrayBuffer.isView(tokenIds)) {
    throw createArgumentError(`\`${name}\` must be a Uint32Array of token IDs, got ${describeType(tokenIds)}`);
  }
  return Uint32Array.from(tokenIds as ArrayLike<number>, (id) => checkInteger(`${name}[]`, id, 0));
}

function serializeSchema(schema: GenerateRequest["jsonSchema"]): string | undefined {
  if (schema === undefined || schema === null) return undefined;
  return serializeJson("jsonSchema", typeof schema === "boolean" ? schema : checkType("jsonSchema", schema, "object"));
}

/** Encodes the prompt or the conversation of `request`. */
function encodeInput(request: GenerateRequest, tokenizer: Tokenizer): Omit<PreparedRequest, "options"> {
  const { prompt, messages } = request;
  if ((prompt === undefined) === (messages === undefined)) {
    const actual = prompt === undefined ? "neither" : "both";
    throw createArgumentError(`a request must have either \`prompt\` or \`messages\`, got ${actual}`);
  }
  const schema = serializeSchema(request.jsonSchema);
  if (prompt === undefined) {
    const chatOutput = new ChatOutput(request, schema, tokenizer);
    return { prompt: chatOutput.prompt, constraint: chatOutput.constraint, chatOutput };
  }
  if (request.tools || request.toolChoice) {
    throw createArgumentError("`tools` and `toolChoice` require `messages`, got `prompt`");
  }
  return {
    prompt:
      typeof prompt === "string"
        ? tokenizer.callHandle((handle) => handle.encodePrompt(prompt))
        : copyTokenIds("prompt", prompt),
    constraint: schema,
  };
}

function listLogitBiases(logitBias: GenerateRequest["logitBias"]): [number, number][] {
  const entries =
    logitBias instanceof Map ? [...logitBias] : Object.entries(checkType("logitBias", logitBias ?? {}, "object"));
  return entries.map(([id, bias]) => [
    checkInteger("a key of logitBias", /^\d+$/.test(id) ? Number(id) : id, 0),
    checkType("a value of logitBias", bias, "number"),
  ]);
}

/** The result shares nothing with `request`, which may therefore change while it is queued. */
export function prepareRequest(request: GenerateRequest, tokenizer: Tokenizer): PreparedRequest {
  checkKeys("the request", checkOptions(request), [...COUNT_KEYS, ...NUMBER_KEYS, ...BOOLEAN_KEYS, ...OTHER_KEYS]);
  const options: GenerateOptions = {
    logitBias: listLogitBiases(request.logitBias),
    stop: [request.stop ?? []].flat().map((stop) => checkType("stop[]", stop, "string")),
    startsText: request.messages !== undefined,
  };
  const isPresent = (key: keyof GenerateRequest) => request[key] !== undefined && request[key] !== null;
  for (const key of COUNT_KEYS.filter(isPresent)) {
    options[key] = checkInteger(key, request[key] === Infinity ? 2 ** 32 - 1 : request[key], 0);
  }
  for (const key of NUMBER_KEYS.filter(isPresent)) options[key] = checkType(key, request[key], "number");
  for (const key of BOOLEAN_KEYS.filter(isPresent)) options[key] = checkType(key, request[key], "boolean");
  if (!Number.isSafeInteger(options.seed ?? 0)) {
    throw createArgumentError(`\`seed\` must be an integer within 2^53, got ${options.seed}`);
  }
  const input = encodeInput(request, tokenizer);
  const { constraint, chatOutput } = input;
  if (constraint !== undefined && options.stop?.length) {
    chatOutput?.dispose();
    throw createArgumentError(
      "`stop` cannot be combined with `jsonSchema` or a forced tool call, whose output it could truncate",
    );
  }
  options.stop?.push(...(chatOutput?.stop ?? []));
  options.visibleTokens = chatOutput?.visibleTokens ?? [];
  return { ...input, options };
}
