// A one-layer ONNX decoder in two exported forms. `decoding.mjs` has its reference implementation.
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { EMBEDDINGS, HEAD_COUNT, HEAD_SIZE, POSITIONS, VOCABULARY_SIZE } from "./decoding.mjs";

const addIntegers = (writer, ...values) => writer.addWeight([values.length], BigInt64Array.from(values, BigInt));
const getCacheShape = (length) => ["batch", HEAD_COUNT, length, HEAD_SIZE];

function addInputs(writer) {
  const addTable = (values) => writer.addWeight([VOCABULARY_SIZE, HEAD_COUNT, HEAD_SIZE], Float32Array.from(values));
  const tokens = writer.addNode("Gather", [
    addTable(EMBEDDINGS),
    writer.addInput("input_ids", "int64", ["batch", "new"]),
  ]);
  const positions = writer.addNode("Gather", [
    addTable(POSITIONS),
    writer.addInput("position_ids", "int64", ["batch", "new"]),
  ]);
  const hidden = writer.addNode("Transpose", [writer.addNode("Add", [tokens, positions])], { perm: [0, 2, 1, 3] });
  const mask = writer.addNode("Cast", [writer.addInput("attention_mask", "int64", ["batch", "total"])], { to: 1 });
  const bias = writer.addNode("Unsqueeze", [writer.addNode("Log", [mask]), addIntegers(writer, 1, 2)]);
  return { hidden, bias, past: writer.addInput("past_key_values.0.key", "float32", getCacheShape("past_length")) };
}

function addAttention(writer, queries, keys, bias) {
  const scores = writer.addNode("MatMul", [queries, writer.addNode("Transpose", [keys], { perm: [0, 1, 3, 2] })]);
  const weights = writer.addNode("Softmax", [bias ? writer.addNode("Add", [scores, bias]) : scores]);
  return writer.addNode("MatMul", [weights, keys]);
}

export function encodePlainDecoder() {
  const writer = new OnnxWriter();
  const { hidden, bias, past } = addInputs(writer);
  const keys = writer.addNode("Concat", [past, hidden], { axis: 2 });
  writer.addIdentityOutput(addAttention(writer, hidden, keys, bias), "logits", "float32", getCacheShape("new"));
  writer.addIdentityOutput(keys, "present.0.key", "float32", getCacheShape("total"));
  return writer.encode();
}

/** Branches on `use_cache_branch`, and also attends to an encoder's output, which only the first step reads. */
export function encodeMergedDecoder() {
  const writer = new OnnxWriter();
  const { hidden, bias, past } = addInputs(writer);
  const encoded = writer.addInput("encoder_hidden_states", "float32", getCacheShape("encoder_length"));
  const crossPast = writer.addInput(
    "past_key_values.0.encoder.key",
    "float32",
    getCacheShape("encoder_sequence_length"),
  );
  const createBranch = (name, isCached) => {
    const inner = new OnnxWriter(name);
    const keys = isCached ? inner.addNode("Concat", [past, hidden], { axis: 2 }) : hidden;
    const cross = isCached ? crossPast : inner.addNode("Neg", [encoded]);
    const logits = inner.addNode("Add", [addAttention(inner, hidden, keys, bias), addAttention(inner, hidden, cross)]);
    const crossPresent = isCached ? inner.addWeight([0, HEAD_COUNT, 1, HEAD_SIZE], new Float32Array()) : cross;
    for (const [index, value] of [logits, keys, crossPresent].entries())
      inner.addIdentityOutput(value, name + index, "float32", []);
    return inner;
  };
  const branches = { then_branch: createBranch("cached", true), else_branch: createBranch("first", false) };
  const [logits, keys, cross] = writer.addMultiOutputNode(
    3,
    "If",
    [writer.addInput("use_cache_branch", "bool", [1])],
    branches,
  );
  writer.addIdentityOutput(logits, "logits", "float32", getCacheShape("new"));
  writer.addIdentityOutput(keys, "present.0.key", "float32", getCacheShape("total"));
  writer.addIdentityOutput(cross, "present.0.encoder.key", "float32", getCacheShape("encoder_length"));
  return writer.encode();
}
