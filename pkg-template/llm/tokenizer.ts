// The handle of a tokenizer. Each has its own wasm instance, which is garbage-collected with it.
import type { Metadata } from "../checkpoint/metadata.js";
import { checkInteger, checkKeys } from "../core/arguments.js";
import { createArgumentError, describeType } from "../core/error.js";
import { type WasmInstance, WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/tokenizer.glue.js";
import type { TokenizerHandle } from "../wasm/tokenizer.js";
import file from "../wasm/tokenizer.wasm";
import { type ChatMessage, type ChatTemplateOptions, checkOptionalType, serializeConversation } from "./chat.js";

type TokenizerGlue = ReturnType<typeof createGlue>;
type CreateHandle = (glue: TokenizerGlue) => TokenizerHandle;

const tokenizerModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);

/** Wasm memory never shrinks, so an instance that one call has grown by this much is replaced. */
const MAX_RETAINED_GROWTH_BYTES = 128 << 20;

/** The options of `Tokenizer.encode`. */
export interface EncodeTextOptions {
  /** Adds the tokens that the model expects around a text, such as BOS. The default is `true`. */
  addSpecialTokens?: boolean;
  /** Encodes the spelling of a special token as that token instead of as text. The default is `false`. */
  parseSpecialTokens?: boolean;
}

/** The options of `Tokenizer.decode`. */
export interface DecodeTextOptions {
  /** Omits special tokens from the text. The default is `false`. */
  skipSpecialTokens?: boolean;
}

/** Returns the seconds since 1970 in the local time zone. @internal */
export const getLocalTime = (): number => Date.now() / 1000 - new Date().getTimezoneOffset() * 60;

function toTokenIds(tokenIds: ArrayLike<number | bigint>): Uint32Array {
  if (tokenIds instanceof Uint32Array) return tokenIds;
  if (!Array.isArray(tokenIds) && !(ArrayBuffer.isView(tokenIds) && "length" in tokenIds)) {
    throw createArgumentError(`\`tokenIds\` must be an array or a typed array, got ${describeType(tokenIds)}`);
  }
  return Uint32Array.from(tokenIds, (item, index) => {
    const id = typeof item === "bigint" ? Number(item) : item;
    if (typeof id === "number" && id >>> 0 === id) return id;
    throw createArgumentError(`tokenIds[${index}] must be a non-negative 32-bit integer, got ${String(item)}`);
  });
}

/** Converts between text and token ids, and renders chat templates. It is synchronous, and needs no disposal. */
export class Tokenizer {
  /** The number of tokens, including added tokens. */
  readonly vocabularySize: number;
  /** The id of the beginning-of-sequence token, if the model names one. */
  readonly bosTokenId: number | undefined;
  /** The id of the end-of-sequence token, if the model names one. */
  readonly eosTokenId: number | undefined;
  /** The Jinja source of the model's chat template, if it has one. */
  readonly chatTemplate: string | undefined;
  readonly #name: string;
  /** Holds the source data, so that the tokenizer can be rebuilt in a new instance. */
  readonly #createHandle: CreateHandle;
  #state: { instance: WasmInstance<TokenizerGlue>; handle: TokenizerHandle; initialBytes: number } | undefined;

  /** @internal */
  constructor(name: string, createHandle: CreateHandle) {
    this.#name = name;
    this.#createHandle = createHandle;
    this.vocabularySize = this.callHandle((handle) => handle.getVocabularySize());
    this.bosTokenId = this.callHandle((handle) => handle.findNamedToken("bos_token"));
    this.eosTokenId = this.callHandle((handle) => handle.findNamedToken("eos_token"));
    this.chatTemplate = this.callHandle((handle) => handle.getChatTemplate(false));
  }

