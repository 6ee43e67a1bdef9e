// The Chromium side of bench/image.mjs.
import Vips from "wasm-vips";
import { measureCases } from "../media/measure.mjs";
import { configureVips, createVipsCases } from "./cases.mjs";

/** `descriptions[i]` describes the file at `/inputs/i`. */
export async function measureInPage({ descriptions, resizeSourceDescription, pattern }) {
  const files = {};
  for (const [index, description] of descriptions.entries()) {
    files[description] = new Uint8Array(await (await fetch(`/inputs/${index}`)).arrayBuffer());
  }
  const vips = configureVips(await Vips({ dynamicLibraries: [] }));
  return measureCases(await createVipsCases(vips, files, files[resizeSourceDescription]), pattern);
}
