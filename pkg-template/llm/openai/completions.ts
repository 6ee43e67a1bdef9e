// Runs the requests of both completion endpoints, and formats their results as OpenAI's API does.
import type { ToolCall } from "../chat.js";
import type { LanguageModelLike } from "../model-interface.js";
import type { Completion, TokenLogprob } from "../types.js";
import type { JsonObject } from "./http.js";
import type { CompletionParameters } from "./parameters.js";

const FINISH_REASONS = { stop: "stop", length: "length", toolCalls: "tool_calls" };

/** What a choice has generated in total, or since its previous event. */
type ChoiceOutput = Pick<Completion, "text" | "reasoning" | "toolCalls">;

/** The differences between the responses of the two endpoints. */
export interface ResponseFormat {
  idPrefix: string;
  objectName: string;
  chunkObjectName: string;
  formatChoice(output: ChoiceOutput): JsonObject;
  formatDelta(output: ChoiceOutput, isFirst: boolean): JsonObject;
  /** `textOffset` is the length of the text before the first of `logprobs`. */
  formatLogprobs(logprobs: TokenLogprob[], textOffset: number): JsonObject;
}

export const CHAT_FORMAT: ResponseFormat = {
  idPrefix: "chatcmpl",
  objectName: "chat.completion",
  chunkObjectName: "chat.completion.chunk",
  formatChoice: ({ text, reasoning, toolCalls }) => ({
    message: {
      role: "assistant",
      content: toolCalls && !text ? null : text,
      refusal: null,
      reasoning_content: reasoning,
      tool_calls: toolCalls,
    },
  }),
  formatDelta: ({ text, reasoning, toolCalls }, isFirst) => ({
    delta: {
      role: isFirst ? "assistant" : undefined,
      content: text || (isFirst ? "" : undefined),
      reasoning_content: reasoning || undefined,
      tool_calls: toolCalls?.map((call, index) => ({ index, ...call })),
    },
  }),
  formatLogprobs(logprobs) {
    function formatToken({ text, logprob }: TokenLogprob) {
      // The text of a token that is part of a character does not have its bytes.
      return { token: text, logprob, bytes: text.includes("\ufffd") ? null : [...new TextEncoder().encode(text)] };
    }
    const content = logprobs.map((entry) => ({
      ...formatToken(entry),
      top_logprobs: entry.topLogprobs.map(formatToken),
    }));
    return { content, refusal: null };
  },
};

export const TEXT_FORMAT: ResponseFormat = {
  idPrefix: "cmpl",
  objectName: "text_completion",
  chunkObjectName: "text_completion",
  formatChoice: ({ text }) => ({ text }),
  formatDelta: ({ text }) => ({ text }),
  formatLogprobs(logprobs, textOffset) {
    const tokens = logprobs.map(({ text }) => text);
    let endOffset = textOffset;
    return {
      tokens,
      token_logprobs: logprobs.map(({ logprob }) => logprob),
      top_logprobs: logprobs.map(({ topLogprobs }) =>
        Object.fromEntries(topLogprobs.map(({ text, logprob }) => [text, logprob])),
      ),
      text_offset: tokens.map(({ length }) => {
        endOffset += length;
        return endOffset - length;
      }),
    };
  },
};

/** One request to a completion endpoint. Its choices are generated one after another. */
export class CompletionJob {
  readonly #model: LanguageModelLike;
  readonly #parameters: CompletionParameters;
  readonly #format: ResponseFormat;
  readonly #envelope: JsonObject;
  readonly #completions: Completion[] = [];

  constructor(model: LanguageModelLike, modelName: string, parameters: CompletionParameters, format: ResponseFormat) {
    this.#model = model;
    this.#parameters = parameters;
    this.#format = format;
    // `randomUUID` is absent from pages that are not secure contexts.
    const randomId = Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("");
    this.#envelope = { id: `${format.idPrefix}-${randomId}`, created: Math.floor(Date.now() / 1000), model: modelName };
  }

  async generateResponse(signal: AbortSignal): Promise<JsonObject> {
    for (const request of this.#parameters.requests) {
      this.#completions.push(await this.#model.generate({ ...request, signal }));
    }
    const choices = this.#completions.map((completion, index) => ({
      index,
      ...this.#format.formatChoice({ ...completion, toolCalls: this.#selectToolCalls(completion) }),
      logprobs: completion.logprobs ? this.#format.formatLogprobs(completion.logprobs, 0) : null,
      finish_reason: FINISH_REASONS[completion.finishReason],
    }));
    return { ...this.#envelope, object: this.#format.objectName, choices, usage: this.#formatUsage() };
  }

  async *generateEvents(signal: AbortSignal): AsyncGenerator<JsonObject> {
    const envelope = { ...this.#envelope, object: this.#format.chunkObjectName };
    for (const [index, request] of this.#parameters.requests.entries()) {
      let isFirst = true;
      let textOffset = 0;
      for await (const chunk of this.#model.generateStream({ ...request, signal })) {
        const { completion, logprob } = chunk;
        if (completion) this.#completions.push(completion);
        const choice = {
          index,
          ...this.#format.formatDelta({ ...chunk, toolCalls: this.#selectToolCalls(completion) }, isFirst),
          logprobs: logprob ? this.#format.formatLogprobs([logprob], textOffset) : null,
          finish_reason: completion ? FINISH_REASONS[completion.finishReason] : null,
        };
        yield { ...envelope, choices: [choice] };
        isFirst = false;
        textOffset += logprob?.text.length ?? 0;
      }
    }
    if (this.#parameters.includesUsage) yield { ...envelope, choices: [], usage: this.#formatUsage() };
  }

  #selectToolCalls(completion: ChoiceOutput | undefined): ToolCall[] | undefined {
    return completion?.toolCalls?.length ? completion.toolCalls.slice(0, this.#parameters.maxToolCalls) : undefined;
  }

  /** Counts a prompt once, however many choices it has. */
  #formatUsage(): JsonObject {
    const sumUsage = (key: keyof Completion["usage"], stride: number) =>
      this.#completions.reduce((sum, { usage }, index) => sum + (index % stride === 0 ? usage[key] : 0), 0);
    const { choicesPerPrompt } = this.#parameters;
    const promptTokens = sumUsage("promptTokens", choicesPerPrompt);
    const completionTokens = sumUsage("completionTokens", 1);
    return {
      prompt_tokens: promptTokens,
      completion_tokens: completionTokens,
      total_tokens: promptTokens + completionTokens,
      prompt_tokens_details: { cached_tokens: sumUsage("cachedTokens", choicesPerPrompt) },
    };
  }
}
