// The settings of a model's preprocessor and its labels, from the JSON files that accompany it.
import { Tensor, type TensorspanError, toModelInput } from "tensorspan";
import { type JsonObject, type Model, readSiblingJson } from "../../../../analysis/model.js";
import { createErrorRecorder } from "../../../../analysis/side-files.js";

export const PROCESSOR_FILE = "preprocessor_config.json";
export const SPEECH_SAMPLE_RATE = 16_000;

export interface Preprocessing {
  /** The model's `config.json`. */
  config?: JsonObject;
  processor?: JsonObject;
  /** The size of a square image after preprocessing. It is present only if `processor` is an image processor. */
  imageSize?: { height: number; width: number };
  sampleRate: number;
  /** One message for each file that exists and could not be used. */
  warnings: string[];
}

/** Reads `name` next to the model or else in its parent directory, since a repository keeps ONNX files in `onnx/`. */
async function readModelJson({ location }: Model, name: string): Promise<JsonObject | undefined> {
  const directory = location.path.slice(0, Math.max(0, location.path.lastIndexOf("/")));
  return (
    (await readSiblingJson(location, name)) ??
    (directory ? readSiblingJson({ ...location, path: directory }, name) : undefined)
  );
}

async function measureImageSize(processor: JsonObject | undefined): Promise<Preprocessing["imageSize"]> {
  if (!processor?.image_mean && !processor?.image_processor_type) return undefined;
  const { shape } = await toModelInput(Tensor.from(new Uint8Array(224 * 224 * 3), [224, 224, 3]), {
    config: processor,
  });
  return shape.length === 4 ? { height: shape[2] as number, width: shape[3] as number } : undefined;
}

export async function readPreprocessing(model: Model): Promise<Preprocessing> {
  const errors: TensorspanError[] = [];
  const recordError = createErrorRecorder(errors);
  const [config, processor] = await Promise.all([
    model.config ?? readModelJson(model, "config.json").catch(recordError),
    readModelJson(model, PROCESSOR_FILE).catch(recordError),
  ]);
  const imageSize = await measureImageSize(processor).catch(recordError);
  const warnings = errors.map(({ message }) => `${message}. The run does not use this file`);
  return { config, processor, imageSize, sampleRate: Number(processor?.sampling_rate) || SPEECH_SAMPLE_RATE, warnings };
}
