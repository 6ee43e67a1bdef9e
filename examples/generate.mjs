// Answers a prompt with SmolLM2, by greedy decoding.
//
//   node examples/generate.mjs [PROMPT] [--folder URL_OR_PATH] [--file NAME] [--tokens N]
//
// `--folder` is the directory of the tokenizer files, and `--file` is the path of the ONNX or GGUF model within it.
import { parseArgs } from "node:util";
import { loadLanguageModel } from "tensorspan/llm";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    folder: { type: "string", default: "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main" },
    file: { type: "string", default: "onnx/model_q4.onnx" },
    tokens: { type: "string", default: "60" },
  },
});

const model = await loadLanguageModel(`${values.folder}/${values.file}`);
const messages = [{ role: "user", content: positionals[0] ?? "What is the capital of France?" }];
for await (const { text } of model.generateStream({ messages, maxTokens: Number(values.tokens), temperature: 0 })) {
  process.stdout.write(text);
}
process.stdout.write("\n");
model.dispose();
