// Times decoding with and without speculation, on tasks that copy their prompt to different degrees.

const PASSAGE = `The lighthouse stood on a rock two miles from the coast, and for most of the winter no boat could reach it. \
Its keeper rose before dawn, cleaned the lens, wound the clockwork and wrote the weather in a heavy book. In the \
afternoon he mended nets or read the few novels that the supply ship had left in the autumn. When a storm came, the waves \
broke over the gallery and the whole tower trembled, but the lamp never went out. Sailors who passed at night counted \
the flashes and knew exactly where they were. Few of them ever learned his name, and he did not mind, because he had \
chosen the work for its silence. After thirty years the light was made automatic, and he moved to a small house in the \
village, where he planted a garden and still woke every morning before the sun.`;
const TYPOS = { winter: "wintr", weather: "waether", supply: "suply", exactly: "exactley", village: "vilage" };
const MISSPELLED_PASSAGE = PASSAGE.replace(/\w+/g, (word) => TYPOS[word] ?? word);

/** Each prompt includes the start of the answer, so that a small model stays on the task. */
const TASKS = {
  "Repeat a text": `${PASSAGE}\n\n${PASSAGE.slice(0, PASSAGE.indexOf(" Its keeper"))}`,
  "Fix typos": `Text with typos:\n${MISSPELLED_PASSAGE}\n\nThe same text with the typos corrected:\nThe lighthouse`,
  "Discuss a text": `${PASSAGE}\n\nQuestion: Why did the keeper like his work?\nAnswer: The keeper`,
  "Write a story": "Here is a long story about a robot that learns to paint.\n\nOnce upon a time",
};
/** The other tasks use the default sampling options. */
const GREEDY_TASKS = ["Repeat a text", "Fix typos"];
const REQUEST = { maxTokens: 160, ignoreEos: true, seed: 1 };

/**
 * Returns the tokens per second of each task, as `{ task, plainRate, speculativeRate, isOutputEqual }`. The two modes
 * alternate for at least `minMs`, and the fastest run of each counts.
 */
export async function measureSpeculation({ source, device, threads, minMs }) {
  const { loadLanguageModel } = await import("tensorspan/llm");
  const model = await loadLanguageModel(source, { device, threads, contextLength: 512 });
  try {
    const results = [];
    for (const [task, prompt] of Object.entries(TASKS)) {
      const request = { ...REQUEST, prompt, temperature: GREEDY_TASKS.includes(task) ? 0 : undefined };
      const rates = { plainRate: 0, speculativeRate: 0 };
      const texts = new Set();
      const deadline = performance.now() + minMs;
      do {
        for (const key of Object.keys(rates)) {
          const completion = await model.generate({ ...request, speculativeDecoding: key === "speculativeRate" });
          rates[key] = Math.max(rates[key], (1000 * (completion.tokenIds.length - 1)) / completion.timings.decodeMs);
          texts.add(completion.text);
        }
      } while (performance.now() < deadline);
      results.push({ task, ...rates, isOutputEqual: texts.size === 1 });
    }
    return results;
  } finally {
    model.dispose();
  }
}
