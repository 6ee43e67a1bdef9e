// The models whose embeddings and scores are compared with llama.cpp's. After a change here, run
// scripts/fixtures/llm-embeddings.mjs.
import assert from "node:assert/strict";
import fs from "node:fs";
import { sha256 } from "../../checkpoint/support.mjs";
import { buildBert, buildGemma3, buildQwen3 } from "./architectures.mjs";
import { encodeGguf } from "./gguf-writer.mjs";
import { createFloatTensor } from "./random-tensors.mjs";

export const REFERENCE_FILE = new URL("../fixtures/embeddings.json", import.meta.url);
export const POOLING_TYPES = { mean: 1, first: 2, last: 3, rank: 4 };
export const QUERY = "where is the station?";
/** The long text is more than one batch on the CPU. */
export const TEXTS = [
  "a",
  "the station is on the left, after 2 bridges.",
  "a quick brown fox jumps over the lazy dog. ".repeat(8).trim(),
  "no",
  "trains leave every 15 minutes",
];
/** The number of WordPiece tokens before a document: those of `QUERY`, and two special tokens. */
const QUERY_LENGTH = 18;
/** The sizes of the models that are stored for the Rust tests. */
const SMALL_SIZES = { width: 32, feedForwardLength: 32, layerCount: 1 };

const setPooling = (model, pooling) => model.setParameters({ pooling_type: POOLING_TYPES[pooling] });

function buildGemmaEmbedding() {
  const model = buildGemma3({ architecture: "gemma-embedding", width: 64, headSize: 32 });
  model.metadata["tokenizer.ggml.add_eos_token"] = true;
  model.setParameters({ dense_2_feat_in: 64, dense_2_feat_out: 96, dense_3_feat_in: 96, dense_3_feat_out: 64 });
  return setPooling(model.addMatrix("dense_2", [64, 96]).addMatrix("dense_3", [96, 64]), "mean");
}

export function buildBertReranker({ labelCount = 1, ...options } = {}) {
  const model = buildBert({ tokenTypeCount: 1, contextLength: 352, ...options });
  const { width } = model;
  model.addMatrix("cls", [width, width]).addFloats("cls.bias", [width], 0, 0.3);
  return model.addMatrix("cls.output", [width, labelCount], 4).addFloats("cls.output.bias", [labelCount], 0, 1);
}

/**
 * llama.cpp gives every token the first type. With `isReference`, the result is therefore an equivalent model for it, in
 * which the positions of the document include the embedding of the second type.
 */
function buildSegmentReranker({ isReference }) {
  const model = buildBertReranker({ tokenTypeCount: 2 });
  const { width, contextLength } = model;
  const getTypeValue = (index) => (index < width ? 0 : Math.cos(index * index));
  const getPositionValue = (index) =>
    Math.sin(index * index) +
    (isReference && index >= QUERY_LENGTH * width ? getTypeValue(width + (index % width)) : 0);
  model.setTensor(createFloatTensor("token_types.weight", [width, 2], getTypeValue));
  return model.setTensor(createFloatTensor("position_embd.weight", [width, contextLength], getPositionValue));
}

function buildQwen3Reranker() {
  const model = buildQwen3({ width: 64, isTied: true }).addMatrix("cls.output", [64, 2]);
  model.metadata["tokenizer.ggml.add_bos_token"] = false;
  model.metadata["tokenizer.chat_template.rerank"] = "<|im_start|>Query: {query}\nDocument: {document}<|im_end|>\n";
  return setPooling(model, "rank").setParameters({ "classifier.output_labels": ["yes", "no"] });
}

/** A function that builds each model, by the name of its case. A name that contains `rerank` is that of a reranker. */
export const ENCODER_CASES = {
  "bert-mean": () => setPooling(buildBert(), "mean"),
  "bert-first": () => setPooling(buildBert(), "first"),
  "bert-q8_0": () => setPooling(buildBert({ ...SMALL_SIZES, type: "q8_0" }), "mean"),
  "gemma-embedding": buildGemmaEmbedding,
  "qwen3-last": () => setPooling(buildQwen3({ width: 64 }), "last"),
  "bert-rerank": () => buildBertReranker(SMALL_SIZES),
  "bert-rerank-segments": buildSegmentReranker,
  "qwen3-rerank": buildQwen3Reranker,
};

export const isRerankCase = (name) => name.includes("rerank");

/** Returns the `sha256` of the case's model, and llama.cpp's `rows`: an embedding or one score for each of `TEXTS`. */
export const readReference = (name) => JSON.parse(fs.readFileSync(REFERENCE_FILE, "utf8"))[name];

/** Returns the GGUF of the case `name`, which must be the file that the reference was computed for. */
export function encodeEncoderCase(name) {
  const bytes = encodeGguf(ENCODER_CASES[name]({ isReference: false }));
  assert.equal(
    sha256(bytes),
    readReference(name).sha256,
    `${name} has changed. Run scripts/fixtures/llm-embeddings.mjs`,
  );
  return bytes;
}

/** Checks the flat embeddings without normalization, or the scores in the order of `TEXTS`, against llama.cpp's. */
export function assertMatchesEncoderReference(name, values) {
  const { rows } = readReference(name);
  assert.equal(values.length, rows.flat().length);
  const tolerance = name.includes("q8_0") ? 0.02 : 0.005;
  for (const [index, row] of rows.entries()) {
    const error = Math.hypot(...row.map((expected, column) => values[index * row.length + column] - expected));
    const maxError = tolerance * Math.max(1, Math.hypot(...row));
    assert.ok(error <= maxError, `text ${index}: the error is ${error}, expected at most ${maxError}`);
  }
}
