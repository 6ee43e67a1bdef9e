// Times decoding with and without a JSON Schema, in a page or in Node.
import { median } from "../support/timing.mjs";

const PROMPT = "The staff of the observatory, as a JSON array with the name, age, role and biography of each person:\n";
const PERSON_PROPERTIES = {
  name: { type: "string", maxLength: 30 },
  age: { type: "integer", minimum: 18, maximum: 99 },
  role: { enum: ["astronomer", "engineer", "cook"] },
  biography: { type: "string" },
};
/** No request is long enough to finish this array. */
const SCHEMA = {
  type: "array",
  items: { type: "object", properties: PERSON_PROPERTIES, required: Object.keys(PERSON_PROPERTIES) },
  minItems: 100,
};

/**
 * Returns the median tokens per second of `plain` and `constrained` decoding, which alternate for at least `minMs`, and
 * the `setupMs` of the first constrained request. The rates use elapsed time, so they include computing the masks.
 */
export async function measureConstrainedDecoding({ source, device, threads, decodeLength, minMs }) {
  const { loadLanguageModel } = await import("tensorspan/llm");
  const model = await loadLanguageModel(source, { device, threads, contextLength: 256 });
  async function measureMs(options) {
    const startMs = performance.now();
    await model.generate({ prompt: PROMPT, ignoreEos: true, speculativeDecoding: false, ...options });
    return performance.now() - startMs;
  }
  try {
    await measureMs({ maxTokens: 8 });
    const setupMs = await measureMs({ maxTokens: 1, jsonSchema: SCHEMA });
    const rates = { plain: [], constrained: [] };
    const deadline = performance.now() + minMs;
    for (let seed = 0; seed === 0 || performance.now() < deadline; seed++) {
      for (const [name, jsonSchema] of [["plain"], ["constrained", SCHEMA]]) {
        rates[name].push((1000 * decodeLength) / (await measureMs({ maxTokens: decodeLength, jsonSchema, seed })));
      }
    }
    return { plain: median(rates.plain), constrained: median(rates.constrained), setupMs };
  } finally {
    model.dispose();
  }
}
