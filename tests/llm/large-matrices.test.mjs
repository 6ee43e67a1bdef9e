// Tests the matrices that the CPU reads in chunks of 1 MiB, through reused arrays.
import assert from "node:assert/strict";
import { test } from "node:test";
import { serveForTest } from "../support/faulty-server.mjs";
import { buildLlama } from "./support/architectures.mjs";
import { loadForTest } from "./support/fixtures.mjs";
import { encodeGguf } from "./support/gguf-writer.mjs";
import { createFloatTensor } from "./support/random-tensors.mjs";

const CHUNK_BYTES = 1 << 20;
const WIDTH = 256;
/** A matrix has three whole chunks and a partial one, and its last panel of 8 rows is partial too. */
const VOCABULARY_SIZE = 12_003;
const BLOCK_LENGTH = 32;
const BLOCK_BYTES = 34;
const ROW_BYTES = (WIDTH / BLOCK_LENGTH) * BLOCK_BYTES;
/** The logits have a deviation of about 2.5, and int8 activations change them by about 0.02. */
const LOGIT_TOLERANCE = 0.15;

function decodeFloat16(bits) {
  const exponent = (bits >> 10) & 31;
  const significand = (bits & 1023) + (exponent > 0 ? 1024 : 0);
  return (bits >> 15 ? -1 : 1) * significand * 2 ** (Math.max(exponent, 1) - 25);
}

/** Returns the dequantized rows of a Q8_0 `tensor`. */
function decodeRows(tensor) {
  const bytes = tensor.createBytes();
  const values = new Float32Array(VOCABULARY_SIZE * WIDTH);
  for (let blockIndex = 0; blockIndex < values.length / BLOCK_LENGTH; blockIndex++) {
    const scale = decodeFloat16(bytes.readUInt16LE(blockIndex * BLOCK_BYTES));
    for (let index = 0; index < BLOCK_LENGTH; index++) {
      values[blockIndex * BLOCK_LENGTH + index] = scale * bytes.readInt8(blockIndex * BLOCK_BYTES + 2 + index);
    }
  }
  return Array.from({ length: VOCABULARY_SIZE }, (_, row) => values.subarray(row * WIDTH, (row + 1) * WIDTH));
}

const computeDotProduct = (lhs, rhs) => lhs.reduce((sum, value, index) => sum + value * rhs[index], 0);

test("matrices of several chunks give the logits of their dequantized rows", async (t) => {
  const description = buildLlama({ layerCount: 1, width: WIDTH, vocabularySize: VOCABULARY_SIZE, type: "q8_0" });
  const findTensor = (name) => description.tensors.find((tensor) => tensor.name === `${name}.weight`);
  // The layer adds nothing, so the logits are the product of the normalized embedding and the output projection.
  for (const [name, value] of Object.entries({ "blk.0.attn_output": 0, "blk.0.ffn_down": 0, output_norm: 1 })) {
    description.setTensor(createFloatTensor(`${name}.weight`, findTensor(name).shape, () => value));
  }
  const embeddings = decodeRows(findTensor("token_embd"));
  const outputRows = decodeRows(findTensor("output"));
  const boundaryIds = [1, 2, 3].map((chunkIndex) => Math.floor((chunkIndex * CHUNK_BYTES) / ROW_BYTES));
  const tokenIds = Uint32Array.of(0, ...boundaryIds, VOCABULARY_SIZE - 1);
  const expected = [...tokenIds].flatMap((id) => {
    const rms = Math.sqrt(computeDotProduct(embeddings[id], embeddings[id]) / WIDTH);
    return outputRows.map((row) => computeDotProduct(row, embeddings[id]) / rms);
  });

  const file = encodeGguf(description);
  const { url } = await serveForTest(t, { "/model.gguf": file });
  for (const source of [`${url}/model.gguf`, file]) {
    const { data } = await (await loadForTest(t, source)).computeLogits(tokenIds);
    assert.equal(data.length, expected.length);
    const index = expected.findIndex((logit, logitIndex) => !(Math.abs(data[logitIndex] - logit) <= LOGIT_TOLERANCE));
    assert.equal(index, -1, `logit ${index}: expected ${expected[index]}, got ${data[index]}`);
  }
});
