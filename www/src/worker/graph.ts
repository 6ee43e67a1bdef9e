// An ONNX graph as plain data, and its layout.
import { graphlib, layout } from "@dagrejs/dagre";
import type { OnnxModel, Tensor } from "tensorspan";
import { formatShape } from "../../../analysis/format.js";
import type { Job } from "../../../analysis/job.js";
import type { Model } from "../../../analysis/model.js";
import { formatAttributes } from "./attributes.js";
import { type Preview, previewTensor } from "./preview.js";

/** The minimum size of a touch target. */
const NODE_HEIGHT = 44;
const CHARACTER_WIDTH = 7;
const MAX_LABEL_LENGTH = 34;
/** An edge that spans more nodes than this is not drawn, because routing many such edges takes minutes. */
const MAX_EDGE_SPAN = 60;

export interface GraphNode {
  role: "input" | "operator" | "output";
  title: string;
  name: string;
  /** The shape of the node's first output. */
  caption: string;
  inputs: string[];
  outputs: string[];
  attributes: [name: string, text: string][];
}

export interface Layout {
  width: number;
  height: number;
  /** One box per node, in the order of the input. */
  boxes: { x: number; y: number; width: number; height: number; title: string; caption: string }[];
  edges: { from: number; to: number; points: { x: number; y: number }[] }[];
}

/** The output of a `Constant` node. */
export interface GraphConstant {
  nodeName: string;
  /** The formatted value, of which a long one is truncated. */
  text: string;
}

/** Lists the nodes in order, with each graph input just before its first consumer. `Constant` nodes go to `constants`. */
export async function describeGraph({ onnx, tensors }: Model) {
  const model = onnx as OnnxModel;
  const values = [...tensors, ...model.inputs, ...model.outputs];
  let inferenceError: string | undefined;
  try {
    for (const value of model.inferShapes().values()) values.push(value);
  } catch (error) {
    inferenceError = (error as Error).message;
  }
  const shapes = new Map(values.map(({ name, shape }) => [name, shape ? formatShape(shape) : ""]));
  const types = new Map(values.map(({ name, dtype = "" }) => [name, `${dtype} ${shapes.get(name)}`.trim()]));
  const createBoundaryNode = (role: "input" | "output", name: string): GraphNode => {
    const inputs = role === "input" ? [] : [name];
    const outputs = role === "input" ? [name] : [];
    return { role, title: name, name, caption: shapes.get(name) ?? "", inputs, outputs, attributes: [] };
  };
  const pendingInputs = new Set(model.inputs.map(({ name }) => name));
  const pendingOutputs = new Set(model.outputs.map(({ name }) => name));
  const constants = new Map<string, GraphConstant>();
  const modelNodes = model.nodes();
  const attributeLists = await Promise.all(modelNodes.map(formatAttributes));
  const nodes = modelNodes.flatMap(({ domain, opType, name, inputs, outputs }, index): GraphNode[] => {
    const attributes = attributeLists[index] ?? [];
    const [firstOutput = ""] = outputs;
    if (opType === "Constant" && !domain) {
      constants.set(firstOutput, { nodeName: name, text: attributes[0]?.[1] ?? "" });
      return [];
    }
    const title = domain ? `${domain}.${opType}` : opType;
    return [
      ...inputs.filter((input) => pendingInputs.delete(input)).map((input) => createBoundaryNode("input", input)),
      {
        role: "operator",
        title,
        name: name || firstOutput,
        caption: shapes.get(firstOutput) ?? "",
        inputs,
        outputs,
        attributes,
      },
      ...outputs
        .filter((output) => pendingOutputs.delete(output))
        .map((output) => createBoundaryNode("output", output)),
    ];
  });
  const disconnectedNodes = [
    ...Array.from(pendingInputs, (name) => createBoundaryNode("input", name)),
    ...Array.from(pendingOutputs, (name) => createBoundaryNode("output", name)),
  ];
  return { nodes: [...nodes, ...disconnectedNodes], types, constants, inferenceError };
}

/** Reads the output `name` of a `Constant` node. The header lacks a large value, so a run of that one node reads it. */
export async function previewConstant({ onnx }: Model, name: string, { signal }: Job): Promise<Preview> {
  const subgraph = (onnx as OnnxModel).extract({ outputs: [name] });
  const graph = await subgraph.compile({ device: "cpu", threads: 1, signal });
  const outputs = await graph.run({}, { signal }).finally(() => graph.dispose());
  return previewTensor(outputs[name] as Tensor);
}

const truncateLabel = (text: string) =>
  text.length > MAX_LABEL_LENGTH ? `${text.slice(0, MAX_LABEL_LENGTH - 1)}…` : text;

export function computeLayout(nodes: readonly GraphNode[]): Layout {
  const graph = new graphlib.Graph().setGraph({ nodesep: 24, ranksep: 26, marginx: 24, marginy: 24 });
  const producers = new Map(nodes.flatMap(({ outputs }, index) => outputs.map((name) => [name, index] as const)));
  for (const [index, node] of nodes.entries()) {
    const title = truncateLabel(node.title.replace(/^(com\.microsoft|ai\.onnx\.\w+)\./, ""));
    const caption = truncateLabel(node.caption);
    const width = 28 + CHARACTER_WIDTH * Math.max(1.15 * title.length, 0.9 * caption.length, 6);
    graph.setNode(`${index}`, { width, height: NODE_HEIGHT, title, caption });
  }
  for (const [to, { inputs }] of nodes.entries()) {
    for (const from of inputs.map((name) => (name ? producers.get(name) : undefined)))
      if (from !== undefined && Math.abs(to - from) <= MAX_EDGE_SPAN) graph.setEdge(`${from}`, `${to}`, {});
  }
  layout(graph);
  const { width = 0, height = 0 } = graph.graph();
  const edges = graph.edges().map((edge: { v: string; w: string }) => ({
    from: Number(edge.v),
    to: Number(edge.w),
    points: graph.edge(edge).points,
  }));
  return { width, height, boxes: nodes.map((_, index) => graph.node(`${index}`)), edges };
}