  /** Runs `action` on the Rust tokenizer. After a trap, the next call rebuilds it. @internal */
  callHandle<T>(action: (handle: TokenizerHandle) => T): T {
    if (!this.#state) {
      const instance = tokenizerModule.takeInstance();
      const handle = instance.call(this.#createHandle, this.#name);
      this.#state = { instance, handle, initialBytes: instance.memory.buffer.byteLength };
    }
    const { instance, handle, initialBytes } = this.#state;
    try {
      return instance.call(() => action(handle));
    } finally {
      const growthBytes = instance.memory.buffer.byteLength - initialBytes;
      if (instance.crashed || growthBytes > MAX_RETAINED_GROWTH_BYTES) this.#state = undefined;
    }
  }

  /** Converts `text` to token ids. */
  encode(text: string, options: EncodeTextOptions = {}): Uint32Array {
    checkOptionalType("text", text ?? null, "string");
    checkKeys("options", options, ["addSpecialTokens", "parseSpecialTokens"]);
    const { addSpecialTokens = true, parseSpecialTokens = false } = options;
    checkOptionalType("addSpecialTokens", addSpecialTokens, "boolean");
    checkOptionalType("parseSpecialTokens", parseSpecialTokens, "boolean");
    return this.callHandle((handle) => handle.encode(text, addSpecialTokens, parseSpecialTokens));
  }

  /** Converts token ids to text. An incomplete UTF-8 sequence becomes U+FFFD. */
  decode(tokenIds: ArrayLike<number | bigint>, options: DecodeTextOptions = {}): string {
    checkKeys("options", options, ["skipSpecialTokens"]);
    const { skipSpecialTokens = false } = options;
    checkOptionalType("skipSpecialTokens", skipSpecialTokens, "boolean");
    const ids = toTokenIds(tokenIds);
    return this.callHandle((handle) => handle.decode(ids, skipSpecialTokens));
  }

  /** Returns the bytes that one token stands for, which may be a part of a UTF-8 sequence. A leading space is kept. */
  getTokenBytes(tokenId: number): Uint8Array {
    if (checkInteger("tokenId", tokenId, 0) >= this.vocabularySize) {
      throw createArgumentError(`\`tokenId\` must be below ${this.vocabularySize}, got ${tokenId}`);
    }
    return this.callHandle((handle) => handle.getTokenBytes(tokenId));
  }

  /** Returns the id of the token with this spelling in the vocabulary, such as `"<|im_end|>"`. */
  findToken(spelling: string): number | undefined {
    checkOptionalType("spelling", spelling ?? null, "string");
    return this.callHandle((handle) => handle.findToken(spelling));
  }

  /** Renders `messages` with the chat template. To get token ids, use `encodeChat` instead of encoding the result. */
  applyChatTemplate(messages: readonly ChatMessage[], options: ChatTemplateOptions = {}): string {
    const conversation = serializeConversation(messages, options);
    return this.callHandle((handle) => handle.applyChatTemplate(conversation, getLocalTime()));
  }

  /**
   * Renders and encodes `messages`. Only the template's own text produces special tokens: their spellings in messages,
   * tools and variables are encoded as text. If the model expects BOS, the result starts with exactly one.
   */
  encodeChat(messages: readonly ChatMessage[], options: ChatTemplateOptions = {}): Uint32Array {
    const conversation = serializeConversation(messages, options);
    return this.callHandle((handle) => handle.encodeChat(conversation, getLocalTime()));
  }
}

/** Starts to load the wasm module. A failure is reported by the call that needs the module. @internal */
export function preloadTokenizerModule(): void {
  tokenizerModule.load().catch(() => {});
}

/** Loads the wasm module and builds a tokenizer. `name` is the file name for error messages. @internal */
export async function createTokenizer(name: string, createHandle: CreateHandle): Promise<Tokenizer> {
  await tokenizerModule.load();
  return new Tokenizer(name, createHandle);
}

/** Builds a tokenizer from the metadata of an opened GGUF file, without decoding its arrays in JavaScript. @internal */
export function createGgufTokenizer(metadata: Metadata, name: string): Promise<Tokenizer> {
  const keys = [...metadata.keys()].filter((key) => /^tokenizer\.|^general\.(name|architecture)$/.test(key));
  const values = keys.map((key) => metadata.fields.get(key)?.getEncoded?.() as Uint8Array);
  return createTokenizer(name, (glue) => glue.TokenizerHandle.fromGguf(keys, values));
}

/** Returns the bytes that `TokenPieces::from_bytes` parses. @internal */
export function getTokenPieces(tokenizer: Tokenizer): Uint8Array {
  return tokenizer.callHandle((handle) => handle.getTokenPieces());
}
