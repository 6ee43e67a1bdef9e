// Detects which of the package's wasm modules a bundle contains, as files or embedded.
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { listFiles } from "../../scripts/process.mjs";

/** One function or class of each area, and the wasm modules that it can need. */
export const AREAS = {
  checkpoint: { name: "loadGguf", modules: ["checkpoint", "tensor"] },
  image: { name: "loadImage", modules: ["image", "tensor"] },
  audio: { name: "loadAudio", modules: ["audio", "opus-aac", "tensor"] },
  video: { name: "VideoReader", modules: ["tensor", "video"] },
  onnx: { name: "OnnxModel", modules: ["runtime", "tensor"] },
};

/** Returns the source of a program that imports only `name` from `entry`. */
export const createImportProgram = (name, entry) => `import { ${name} } from "${entry}";\nglobalThis.used = ${name};`;

/** Returns the sorted names of the wasm modules whose content occurs in a file under `directory`. */
export async function listShippedModules(project, directory) {
  const bundleFiles = listFiles(directory).map((file) => fs.readFileSync(file));
  const moduleNames = new Set();
  for (const file of listFiles(project.getPath("node_modules/tensorspan/pkg/wasm"))) {
    const name = path.basename(file, ".wasm");
    const embedded = await import(pathToFileURL(path.join(file, "../../embedded", `${name}.js`)));
    const wasm = fs.readFileSync(file);
    const embeddedPrefix = embedded.default[1].slice(0, 400);
    if (bundleFiles.some((bytes) => bytes.equals(wasm) || bytes.includes(embeddedPrefix)))
      moduleNames.add(name.split(/(?<!opus)-/)[0]);
  }
  return [...moduleNames].sort();
}
