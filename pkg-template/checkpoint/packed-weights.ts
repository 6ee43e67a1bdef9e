// How many model parameters the tensors of a quantized checkpoint stand for. Quantizers store several weights in each
// integer word, next to scales and zero points that are not parameters. Their layouts are recognized by name and shape.
import { countElements } from "../tensor/layout.js";
import type { TensorEntry } from "./table.js";

type Entries = ReadonlyMap<string, TensorEntry>;
type Config = Record<string, unknown>;

/** A packed weight, and the suffixes under which its quantization state is stored after `prefix`. */
interface PackedWeight {
  parameterCount: number;
  prefix: string;
  stateSuffixes: readonly string[];
}

const GPTQ_STATE = ["qzeros", "scales", "scaled_zeros", "g_idx"];
const MLX_STATE = ["scales", "biases"];
const BITSANDBYTES_QUANT_STATES = [".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"];
const BITSANDBYTES_STATE = [".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"];
/** Of bitsandbytes int8, FP8, compressed-tensors and ModelOpt. */
const SCALE_STATE = [
  "SCB",
  "weight_format",
  "weight_scale",
  "weight_scale_inv",
  "weight_scale_2",
  "weight_global_scale",
  "weight_zero_point",
  "weight_g_idx",
  "weight_shape",
  "input_scale",
  "input_global_scale",
  "input_zero_point",
];
/** The default comes first. */
const MLX_GROUP_SIZES = [64, 32, 128];
const MLX_BIT_WIDTHS = [2, 3, 4, 5, 6, 8];

const getLastDimension = (entry: TensorEntry) => entry.shape.at(-1) ?? 1;
const countPackedValues = (entry: TensorEntry, bits: number) => Math.floor((8 * entry.bytes) / bits);

function parseBitWidth(value: unknown): number | undefined {
  const bits = Number(value);
  return Number.isInteger(bits) && bits >= 1 && bits <= 8 ? bits : undefined;
}

class LayoutDetector {
  readonly #entries: Entries;
  readonly #quantization: Config;
  #normWidths: Set<number> | undefined;
  #mlxGroupSize: number | undefined;
  #compressedBits: number | undefined;

  constructor(entries: Entries, config: Config) {
    this.#entries = entries;
    this.#quantization = Object(config.quantization ?? config.quantization_config);
  }

