// Converts image, audio and video files to a model input.
import { loadAudio, logMel, type ModelInputOptions, peekAudio, Tensor, toModelInput } from "tensorspan";
import { formatQuantity } from "../../../../analysis/format.js";
import { runOperator } from "../../../../analysis/operators.js";
import { detectMediaKind, formatSeconds, readEvenlySpacedFrames } from "../media.js";
import type { ModelInput } from "./inputs.js";
import type { AxisRole, MediaLayout } from "./media-layout.js";
import { PROCESSOR_FILE, type Preprocessing, SPEECH_SAMPLE_RATE } from "./preprocessing.js";

/** The number of samples per frame of a log-mel spectrogram. */
const MEL_HOP_LENGTH = 160;
/** The default limit of a dynamic duration, since the cost of attention is quadratic in it. */
const MAX_DEFAULT_SECONDS = 30;
const NORMALIZATIONS: Record<string, ModelInputOptions> = {
  ImageNet: { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] },
  "0 to 1": {},
  "-1 to 1": { mean: 0.5, std: 0.5 },
  "0 to 255": { rescale: false },
};

export interface MediaSelection {
  layout: MediaLayout;
  files: { file: File; kind: Awaited<ReturnType<typeof detectMediaKind>> }[];
}

/** The size of each axis of an input by role. An axis that the input lacks has size 1. */
type GetSize = (role: AxisRole) => number;

/** A batch item, the roles of its axes, and what the user should know about its conversion. */
interface ConvertedItem {
  tensor: Tensor;
  roles: AxisRole[];
  note?: string;
}

/** Lists the values of the Pixels setting, the default first. */
export const listNormalizations = ({ imageSize }: Preprocessing): string[] => [
  ...(imageSize ? [PROCESSOR_FILE] : []),
  ...Object.keys(NORMALIZATIONS),
];

/** Selects the most likely layout of `input` that can hold each of `inputFiles`. A video can supply frames or audio. */
export async function selectMediaLayout(input: ModelInput, inputFiles: File[]): Promise<MediaSelection> {
  const files = await Promise.all(
    inputFiles.map(async (file) => ({ file, kind: await detectMediaKind(file, file.name) })),
  );
  const findMisfit = (layout: MediaLayout) =>
    files.find(({ kind }) => kind === (layout.kind === "image" ? "audio" : "image"));
  const layout = input.layouts.find((candidate) => !findMisfit(candidate));
  if (layout) return { layout, files };
  const [likelyLayout] = input.layouts as [MediaLayout];
  const expected = likelyLayout.kind === "image" ? "an image or a video" : "audio or a video";
  const { file, kind } = findMisfit(likelyLayout) as MediaSelection["files"][number];
  throw new Error(
    `${file.name}: input "${input.name}" has shape [${input.shape?.join(", ")}]; expected ${expected}, got ${kind} data.`,
  );
}

/** Returns the sample rate of an audio input, and the number of samples in one step of its time axis. */
const getAudioFormat = ({ kind }: MediaLayout, { sampleRate }: Preprocessing) =>
  kind === "mel" ? { sampleRate: SPEECH_SAMPLE_RATE, stepLength: MEL_HOP_LENGTH } : { sampleRate, stepLength: 1 };

/** Returns the time axis, which is -1 for an image, and the size that holds the longest file. */
export async function measureAudioAxis({ layout, files }: MediaSelection, preprocessing: Preprocessing) {
  const axis = layout.roles.findIndex((role) => role === "time" || role === "sample");
  if (axis < 0) return { axis, size: 0 };
  const { sampleRate, stepLength } = getAudioFormat(layout, preprocessing);
  const infos = await Promise.all(files.map(({ file }) => peekAudio(file, { sampleRate })));
  const sampleCount = Math.min(Math.max(...infos.map(({ frames }) => frames)), MAX_DEFAULT_SECONDS * sampleRate);
  return { axis, size: Math.max(1, Math.ceil(sampleCount / stepLength)) };
}

