// Small substitutes for the files that the manual's samples name, by path or by URL.
import fs from "node:fs";
import path from "node:path";
import { encodeGguf, encodeSafetensors, OnnxModel, Tensor, VideoWriter } from "tensorspan";
import { encodeTinyLlama } from "../../scripts/build/samples.mjs";
import { root } from "../../scripts/process.mjs";
import { encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { encodePlainDecoder } from "../onnx/decoders.mjs";
import { createTensor } from "../support/models.mjs";

const readFixture = (file) => fs.readFileSync(path.join(root, "tests", file));
const createFloatType = (...shape) => ({ dtype: "float32", shape });
const createNode = (opType, inputs, output, fields) => ({ opType, inputs, outputs: [output], ...fields });

/** The input `[1, 2, 3, 4]` produces the logits `[60, 70, 80]`. */
async function encodeClassifier() {
  return (await OnnxModel.create())
    .addInput("x", createFloatType("batch", 4))
    .addInitializer("weight", createTensor([4, 3]))
    .addNode(createNode("Dropout", ["x"], "kept", { name: "dropout" }))
    .addNode(createNode("MatMul", ["kept", "weight"], "logits"))
    .addOutput("logits")
    .encode();
}

async function encodeConvnet() {
  return (await OnnxModel.create())
    .addInput("x", createFloatType("batch", 3, 224, 224))
    .addInitializer("filters", createTensor([1000, 3, 1, 1]))
    .addNode(createNode("Conv", ["x", "filters"], "features", { attributes: { strides: [224, 224] } }))
    .addNode(createNode("Flatten", ["features"], "y"))
    .addOutput("y")
    .encode();
}

/** Has MiniLM's inputs and output. Every element of a token's embedding is the sum of its three inputs. */
async function encodeTextEncoder() {
  const model = await OnnxModel.create();
  const inputs = ["input_ids", "attention_mask", "token_type_ids"];
  for (const name of inputs) model.addInput(name, { dtype: "int64", shape: ["batch", "tokens"] });
  return model
    .addInitializer("axis", Tensor.from([2n]))
    .addInitializer("width", Tensor.from([384n]))
    .addNode(createNode("Add", inputs.slice(0, 2), "part"))
    .addNode(createNode("Add", ["part", inputs[2]], "sum"))
    .addNode(createNode("Cast", ["sum"], "value", { attributes: { to: 1 } }))
    .addNode(createNode("Unsqueeze", ["value", "axis"], "column"))
    .addNode(createNode("Expand", ["column", "width"], "last_hidden_state"))
    .addOutput("last_hidden_state")
    .encode();
}

async function encodeCustomOpModel(opType, attributes) {
  return (await OnnxModel.create())
    .addInput("x", createFloatType("length"))
    .addNode(createNode(opType, ["x"], "y", { domain: "com.example", attributes }))
    .addOutput("y", createFloatType("?"))
    .encode();
}

const REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct";
const GGUF_REPOSITORY = "bartowski/SmolLM2-135M-Instruct-GGUF";

/** Returns the `serve` options that expose `directory` both at the root and as a Hugging Face repository. */
export const getServeOptions = (directory) => ({
  mounts: {
    "/": directory,
    [`/${REPOSITORY}/resolve/main/`]: directory,
    [`/${GGUF_REPOSITORY}/resolve/main/`]: directory,
    "/wllama/": `${root}/node_modules/wllama-3/esm/wasm`,
    "/node_modules/": `${root}/node_modules`,
    "/pkg/": `${root}/pkg`,
    "/tests/": `${root}/tests`,
  },
  files: {
    [`/api/models/${REPOSITORY}/revision/main`]: '{ "siblings": [{ "rfilename": "model.safetensors" }] }',
    [`/api/models/${GGUF_REPOSITORY}/revision/main`]: '{ "siblings": [{ "rfilename": "chat.Q4_K_M.gguf" }] }',
  },
  imports: { "@wllama/wllama": "/node_modules/wllama-3/esm/index.js" },
});

/** Writes the files into `directory`. */
export async function writeSampleFiles(directory) {
  const llama = await encodeTinyLlama();
  const chatModel = encodeScriptedModel([" Paris", " is", " its capital."]);
  const photo = readFixture("image/fixtures/large.jpg");
  const weights = { "model.encoder.layers.0.weight": createTensor([2, 3]), "lm_head.weight": createTensor([96, 64]) };
  const safetensors = await encodeSafetensors(weights);
  const weightMap = Object.fromEntries(Object.keys(weights).map((name) => [name, "model.safetensors"]));
  const files = {
    "model.gguf": llama,
    "chat.Q4_K_M.gguf": chatModel,
    "Qwen3-0.6B-Q4_K_M.gguf": encodeScriptedModel(['{"name": "Ada",', ' "age": 36}']),
    "tools.gguf": encodeScriptedModel(["<tool_call>", '{"name": "get_weather", "arguments": {"city": "Oslo"}}']),
    "reasoning.gguf": encodeScriptedModel(["<think>", "She had a birthday.", "</think>", "36"]),
    "embedder.Q8_0.gguf": readFixture("llm/fixtures/bert-q8_0.gguf"),
    "reranker.Q8_0.gguf": readFixture("llm/fixtures/bert-rerank.gguf"),
    "SmolLM2-135M-Instruct-Q4_K_M.gguf": chatModel,
    "Qwen2.5-7B-Instruct-Q4_K_M.gguf": llama,
    "model.Q4_0.gguf": await encodeGguf({ "output.weight": createTensor([96, 64], Math.sqrt).reverseDims() }),
    "model.safetensors": safetensors,
    "model.safetensors.index.json": JSON.stringify({ weight_map: weightMap }),
    "pytorch_model.bin": readFixture("checkpoint/fixtures/training.pt"),
    "model.onnx": await encodeTextEncoder(),
    "classifier.onnx": await encodeClassifier(),
    "resnet50.onnx": await encodeConvnet(),
    "decoder.onnx": encodePlainDecoder(),
    "forest.onnx": Buffer.from(
      JSON.parse(`${readFixture("onnx/fixtures/machine-learning.jsonl")}`.split("\n")[0]).model,
      "base64",
    ),
    "repeat.onnx": await encodeCustomOpModel("Repeat", { times: 2 }),
    "scale.onnx": await encodeCustomOpModel("Scale", { scale: 1.5 }),
    "photo.jpg": photo,
    "other.png": readFixture("image/fixtures/rgba.png"),
    "preprocessor_config.json": JSON.stringify({ image_processor_type: "ConvNextImageProcessor", size: 224 }),
    "talk.mp3": readFixture("audio/fixtures/gapless.mp3"),
  };
  for (const [name, content] of Object.entries(files)) fs.writeFileSync(path.join(directory, name), content);
  fs.cpSync(`${root}/tests/examples/fixtures/bert`, `${directory}/models/all-MiniLM-L6-v2`, { recursive: true });
  const video = await VideoWriter.open(path.join(directory, "talk.mp4"), { width: 64, height: 48, fps: 10 });
  await video.write(Tensor.zeros([40, 48, 64, 3], { dtype: "uint8" }));
  await video.close();
}
