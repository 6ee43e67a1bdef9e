import { getBOMEncoding } from "@exodus/bytes/encoding-browser.js";
import { HttpError } from "./http-error.mjs";

/** Three bytes of JSON can allocate a 60-byte object, so a byte limit alone would not bound memory. */
const MAX_VALUES = 250_000;
const VALUE_START = /[[{,]/g;

/** Parses the stream `body`, and rejects one that exceeds `maxBytes` or `MAX_VALUES`. `name` is for error messages. */
export async function readJson(body, maxBytes, name) {
  let decoder;
  let text = "";
  let byteCount = 0;
  let valueCount = 0;
  for await (const chunk of body ?? []) {
    byteCount += chunk.length;
    if (byteCount > maxBytes) throw new HttpError(413, `${name} exceeds the limit of ${maxBytes} bytes`);
    decoder ??= new TextDecoder(getBOMEncoding(chunk) ?? "utf-8");
    const chunkText = decoder.decode(chunk, { stream: true });
    for (const _ of chunkText.matchAll(VALUE_START)) {
      if (++valueCount > MAX_VALUES) throw new HttpError(413, `${name} exceeds the limit of ${MAX_VALUES} values`);
    }
    text += chunkText;
  }
  try {
    return JSON.parse(text);
  } catch {
    throw new HttpError(422, `${name} is not valid JSON`);
  }
}
