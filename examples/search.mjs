// Ranks sentences by their semantic similarity to a query, with MiniLM.
//
//   node examples/search.mjs [QUERY] [--model URL_OR_PATH]
import { parseArgs } from "node:util";
import { loadLanguageModel } from "tensorspan/llm";

const SENTENCES = [
  "Knead the dough and leave it to rise overnight.",
  "The night train reaches Vienna at dawn.",
  "Interest rates were left unchanged this quarter.",
  "Kittens sleep for most of the day.",
  "A compiler turns source code into machine instructions.",
];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { model: { type: "string", default: "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main" } },
});
const query = positionals[0] ?? "How do I bake bread?";

const model = await loadLanguageModel(`${values.model}/`);
// The embeddings have unit length, so a dot product is a cosine similarity.
const [queryEmbedding, ...sentenceEmbeddings] = await (await model.embed([query, ...SENTENCES])).toNested();
const scores = sentenceEmbeddings.map((embedding) =>
  embedding.reduce((sum, value, index) => sum + value * queryEmbedding[index], 0),
);
for (const index of [...scores.keys()].sort((a, b) => scores[b] - scores[a])) {
  console.log(scores[index].toFixed(3).padStart(6), SENTENCES[index]);
}
model.dispose();
