// Encodes a chat request, and passes its completion through the parser of reasoning and tool calls.
import { createArgumentError } from "../core/error.js";
import type { OutputPlanHandle, ParsedOutput } from "../wasm/tokenizer.js";
import { serializeConversation, serializeJson } from "./chat.js";
import { getLocalTime, type Tokenizer } from "./tokenizer.js";
import type { Completion, CompletionChunk, GenerateRequest } from "./types.js";

/** The Rust `OutputPlan` of one request. Its owner must dispose of it. */
export class ChatOutput {
  readonly prompt: Uint32Array;
  readonly visibleTokens: number[];
  readonly stop: string[];
  /** The `ConstraintSpec`, if the request has a schema or forces a call. */
  readonly constraint: object | undefined;
  readonly #tokenizer: Tokenizer;
  readonly #plan: OutputPlanHandle;

  /** `jsonSchema` is the JSON text of the request's schema. */
  constructor(request: GenerateRequest, jsonSchema: string | undefined, tokenizer: Tokenizer) {
    const { messages, tools, templateVariables: variables } = request;
    const conversation = serializeConversation(messages as [], { tools, variables });
    const toolChoice = serializeJson("toolChoice", request.toolChoice ?? "auto");
    if (toolChoice === undefined) throw createArgumentError("`toolChoice` must be a string or an object");
    const plan = tokenizer.callHandle((handle) =>
      handle.planOutput(conversation, getLocalTime(), jsonSchema, toolChoice),
    );
    this.prompt = plan.getPrompt();
    this.visibleTokens = [...plan.getVisibleTokens()];
    this.stop = plan.getStop();
    this.constraint = plan.getConstraint();
    this.#tokenizer = tokenizer;
    this.#plan = plan;
  }

  /** Replaces the generated text in `chunk` and in its completion with the parts that it consists of. */
  parseChunk(chunk: CompletionChunk): void {
    const { text, reasoning } = this.#tokenizer.callHandle(() => this.#plan.parseChunk(chunk.text, !!chunk.completion));
    chunk.text = text;
    if (reasoning) chunk.reasoning = reasoning;
    if (chunk.completion) setCompletionParts(chunk.completion, this.#plan.getOutput());
  }

  dispose(): void {
    this.#plan.free();
  }
}

function setCompletionParts(completion: Completion, { text, reasoning, toolCalls }: ParsedOutput): void {
  completion.text = text;
  if (reasoning) completion.reasoning = reasoning;
  if (toolCalls.length === 0) return;
  completion.toolCalls = toolCalls.map(({ id, ...call }) => ({ id, type: "function", function: call }));
  if (completion.finishReason === "stop") completion.finishReason = "toolCalls";
}
