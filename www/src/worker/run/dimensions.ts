// The dynamic dimensions of a model's inputs: the sizes to try for each, and which ones follow from others.
import { getHyperparameter } from "../../../../analysis/hyperparameters.js";
import type { Model } from "../../../../analysis/model.js";
import type { ModelInput } from "./inputs.js";
import { type AxisRole, hasAudioName, type Size } from "./media-layout.js";
import type { Preprocessing } from "./preprocessing.js";
import { evaluateSizeExpression } from "./size-expression.js";

export interface Dimension {
  /** The default sizes, in order of preference. */
  candidates: number[];
  /** The dimensions of one group change their candidate together. */
  group: string;
  /** If present, the size is the sum of these sizes. */
  terms?: Size[];
}

const SEQUENCE_LENGTH = 16;
const IMAGE_EDGES = [224, 256, 384, 299, 512, 640, 518, 448, 336, 320, 416, 1024, 128, 112, 96, 64, 32, 28];
const HEAD_SIZES = [64, 128, 256, 96, 80, 32, 16, 8];
/** The 30 s that Whisper requires. */
const WHISPER_FRAME_COUNT = 3000;
/** The inputs that hold a decoder's new tokens, in order of preference. */
const TOKEN_INPUT_NAMES = ["decoder_input_ids", "input_ids", "inputs_embeds"];
const SIZES_BY_NAME: [RegExp, number][] = [
  [/^past\w*$/i, 0],
  [/batch/i, 1],
  [/height|width/i, 224],
  [/channel/i, 3],
  [/seq|len|token|time/i, SEQUENCE_LENGTH],
];

export const isAttentionMask = (name: string): boolean => /(^|attention_|attn_|input_)mask$/.test(name);
const isPerTokenInput = (name: string) => /position|token_type|segment/.test(name);
const getRoleSize = ({ layouts: [layout], shape }: ModelInput, role: AxisRole) =>
  shape?.[layout?.roles.indexOf(role) ?? -1];
const getSequenceSize = ({ cacheEntry, shape }: ModelInput) => shape?.[cacheEntry?.sequenceAxis ?? -1];

const isHeadSizeAxis = ({ cacheEntry, shape = [] }: ModelInput, axis: number) =>
  cacheEntry && axis > 0 && axis === shape.length - 1 && axis !== cacheEntry.sequenceAxis;

/** The sizes that other inputs depend on. */
export function findPrimarySizes(inputs: readonly ModelInput[]) {
  const findInput = (name: string) => inputs.find((input) => input.name === name);
  const findCacheLength = (kind: string) =>
    inputs.flatMap((input) => (input.cacheEntry?.kind === kind && getSequenceSize(input)) || [])[0];
  const isTokens = ({ name, dtype, shape }: ModelInput) =>
    /^int/.test(dtype ?? "") && shape?.length === 2 && !isAttentionMask(name) && !isPerTokenInput(name);
  const tokens = TOKEN_INPUT_NAMES.map(findInput).find(Boolean) ?? inputs.find(isTokens);
  const audioLength = inputs.flatMap((input) => getRoleSize(input, "time") ?? getRoleSize(input, "sample") ?? [])[0];
  const encoderInput = inputs.find(({ name, shape }) => /^encoder_(hidden|output)/.test(name) && shape?.length === 3);
  return {
    batch: (tokens ?? inputs.find(({ shape }) => (shape?.length ?? 0) > 1))?.shape?.[0],
    length: tokens?.shape?.[1] ?? audioLength,
    pastLength: findCacheLength("growing"),
    encoderLength: encoderInput?.shape?.[1] ?? findCacheLength("cross") ?? findInput("input_ids")?.shape?.[1],
    /** Whether the model includes its encoder, to which `attention_mask` then belongs. */
    hasEncoder: tokens?.name === "decoder_input_ids",
  };
}

type PrimarySizes = ReturnType<typeof findPrimarySizes>;

/** Returns the sizes whose sum is the size of `axis`, by the conventions of Transformers' exporters. */
function findTerms(input: ModelInput, axis: number, primary: PrimarySizes): (Size | undefined)[] {
  const { name, shape = [], cacheEntry } = input;
  const { batch, length, pastLength, encoderLength, hasEncoder } = primary;
  if (axis === cacheEntry?.sequenceAxis) return [cacheEntry.kind === "cross" ? encoderLength : pastLength];
  if (axis === shape.length - 1 && isAttentionMask(name)) {
    const isEncoderMask = name.startsWith("encoder_") || (hasEncoder && !name.startsWith("decoder_"));
    return isEncoderMask ? [encoderLength] : [pastLength, length];
  }
  if (axis === shape.length - 1 && isPerTokenInput(name)) return [length];
  if (axis === 2 && isAttentionMask(name)) return [length];
  // A name with a space or an operator is an expression, such as `batch_size x num_heads`.
  return axis === 0 && shape.length > 1 && !/[ *]/.test(`${shape[0]}`) ? [batch] : [];
}

