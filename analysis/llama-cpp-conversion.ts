// Derives the tensors of a llama.cpp model from those of a checkpoint, as llama.cpp's converter does.
import { Tensor, type TensorEntry } from "tensorspan";
import { countElements } from "./collections.js";
import {
  concatTensors,
  type DerivedTensor,
  mapSegments,
  recordOperation,
  sliceRows,
  swapAxes,
  transposeMatrix,
} from "./derived-tensor.js";
import { getHyperparameter } from "./hyperparameters.js";
import { type LlamaCppName, listSourceKeys, parseLlamaCppName } from "./llama-cpp-names.js";
import type { Model } from "./model.js";
import { runOperator } from "./operators.js";

/** Bounds the segments of a tensor, whose count comes from a file. */
const MAX_GROUP_COUNT = 4096;

/** These interleave the two rotary halves of each query and key head. `mistral` and `mixtral` are `model_type`s. */
const INTERLEAVED_ROPE_ARCHITECTURES =
  /^(llama(-embed)?|mi[sx]tral3?|smollm3|granite(moe|hybrid|_swa)?|arcee|arctic|deci|deepseek|minicpm|olmo|xverse)$/;
/** The checkpoints of these store the weight of a norm minus 1. */
const SHIFTED_NORM_ARCHITECTURES = /^(gemma(2|3|3_text|-embedding)?|nemotron|qwen3next|qwen35(moe)?)$/;

/** The modules that are a concatenation of others, in either model. */
const FUSED_MODULES = new Map([
  ["attn_qkv", ["attn_q", "attn_k", "attn_v"]],
  ["attn_qkv_gate", ["attn_qkv", "attn_gate"]],
  ["ssm_beta_alpha", ["ssm_beta", "ssm_alpha"]],
]);
/** For each module that may be half of a checkpoint's tensor: the module of that tensor, and the index of the half. */
const HALF_MODULES = new Map<string, [string, number]>([
  ["ffn_gate", ["ffn_gate_up", 0]],
  ["ffn_up", ["ffn_gate_up", 1]],
  ["ffn_gate_shexp", ["ffn_gate_up", 0]],
  ["ffn_up_shexp", ["ffn_gate_up", 1]],
  ["ffn_gate_exps", ["ffn_gate_up_exps", 0]],
  ["ffn_up_exps", ["ffn_gate_up_exps", 1]],
]);

/** The number of groups is valid if `size` splits into that many equal parts. */
const isDivisor = (groupCount: number, size: number) =>
  groupCount > 0 && groupCount <= MAX_GROUP_COUNT && size % groupCount === 0;
const getRowCount = ({ entry }: DerivedTensor) => entry.shape[0] ?? 1;
const createRange = (length: number) => Array.from({ length }, (_, index) => index);

/** Selects half of the rows of a matrix, or of each matrix of a stack. */
function selectHalf(tensor: DerivedTensor, halfIndex: number): DerivedTensor | undefined {
  const { shape } = tensor.entry;
  const [matrixCount = 1, rowCount = 1] = shape.length === 3 ? shape : [1, shape[0]];
  if (rowCount % 2 !== 0 || matrixCount > MAX_GROUP_COUNT || shape.length > 3) return undefined;
  const halfRows = rowCount / 2;
  const halves = createRange(matrixCount).map((index) =>
    sliceRows(tensor, (2 * index + halfIndex) * halfRows, halfRows),
  );
  const halfShape = shape.with(shape.length === 3 ? 1 : 0, halfRows);
  return recordOperation(concatTensors(halves), halfIndex === 0 ? "first half" : "second half", halfShape);
}

/** Reorders rows from a query, key and value for each group of heads to all queries, all keys and all values. */
function ungroupQkv(tensor: DerivedTensor, headCount: number, groupCount: number): DerivedTensor {
  const headRows = getRowCount(tensor) / (headCount + 2 * groupCount);
  if (!isDivisor(groupCount, headCount) || !Number.isInteger(headRows)) return tensor;
  const queryRows = (headCount / groupCount) * headRows;
  const sliceGroups = (offset: number, rowCount: number) =>
    createRange(groupCount).map((group) => sliceRows(tensor, group * (queryRows + 2 * headRows) + offset, rowCount));
  const slices = [
    sliceGroups(0, queryRows),
    sliceGroups(queryRows, headRows),
    sliceGroups(queryRows + headRows, headRows),
  ];
  return recordOperation(concatTensors(slices.flat()), "heads reordered");
}

