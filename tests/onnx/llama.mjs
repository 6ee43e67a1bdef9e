// Decodes with the tiny Llama in fixtures/llama/. It runs unchanged in Node and in a page.
import { OnnxModel, Tensor } from "tensorspan";

const createTokens = (...rows) => ({ input_ids: Tensor.from(rows, undefined, { dtype: "int64" }) });

/** Returns the shape of each step's logits, the session's lengths, and the largest difference from `expectedLogits`. */
export async function decodeLlama({ modelBytes, tokenIds, expectedLogits, options }) {
  const graph = await (await OnnxModel.open(Uint8Array.from(modelBytes))).compile(options);
  const report = { maxError: 0, shapes: [], lengths: [] };
  /** Feeds tokens `start` to `end` to each of `batchSize` rows, and compares the logits that come back. */
  async function feedTokens(session, [start, end], stepOptions, batchSize = 1) {
    const { logits } = await session.step(
      createTokens(...Array(batchSize).fill(tokenIds.slice(start, end))),
      stepOptions,
    );
    const expected = expectedLogits.slice(end - logits.shape[1], end).flat();
    for (const [index, actual] of (await logits.toArray()).entries()) {
      report.maxError = Math.max(report.maxError, Math.abs(actual - expected[index % expected.length]));
    }
    report.shapes.push(logits.shape.join("x"));
    report.lengths.push(session.length);
    logits.dispose();
  }
  const session = graph.session();
  await feedTokens(session, [0, 4]);
  await feedTokens(session, [4, 5]);
  await feedTokens(session, [5, 8], { logits: "last" });
  // Other tokens overwrite the cache from position 3, and a second truncation must discard them.
  session.truncate(3);
  await session.step(createTokens([11, 12, 13]));
  session.truncate(3);
  await feedTokens(session, [3, 10], { outputDevice: graph.device });
  session.truncate(0);
  await feedTokens(session, [0, 6], { logits: "last" }, 2);
  session.dispose();
  graph.dispose();
  return report;
}
