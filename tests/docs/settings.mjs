// Setup code and assertions for the samples, by page and heading. An unlisted sample runs unchanged in Node, in a
// directory with the files of files.mjs. A section has one setting for all its samples, or an array with one for each.
//
// - `before`: code that defines the variables that the sample assumes.
// - `after`: assertions, with `assertSame(actual, expected)`. `printed` has the arguments of each `console.log`.
// - `inPage`: runs it in Chromium.
// - `prints`: strings expected in the output of shell commands.
// - `excerptOf`: the file that must contain all its lines, and that other tests compile or run.
// - `check`: a function that checks its text instead of running it.
import assert from "node:assert/strict";
import { readText } from "./pages.mjs";

const generateOpenModel = (file) => `const model = await OnnxModel.open("${file}");`;
/** For samples that have imports of their own. */
const generateImport = (...names) => `import { ${names} } from "tensorspan";`;
const IMAGE = "Tensor.from(new Float32Array(3 * 224 * 224).fill(1), [1, 3, 224, 224])";
/** Filter n of resnet50.onnx is `[3n, 3n + 1, 3n + 2]`. */
const ASSERT_RESNET_OUTPUT = "assertSame((await y.toArray()).slice(0, 3), [3, 12, 21]);";
const doctest = { check: () => assert.ok(readText("src/lib.rs").includes('#[doc = include_str!("../docs/rust.md")]')) };

const LOAD_CHAT_MODEL = 'const model = await loadLanguageModel("chat.Q4_K_M.gguf");';
/** The chat model gives the same answer to every prompt. */
const ASSERT_STREAMED_ANSWER = 'assertSame(printed.flat().join("").endsWith(" Paris is its capital."), true);';

