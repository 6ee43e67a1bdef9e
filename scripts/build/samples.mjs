// The inspector's built-in samples: small models with real structure and synthetic weights.
import { encodeGguf, Metadata, Tensor } from "tensorspan";
import { OnnxWriter } from "../../tests/support/onnx-writer.mjs";

const CHAT_TEMPLATE =
  "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}" +
  "{% if add_generation_prompt %}<s>assistant: {% endif %}";

const countElements = (shape) => shape.reduce((a, b) => a * b, 1);
const generateWeights = (shape) =>
  Float32Array.from({ length: countElements(shape) }, (_, index) => Math.sin(index * index) / 8);

/** Creates a Q8_0 matrix, in GGUF's order of dimensions. A block is a float16 scale, here 2^-10, and 32 signed bytes. */
function createQuantizedMatrix(shape) {
  const blocks = Int8Array.from({ length: (countElements(shape) / 32) * 34 }, (_, index) =>
    index % 34 < 2 ? [0x00, 0x14][index % 34] : 127 * Math.sin(index * index),
  );
  return Tensor.from(new Uint8Array(blocks.buffer), shape.toReversed(), { dtype: "q8_0" }).reverseDims();
}

/** Encodes a GGUF file with the layout of a two-layer Llama, with 21 tensors. */
export function encodeTinyLlama() {
  const hiddenSize = 64;
  const feedForwardSize = 128;
  const layerCount = 2;
  const characters = Array.from({ length: 92 }, (_, index) => String.fromCharCode(33 + index));
  const tokens = ["<unk>", "<s>", "</s>", ...characters, "▁"];
  const createNormWeight = () => Tensor.from(new Float32Array(hiddenSize).fill(1));
  const createLayer = (index) =>
    Object.entries({
      attn_norm: createNormWeight(),
      attn_q: createQuantizedMatrix([hiddenSize, hiddenSize]),
      attn_k: createQuantizedMatrix([hiddenSize, hiddenSize / 2]),
      attn_v: createQuantizedMatrix([hiddenSize, hiddenSize / 2]),
      attn_output: createQuantizedMatrix([hiddenSize, hiddenSize]),
      ffn_norm: createNormWeight(),
      ffn_gate: createQuantizedMatrix([hiddenSize, feedForwardSize]),
      ffn_up: createQuantizedMatrix([hiddenSize, feedForwardSize]),
      ffn_down: createQuantizedMatrix([feedForwardSize, hiddenSize]),
    }).map(([name, tensor]) => [`blk.${index}.${name}.weight`, tensor]);
  const tensors = [
    ["token_embd.weight", createQuantizedMatrix([hiddenSize, tokens.length])],
    ...Array.from({ length: layerCount }, (_, index) => createLayer(index)).flat(),
    ["output_norm.weight", createNormWeight()],
    ["output.weight", createQuantizedMatrix([hiddenSize, tokens.length])],
  ];
  const metadata = [
    ["general.architecture", "llama"],
    ["general.name", "A sample with made-up weights"],
    ["llama.block_count", layerCount, "uint32"],
    ["llama.context_length", 256, "uint32"],
    ["llama.embedding_length", hiddenSize, "uint32"],
    ["llama.feed_forward_length", feedForwardSize, "uint32"],
    ["llama.attention.head_count", 4, "uint32"],
    ["llama.attention.head_count_kv", 2, "uint32"],
    ["llama.attention.layer_norm_rms_epsilon", 1e-5, "float32"],
    ["tokenizer.ggml.model", "llama"],
    ["tokenizer.ggml.tokens", tokens],
    ["tokenizer.chat_template", CHAT_TEMPLATE],
  ].reduce((result, field) => result.with(...field), Metadata.from());
  return encodeGguf(new Map(tensors), { metadata });
}

/** Encodes an ONNX image classifier with three convolutions. */
export function encodeTinyConvnet() {
  const model = new OnnxWriter();
  const addWeight = (...shape) => model.addWeight(shape, generateWeights(shape));
  let x = model.addInput("image", "float32", ["batch", 3, 64, 64]);
  for (const [inputChannels, outputChannels] of [
    [3, 16],
    [16, 32],
    [32, 64],
  ]) {
    const attributes = { pads: [1, 1, 1, 1], strides: [2, 2] };
    x = model.addNode("Relu", [
      model.addNode("Conv", [x, addWeight(outputChannels, inputChannels, 3, 3), addWeight(outputChannels)], attributes),
    ]);
  }
  x = model.addNode("Flatten", [model.addNode("GlobalAveragePool", [x])]);
  model.addNode("Softmax", [model.addNode("Gemm", [x, addWeight(64, 10), addWeight(10)])]);
  model.addOutput("probabilities", "float32", ["batch", 10]);
  return model.encode();
}

/** The encoder of each sample, by file name. */
export const SAMPLES = { "tiny-llama.gguf": encodeTinyLlama, "tiny-convnet.onnx": encodeTinyConvnet };
