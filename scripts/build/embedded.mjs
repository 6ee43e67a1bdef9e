// Writes wasm files as JavaScript modules, for bundlers that do not emit assets.
import fs from "node:fs";
import path from "node:path";
import { gzipSync } from "node:zlib";
import { getCodeSection } from "./wasm-binary.mjs";

const encodeLiteral = (bytes) => JSON.stringify(gzipSync(bytes).toString("base64"));

export const getEmbeddedName = (file) => `${path.basename(file, ".wasm")}.js`;

/**
 * Writes a module into `directory` for each of the wasm `files`. It exports the chunks that `core/embedded.ts` joins.
 * Files with an identical code section, such as the variants with and without shared memory, store it once.
 */
export function writeEmbeddedModules(files, directory) {
  fs.mkdirSync(directory, { recursive: true });
  const modules = [];
  for (const file of files) {
    const wasm = fs.readFileSync(file);
    const code = getCodeSection(wasm);
    const start = code.byteOffset - wasm.byteOffset;
    const duplicate = modules.find((other) => other.code.equals(code));
    const declaration = duplicate
      ? `import { code } from "./${duplicate.name}";`
      : `export const code = ${encodeLiteral(code)};`;
    const chunks = [encodeLiteral(wasm.subarray(0, start)), "code", encodeLiteral(wasm.subarray(start + code.length))];
    const name = getEmbeddedName(file);
    fs.writeFileSync(path.join(directory, name), `${declaration}\nexport default [${chunks.join(", ")}];\n`);
    modules.push({ name, code });
  }
}
