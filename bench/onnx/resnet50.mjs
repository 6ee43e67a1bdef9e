// ResNet-50 as ONNX, from the weights of microsoft/resnet-50, with the nodes that PyTorch's exporter emits.
import { OnnxWriter } from "../../tests/support/onnx-writer.mjs";

const BLOCKS_PER_STAGE = [3, 4, 6, 3];
const BATCH_NORM_EPSILON = 1e-5;

/** Returns a function that reads the float32 tensors of a safetensors file by name. */
function createTensorReader(file) {
  const dataOffset = 8 + Number(file.readBigUInt64LE(0));
  const header = JSON.parse(file.toString("utf8", 8, dataOffset));
  return (name) => {
    const [start, end] = header[name].data_offsets.map((offset) => dataOffset + offset);
    return { shape: header[name].shape, data: new Float32Array(new Uint8Array(file.subarray(start, end)).buffer) };
  };
}

/** Encodes the ONNX model from `safetensors`, the bytes of model.safetensors. */
export function encodeResnet50(safetensors) {
  const readTensor = createTensorReader(safetensors);
  const model = new OnnxWriter();
  const addRelu = (x) => model.addNode("Relu", [x]);

  /** Adds a convolution, with the batch normalization that follows it folded into its weights. */
  function addConvolution(x, prefix, stride) {
    const { shape, data } = readTensor(`${prefix}.convolution.weight`);
    const [gamma, beta, mean, variance] = ["weight", "bias", "running_mean", "running_var"].map(
      (name) => readTensor(`${prefix}.normalization.${name}`).data,
    );
    const scale = gamma.map((value, channel) => value / Math.sqrt(variance[channel] + BATCH_NORM_EPSILON));
    const weight = data.map((value, index) => value * scale[Math.floor(index / (data.length / shape[0]))]);
    const bias = beta.map((value, channel) => value - mean[channel] * scale[channel]);
    const attributes = { kernel_shape: shape.slice(2), pads: Array(4).fill(shape[2] >> 1), strides: [stride, stride] };
    return model.addNode("Conv", [x, model.addWeight(shape, weight), model.addWeight([shape[0]], bias)], attributes);
  }

  let x = model.addInput("x", "float32", ["batch", 3, 224, 224]);
  x = addRelu(addConvolution(x, "resnet.embedder.embedder", 2));
  x = model.addNode("MaxPool", [x], { kernel_shape: [3, 3], pads: [1, 1, 1, 1], strides: [2, 2] });
  for (const [stage, blockCount] of BLOCKS_PER_STAGE.entries()) {
    for (let block = 0; block < blockCount; block++) {
      const prefix = `resnet.encoder.stages.${stage}.layers.${block}`;
      const stride = stage > 0 && block === 0 ? 2 : 1;
      let y = addRelu(addConvolution(x, `${prefix}.layer.0`, 1));
      y = addRelu(addConvolution(y, `${prefix}.layer.1`, stride));
      y = addConvolution(y, `${prefix}.layer.2`, 1);
      x = addRelu(model.addNode("Add", [y, block === 0 ? addConvolution(x, `${prefix}.shortcut`, stride) : x]));
    }
  }
  x = model.addNode("Flatten", [model.addNode("GlobalAveragePool", [x])], { axis: 1 });
  const classifier = ["weight", "bias"].map((name) => readTensor(`classifier.1.${name}`));
  model.addNode("Gemm", [x, ...classifier.map(({ shape, data }) => model.addWeight(shape, data))], { transB: 1 });
  model.addOutput("y", "float32", ["batch", 1000]);
  return model.encode();
}
