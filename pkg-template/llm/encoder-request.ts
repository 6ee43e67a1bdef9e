// Checks the arguments of `embed` and `rerank`, and tokenizes their texts.
import { checkKeys, checkOptions } from "../core/arguments.js";
import { createArgumentError, describeType } from "../core/error.js";
import { checkType } from "./request.js";
import type { Tokenizer } from "./tokenizer.js";
import type { EmbedOptions } from "./types.js";

/** The texts to embed, or the documents to rank for `query`. It shares nothing with the caller's arguments. */
export interface EncoderRequest extends EmbedOptions {
  readonly query: string | undefined;
  readonly texts: readonly string[];
}

function copyTexts(name: string, texts: readonly string[]): string[] {
  if (!Array.isArray(texts)) {
    throw createArgumentError(`\`${name}\` must be an array of strings, got ${describeType(texts)}`);
  }
  return Array.from(texts, (text, index) => checkType(`${name}[${index}]`, text, "string"));
}

function copyOptions(options: EmbedOptions, keys: string[]): EmbedOptions {
  checkKeys("options", checkOptions(options), keys);
  const { normalize = true, truncate = false, signal } = options;
  return {
    normalize: checkType("normalize", normalize, "boolean"),
    truncate: checkType("truncate", truncate, "boolean"),
    signal,
  };
}

export function prepareEmbedRequest(texts: readonly string[], options: EmbedOptions): EncoderRequest {
  const copied = copyOptions(options, ["normalize", "truncate", "signal"]);
  return { ...copied, query: undefined, texts: copyTexts("texts", texts) };
}

export function prepareRerankRequest(
  query: string,
  documents: readonly string[],
  options: EmbedOptions,
): EncoderRequest {
  const copied = copyOptions(options, ["truncate", "signal"]);
  return { ...copied, query: checkType("query", query, "string"), texts: copyTexts("documents", documents) };
}

/** Returns the `texts` argument of the runtime's `startEncode`. */
export function tokenizeTexts(request: EncoderRequest, tokenizer: Tokenizer, contextLength: number): Uint32Array[] {
  const maxLength = request.truncate ? contextLength : undefined;
  return request.texts.map((text) =>
    tokenizer.callHandle((handle) => handle.encodeForEncoder(request.query, text, maxLength)),
  );
}
