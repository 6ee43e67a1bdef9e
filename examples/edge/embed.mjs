// Computes sentence embeddings with int8 MiniLM, whose files are in the bucket.
import { Tokenizer } from "@huggingface/tokenizers";
import { OnnxModel, Tensor } from "tensorspan/onnx";
import { HttpError } from "./http-error.mjs";
import { readJson } from "./json.mjs";

const MODEL_DIRECTORY = "all-MiniLM-L6-v2";
/** The model's maximum sequence length, including the two special tokens. */
const MAX_TOKENS = 256;
const MAX_TEXTS = 32;
const MAX_BODY_BYTES = 128 << 10;

/** The isolate's only copy of the model. It holds no stream or promise of any request. */
let cachedModel;

export const getCachedModel = () => cachedModel;

/** A graph retains its source, to reload the weights after a crash. This source releases `buffer`, which is 23 MB. */
async function compileModel(buffer) {
  const read = async (offset, length) => new Uint8Array(buffer, offset, length);
  const graph = await (await OnnxModel.peek({ name: MODEL_DIRECTORY, size: buffer.byteLength, read })).compile();
  buffer = new ArrayBuffer(0);
  return graph;
}

/** Calls must not overlap, or each would load its own copy. */
export async function loadModel(bucket) {
  if (cachedModel) return cachedModel;
  const objects = ["model_quantized.onnx", "tokenizer.json", "tokenizer_config.json"].map(async (name) => {
    const object = await bucket.get(`${MODEL_DIRECTORY}/${name}`);
    if (!object) throw new HttpError(503, `${MODEL_DIRECTORY}/${name} is missing from the bucket. Upload it`);
    return name.endsWith(".json") ? object.json() : object.arrayBuffer();
  });
  const [buffer, ...tokenizerConfigs] = await Promise.all(objects);
  cachedModel = { tokenizer: new Tokenizer(...tokenizerConfigs), graph: await compileModel(buffer) };
  return cachedModel;
}

/** Returns the validated `texts` and `truncate` fields of the request's body. */
export async function readEmbedRequest(request) {
  const { texts, truncate = false } = (await readJson(request.body, MAX_BODY_BYTES, "the request body")) ?? {};
  if (!Array.isArray(texts) || texts.length > MAX_TEXTS || texts.some((text) => typeof text !== "string")) {
    throw new HttpError(400, `\`texts\` must be an array of at most ${MAX_TEXTS} strings`);
  }
  if (typeof truncate !== "boolean") throw new HttpError(400, "`truncate` must be true or false");
  return { texts, truncate };
}

/** Returns the token IDs of each text. A text longer than `MAX_TOKENS` is an error unless `truncate` is true. */
export function tokenizeTexts(model, texts, truncate) {
  return texts.map((text, index) => {
    const { ids } = model.tokenizer.encode(text);
    if (ids.length <= MAX_TOKENS) return ids;
    // The final separator token is kept.
    if (truncate) return [...ids.slice(0, MAX_TOKENS - 1), ids.at(-1)];
    const advice = 'Split it, or send "truncate": true';
    throw new HttpError(413, `texts[${index}] has ${ids.length} tokens; the limit is ${MAX_TOKENS}. ${advice}`);
  });
}

/** Returns the mean of the hidden states of the tokens `ids`, normalized to unit length. */
async function embedSequence(model, ids) {
  const createRow = (values) => Tensor.from([values], undefined, { dtype: "int64" });
  const { last_hidden_state: states } = await model.graph.run({
    input_ids: createRow(ids),
    attention_mask: createRow(ids.map(() => 1)),
    token_type_ids: createRow(ids.map(() => 0)),
  });
  const sum = Array(states.shape[2]).fill(0);
  for (const [index, value] of states.data.entries()) sum[index % sum.length] += value;
  const norm = Math.hypot(...sum);
  return sum.map((value) => value / norm);
}

/** Returns an embedding for each list of token IDs in `sequences`. */
export async function embedSequences(model, sequences) {
  try {
    const embeddings = [];
    // No batching: int8 activations are scaled over the whole batch, so other texts would change a text's embedding.
    for (const ids of sequences) embeddings.push(await embedSequence(model, ids));
    return embeddings;
  } catch (error) {
    // The graph cannot recover without its buffer, so the next request loads a new one.
    model.graph.dispose();
    if (cachedModel === model) cachedModel = undefined;
    throw error;
  }
}
