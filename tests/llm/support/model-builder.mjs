// Assembles a model with random weights from the parts that architectures share.
import { float32, TENSOR_TYPES } from "./gguf-writer.mjs";
import { createRandomTensor } from "./random-tensors.mjs";
import { createTokenizerMetadata, VOCABULARY_SIZE } from "./vocabulary.mjs";

const DEFAULT_OPTIONS = {
  layerCount: 2,
  width: 128,
  feedForwardLength: 160,
  headCount: 4,
  kvHeadCount: 2,
  contextLength: 4096,
  vocabularySize: VOCABULARY_SIZE,
  /** The type of every matrix, or a function from a matrix's name to its type. */
  type: "f16",
};
/** The standard deviation of the logits, which gives distributions that are neither uniform nor one-hot. */
const LOGIT_DEVIATION = 2.5;

/** A model for `encodeGguf`. `options` override `DEFAULT_OPTIONS`, and may set `headSize`. */
export class ModelBuilder {
  tensors = [];

  constructor(architecture, options = {}) {
    Object.assign(this, DEFAULT_OPTIONS, options, { architecture });
    this.headSize ??= this.width / this.headCount;
    const extraPieces = Array.from({ length: this.vocabularySize - VOCABULARY_SIZE }, (_, index) => `word${index}`);
    this.metadata = { "general.architecture": architecture, ...createTokenizerMetadata(extraPieces) };
    this.setParameters({
      block_count: this.layerCount,
      context_length: this.contextLength,
      embedding_length: this.width,
      feed_forward_length: this.feedForwardLength,
      "attention.head_count": this.headCount,
      "attention.head_count_kv": this.kvHeadCount,
      "attention.key_length": this.headSize,
      "attention.value_length": this.headSize,
      "attention.layer_norm_rms_epsilon": float32(1e-5),
      // A small base rotates every pair of dimensions measurably within a short prompt.
      "rope.freq_base": float32(200),
    });
  }

  /** Sets metadata whose keys start with the architecture's name. */
  setParameters(parameters) {
    for (const [key, value] of Object.entries(parameters)) this.metadata[`${this.architecture}.${key}`] = value;
    return this;
  }

  /** Calls `addLayer(prefix, index)` for each layer. */
  addLayers(addLayer) {
    for (let index = 0; index < this.layerCount; index++) addLayer(`blk.${index}.`, index);
    return this;
  }

  addFloats(name, shape, mean, deviation) {
    this.tensors.push(createRandomTensor(name, shape, { mean, deviation }));
    return this;
  }

  addNorm(name, length = this.width, mean = 1) {
    return this.addFloats(`${name}.weight`, [length], mean, 0.3 * mean);
  }

  /** Adds a matrix that scales the deviation of its input by `gain`. It is float16 if its rows are not whole blocks. */
  addMatrix(name, shape, gain = 1) {
    const preferredType = typeof this.type === "function" ? this.type(name) : this.type;
    const type = shape[0] % TENSOR_TYPES[preferredType][1] === 0 ? preferredType : "f16";
    this.tensors.push(createRandomTensor(`${name}.weight`, shape, { type, deviation: gain / Math.sqrt(shape[0]) }));
    return this;
  }

  /** Adds the embedding table, the final norm and, unless `isTied`, the output projection. */
  addEmbeddings({ isTied = false, normName = "output_norm" } = {}) {
    const shape = [this.width, this.vocabularySize];
    this.addMatrix("token_embd", shape, isTied ? LOGIT_DEVIATION : Math.sqrt(this.width));
    if (!isTied) this.addMatrix("output", shape, LOGIT_DEVIATION);
    // A norm with random signs keeps a tied model from always predicting its input token.
    return this.addFloats(`${normName}.weight`, [this.width], 0, 1);
  }

  addAttention(prefix, { hasBias = false, hasQkNorm = false, headSize = this.headSize, queryFactor = 1 } = {}) {
    const queryWidth = this.headCount * headSize;
    const kvWidth = this.kvHeadCount * headSize;
    this.addNorm(`${prefix}attn_norm`);
    for (const [name, width] of Object.entries({
      attn_q: queryFactor * queryWidth,
      attn_k: kvWidth,
      attn_v: kvWidth,
    })) {
      this.addMatrix(prefix + name, [this.width, width]);
      if (hasBias) this.addFloats(`${prefix}${name}.bias`, [width], 0, 0.5);
    }
    if (hasQkNorm) this.addNorm(`${prefix}attn_q_norm`, headSize).addNorm(`${prefix}attn_k_norm`, headSize);
    return this.addMatrix(`${prefix}attn_output`, [queryWidth, this.width]);
  }

  addFeedForward(prefix, { normName = "ffn_norm", length = this.feedForwardLength } = {}) {
    this.addNorm(prefix + normName);
    this.addMatrix(`${prefix}ffn_gate`, [this.width, length]).addMatrix(`${prefix}ffn_up`, [this.width, length]);
    return this.addMatrix(`${prefix}ffn_down`, [length, this.width]);
  }

  /** Replaces the tensor that has the name of `tensor`, or else adds it. */
  setTensor(tensor) {
    this.tensors = [...this.tensors.filter(({ name }) => name !== tensor.name), tensor];
    return this;
  }
}
