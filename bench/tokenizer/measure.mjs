// Times one tokenizer and its baseline. It runs in Node and in a page.
import { Tokenizer as BaselineTokenizer } from "@huggingface/tokenizers";
import { loadTokenizer } from "tensorspan/llm";
import { measureInterleaved } from "../support/timing.mjs";

const TIMING = { warmups: 1, minRounds: 3, minMs: 200 };

/**
 * Returns `{ tensorspan, baseline }` in milliseconds for each task. `source` is the location of a GGUF file, which has
 * no baseline, or of a tokenizer.json whose text is `json`.
 */
export async function measureTokenizer({ source, json, text, letters }) {
  const loadBaseline = () => new BaselineTokenizer(JSON.parse(json), {});
  // Both libraries load JSON from memory.
  const input = json ? new TextEncoder().encode(json) : source;
  const tokenizer = await loadTokenizer(input);
  const baselineTokenizer = json && loadBaseline();
  const encode = (part) => tokenizer.encode(part, { parseSpecialTokens: true });
  // The baseline keeps a cache of words between calls, so the warmup favors it.
  const encodeBaseline = (part) => baselineTokenizer.encode(part).ids;
  const lines = text.split("\n").filter((line) => line.trim());
  if (json && encode(lines[1]).join() !== encodeBaseline(lines[1]).join()) {
    throw new Error(`${source}: the token ids differ from the baseline's`);
  }
  const tasks = {
    Load: [() => loadTokenizer(input), loadBaseline],
    "200 kB in one call": [() => encode(text), () => encodeBaseline(text)],
    "200 kB by line": [() => lines.map(encode), () => lines.map(encodeBaseline)],
    "100 kB without spaces": [() => encode(letters.slice(0, 1e5))],
    "1 MB without spaces": [() => encode(letters)],
  };
  const results = {};
  for (const [task, [tensorspan, baseline]] of Object.entries(tasks)) {
    results[task] = await measureInterleaved(json && baseline ? { tensorspan, baseline } : { tensorspan }, TIMING);
  }
  return results;
}
