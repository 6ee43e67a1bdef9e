// The methods that the page can call in its worker.
import { saveNpy, type Tensor, type TensorspanError, tensorStats } from "tensorspan";
import { addChatTemplates, formatTemplateWarning } from "../../../analysis/chat-templates.js";
import { readChunks } from "../../../analysis/chunks.js";
import { compareHeaders, compareValues, type ModelDiff } from "../../../analysis/compare.js";
import { type Conversion, convertModel, measureConversion } from "../../../analysis/convert.js";
import { openReadableFile } from "../../../analysis/default-file.js";
import { hasStatus, tryReaders } from "../../../analysis/errors.js";
import type { Job } from "../../../analysis/job.js";
import { type FileSelection, getBaseName, type ModelLocation } from "../../../analysis/location.js";
import {
  formatEditableValue,
  formatValue,
  getMetadataWithConfig,
  listMetadataRows,
} from "../../../analysis/metadata.js";
import { listWarnings, type Model, openModel } from "../../../analysis/model.js";
import { computeOverview } from "../../../analysis/overview.js";
import { type ScanResult, scanHealth } from "../../../analysis/scan.js";
import { guessMediaKind } from "../media-kind.js";
import type { OpenRequest, ReadProgress } from "../protocol.js";
import { computeLayout, describeGraph, previewConstant } from "./graph.js";
import {
  checkChat,
  clearDownloads,
  compareModelsOnText,
  type DeviceChoice,
  describeGeneratorPair,
  generateAnswer,
  loadChat,
  measureCache,
} from "./language-model.js";
import { resolveLocation } from "./location.js";
import { readMedia } from "./media.js";
import { previewEntry } from "./preview.js";
import { postResponse, throttle } from "./respond.js";
import type { InputRequest } from "./run/input-planner.js";
import { listMediaInputs } from "./run/inputs.js";
import { describeInputs, type RunRequest, runModel } from "./run/run.js";
import { readTokenizer, renderConversation, tokenizeText } from "./tokenizer.js";

let model: Model;
/** The model that `model` is compared with. */
let otherModel: Model;
/** The decoded tensor, if the open file is an image, audio or video file. */
let mediaTensor: Tensor;
let graph: Awaited<ReturnType<typeof describeGraph>> | undefined;

function describeModel() {
  const { name, location, tensors, onnx } = model;
  return {
    kind: "model" as const,
    name,
    path: location.path,
    modelPaths: location.modelPaths,
    overview: computeOverview(model),
    tensors: [...tensors],
    signature: onnx && { inputs: onnx.inputs, outputs: onnx.outputs, mediaInputs: listMediaInputs(onnx) },
    warnings: listWarnings(model),
    /** Whether opening the model again may resolve a warning. */
    hasTransientWarning: hasStatus(model.configError, "Unavailable"),
  };
}

export type ModelReport = ReturnType<typeof describeModel>;

/** Calls `write` with the user's `file`. Without one, it returns the output as a Blob, which may be backed by disk. */
async function writeToFileOrBlob(
  file: FileSystemFileHandle | undefined,
  write: (target: WritableStream | FileSystemFileHandle) => Promise<void>,
): Promise<Blob | undefined> {
  const chunks: Blob[] = [];
  await write(file ?? new WritableStream({ write: (bytes) => void chunks.push(new Blob([bytes])) }));
  return file ? undefined : new Blob(chunks, { type: "application/octet-stream" });
}

async function openModelOrMedia(location: ModelLocation) {
  const { path, options } = location;
  const openAsModel = async () => {
    model = await openModel(location);
    return describeModel();
  };
  const openAsMedia = async () => {
    const { tensor, ...report } = await readMedia(location.getSource(path), path, options);
    mediaTensor = tensor;
    return { kind: "media" as const, name: getBaseName(path), ...report };
  };
  const readers: (() => Promise<ModelReport | Awaited<ReturnType<typeof openAsMedia>>>)[] = [openAsModel, openAsMedia];
  return tryReaders(guessMediaKind(path) ? readers.reverse() : readers);
}