const addOne = async (values: Tensor) => (await runOperator("Add", [await values.dequantize(), Tensor.from([1])]))[0];
const negateExp = async (values: Tensor) =>
  (await runOperator("Neg", await runOperator("Exp", [await values.dequantize()])))[0];

export class LlamaCppConversion {
  readonly #sources: ReadonlyMap<string, DerivedTensor>;
  readonly #description: Pick<Model, "metadata" | "config">;
  readonly #architecture: string;

  /**
   * `sources` has the tensors of `checkpoint` by `getSourceKey`, none of them empty. If `converted` has lost its
   * metadata, the checkpoint's `config.json` describes the architecture.
   */
  constructor(checkpoint: Model, sources: ReadonlyMap<string, DerivedTensor>, converted: Model) {
    const config = checkpoint.config ?? converted.config;
    this.#sources = sources;
    this.#description = { metadata: converted.metadata, config };
    this.#architecture = String(converted.metadata.get("general.architecture") ?? config?.model_type);
  }

  /** Returns what the converter computes for `target`, or `undefined` if the checkpoint lacks a source. */
  deriveTensor({ name, shape }: TensorEntry): DerivedTensor | undefined {
    const parsedName = parseLlamaCppName(name);
    const tensor = this.#deriveModule(parsedName);
    return tensor && this.#fitShape(tensor, parsedName.module, shape);
  }

