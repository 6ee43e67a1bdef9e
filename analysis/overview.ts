// The headline figures of a model.
import { type ShardPosition, summarizeTensors, type Totals } from "tensorspan";
import { formatBytes, formatCount, formatFileFormat, formatLargeCount } from "./format.js";
import { describeLanguageModel, type LanguageModel } from "./kv-cache.js";
import type { Model } from "./model.js";
import { countOnnxParameters } from "./onnx-parameters.js";

export interface Overview extends Totals {
  format: Model["format"];
  architecture?: string;
  /** Present if the totals cover only this shard. */
  shard?: ShardPosition;
  /** The classes and functions that a torch pickle references, if there are any. */
  foreignNames?: readonly string[];
  bitsPerWeight: number;
  /** In descending order of bytes. */
  dtypes: (Totals & { dtype: string })[];
  languageModel?: LanguageModel;
}

/** A label and its value. A statistic without a value is not shown. */
export type Statistic = [label: string, value: string | undefined];

function getArchitectureName({ metadata, config }: Model): string | undefined {
  const names = [metadata.get("general.architecture"), Object(config?.architectures)[0], config?.model_type];
  return names.find((name) => typeof name === "string");
}

export function computeOverview(model: Model): Overview {
  const { format, shard, config, onnx } = model;
  const summary = summarizeTensors(model.tensors, { config, parameterCounts: onnx && countOnnxParameters(onnx) });
  return {
    format,
    architecture: getArchitectureName(model),
    shard,
    foreignNames: model.foreignNames?.length ? model.foreignNames : undefined,
    ...summary,
    dtypes: Object.entries(summary.dtypes).map(([dtype, totals]) => ({ dtype, ...(totals as Totals) })),
    languageModel: describeLanguageModel(model),
  };
}

export function formatOverview(overview: Overview): Statistic[] {
  const { shard } = overview;
  const { layers, contextLength } = overview.languageModel ?? {};
  return [
    ["Format", formatFileFormat(overview.format)],
    ["Shard", shard && `${shard.number} of ${shard.count}`],
    ["Architecture", overview.architecture],
    ["Parameters", formatLargeCount(overview.parameters)],
    ["Weights", formatBytes(overview.bytes)],
    ["Bits per weight", overview.bitsPerWeight.toFixed(2)],
    ["Tensors", formatCount(overview.tensors)],
    ["Layers", layers === undefined ? undefined : formatCount(layers)],
    ["Context", contextLength === undefined ? undefined : formatCount(contextLength)],
  ];
}
