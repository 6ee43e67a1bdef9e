// The embeddings endpoint of OpenAI's API.
import { checkEnum } from "../../core/arguments.js";
import { createArgumentError } from "../../core/error.js";
import type { LanguageModelLike } from "../model-interface.js";
import type { JsonObject } from "./http.js";
import type { ParameterReader } from "./parameters.js";

/** OpenAI's limit. */
const MAX_INPUT_COUNT = 2048;

function encodeBase64({ buffer, byteOffset, byteLength }: Float32Array): string {
  return btoa(Array.from(new Uint8Array(buffer, byteOffset, byteLength), (byte) => String.fromCharCode(byte)).join(""));
}

export async function createEmbeddings(
  model: LanguageModelLike,
  modelName: string,
  reader: ParameterReader,
  signal: AbortSignal,
): Promise<JsonObject> {
  const texts = [reader.take("input")].flat();
  if (texts.length === 0 || texts.length > MAX_INPUT_COUNT || !texts.every((text) => typeof text === "string")) {
    throw createArgumentError(`\`input\` must be a string or an array of 1 to ${MAX_INPUT_COUNT} strings`);
  }
  const format = checkEnum("encoding_format", String(reader.take("encoding_format") ?? "float"), ["float", "base64"]);
  const dimensions = reader.take("dimensions");
  reader.rejectUnread();
  const embeddings = await model.embed(texts, { signal });
  const values = embeddings.data as Float32Array;
  const width = values.length / texts.length;
  if (dimensions !== undefined && dimensions !== width) {
    throw createArgumentError(`\`dimensions\` must be the model's width, ${width}, got ${JSON.stringify(dimensions)}`);
  }
  const data = texts.map((_, index) => {
    const vector = values.subarray(index * width, (index + 1) * width);
    return { object: "embedding", index, embedding: format === "base64" ? encodeBase64(vector) : [...vector] };
  });
  const tokenCount = texts.reduce((sum, text) => sum + model.tokenizer.encode(text).length, 0);
  return { object: "list", data, model: modelName, usage: { prompt_tokens: tokenCount, total_tokens: tokenCount } };
}