export const methods = {
  /** The partial result lists the other files, which the page offers even if this one does not open. */
  async open(job: Job<FileSelection>, request: OpenRequest) {
    const postReadProgress = throttle((readProgress: ReadProgress) => postResponse({ readProgress }));
    const location = await resolveLocation(request, postReadProgress);
    job.reportPartial?.(() => ({ path: location.path, modelPaths: location.modelPaths }));
    const { opened: report, warnings } = await openReadableFile(location, openModelOrMedia);
    return report.kind === "model" ? { ...report, warnings: [...warnings, ...report.warnings] } : report;
  },

  listMetadata: () => listMetadataRows(getMetadataWithConfig(model)),
  formatEditableValue: (_: Job, key: string) =>
    formatEditableValue(model.metadata.get(key), model.metadata.typeOf(key) ?? ""),
  listArrayItems(_: Job, key: string) {
    const metadata = getMetadataWithConfig(model);
    const type = metadata.typeOf(key) ?? "";
    return Array.from(metadata.get(key) as ArrayLike<unknown>, (item) => formatValue(item, type));
  },

  readTokenizer: (job: Job) => readTokenizer(model, job),
  tokenizeText,
  renderConversation,

  checkChat: (job: Job, device: DeviceChoice) => checkChat(model, device, job),
  loadChat: (job: Job, device: DeviceChoice, fileBytes: number) => loadChat(model, device, fileBytes, job),
  generateAnswer,
  describeGeneratorPair: () => describeGeneratorPair([model, otherModel]),
  compareOnText: (job: Job<string>, text: string, windowLength: number, device: DeviceChoice) =>
    compareModelsOnText(model, otherModel, text, { windowLength, device }, job),
  measureCache,
  clearDownloads,

  previewTensor: (job: Job, name: string, valueIndex?: number) => previewEntry(model, name, job, valueIndex),
  computeStats: (job: Job, name: string) => tensorStats(readChunks(model, name, job)),
  scanHealth: (job: Job<ScanResult>, previous?: ScanResult) => scanHealth(model, job, previous),

  async compareHeaders(job: Job<FileSelection>, request: OpenRequest) {
    const location = await resolveLocation(request);
    job.reportPartial?.(() => ({ path: location.path, modelPaths: location.modelPaths }));
    const { opened, warnings: openWarnings } = await openReadableFile(location, openModel);
    const errors: TensorspanError[] = [];
    const [modelA, modelB] = await Promise.all([addChatTemplates(model, errors), addChatTemplates(opened, errors)]);
    job.signal?.throwIfAborted();
    otherModel = opened;
    const { path, modelPaths } = otherModel.location;
    const warnings = [...openWarnings, ...listWarnings(otherModel), ...new Set(errors.map(formatTemplateWarning))];
    return { name: otherModel.name, path, modelPaths, warnings, diff: compareHeaders(modelA, modelB) };
  },
  compareValues: (job: Job<ModelDiff>, previous?: ModelDiff) => compareValues(model, otherModel, job, previous),

  measureExport: (_: Job, conversion: Conversion) => measureConversion(model, conversion),
  exportModel: (job: Job, conversion: Conversion, file?: FileSystemFileHandle) =>
    writeToFileOrBlob(file, (target) => convertModel(model, conversion, target, job)),
  exportMedia: ({ signal }: Job, file?: FileSystemFileHandle) =>
    writeToFileOrBlob(file, (target) => saveNpy(mediaTensor, target, { signal })),

  async describeGraph() {
    graph ??= await describeGraph(model);
    return graph;
  },
  computeLayout: (_: Job, start: number, count: number) =>
    computeLayout(graph?.nodes.slice(start, start + count) ?? []),
  previewConstant: (job: Job, name: string) => previewConstant(model, name, job),
  describeInputs: (_: Job, request: InputRequest) => describeInputs(model, request),
  runModel: (job: Job, request: RunRequest) => runModel(model, request, job),
};
