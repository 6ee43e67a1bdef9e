import type { Tokenizer } from "tensorspan/llm";

const strictDecoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Returns the text of one token. If it has an incomplete UTF-8 sequence, its non-ASCII bytes are written as `<0xE4>`. */
export function getTokenText(tokenizer: Tokenizer, tokenId: number): string {
  // A model may have more logits than tokens.
  const bytes = tokenId < tokenizer.vocabularySize ? tokenizer.getTokenBytes(tokenId) : new Uint8Array();
  try {
    return strictDecoder.decode(bytes);
  } catch {
    const formatByte = (byte: number) =>
      byte < 0x80 ? String.fromCharCode(byte) : `<0x${byte.toString(16).toUpperCase()}>`;
    return Array.from(bytes, formatByte).join("");
  }
}
