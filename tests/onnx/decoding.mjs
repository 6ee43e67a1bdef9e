// Compares sessions with a naive reference decoder. It runs unchanged in Node and in a page.
import { memoryStats, OnnxModel, Tensor } from "tensorspan";

export const VOCABULARY_SIZE = 40;
export const HEAD_COUNT = 2;
export const HEAD_SIZE = 3;
const WIDTH = HEAD_COUNT * HEAD_SIZE;
const createTable = (seed) =>
  Array.from({ length: VOCABULARY_SIZE * WIDTH }, (_, index) => Math.fround(Math.sin(seed * index)));
export const EMBEDDINGS = createTable(1.7);
export const POSITIONS = createTable(0.3);
const ENCODED = createTable(2.9).slice(0, 4 * WIDTH);

function computeAttention(query, keys) {
  const weights = keys.map((key) => Math.exp(key.reduce((sum, value, feature) => sum + value * query[feature], 0)));
  const total = weights.reduce((a, b) => a + b);
  return query.map((_, feature) => keys.reduce((sum, key, index) => sum + (key[feature] * weights[index]) / total, 0));
}

/** Returns the output for the last of `tokens`, computed from the entire sequence without a cache. */
function computeExpected(tokens, isMerged) {
  return Array.from({ length: HEAD_COUNT }, (_, head) => {
    const sliceHead = (values, row) => values.slice(row * WIDTH + head * HEAD_SIZE).slice(0, HEAD_SIZE);
    const keys = tokens.map((token, position) =>
      sliceHead(EMBEDDINGS, token).map((x, feature) => x + sliceHead(POSITIONS, position)[feature]),
    );
    const crossKeys = [0, 1, 2, 3].map((row) =>
      ENCODED.slice((head * 4 + row) * HEAD_SIZE)
        .slice(0, HEAD_SIZE)
        .map((x) => -x),
    );
    const cross = computeAttention(keys.at(-1), crossKeys);
    return computeAttention(keys.at(-1), keys).map((value, feature) => value + (isMerged ? cross[feature] : 0));
  }).flat();
}

/** Interleaves two sessions, one of them left-padded, through failures and a reset. */
export async function runDecodingScenario(model, device, isMerged, options = {}) {
  const opened = await OnnxModel.open(model);
  const before = memoryStats().gpuBytes;
  const graph = await opened.compile({ device, ...options });
  const report = { maxError: 0, steps: 0, failures: [], names: new Set() };
  const runStep = async (state, tokens, extra = {}) => {
    const isFirst = state.tokens.length === 0;
    const encoder = isMerged &&
      isFirst && { encoder_hidden_states: Tensor.from(ENCODED, [1, HEAD_COUNT, 4, HEAD_SIZE]) };
    const input_ids = Tensor.from([tokens], undefined, { dtype: "int64" });
    const outputs = await state.session.step({ input_ids, ...encoder, ...extra });
    state.tokens.push(...tokens);
    const actual = await outputs.logits.slice(null, null, -1).toArray();
    for (const [feature, expected] of computeExpected(state.tokens.slice(state.padding), isMerged).entries()) {
      report.maxError = Math.max(report.maxError, Math.abs(actual[feature] - expected));
    }
    for (const name of Object.keys(outputs)) report.names.add(name);
    report.steps++;
  };
  const [plain, padded] = [0, 1].map((padding) => ({ session: graph.session(), tokens: [], padding }));
  await runStep(plain, [3, 1, 4]);
  await runStep(padded, [0, 9], { attention_mask: Tensor.from([[0n, 1n]]) });
  for (let token = 5; token < 17; token++) {
    await runStep(plain, [token]);
    if (token % 3 === 0) await runStep(padded, [token, token + 1]);
    if (token === 8) await runStep(plain, [VOCABULARY_SIZE]).catch((error) => report.failures.push(error.status));
  }
  const lengths = [plain.session.length, padded.session.length];
  plain.session.reset();
  plain.tokens = [];
  await runStep(plain, [7]);
  await runStep(plain, [8]);
  plain.session.dispose();
  await runStep(plain, [1]).catch((error) => report.failures.push(error.status));
  await runStep(padded, [2]);
  padded.session.dispose();
  graph.dispose();
  return { ...report, names: [...report.names], lengths, leakedGpuBytes: memoryStats().gpuBytes - before };
}