export const SETTINGS = {
  "README.md#tensorspan": { after: ASSERT_STREAMED_ANSWER },
  "README.md#use": [
    { after: 'assertSame(printed[0].slice(0, 2), ["llama", 21]); assertSame(last_hidden_state.data[384], 7593);' },
  ],

  "adding-a-format.md#a-checkpoint-format": [{ excerptOf: "src/checkpoint/npy.rs" }],
  "adding-an-operator.md#adding-an-operator": [
    { excerptOf: "src/onnx/ops/arithmetic.rs" },
    { excerptOf: "tests/onnx/operators/cases/elementwise.py" },
  ],

  "audio.md#audio": {
    after: `assertSame(await peekAudio("talk.wav"), info);
      assertSame(Math.abs(info.frames - seconds * 16000) < 1, true);`,
  },

  "checkpoints.md#checkpoints": {
    after: `assertSame([format, weight.data[7]], ["safetensors", 7]);
      assertSame(Object.keys(tensors.entry("lm_head.weight")), ["name", "dtype", "shape", "bytes", "quantized"]);`,
  },
  "checkpoints.md#gguf": [
    {},
    {
      before: `const whole = await (await fetch("https://example.com/model.gguf")).arrayBuffer();
        const [prefix, size] = [whole.slice(0, 600), whole.byteLength];`,
      after: "assertSame(/^try again with \\d+ bytes/.test(printed[0]), true);",
    },
  ],
  "checkpoints.md#the-container": { before: 'const { tensors } = await openCheckpoint("model.safetensors");' },
  "checkpoints.md#adapting-names": {
    before: `const file = await encodeSafetensors({
        "output.weight": Tensor.zeros([2, 3]),
        w: Tensor.from(Int8Array.of(2, 4)),
        w_scale: Tensor.from([0.5]),
        "rotary_emb.inv_freq": Tensor.zeros([1]),
      });
      const { tensors } = await openCheckpoint(file);
      const scaled = (w: Tensor, scale: Tensor) => Tensor.from([...w.data].map((code) => Number(code) * Number(scale.data[0])));`,
    after: `assertSame(adapted.names().sort(), ["lm_head.weight", "w"]);
      assertSame([adapted.entry("lm_head.weight").shape, (await adapted.get("w")).data], [[3, 2], [1, 2]]);`,
  },
  "checkpoints.md#writing": {
    before: 'const template = "{{ messages }}";',
    after: 'assertSame((await peekGguf("model.gguf")).metadata.get("tokenizer.chat_template"), template);',
  },

  "cli.md#the-tensorspan-command": { prints: ["lm_head.weight"] },

  "cli.md#run-model-prompt": { prints: ["Paris is its capital.\n"] },

  "compile-options.md#shapes": { before: `${generateOpenModel("resnet50.onnx")} const image = ${IMAGE};` },
  "compile-options.md#channels-last": { before: generateOpenModel("resnet50.onnx") },
  "compile-options.md#weights": { after: 'assertSame(graph.outputs[0].name, "last_hidden_state");' },

  "custom-operators.md#custom-operators": {
    before: generateImport("OnnxModel") + generateOpenModel("repeat.onnx"),
    after: "assertSame((await graph.run({ x: Tensor.from([1, 2]) })).y.data, [1, 1, 2, 2]);",
  },
  "custom-operators.md#a-wgsl-kernel": {
    inPage: true,
    before: generateOpenModel("scale.onnx"),
    after: "assertSame((await graph.run({ x: Tensor.from([2, 4]) })).y.data, [3, 6]);",
  },

  "embeddings.md#embeddings-and-reranking": {
    after: "assertSame([embeddings.shape, Math.abs(printed[0][0]) < 1], [[2, 32], true]);",
  },
  "embeddings.md#reranking": { after: "assertSame([printed.length, printed[0][1] > printed[1][1]], [2, true]);" },

  "from-onnxruntime-web.md#moving-from-onnxruntime-web": { after: "assertSame(logits.data, [60, 70, 80]);" },

  "images.md#images": { after: 'assertSame([width, height, (await peekImage("corner.png")).width], [323, 251, 100]);' },

  "from-transformers-js.md#moving-from-transformersjs": { inPage: true, after: ASSERT_STREAMED_ANSWER },
  "from-wllama.md#moving-from-wllama": { inPage: true, after: ASSERT_STREAMED_ANSWER },
  "web-worker.md#language-models-in-a-web-worker": { inPage: true, after: ASSERT_STREAMED_ANSWER },
  "openai-api.md#the-openai-compatible-api": { after: ASSERT_STREAMED_ANSWER },
  "openai-api.md#structured-output-tools-and-embeddings": {
    after: 'assertSame([person, data.length], [{ name: "Ada", age: 36 }, 1]);',
  },
  "openai-api.md#the-vercel-ai-sdk": {
    before: `${generateImport("createOpenAiHandler", "loadLanguageModel")} ${LOAD_CHAT_MODEL}`,
    after: 'assertSame(text.trim(), "Paris is its capital.");',
  },

  "language-models.md#language-models": { after: ASSERT_STREAMED_ANSWER },
  "language-models.md#generating": { before: LOAD_CHAT_MODEL, after: 'assertSame(completion.text, " Paris is");' },
  "language-models.md#probabilities": {
    before: LOAD_CHAT_MODEL,
    after: 'assertSame([printed[0][0], printed[0][1].toFixed(3)], [" Paris", "1.000"]);',
  },
  "language-models.md#conversations-and-the-prefix-cache": { before: LOAD_CHAT_MODEL },

  "onnx.md#decoding": {
    before: `${generateOpenModel("decoder.onnx")} const [graph, token] = [await model.compile(), 3n];`,
    after: "assertSame(logits.shape.at(-2), 3);",
  },
  "onnx-editing.md#reading-editing-and-saving-onnx-models": {
    after: `const graph = await (await OnnxModel.open("classifier.onnx")).compile();
      const { probabilities } = await graph.run({ x: Tensor.from([[0.7, 0, 0, 0]]) });
      assertSame([...probabilities.data].map((value) => value.toFixed(3)), ["0.090", "0.245", "0.665"]);`,
  },
  "onnx-editing.md#editing": {
    before: generateOpenModel("classifier.onnx"),
    after: 'model.validate(); assertSame(model.nodes().map((node) => node.opType), ["MatMul"]);',
  },

  "rust.md#from-rust": [
    {
      check(code) {
        const [, features] = /features = (\[.*\])/.exec(code);
        assert.ok(readText("Cargo.toml").includes(`name = "native"\nrequired-features = ${features}`));
      },
    },
    { prints: ['"ids": int16 [5]', '"y": float32 [1, 24]'] },
  ],
  "rust.md#checkpoints": doctest,
  "rust.md#onnx-models": doctest,
  "structured-output.md#tools": {
    before: 'const model = await loadLanguageModel("tools.gguf");',
    after: 'assertSame(messages[2].content, "It is dry in Oslo.");',
  },
  "structured-output.md#reasoning": {
    before: 'const model = await loadLanguageModel("reasoning.gguf");',
    after: 'assertSame(printed.flat(), ["Reasoning:", "She had a birthday.", "Answer:", "36"]);',
  },
  "rust.md#language-models": doctest,
  "rust.md#embeddings": doctest,

  "sources.md#cache": { after: 'assertSame(printed.some(([url]) => url.endsWith("model.safetensors")), true);' },
  "sources.md#sources": {
    before: `import fs from "node:fs";
      const BUCKET = {
        head: (key: string) => fs.promises.stat(key),
        get: async (key: string, { range }: { range: { offset: number; length: number } }) => ({
          bytes: async () => fs.readFileSync(key).subarray(range.offset, range.offset + range.length),
        }),
      };
      const env = { BUCKET };`,
    after: 'assertSame((await checkpoint.tensors.get("lm_head.weight")).data[7], 7);',
  },

  "statistics.md#statistics-and-comparison": {
    before: `${generateImport("Tensor")}
      const weights = Tensor.from([[1, 3]]), original = weights, quantized = Tensor.from([[2], [6]]);`,
    after: "assertSame([mean, std, nans, counts.length, relativeError], [2, 1, 0, 32, 1]);",
  },
  "statistics.md#two-language-models": {
    before: `${generateImport("loadLanguageModel")} ${LOAD_CHAT_MODEL} const [original, quantized] = [model, model];`,
    after: "assertSame([klDivergence.value, topTokenAgreement.value], [0, 1]);",
  },
  "statistics.md#a-tensor-too-large-to-hold": {
    before: `const rows = Tensor.zeros([(1 << 26) + (1 << 20)], { dtype: "int8" });
      const gguf = await openGguf(await encodeGguf({ "token_embd.weight": rows }));`,
  },

  "tokenizers.md#tokenizers-and-chat-templates": { after: 'assertSame(printed[0][0], "Hello, world");' },
  "tokenizers.md#chat-templates": {
    before: 'const tokenizer = await loadTokenizer("chat.Q4_K_M.gguf");',
    after: 'assertSame([prompt.includes("France?"), tokenizer.decode(tokenIds).endsWith(prompt)], [true, true]);',
  },

  "tensors.md#tensors": {
    inPage: true,
    before: `const planes = { format: "NV12", codedWidth: 4, codedHeight: 2, timestamp: 0 } as const;
      const videoFrame = new VideoFrame(new Uint8Array(12).fill(128), planes);`,
    after: "assertSame(rgb.shape, [2, 4, 3]); videoFrame.close();",
  },
  "tensors.md#planes": { before: "const data = new Uint8Array(2048 * (1088 + 544));" },
  "tensors.md#writing-locks-and-events": {
    before: "const tensor = Tensor.zeros([2]);",
    after: "assertSame(tensor.data, [1, 0]);",
  },
  "tensors.md#webgpu": {
    inPage: true,
    before: `${generateOpenModel("resnet50.onnx")} const graph = await model.compile({ device: "webgpu" });
      const entries = [{ binding: 0, visibility: 4, buffer: { type: "storage" } } as const];
      const layout = (await gpuDevice()).createBindGroupLayout({ entries });
      (await gpuDevice()).pushErrorScope("validation");`,
    after: "assertSame([y.shape, await device.popErrorScope()], [[1, 1000], null]);",
  },
  // The page acts as the worker, and posts to itself.
  "tensors.md#workers": {
    inPage: true,
    before: `const tensor = Tensor.from([[1, 2]]);
      const worker = { postMessage: (message: unknown, transfer: Transferable[]) => postMessage(message, { transfer }) };
      const { promise: received, resolve: use } = Promise.withResolvers<Tensor>();`,
    after: "assertSame(await (await received).toNested(), [[1, 2]]);",
  },

  "video.md#video": { after: 'assertSame((await VideoReader.open("summary.mp4")).info.frames, 32);' },
  "video.md#writing": {
    before: `const [width, height] = [64, 48], samples = new Float32Array(9600);
      const pictures = Tensor.zeros([3, height, width, 3], { dtype: "uint8" });`,
    after: 'assertSame([format, codec, audioCodec, frames, durationSeconds], ["mp4", "h264", "aac", 3, 0.1]);',
  },

  "webgpu.md#webgpu": {
    inPage: true,
    before: `${generateOpenModel("resnet50.onnx")} const x = ${IMAGE};`,
    after: ASSERT_RESNET_OUTPUT,
  },
  "webgpu.md#profiling-and-verification": {
    inPage: true,
    before: `${generateOpenModel("classifier.onnx")}
      const [graph, inputs] = [await model.compile({ device: "webgpu" }), { x: Tensor.from([[1, 2, 3, 4]]) }];`,
    after: 'assertSame([typeof steps[0].milliseconds, departure], ["number", undefined]);',
  },
};
