// Models whose logits depend only on the last token, so that a test can dictate them.
import { buildLlama } from "./architectures.mjs";
import { encodeGguf } from "./gguf-writer.mjs";
import { createFloatTensor } from "./random-tensors.mjs";
import { CONTROL_IDS, createTokenizerMetadata, VOCABULARY_SIZE } from "./vocabulary.mjs";

const WIDTH = 64;
/** The logit of a token that must never be sampled. */
const EXCLUDED_LOGIT = -40;

/**
 * Returns a GGUF whose vocabulary ends with `pieces`. `getLogits(index)` returns the logits that follow `pieces[index]`,
 * or any other token if `index` is -1, as an object by token id. `metadata` overrides that of the model.
 */
export function encodeBigramModel(pieces, getLogits, metadata) {
  const vocabularySize = VOCABULARY_SIZE + pieces.length;
  const model = buildLlama({ layerCount: 1, width: WIDTH, headCount: 2, kvHeadCount: 1, vocabularySize });
  const logitsByColumn = Array.from({ length: pieces.length + 1 }, (_, column) => getLogits(column - 1));
  const setMatrix = (name, getValue) => {
    const { shape } = model.tensors.find((tensor) => tensor.name === name);
    model.setTensor(
      createFloatTensor(name, shape, (index) => getValue(Math.floor(index / shape[0]), index % shape[0])),
    );
  };
  // The layer adds nothing, and a one-hot embedding whose RMS is 1 selects one column of the output projection.
  const embeddingScale = Math.sqrt(WIDTH);
  setMatrix("blk.0.attn_output.weight", () => 0);
  setMatrix("blk.0.ffn_down.weight", () => 0);
  setMatrix("output_norm.weight", () => 1);
  setMatrix("token_embd.weight", (id, column) =>
    column === Math.max(0, id - VOCABULARY_SIZE + 1) ? embeddingScale : 0,
  );
  setMatrix("output.weight", (id, column) => (logitsByColumn[column]?.[id] ?? EXCLUDED_LOGIT) / embeddingScale);
  Object.assign(model.metadata, createTokenizerMetadata(pieces), metadata);
  return encodeGguf(model);
}

/**
 * Returns a GGUF that answers every prompt with `pieces`, then `endToken`, then the same again. The pieces must differ
 * from each other and from the base vocabulary, which has every single byte.
 */
export function encodeScriptedModel(pieces, { endToken = "<|im_end|>", metadata } = {}) {
  const getNextId = (index) => (index + 1 < pieces.length ? VOCABULARY_SIZE + index + 1 : CONTROL_IDS[endToken]);
  return encodeBigramModel(pieces, (index) => ({ [getNextId(index)]: 0 }), metadata);
}

/** Returns a GGUF whose logits are always `logits`, an object by ASCII character. */
export function encodeConstantModel(logits, metadata) {
  const entries = Object.entries(logits).map(([character, logit]) => [character.charCodeAt(0), logit]);
  return encodeBigramModel([], () => Object.fromEntries(entries), metadata);
}
