// Runs an ONNX model on generated inputs or on media, and times it.
import type { ModelGraph, OnnxModel, Tensor } from "tensorspan";
import { countElements } from "../../../../analysis/collections.js";
import { hasStatus } from "../../../../analysis/errors.js";
import type { Job } from "../../../../analysis/job.js";
import type { Model } from "../../../../analysis/model.js";
import { previewTensor } from "../preview.js";
import { findPrimarySizes } from "./dimensions.js";
import { generateInput } from "./generated-input.js";
import { InputPlanner, type InputRequest } from "./input-planner.js";
import { convertMediaToInput, listNormalizations } from "./media-input.js";
import { predictLabels, rankScores } from "./scores.js";

/** Runs are repeated until either limit is reached. */
const MAX_RUN_COUNT = 50;
const MAX_TOTAL_MS = 500;

export interface RunRequest extends InputRequest {
  device: "cpu" | "webgpu";
  /** One of the `normalizations` of `describeInputs`. The default is the first. */
  normalization?: string;
}

/** The last compiled graph and its compile time, cached so that another run does not fetch the weights again. */
let cachedGraph: [ms: number, graph: ModelGraph] | undefined;
let cachedPlanner: Promise<InputPlanner> | undefined;

async function getPlanner(model: Model): Promise<InputPlanner> {
  cachedPlanner ??= InputPlanner.create(model);
  let isComplete = false;
  try {
    const planner = await cachedPlanner;
    isComplete = planner.preprocessing.warnings.length === 0;
    return planner;
  } finally {
    // The next call reads a file again that could not be read.
    if (!isComplete) cachedPlanner = undefined;
  }
}

/** Returns the settings that a run of `request` has. */
export async function describeInputs(model: Model, request: InputRequest) {
  const planner = await getPlanner(model);
  const { dimensions, media } = await planner.planInputs(request);
  const hasPixels = planner.inputs.some(
    ({ name, dtype }) => media.get(name)?.layout.kind === "image" && dtype !== "uint8",
  );
  return { dimensions, normalizations: hasPixels ? listNormalizations(planner.preprocessing) : [] };
}

/** Returns the tensors to feed, the notes on the conversion of files, and the file name of each batch item. */
async function createFeeds(planner: InputPlanner, request: RunRequest) {
  const { inputs, preprocessing } = planner;
  const { sizes, shapes, media } = await planner.planInputs(request);
  const { length = 1, pastLength = 0 } = findPrimarySizes(inputs);
  const getSize = (size: number | string) => (typeof size === "number" ? size : (sizes.get(size) as number));
  const state = { length: getSize(length), pastLength: getSize(pastLength), sampleRate: preprocessing.sampleRate };
  const feeds: [string, Tensor][] = [];
  const conversions = [];
  for (const input of inputs) {
    const { name, dtype } = input;
    const shape = shapes.get(name);
    if (!dtype || !shape) throw new Error(`The input "${name}" declares no tensor type or no shape.`);
    const selection = countElements(shape) > 0 ? media.get(name) : undefined;
    const normalization =
      dtype === "uint8" ? "0 to 255" : (request.normalization ?? listNormalizations(preprocessing)[0]);
    const conversion =
      selection && (await convertMediaToInput(selection, shape, normalization as string, preprocessing));
    if (conversion) conversions.push(conversion);
    feeds.push([name, await (conversion?.tensor ?? generateInput(input, shape, state)).cast(dtype)]);
  }
  const notes = conversions.flatMap((conversion) => conversion.notes);
  return { feeds: Object.fromEntries(feeds), notes, itemNames: conversions[0]?.itemNames ?? [] };
}

async function measureTime<T>(action: () => Promise<T>): Promise<[number, T]> {
  const start = performance.now();
  const result = await action();
  return [performance.now() - start, result];
}

async function describeTensor([name, tensor]: [string, Tensor]) {
  return { name, dtype: tensor.dtype, preview: await previewTensor(tensor) };
}

const describeOutput = async (entry: [string, Tensor]) => ({
  ...(await describeTensor(entry)),
  top: await rankScores(entry[1]),
});

export async function runModel(model: Model, request: RunRequest, { signal }: Job) {
  const { device, files } = request;
  const planner = await getPlanner(model);
  const { feeds, notes, itemNames } = await createFeeds(planner, request);
  if (cachedGraph?.[1].device !== device) {
    cachedGraph?.[1].dispose();
    cachedGraph = undefined;
    cachedGraph = await measureTime(() => (model.onnx as OnnxModel).compile({ device, signal }));
  }
  const [compileMs, graph] = cachedGraph;
  try {
    const runOnce = () => measureTime(() => graph.run(feeds, { signal }));
    const [firstRunMs, outputs] = await runOnce();
    const runTimes: number[] = [];
    const deadline = performance.now() + MAX_TOTAL_MS;
    do runTimes.push((await runOnce())[0]);
    while (runTimes.length < MAX_RUN_COUNT && performance.now() < deadline);
    return {
      device,
      /** Whether the device is a GPU emulated on the CPU. */
      emulated: device === "webgpu" && (await navigator.gpu.requestAdapter())?.info.isFallbackAdapter === true,
      compileMs,
      firstRunMs,
      /** The median of the runs after the first. */
      runMs: runTimes.sort((a, b) => a - b)[runTimes.length >> 1] as number,
      steps: (await graph.profile(feeds)).steps,
      warnings: planner.preprocessing.warnings,
      notes,
      itemNames,
      predictions: await predictLabels(outputs, planner.preprocessing.config),
      inputs: await Promise.all(
        Object.entries(feeds)
          .filter(([name]) => files.has(name))
          .map(describeTensor),
      ),
      outputs: await Promise.all(Object.entries(outputs).map(describeOutput)),
    };
  } catch (error) {
    if (hasStatus(error, "DeviceLost", "Internal")) {
      graph.dispose();
      cachedGraph = undefined;
    }
    throw error;
  }
}
