// The messages and tools of a conversation, in the shape of OpenAI's chat API.
import { checkKeys } from "../core/arguments.js";
import { createArgumentError, describeType } from "../core/error.js";

/** One part of a message's content. Only text is supported. */
export interface ChatContentPart {
  /** The type of the part. */
  type: "text";
  /** The text. */
  text: string;
}

/** A model's request to call a function. */
export interface ToolCall {
  /** The identifier that the `tool_call_id` of the result repeats. */
  id: string;
  /** The type of the tool. */
  type: "function";
  /** The function's name, and its arguments as the JSON text of an object. */
  function: { name: string; arguments: string };
}

/** One message of a conversation. Members other than these are passed to the chat template unchanged. */
export interface ChatMessage {
  /** The author: `"system"`, `"user"`, `"assistant"`, `"tool"`, or another role that the template knows. */
  role: string;
  /** The text. Parts are concatenated. */
  content?: string | readonly ChatContentPart[] | null;
  /** The reasoning that preceded an assistant's answer. The template decides whether to keep it. */
  reasoning?: string;
  /** The calls that an assistant message makes. */
  tool_calls?: readonly ToolCall[];
  /** The call that a tool message answers. */
  tool_call_id?: string;
  /** The name of the participant or of the function. */
  name?: string;
}

/** A function that a model may call. */
export interface Tool {
  /** The type of the tool. */
  type: "function";
  /** The function's name, its description for the model, and the JSON Schema of its arguments. */
  function: { name: string; description?: string; parameters?: object; strict?: boolean | null };
}

/** The options of `Tokenizer.applyChatTemplate` and `Tokenizer.encodeChat`. */
export interface ChatTemplateOptions {
  /** Jinja source that replaces the model's template. */
  template?: string;
  /** The functions that the model may call. */
  tools?: readonly Tool[];
  /** Appends the start of an assistant message. The default is `true`. */
  addGenerationPrompt?: boolean;
  /** Additional template variables, such as `enable_thinking`. */
  variables?: Readonly<Record<string, unknown>>;
}

/** Rejects `value` unless it is `undefined` or has the type `expected`. @internal */
export function checkOptionalType(name: string, value: unknown, expected: "string" | "boolean" | "array" | "object") {
  const actual = Array.isArray(value) ? "array" : value === null ? "null" : typeof value;
  if (value === undefined || actual === expected) return;
  throw createArgumentError(`\`${name}\` must be of type ${expected}, got ${describeType(value)}`);
}

/** A lone surrogate would become a JSON escape that is not valid Unicode. */
const replaceLoneSurrogates = (_key: string, value: unknown) =>
  typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\uFFFD") : value;

/** Converts `value`, the argument `name`, to JSON text for a wasm module. @internal */
export function serializeJson(name: string, value: unknown): string {
  try {
    return JSON.stringify(value, replaceLoneSurrogates);
  } catch (cause) {
    throw createArgumentError(`${name} must be serializable as JSON: ${(cause as Error).message}`);
  }
}

/** Validates the arguments, and returns them as the JSON that src/bindings/tokenizer.rs parses. @internal */
export function serializeConversation(messages: readonly ChatMessage[], options: ChatTemplateOptions): string {
  checkOptionalType("messages", messages ?? null, "array");
  checkKeys("options", options, ["template", "tools", "addGenerationPrompt", "variables"]);
  checkOptionalType("template", options.template, "string");
  checkOptionalType("tools", options.tools ?? undefined, "array");
  checkOptionalType("addGenerationPrompt", options.addGenerationPrompt, "boolean");
  checkOptionalType("variables", options.variables, "object");
  return serializeJson("the messages, tools and variables", { ...options, messages });
}
