// Helpers for tests that load a model in Node.
import { loadLanguageModel } from "tensorspan/llm";

export const GREETING = [{ role: "user", content: "Hello" }];

/** Loads a model on the CPU that is disposed when the test `t` ends. */
export async function loadForTest(t, source, options) {
  const model = await loadLanguageModel(source, { device: "cpu", threads: 1, ...options });
  t.after(() => model.dispose());
  return model;
}

export async function collectItems(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}