async function convertAudio(
  file: File,
  layout: MediaLayout,
  getSize: GetSize,
  preprocessing: Preprocessing,
): Promise<ConvertedItem> {
  const { sampleRate, stepLength } = getAudioFormat(layout, preprocessing);
  const channels = getSize("channel");
  const sampleCount = getSize("time") * getSize("sample") * stepLength;
  const { samples, info } = await loadAudio(file, { sampleRate, channels });
  const [duration, inputDuration] = [info.frames, sampleCount].map((count) => formatSeconds(count / sampleRate));
  const change =
    info.frames > sampleCount
      ? `only the first ${inputDuration} of ${duration} are used`
      : `its ${duration} are padded with silence to ${inputDuration}`;
  const note = duration === inputDuration ? undefined : `${file.name}: ${change}.`;
  let clip = samples.slice([0, Math.min(sampleCount, info.frames)]);
  if (layout.kind === "mel") {
    return { tensor: await logMel(clip, { mels: getSize("mel"), padTo: sampleCount }), roles: ["mel", "time"], note };
  }
  if (preprocessing.processor?.do_normalize === true) {
    [clip] = await runOperator("MeanVarianceNormalization", [clip], { attributes: { axes: [0] } });
  }
  const padded = new Float32Array(sampleCount * channels);
  padded.set((await clip.toArray()) as Float32Array);
  return { tensor: Tensor.from(padded, [sampleCount, channels]), roles: ["sample", "channel"], note };
}

async function convertImages(
  images: (File | Tensor)[],
  getSize: GetSize,
  normalization: string,
  { processor, imageSize }: Preprocessing,
): Promise<ConvertedItem> {
  const [height, width, channels] = [getSize("height"), getSize("width"), getSize("channel") as 1 | 3 | 4];
  const usesProcessor = normalization === PROCESSOR_FILE;
  const valueOptions = usesProcessor ? { config: processor } : NORMALIZATIONS[normalization];
  // The means and deviations of ImageNet and of a processor are those of three channels.
  const isApplicable = channels === 3 || (!usesProcessor && normalization !== "ImageNet");
  const options = { ...(isApplicable && valueOptions), channels };
  const roles: AxisRole[] = ["frame", "channel", "height", "width"];
  if (usesProcessor && imageSize?.height === height && imageSize.width === width) {
    const tensor = await toModelInput(images, options);
    // A processor may preserve the aspect ratio, which a fixed input size cannot.
    if (tensor.shape[2] === height && tensor.shape[3] === width) return { tensor, roles };
  }
  return {
    tensor: await toModelInput(images, { ...options, height, width, fit: "cover", crop: [height, width] }),
    roles,
  };
}

/** Converts `files` to a float32 tensor of `shape`. If the batch has more items than there are files, they repeat. */
export async function convertMediaToInput(
  { layout, files }: MediaSelection,
  shape: number[],
  normalization: string,
  preprocessing: Preprocessing,
) {
  const getSize: GetSize = (role) => shape[layout.roles.indexOf(role)] ?? 1;
  const itemCount = getSize("batch");
  const frameCount = getSize("frame");
  const usedFiles = files.slice(0, itemCount);
  // The frames of a single video fill the batch of an input that has no frame axis.
  const framesFillBatch = files.length === 1 && !layout.roles.includes("frame");
  const items: ConvertedItem[] = [];
  for (const { file, kind } of usedFiles) {
    if (layout.kind !== "image") {
      items.push(await convertAudio(file, layout, getSize, preprocessing));
    } else if (kind === "image") {
      items.push(await convertImages(Array(frameCount).fill(file), getSize, normalization, preprocessing));
    } else {
      const { frames } = await readEvenlySpacedFrames(file, framesFillBatch ? itemCount : frameCount);
      for (const clip of framesFillBatch ? frames.map((frame) => [frame]) : [frames]) {
        items.push(await convertImages(clip, getSize, normalization, preprocessing));
      }
    }
  }
  const arrangeAxes = async ({ tensor, roles }: ConvertedItem) => {
    const order = [...roles.keys()].sort(
      (a, b) => layout.roles.indexOf(roles[a] as AxisRole) - layout.roles.indexOf(roles[b] as AxisRole),
    );
    return (await tensor.permute(order).contiguous()).reshape([-1]);
  };
  const vectors = await Promise.all(items.map(arrangeAxes));
  const batch = Array.from({ length: itemCount }, (_, index) => vectors[index % vectors.length] as Tensor);
  const [values] = await runOperator("Concat", batch, { attributes: { axis: 0 } });
  const notes = items.flatMap(({ note }) => note ?? []);
  if (files.length > itemCount)
    notes.push(`The batch holds only the first ${formatQuantity(itemCount, "file")} of ${files.length}.`);
  const itemNames = batch.map((_, index) => usedFiles[index % usedFiles.length]?.file.name as string);
  return { tensor: values.reshape(shape), notes, itemNames };
}