  #deriveModule(name: LlamaCppName): DerivedTensor | undefined {
    for (const key of listSourceKeys(name)) {
      const tensor = key.includes("*") ? this.#stackExperts(key) : this.#sources.get(key);
      if (tensor)
        return key.includes("*") ? tensor : this.#transformValues(this.#reorder(tensor, name, key), name, key);
    }
    if (name.module === "ffn_gate_up_exps") return this.#fuseExperts(name);
    const parts = FUSED_MODULES.get(name.module)?.map((module) => this.#deriveModule({ ...name, module }));
    if (parts?.every((part) => part !== undefined)) return recordOperation(concatTensors(parts), "concatenated");
    const [module, halfIndex = 0] = HALF_MODULES.get(name.module) ?? [];
    const fused = module ? listSourceKeys({ ...name, module }).find((key) => this.#sources.has(key)) : undefined;
    return fused ? selectHalf(this.#sources.get(fused) as DerivedTensor, halfIndex) : undefined;
  }

  /** Stacks the matrices of all experts. An expert's matrix is the concatenation of those that `keys` name. */
  #stackExperts(...keys: string[]): DerivedTensor | undefined {
    const experts: DerivedTensor[] = [];
    for (;;) {
      const parts = keys.map((key) => this.#sources.get(key.replace("*", `${experts.length}`)));
      if (!parts.every((part) => part !== undefined)) break;
      experts.push(concatTensors(parts));
    }
    const [first] = experts;
    if (!first || experts.some(({ entry }) => `${entry.shape}` !== `${first.entry.shape}`)) return undefined;
    return recordOperation(concatTensors(experts), "stacked", [experts.length, ...first.entry.shape]);
  }

  #fuseExperts(name: LlamaCppName): DerivedTensor | undefined {
    const upKeys = listSourceKeys({ ...name, module: "ffn_up_exps" });
    return listSourceKeys({ ...name, module: "ffn_gate_exps" })
      .map((gateKey, index) => this.#stackExperts(gateKey, upKeys[index] as string))
      .find(Boolean);
  }

  #getCount(name: Parameters<typeof getHyperparameter>[1]): number {
    // A hybrid model lists 0 heads for each layer without attention.
    return getHyperparameter(this.#description, name).find(Boolean) ?? 0;
  }

  #reorder(tensor: DerivedTensor, { module }: LlamaCppName, key: string): DerivedTensor {
    const headCount = this.#getCount("headCount");
    const kvHeadCount = this.#getCount("kvHeadCount") || headCount;
    if (this.#architecture === "gpt2" && /\.c_(attn|proj|fc)\.weight$/.test(key) && tensor.entry.shape.length === 2) {
      return transposeMatrix(tensor);
    }
    if (INTERLEAVED_ROPE_ARCHITECTURES.test(this.#architecture) && /\.[qk]_proj\./.test(key)) {
      const count = module === "attn_q" ? headCount : kvHeadCount;
      if (!isDivisor(2 * count, getRowCount(tensor))) return tensor;
      return recordOperation(swapAxes(tensor, [count, 2, getRowCount(tensor) / count / 2]), "rotary rows interleaved");
    }
    if (key.includes(".query_key_value.")) {
      return ungroupQkv(tensor, headCount, this.#architecture === "falcon" ? kvHeadCount : headCount);
    }
    return this.#architecture.startsWith("qwen35") && key.includes(".linear_attn.")
      ? this.#reorderValueHeads(tensor, module)
      : tensor;
  }

  /** Qwen3.5 groups the value heads of linear attention by key head, and llama.cpp tiles them. */
  #reorderValueHeads(tensor: DerivedTensor, module: string): DerivedTensor {
    const keyHeadCount = this.#getCount("linearKeyHeadCount");
    const valueHeadCount = this.#getCount("linearValueHeadCount");
    if (module === "ssm_norm" || keyHeadCount === valueHeadCount || !isDivisor(keyHeadCount, valueHeadCount))
      return tensor;
    const { shape } = tensor.entry;
    const rowCount = getRowCount(tensor);
    const hasQueryAndKey = module === "attn_qkv" || module === "ssm_conv1d";
    const firstValueRow = hasQueryAndKey ? 2 * keyHeadCount * this.#getCount("linearKeyLength") : 0;
    const [outer, size = 0] = module === "ssm_out" ? [rowCount, shape[1]] : [1, rowCount - firstValueRow];
    if (size <= 0 || !isDivisor(valueHeadCount, size)) return tensor;
    const valueRows = sliceRows(tensor, firstValueRow, rowCount - firstValueRow);
    const reordered = swapAxes(valueRows, [outer, keyHeadCount, valueHeadCount / keyHeadCount]);
    const parts = firstValueRow > 0 ? [sliceRows(tensor, 0, firstValueRow), reordered] : [reordered];
    return recordOperation(concatTensors(parts), "heads reordered", shape);
  }

  #transformValues(tensor: DerivedTensor, { module }: LlamaCppName, key: string): DerivedTensor {
    if (module === "ssm_a") return recordOperation(mapSegments(tensor, negateExp), "−exp");
    const isShifted =
      SHIFTED_NORM_ARCHITECTURES.test(this.#architecture) && key.endsWith("norm.weight") && module !== "ssm_norm";
    return isShifted ? recordOperation(mapSegments(tensor, addOne), "plus 1") : tensor;
  }

  /** Drops the rows that the converter drops, and adds or removes the axes that it does. */
  #fitShape(tensor: DerivedTensor, module: string, targetShape: readonly number[]): DerivedTensor {
    const { shape } = tensor.entry;
    if (`${shape}` === `${targetShape}`) return tensor;
    const [rowCount = 0] = targetShape;
    const extraRowCount = shape.length === 2 && rowCount > 0 ? getRowCount(tensor) - rowCount : 0;
    // RoBERTa's positions start after the ID of its padding token, and Gemma's embedding is padded.
    if (module === "position_embd" && this.#architecture === "bert" && [1, 2].includes(extraRowCount)) {
      return recordOperation(sliceRows(tensor, extraRowCount, rowCount), "padding rows dropped");
    }
    if (module === "token_embd" && this.#architecture.startsWith("gemma") && extraRowCount > 0) {
      return recordOperation(sliceRows(tensor, 0, rowCount), "padding rows dropped");
    }
    const squeeze = (sizes: readonly number[]) => `${sizes.filter((size) => size !== 1)}`;
    const isReshaped =
      squeeze(shape) === squeeze(targetShape) ||
      (module === "ssm_norm" && countElements(shape) === countElements(targetShape));
    return isReshaped ? recordOperation(tensor, "reshaped", targetShape) : tensor;
  }
}