  /** Returns `undefined` unless `entry` is the weight of a known quantized layout. */
  detect(entry: TensorEntry): PackedWeight | undefined {
    const { name, dtype } = entry;
    if (BITSANDBYTES_QUANT_STATES.some((suffix) => this.#entries.has(name + suffix))) {
      const stateSuffixes = [...BITSANDBYTES_STATE, ...BITSANDBYTES_QUANT_STATES];
      return { parameterCount: countPackedValues(entry, 4), prefix: name, stateSuffixes };
    }
    if (dtype === "uint8" && name.endsWith("blocks") && this.#entries.has(`${name.slice(0, -6)}scales`)) {
      // MXFP4, as in gpt-oss.
      return { parameterCount: countPackedValues(entry, 4), prefix: name.slice(0, -6), stateSuffixes: ["scales"] };
    }
    const prefix = name.slice(0, name.lastIndexOf(".") + 1);
    const suffix = name.slice(prefix.length);
    const createWeight = (bits: number, stateSuffixes: string[]) => ({
      parameterCount: countPackedValues(entry, bits),
      prefix,
      stateSuffixes,
    });
    if (suffix === "qweight" && dtype.includes("int"))
      return createWeight(this.#getGptqBits(entry, prefix), GPTQ_STATE);
    if (suffix === "weight_packed") return createWeight(dtype === "uint8" ? 4 : this.#getCompressedBits(), SCALE_STATE);
    if (suffix !== "weight") return undefined;
    const mlxScales = this.#findMlxScales(entry);
    if (mlxScales) return createWeight(this.#getMlxBits(entry, mlxScales, prefix), MLX_STATE);
    // ModelOpt's NVFP4.
    if (dtype === "uint8" && this.#entries.has(`${prefix}weight_scale_2`)) return createWeight(4, SCALE_STATE);
    return /^(u?int8|float8)/.test(dtype) ? createWeight(8, SCALE_STATE) : undefined;
  }

  /** GPTQ and AWQ store one packed zero point per scale, and GPTQ one `g_idx` element per input feature. */
  #getGptqBits(weight: TensorEntry, prefix: string): number {
    const zeroPoints = this.#entries.get(`${prefix}qzeros`);
    const scales = this.#entries.get(`${prefix}scales`);
    const groupIndices = this.#entries.get(`${prefix}g_idx`);
    const bitsPerZeroPoint = zeroPoints && scales && (8 * zeroPoints.bytes) / countElements(scales.shape);
    const bitsPerWeight =
      groupIndices && (8 * weight.bytes) / (countElements(groupIndices.shape) * getLastDimension(weight));
    return (
      parseBitWidth(bitsPerZeroPoint) ?? parseBitWidth(bitsPerWeight) ?? parseBitWidth(this.#quantization.bits) ?? 4
    );
  }

  #findMlxScales({ name, dtype }: TensorEntry): TensorEntry | undefined {
    return dtype === "uint32" && name.endsWith("weight") ? this.#entries.get(`${name.slice(0, -6)}scales`) : undefined;
  }

  /** The shapes of an MLX weight and its scales determine only the product of group size and bit width. */
  #getMlxBits(weight: TensorEntry, scales: TensorEntry, prefix: string): number {
    const bitsPerGroup = (32 * getLastDimension(weight)) / getLastDimension(scales);
    // With 8-bit scales the mode is nvfp4 (16 × 4 bits), mxfp4 (32 × 4) or mxfp8 (32 × 8).
    if (scales.dtype === "uint8") return bitsPerGroup === 256 ? 8 : 4;
    const moduleConfig: Config = Object(this.#quantization[prefix.slice(0, -1)]);
    const configuredGroupSize = Number(moduleConfig.group_size ?? this.#quantization.group_size);
    this.#mlxGroupSize ??= this.#chooseByNormWidth(MLX_GROUP_SIZES, (entry, groupSize) => {
      const entryScales = this.#findMlxScales(entry);
      return entryScales && getLastDimension(entryScales) * groupSize;
    });
    const candidates = [configuredGroupSize, this.#mlxGroupSize, ...MLX_GROUP_SIZES].map((size) => bitsPerGroup / size);
    return (
      parseBitWidth(moduleConfig.bits) ??
      candidates.find((bits) => MLX_BIT_WIDTHS.includes(bits)) ??
      parseBitWidth(this.#quantization.bits) ??
      4
    );
  }

  #getCompressedBits(): number {
    const [group] = Object.values(Object(this.#quantization.config_groups));
    this.#compressedBits ??=
      parseBitWidth(Object(Object(group).weights).num_bits) ??
      this.#chooseByNormWidth([4, 8], (entry, bits) =>
        entry.name.endsWith("weight_packed") ? (32 * getLastDimension(entry)) / bits : undefined,
      );
    return this.#compressedBits;
  }

  /**
   * Returns the candidate under which the most layers have an input as wide as a norm's weight, since most linear
   * layers read the output of a norm. The first candidate wins a tie.
   */
  #chooseByNormWidth(
    candidates: number[],
    getInputWidth: (entry: TensorEntry, candidate: number) => number | undefined,
  ): number {
    const entries = [...this.#entries.values()];
    this.#normWidths ??= new Set(
      entries.filter(({ name, shape }) => shape.length === 1 && name.endsWith("weight")).map(getLastDimension),
    );
    const votes = candidates.map(
      (candidate) => entries.filter((entry) => this.#normWidths?.has(getInputWidth(entry, candidate) ?? -1)).length,
    );
    return candidates[votes.indexOf(Math.max(...votes))] as number;
  }
}

/** Returns the parameter count of each tensor for which it is not the element count. `config` is a `config.json`. */
export function countPackedParameters(entries: Entries, config: Config): Map<string, number> {
  const detector = new LayoutDetector(entries, config);
  const counts = new Map<string, number>();
  for (const entry of entries.values()) {
    const weight = detector.detect(entry);
    if (!weight) continue;
    counts.set(entry.name, weight.parameterCount);
    for (const suffix of weight.stateSuffixes) {
      if (entries.has(weight.prefix + suffix)) counts.set(weight.prefix + suffix, 0);
    }
  }
  return counts;
}
