// The public options and results of a language model.
import type { IoOptions } from "../source/types.js";
import type { ChatMessage, Tool, ToolCall } from "./chat.js";
import type { Tokenizer } from "./tokenizer.js";

/** The options of `loadLanguageModel`. */
export interface LanguageModelOptions extends IoOptions {
  /** The default, `"auto"`, selects WebGPU if there is a hardware GPU that can run the model, and otherwise the CPU. */
  device?: "auto" | "cpu" | "webgpu";
  /** The number of CPU threads. More than one requires Node or a cross-origin isolated page. */
  threads?: number;
  /** The maximum number of tokens in a prompt and its completion. The default is the model's own, if that fits. */
  contextLength?: number;
  /** The precision of the KV cache. The default is `"f16"`, and `"q8_0"` takes about half the memory. */
  kvCacheType?: "f16" | "q8_0";
  /** The memory that the weights and the KV cache may use. A model that needs more is rejected from its header. */
  maxMemoryBytes?: number;
  /** The pooling of an ONNX encoder, in place of its `1_Pooling/config.json`. Without either, it is the mean. */
  pooling?: "mean" | "cls" | "lasttoken";
}

/** The result of `peekLanguageModel`. */
export interface LanguageModelHeader {
  /** The model's tokenizer and chat template. */
  tokenizer: Tokenizer;
  /** Whether the model generates text. Otherwise it computes embeddings or ranks documents. */
  isGenerative: boolean;
  /** The context length that a generative model would be loaded with. */
  contextLength: number | undefined;
  /** The device that the model would be loaded on, with `"auto"` resolved. */
  device: "cpu" | "webgpu";
  /** Why `"auto"` would choose the CPU. */
  fallbackReason: string | undefined;
}

/** A prompt or a conversation, and how to complete it. A sampling option that is absent takes the model's default. */
export interface GenerateRequest {
  /** A text to continue, in which the spelling of a special token is that token, or token IDs. */
  prompt?: string | Uint32Array;
  /** A conversation to answer, through the model's chat template. A request has either `prompt` or `messages`. */
  messages?: readonly ChatMessage[];
  /** Additional variables of the chat template, such as `enable_thinking`. */
  templateVariables?: Record<string, unknown>;
  /** A JSON Schema that the text is valid for, unless the completion ends with `"length"` or calls tools. */
  jsonSchema?: object | boolean;
  /** The functions that the model may call. It requires `messages`. */
  tools?: readonly Tool[];
  /** Whether the model may, must not or must call a tool, or which one it must call. The default is `"auto"`. */
  toolChoice?: "auto" | "none" | "required" | { type: "function"; function: { name: string } };
  /** The maximum number of tokens to generate. The default is the rest of the context. */
  maxTokens?: number;
  /** Divides the logits. 0 always selects the most probable token. */
  temperature?: number;
  /** Samples from only this many of the most probable tokens. 0 disables the filter. */
  topK?: number;
  /** Samples from only the most probable tokens that have this total probability. 1 disables the filter. */
  topP?: number;
  /** Excludes the tokens whose probability is less than this fraction of the largest. 0 disables the filter. */
  minP?: number;
  /** Divides the positive logits, and multiplies the negative ones, of the tokens in the prompt and the completion. */
  repetitionPenalty?: number;
  /** Is subtracted from the logit of each token that the completion contains. */
  presencePenalty?: number;
  /** Is subtracted from the logit of a token once for each time that the completion contains it. */
  frequencyPenalty?: number;
  /** A term to add to the logit of each token ID. `-Infinity` excludes the token. */
  logitBias?: Readonly<Record<number, number>> | ReadonlyMap<number, number>;
  /** An integer that determines the random choices. The default is a different seed for each request. */
  seed?: number;
  /** Ends the completion before the first of these strings. */
  stop?: string | readonly string[];
  /** Continues past the tokens that end generation, until `maxTokens`. */
  ignoreEos?: boolean;
  /** Reports each token's log-probability, and those of this many most probable alternatives. */
  logprobs?: number;
  /** Whether a step may verify several tokens that repeat an earlier passage. The default is true. */
  speculativeDecoding?: boolean;
  /** Rejects the request with the signal's reason, whether it is running or queued. */
  signal?: AbortSignal;
}

/** A token and its probability. */
export interface TokenLogprob {
  /** The token. */
  tokenId: number;
  /** Its text, with U+FFFD for an incomplete UTF-8 sequence. */
  text: string;
  /** The natural logarithm of its probability, before penalties, filters and temperature. */
  logprob: number;
  /** For a generated token, the most probable tokens at its position, in descending order. */
  topLogprobs: TokenLogprob[];
}

/** The whole result of a request. */
export interface Completion {
  /** The generated text, without special tokens, a stop string, reasoning and well-formed tool calls. */
  text: string;
  /** The reasoning before the answer to a conversation, if there is any. */
  reasoning?: string;
  /** The calls that the model made, if there are any. */
  toolCalls?: ToolCall[];
  /** The generated tokens, without the one that ended generation. */
  tokenIds: Uint32Array;
  /** One entry for each of `tokenIds`, if the request has `logprobs`. */
  logprobs?: TokenLogprob[];
  /** `"length"` if the completion reached `maxTokens` or filled the context, and otherwise `"toolCalls"` if it has calls. */
  finishReason: "stop" | "length" | "toolCalls";
  /** The lengths of the prompt, of its prefix that the KV cache already held, and of the completion. */
  usage: { promptTokens: number; cachedTokens: number; completionTokens: number };
  /** The time for the prompt and the first token, and the time for the remaining tokens. */
  timings: { prefillMs: number; decodeMs: number };
}

/** The progress of a completion by one token. */
export interface CompletionChunk {
  /** The text that has become final. It is empty while a UTF-8 sequence or a possible stop string or marker is incomplete. */
  text: string;
  /** The reasoning that has become final, if there is any. */
  reasoning?: string;
  /** The new token. The last chunk has none if the model ended its turn. */
  tokenId?: number;
  /** The new token's probability, if the request has `logprobs`. */
  logprob?: TokenLogprob;
  /** The whole result, in the last chunk. */
  completion?: Completion;
}

/** The options of `LanguageModel.computeLogits`. */
export interface LogitsOptions {
  /** The index of the first token whose logits are returned. Earlier tokens may come from the KV cache. The default is 0. */
  firstPosition?: number;
  /** The maximum number of tokens that one step feeds through the KV cache. */
  chunkSize?: number;
  /** Rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

/** The options of `LanguageModel.rerank`. */
export interface RerankOptions {
  /** Drops the end of a text that is longer than `contextLength`, instead of rejecting it. The default is false. */
  truncate?: boolean;
  /** Rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

/** The options of `LanguageModel.embed`. */
export interface EmbedOptions extends RerankOptions {
  /** Scales each embedding to unit length, so that a dot product is a cosine similarity. The default is true. */
  normalize?: boolean;
}

/** One result of `LanguageModel.rerank`. */
export interface RankedDocument {
  /** The index of the document in the request. */
  index: number;
  /** The model's score, which is larger for a more relevant document. */
  score: number;
}
