// Generates tree ensembles with the sizes that the libraries' default options give.
import { OnnxModel } from "tensorspan/onnx";
import { generateUniformValues } from "../../tests/llm/support/random-tensors.mjs";

export const FEATURE_COUNT = 32;

/** Returns a function that returns the next of a seeded sequence of numbers in `[0, 1)`. */
function createRandom(count) {
  const values = generateUniformValues("trees", count).values();
  return () => (values.next().value + 1) / 2;
}

export const generateFeatures = (rowCount) =>
  generateUniformValues("features", rowCount * FEATURE_COUNT).map((value) => (value + 1) / 2);

/** Returns the nodes of a tree in the order in which the converters write them. */
const listDepthFirst = (node) => [node, ...(node.children ?? []).flatMap(listDepthFirst)];

/**
 * Encodes a regressor over features in `[0, 1)`. Each tree grows by splitting a leaf: the oldest one if `isBalanced`, and
 * otherwise a random one.
 */
export async function encodeTreeEnsemble({ treeCount, leafCount, isBalanced }) {
  const random = createRandom(4 * treeCount * leafCount);
  const nodes = [];
  for (let treeId = 0; treeId < treeCount; treeId++) {
    const tree = [{ treeId, nodeId: 0 }];
    const leaves = [...tree];
    while (leaves.length < leafCount) {
      const [node] = leaves.splice(isBalanced ? 0 : Math.floor(random() * leaves.length), 1);
      const children = [0, 1].map((offset) => ({ treeId, nodeId: tree.length + offset }));
      Object.assign(node, { children, feature: Math.floor(random() * FEATURE_COUNT), threshold: 0.1 + 0.8 * random() });
      tree.push(...children);
      leaves.push(...children);
    }
    nodes.push(...listDepthFirst(tree[0]));
  }
  const leaves = nodes.filter((node) => !node.children);
  const attributes = {
    n_targets: 1,
    nodes_treeids: nodes.map((node) => node.treeId),
    nodes_nodeids: nodes.map((node) => node.nodeId),
    nodes_featureids: nodes.map((node) => node.feature ?? 0),
    nodes_modes: nodes.map((node) => (node.children ? "BRANCH_LEQ" : "LEAF")),
    nodes_values: nodes.map((node) => node.threshold ?? 0),
    nodes_truenodeids: nodes.map((node) => node.children?.[0].nodeId ?? 0),
    nodes_falsenodeids: nodes.map((node) => node.children?.[1].nodeId ?? 0),
    target_treeids: leaves.map((node) => node.treeId),
    target_nodeids: leaves.map((node) => node.nodeId),
    target_ids: leaves.map(() => 0),
    target_weights: leaves.map(() => random() - 0.5),
  };
  return (await OnnxModel.create({ opset: 17 }))
    .setOpset("ai.onnx.ml", 3)
    .addInput("x", { dtype: "float32", shape: ["rows", FEATURE_COUNT] })
    .addNode({ opType: "TreeEnsembleRegressor", domain: "ai.onnx.ml", inputs: ["x"], outputs: ["y"], attributes })
    .addOutput("y")
    .encode();
}
