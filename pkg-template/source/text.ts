import { legacyHookDecode } from "@exodus/bytes/encoding-browser.js";
import { checkLimit } from "./limits.js";
import type { SourceReader } from "./reader.js";

/** Reads an entire file as UTF-8, or as UTF-16 if it starts with that byte order mark. */
export async function readText(file: SourceReader): Promise<string> {
  const limits = await file.getLimits();
  checkLimit(limits, "headerBytes", file.size ?? 0, "bytes of text", file.name);
  const bytes = await file.readAll();
  checkLimit(limits, "headerBytes", bytes.length, "bytes of text", file.name);
  return legacyHookDecode(bytes);
}
