// Infers which media a model input can hold, and the role of each of its axes.

export type AxisRole = "batch" | "frame" | "channel" | "height" | "width" | "mel" | "time" | "sample";

export interface MediaLayout {
  kind: "image" | "mel" | "waveform";
  roles: AxisRole[];
}

/** A fixed size, or the name of a dynamic one. */
export type Size = number | string;

const NON_MEDIA_INPUT = /mask|embed|hidden|state|past|cache/i;
const AUDIO_NAME = /mel|feat|spec|fbank|audio|wav|speech|pcm|signal|input_values|samples/i;
const BATCH_AXIS = /^[nb]$|batch/i;
const CHANNEL_AXIS = /^c$|chan/i;
const HEIGHT_AXIS = /^h$|height/i;
const WIDTH_AXIS = /^w$|width/i;
const MEL_AXIS = /mel|feat|freq|bin/i;
const TIME_AXIS = /^t$|time|frame|seq|len|sample/i;
const MIN_MEL_COUNT = 8;
/** A longer axis is a time axis. */
const MAX_MEL_COUNT = 256;
/** For each rank, the axes that may hold the channels of an image, in order of preference. */
const IMAGE_CHANNEL_AXES: Record<number, number[]> = { 3: [0, 2], 4: [1, 3], 5: [2, 1, 4] };

const isNamed = (size: Size | undefined, pattern: RegExp) => typeof size === "string" && pattern.test(size);
const isMelCount = (size: Size | undefined) => Number(size) >= MIN_MEL_COUNT && Number(size) <= MAX_MEL_COUNT;

/** Whether the name of an input or of one of its axes refers to audio. */
export const hasAudioName = (name: string, shape: readonly Size[]): boolean =>
  [name, ...shape].some((size) => isNamed(size, AUDIO_NAME));

function findImageLayout(shape: readonly Size[]): MediaLayout | undefined {
  const axes = IMAGE_CHANNEL_AXES[shape.length] ?? [];
  const findAxis = (predicate: (size: Size) => boolean) => axes.find((axis) => predicate(shape[axis] as Size));
  let channelAxis = findAxis((size) => size === 3) ?? findAxis((size) => isNamed(size, CHANNEL_AXIS));
  if (shape.length > 3) {
    channelAxis ??= findAxis((size) => size === 1 || size === 4);
    channelAxis ??= isNamed(shape.at(-2), WIDTH_AXIS) ? shape.length - 1 : axes[0];
    const channelCount = shape[channelAxis as number];
    if (typeof channelCount === "number" && ![1, 3, 4].includes(channelCount)) return undefined;
  } else if (channelAxis === undefined || isNamed(shape[0], BATCH_AXIS)) {
    const isGray = isNamed(shape[1], HEIGHT_AXIS) || (typeof shape[1] === "number" && shape[1] === shape[2]);
    return isGray && shape.length === 3 ? { kind: "image", roles: ["batch", "height", "width"] } : undefined;
  }
  const leadingRoles = (["batch", "frame"] as const).slice(0, shape.length - 3);
  const roles: AxisRole[] = [...leadingRoles, "height", "width"];
  return { kind: "image", roles: roles.toSpliced(channelAxis as number, 0, "channel") };
}

/** Returns which of two axes holds the mel bands, or `undefined` if neither can. */
function findMelAxis(shape: readonly Size[], axes: number[]): number | undefined {
  const fixedAxes = axes.filter((axis) => isMelCount(shape[axis]));
  return (
    axes.find((axis) => isNamed(shape[axis], MEL_AXIS) && !isNamed(shape[axis], TIME_AXIS)) ??
    fixedAxes.find((axis) => shape[axis] === 80) ??
    fixedAxes.sort((a, b) => Number(shape[a]) - Number(shape[b]))[0] ??
    axes.find((axis) => typeof shape[axis] === "string" && !isNamed(shape[axis], TIME_AXIS))
  );
}

function findAudioLayout(shape: readonly Size[]): MediaLayout | undefined {
  const [first] = shape;
  const isUnbatched =
    shape.length === 1 ||
    (shape.length === 2 && (Number(first) > 64 || isNamed(first, MEL_AXIS) || isNamed(first, /time|frame|sample/i)));
  const roles = shape.map((size, axis): AxisRole => {
    if (axis === 0 && !isUnbatched) return "batch";
    return size === 1 || size === 2 || isNamed(size, CHANNEL_AXIS) ? "channel" : "sample";
  });
  const signalAxes = [...roles.keys()].filter((axis) => roles[axis] === "sample");
  if (signalAxes.length === 1) {
    return Number(shape[signalAxes[0] as number]) <= MAX_MEL_COUNT ? undefined : { kind: "waveform", roles };
  }
  const melAxis = signalAxes.length === 2 && !shape.includes(2, 1) ? findMelAxis(shape, signalAxes) : undefined;
  if (melAxis === undefined) return undefined;
  return {
    kind: "mel",
    roles: roles.map((role, axis) => (axis === melAxis ? "mel" : role === "sample" ? "time" : role)),
  };
}

/** Returns the layouts that an input may have, the most likely first. */
export function listMediaLayouts(name: string, dtype: string, shape: readonly Size[]): MediaLayout[] {
  if (!/float|^uint8$/.test(dtype) || NON_MEDIA_INPUT.test(name)) return [];
  const layouts = [findImageLayout(shape), dtype === "uint8" ? undefined : findAudioLayout(shape)];
  return (hasAudioName(name, shape) ? layouts.reverse() : layouts).filter((layout) => layout !== undefined);
}
