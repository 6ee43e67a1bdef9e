import type { TensorspanError } from "tensorspan";
import type { Tokenizer } from "tensorspan/llm";
import type { NamedTemplate } from "../../../analysis/chat-templates.js";

/** A list of strings, each with an optional note. */
export interface TextList {
  items: string[];
  notes?: string[];
  /** The text that each item stands for, if the items are the spellings of tokens. */
  decodedTexts?: string[];
}

/** What could be read of a tokenizer. */
export interface TokenizerParts {
  vocabulary: TextList;
  /** It is absent if the tokenizer is corrupt or unsupported, although its vocabulary may be readable. */
  tokenizer: Tokenizer | undefined;
  /** The first is the one that a chat uses. */
  templates: NamedTemplate[];
  /** The error of each file that exists and could not be used. */
  errors: TensorspanError[];
}
