// Reads a model's tokenizer and chat templates, and applies them to the user's text.
import type { TensorspanError } from "tensorspan";
import {
  type ChatMessage,
  type ChatTemplateOptions,
  type EncodeTextOptions,
  loadTokenizer,
  type Tokenizer,
} from "tensorspan/llm";
import { listMetadataTemplates } from "../../../analysis/chat-templates.js";
import { HubAccessError } from "../../../analysis/hub-access.js";
import type { Job } from "../../../analysis/job.js";
import { getOnnxParentLocation } from "../../../analysis/location.js";
import type { Model } from "../../../analysis/model.js";
import { createErrorRecorder } from "../../../analysis/side-files.js";
import { getTokenText } from "./token-text.js";
import { readTokenizerDirectory } from "./tokenizer-files.js";
import type { TokenizerParts } from "./tokenizer-parts.js";

/** Indexed by the value in `tokenizer.ggml.token_type`. Ordinary tokens get no note. */
const TOKEN_TYPES = ["", "", "unknown", "control", "user-defined", "unused", "byte"];
/** The number of tokens of a text that the page shows. */
const MAX_LISTED_TOKENS = 5000;

let activeTokenizer: Tokenizer | undefined;

async function readGgufTokenizer({ name: fileName, metadata, location }: Model): Promise<TokenizerParts> {
  const [tokens, types] = ["tokens", "token_type"].map((key) => metadata.get(`tokenizer.ggml.${key}`));
  const items = Array.isArray(tokens) ? tokens.map(String) : [];
  const notes = Array.isArray(types) ? types.map((type) => TOKEN_TYPES[type] ?? "") : [];
  const errors: TensorspanError[] = [];
  const tokenizer =
    items.length > 0
      ? await loadTokenizer(location.getSource(location.path), location.options).catch(createErrorRecorder(errors))
      : undefined;
  return { vocabulary: { items, notes }, templates: listMetadataTemplates(metadata, fileName), tokenizer, errors };
}

/** A repository keeps its ONNX models in `onnx/`, and their tokenizer above that. */
async function readSideTokenizer({ location }: Model): Promise<TokenizerParts> {
  const parts = await readTokenizerDirectory(location);
  const parentLocation = getOnnxParentLocation(location);
  const isAbsent = parts.vocabulary.items.length + parts.errors.length === 0;
  return isAbsent && parentLocation ? readTokenizerDirectory(parentLocation) : parts;
}

export async function readTokenizer(model: Model, { signal }: Job) {
  const location = { ...model.location, options: { ...model.location.options, signal } };
  const readParts = model.format === "gguf" ? readGgufTokenizer : readSideTokenizer;
  const { tokenizer, vocabulary, templates, errors } = await readParts({ ...model, location });
  signal?.throwIfAborted();
  const denial = errors.map((error) => location.explainError?.(error)).find((error) => error instanceof HubAccessError);
  if (denial) throw denial;
  activeTokenizer = tokenizer;
  const warnings = errors.map(({ message }) => message);
  const decodedTexts = tokenizer && vocabulary.items.map((_, id) => getTokenText(tokenizer, id));
  return { vocabulary: { ...vocabulary, decodedTexts }, templates, warnings, canEncode: tokenizer !== undefined };
}

function describeTokens(tokenizer: Tokenizer, tokenIds: Uint32Array) {
  const describeToken = (id: number) => ({ id, text: getTokenText(tokenizer, id) });
  return { tokenCount: tokenIds.length, tokens: Array.from(tokenIds.subarray(0, MAX_LISTED_TOKENS), describeToken) };
}

/** It requires a `readTokenizer` whose result has `canEncode`. So does `renderConversation`. */
export function tokenizeText(_: Job, text: string, options: EncodeTextOptions) {
  const tokenizer = activeTokenizer as Tokenizer;
  return describeTokens(tokenizer, tokenizer.encode(text, options));
}

export function renderConversation(_: Job, messages: ChatMessage[], options: ChatTemplateOptions) {
  const tokenizer = activeTokenizer as Tokenizer;
  const text = tokenizer.applyChatTemplate(messages, options);
  return { text, ...describeTokens(tokenizer, tokenizer.encodeChat(messages, options)) };
}
