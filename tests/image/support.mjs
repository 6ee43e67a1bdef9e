// The image fixtures, and helpers that summarize results and edit PNG files.
import { createHash } from "node:crypto";
import fs from "node:fs";

export const readFixture = (name) => fs.readFileSync(new URL(`fixtures/${name}`, import.meta.url));
export const expected = JSON.parse(readFixture("expected.json"));

/** Returns the same shape, dtype and digest as `summarize` in make_fixtures.py. */
export async function summarizeImage(image) {
  const digest = createHash("sha256")
    .update(await image.bytes())
    .digest("hex")
    .slice(0, 16);
  return { shape: [...image.shape], dtype: image.dtype, digest };
}

/** Returns each chunk of a PNG file as its `type`, its `data`, and its `encoded` bytes. */
export function parsePngChunks(file) {
  const bytes = Buffer.from(file);
  const chunks = [];
  for (let offset = 8; offset < bytes.length; offset += chunks.at(-1).encoded.length) {
    const encoded = bytes.subarray(offset, offset + 12 + bytes.readUInt32BE(offset));
    chunks.push({ type: encoded.toString("latin1", 4, 8), data: encoded.subarray(8, -4), encoded });
  }
  return chunks;
}

export const buildPng = (chunks) =>
  Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), ...chunks.map(({ encoded }) => encoded)]);
