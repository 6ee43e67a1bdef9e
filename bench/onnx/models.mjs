// The models of the ONNX benchmark. To add one, add an entry to MODELS.
import fs from "node:fs";
import path from "node:path";
import { cacheDirectory, download } from "../../scripts/tools/download.mjs";
import { OnnxWriter } from "../../tests/support/onnx-writer.mjs";
import { encodeResnet50 } from "./resnet50.mjs";
import { encodeTreeEnsemble, FEATURE_COUNT, generateFeatures } from "./trees.mjs";

export const modelDirectory = path.join(cacheDirectory, "models");

/** Downloads `file` of a Hugging Face `repository` unless it is cached, and returns its path. */
export function downloadFromHub(repository, file) {
  const hub = process.env.HF_ENDPOINT ?? "https://huggingface.co";
  return download(`${hub}/${repository}/resolve/main/${file}`, path.join(modelDirectory, repository, file));
}

/** Writes the result of `encode` to the model file `name` unless it exists, and returns its path. */
async function ensureModelFile(name, encode) {
  const file = path.join(modelDirectory, name);
  if (!fs.existsSync(file)) {
    fs.mkdirSync(modelDirectory, { recursive: true });
    fs.writeFileSync(`${file}.partial`, await encode());
    fs.renameSync(`${file}.partial`, file);
  }
  return file;
}

function encodeOneNode() {
  const model = new OnnxWriter();
  model.addNode("Relu", [model.addInput("x", "float32", [4])]);
  model.addOutput("y", "float32", [4]);
  return model.encode();
}

const createTokenInputs = (count) => ({
  input_ids: { dtype: "int64", shape: [1, count], range: [1000, 20000] },
  attention_mask: { dtype: "int64", shape: [1, count], range: [1, 1] },
  token_type_ids: { dtype: "int64", shape: [1, count], range: [0, 0] },
});

/** The sizes of a default XGBoost, LightGBM and scikit-learn forest, by the name of the model's file. */
const TREE_ENSEMBLES = {
  "trees-depth-6": { treeCount: 100, leafCount: 64, isBalanced: true },
  "trees-31-leaves": { treeCount: 100, leafCount: 31 },
  "trees-1000-leaves": { treeCount: 100, leafCount: 1000 },
};

function describeTreeEnsemble(name, rowCount) {
  const featureFile = `tree-features-${rowCount}.bin`;
  return {
    name: `${name}, ${rowCount} × ${FEATURE_COUNT} features`,
    async prepare() {
      await ensureModelFile(featureFile, () => generateFeatures(rowCount));
      return ensureModelFile(`${name}.onnx`, () => encodeTreeEnsemble(TREE_ENSEMBLES[name]));
    },
    inputs: { x: { dtype: "float32", shape: [rowCount, FEATURE_COUNT], url: `/models/${featureFile}` } },
    tolerance: 1e-4,
    repeats: Math.ceil(1000 / rowCount),
  };
}

/**
 * `prepare` returns the path of the model's file, inside `modelDirectory`. Inputs are generated within their `range`.
 * `tolerance` bounds the difference between the engines' outputs, relative to the largest output.
 * A run that is shorter than the timer resolution is timed in batches of `repeats`.
 */
export const MODELS = [
  {
    name: "MiniLM-L6, 128 tokens",
    prepare: () => downloadFromHub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    inputs: createTokenInputs(128),
    tolerance: 1e-4,
  },
  {
    name: "MiniLM-L6 int8, 128 tokens",
    prepare: () => downloadFromHub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    inputs: createTokenInputs(128),
    // Activations are requantized to 8 bits in every layer.
    tolerance: 0.2,
  },
  {
    name: "ResNet-50",
    prepare: () =>
      ensureModelFile("resnet50.onnx", async () =>
        encodeResnet50(fs.readFileSync(await downloadFromHub("microsoft/resnet-50", "model.safetensors"))),
      ),
    inputs: { x: { dtype: "float32", shape: [1, 3, 224, 224], range: [-2, 2] } },
    tolerance: 1e-4,
  },
  ...Object.keys(TREE_ENSEMBLES).flatMap((name) => [1, 1000].map((rowCount) => describeTreeEnsemble(name, rowCount))),
  {
    name: "One node",
    prepare: () => ensureModelFile("one-node.onnx", encodeOneNode),
    inputs: { x: { dtype: "float32", shape: [4], range: [-2, 2] } },
    tolerance: 0,
    repeats: 1000,
  },
];
