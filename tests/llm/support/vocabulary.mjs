// The vocabularies and the chat template of the test models. In the byte-level BPE, token N is byte N for N below 256.

const MERGES = ["Ġ t", "h e", "Ġt he", "i n", "e r", "o n", "Ġ a", "l l", "s t"];
const CONTROL_TOKENS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|eot|>", "<|eom|>"];
const TOKEN_TYPES = { normal: 1, control: 3 };
const FIRST_CONTROL_ID = 256 + MERGES.length;

export const VOCABULARY_SIZE = FIRST_CONTROL_ID + CONTROL_TOKENS.length;
/** The id of each control token, by its spelling. */
export const CONTROL_IDS = Object.fromEntries(CONTROL_TOKENS.map((token, index) => [token, FIRST_CONTROL_ID + index]));

export const CHAT_TEMPLATE =
  "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/** GPT-2's spelling of each byte: printable Latin-1 bytes are themselves, and the others count up from U+0100. */
const BYTE_SPELLINGS = [];
for (let byte = 0, nextCodePoint = 256; byte < 256; byte++) {
  const isPrintable = (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  BYTE_SPELLINGS.push(String.fromCodePoint(isPrintable ? byte : nextCodePoint++));
}

const spellPiece = (piece) => Array.from(Buffer.from(piece), (byte) => BYTE_SPELLINGS[byte]).join("");

/** Returns the tokenizer's metadata. `extraPieces`, which are text or bytes, get the ids from `VOCABULARY_SIZE` on. */
export function createTokenizerMetadata(extraPieces = []) {
  const mergedTokens = MERGES.map((merge) => merge.replace(" ", ""));
  const tokens = [...BYTE_SPELLINGS, ...mergedTokens, ...CONTROL_TOKENS, ...extraPieces.map(spellPiece)];
  const getType = (_, id) =>
    id >= FIRST_CONTROL_ID && id < VOCABULARY_SIZE ? TOKEN_TYPES.control : TOKEN_TYPES.normal;
  return {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": tokens,
    "tokenizer.ggml.token_type": tokens.map(getType),
    "tokenizer.ggml.merges": MERGES,
    "tokenizer.ggml.bos_token_id": CONTROL_IDS["<s>"],
    "tokenizer.ggml.eos_token_id": CONTROL_IDS["</s>"],
    "tokenizer.ggml.add_bos_token": true,
    "tokenizer.chat_template": CHAT_TEMPLATE,
  };
}

/** Returns the metadata of a WordPiece tokenizer with `VOCABULARY_SIZE` tokens, which has a token for each letter. */
export function createWordPieceMetadata() {
  const controlTokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
  const characters = [..."abcdefghijklmnopqrstuvwxyz0123456789.,?"];
  const pieces = [...controlTokens, ...characters, ...characters.map((character) => `▁${character}`), "▁the"];
  const tokens = Array.from({ length: VOCABULARY_SIZE }, (_, id) => pieces[id] ?? `[unused${id}]`);
  return {
    "tokenizer.ggml.model": "bert",
    "tokenizer.ggml.tokens": tokens,
    "tokenizer.ggml.token_type": tokens.map((_, id) => TOKEN_TYPES[id < controlTokens.length ? "control" : "normal"]),
    "tokenizer.ggml.padding_token_id": 0,
    "tokenizer.ggml.unknown_token_id": 1,
    "tokenizer.ggml.bos_token_id": 2,
    "tokenizer.ggml.eos_token_id": 3,
    "tokenizer.ggml.seperator_token_id": 3,
    "tokenizer.ggml.mask_token_id": 4,
  };
}