/** Returns the size that `config.json` states for a dimension, by the dimension's name. */
function getConfiguredSize(model: Model, name: string): number | undefined {
  const getCount = (key: Parameters<typeof getHyperparameter>[1]) => getHyperparameter(model, key)[0];
  const value = model.config?.[name];
  if (Number.isSafeInteger(value)) return value as number;
  if (/head_?(size|dim)|kv_cache_dim|per_head/i.test(name)) {
    return getCount("keyLength") ?? (Number(getCount("hiddenSize")) / Number(getCount("headCount")) || undefined);
  }
  if (/heads/i.test(name)) return getCount("kvHeadCount") ?? getCount("headCount");
  return /hidden_?(size|dim)/i.test(name) ? getCount("hiddenSize") : undefined;
}

function listMediaCandidates(input: ModelInput, role: AxisRole, model: Model, preprocessing: Preprocessing): unknown[] {
  const { config = {} } = model;
  const { imageSize, processor = {}, sampleRate } = preprocessing;
  // Without a hint in its names, the input may be any sequence.
  const shortLength = hasAudioName(input.name, input.shape ?? []) ? undefined : SEQUENCE_LENGTH;
  return {
    batch: [1],
    channel: [input.layouts[0]?.kind === "image" ? (config.num_channels ?? 3) : 1],
    frame: [config.num_frames, 8, 16, 32],
    height: [imageSize?.height, config.image_size, ...IMAGE_EDGES],
    width: [imageSize?.width, config.image_size, ...IMAGE_EDGES],
    mel: [processor.feature_size, config.num_mel_bins, 80, 128],
    time: [shortLength, processor.nb_max_frames, WHISPER_FRAME_COUNT],
    sample: [shortLength, sampleRate],
  }[role];
}

function listCandidates(input: ModelInput, axis: number, model: Model, primary: PrimarySizes): unknown[] {
  const { cacheEntry, shape = [] } = input;
  const name = shape[axis] as string;
  if (name === primary.pastLength) return [0];
  if (name === primary.length || name === primary.encoderLength) return [SEQUENCE_LENGTH];
  if (isHeadSizeAxis(input, axis)) return [getConfiguredSize(model, "head_dim"), ...HEAD_SIZES];
  if (cacheEntry && axis > 0 && axis === shape.length - 3) return [getConfiguredSize(model, "heads") ?? 1];
  return [getConfiguredSize(model, name) ?? SIZES_BY_NAME.find(([pattern]) => pattern.test(name))?.[1] ?? 1];
}

/** Lists the dynamic dimensions of `inputs` by name. */
export function listDimensions(model: Model, inputs: readonly ModelInput[], preprocessing: Preprocessing) {
  const primary = findPrimarySizes(inputs);
  const dimensions = new Map<string, Dimension>();
  for (const input of inputs) {
    for (const [axis, name] of input.shape?.entries() ?? []) {
      if (typeof name === "number" || dimensions.has(name)) continue;
      const role = input.layouts[0]?.roles[axis];
      const candidates = role
        ? listMediaCandidates(input, role, model, preprocessing)
        : listCandidates(input, axis, model, primary);
      const isPrimary = Object.values(primary).includes(name);
      const terms = isPrimary ? [] : findTerms(input, axis, primary).filter((term) => term !== undefined);
      dimensions.set(name, {
        candidates: candidates.filter((size): size is number => Number.isSafeInteger(size) && (size as number) >= 0),
        group: role === "height" || role === "width" ? "image" : isHeadSizeAxis(input, axis) ? "head size" : name,
        terms: terms.length > 0 ? terms : undefined,
      });
    }
  }
  return dimensions;
}

/**
 * Returns the size of each dimension: its entry in `overrides`, or else the size that follows from others, or else
 * its entry in `defaults`. `derivedNames` are the dimensions that follow from others unless they are overridden.
 */
export function resolveSizes(
  model: Model,
  dimensions: ReadonlyMap<string, Dimension>,
  defaults: ReadonlyMap<string, number>,
  overrides: ReadonlyMap<string, number>,
) {
  const sizes = new Map<string, number>();
  const derivedNames = new Set<string>();
  const getSize = (name: Size): number => {
    if (typeof name === "number") return name;
    const dimension = dimensions.get(name);
    if (!dimension) return getConfiguredSize(model, name) ?? NaN;
    if (!sizes.has(name)) {
      // The entry is set before the recursion, which ends a cycle.
      sizes.set(name, overrides.get(name) ?? defaults.get(name) ?? 1);
      const derivedSize =
        dimension.terms?.reduce((sum: number, term) => sum + getSize(term), 0) ?? evaluateSizeExpression(name, getSize);
      if (Number.isSafeInteger(derivedSize) && derivedSize >= 0) {
        derivedNames.add(name);
        sizes.set(name, overrides.get(name) ?? derivedSize);
      }
    }
    return sizes.get(name) as number;
  };
  return { sizes: new Map(Array.from(dimensions.keys(), (name) => [name, getSize(name)])), derivedNames };
}
