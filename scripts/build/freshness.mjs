// Checks whether cached build output is up to date. It hashes the content of the inputs, so a new clone can reuse it.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { listFiles, readJson, root } from "../process.mjs";

const getStampPath = (directory) => path.join(directory, "stamp.json");
const statInput = (input) => fs.statSync(path.resolve(root, input), { throwIfNoEntry: false });

/** Lists the existing files among `inputs`, expanding directories recursively. */
function listInputFiles(inputs) {
  return inputs.filter(statInput).flatMap((input) => (statInput(input).isDirectory() ? listFiles(input) : input));
}

function hashInputs(toolVersions, inputs) {
  const hash = createHash("sha256").update(toolVersions);
  for (const file of listInputFiles(inputs))
    hash.update(`\0${file}\0`).update(fs.readFileSync(path.resolve(root, file)));
  return hash.digest("hex");
}

/** Returns the sources in a cargo dep-info file, relative to the root, except those generated in `targetDirectory`. */
export function parseDepInfo(depInfoFile, targetDirectory) {
  const [, ...files] = fs
    .readFileSync(depInfoFile, "utf8")
    .trim()
    .split(/(?<!\\) /);
  return files
    .map((file) => file.replaceAll("\\ ", " "))
    .filter((file) => !file.startsWith(targetDirectory + path.sep))
    .map((file) => path.relative(root, file));
}

/** Returns whether `directory` was built with `toolVersions`, from inputs whose content has not changed. */
export function isFresh(directory, toolVersions) {
  if (!fs.existsSync(getStampPath(directory))) return false;
  const stamp = readJson(getStampPath(directory));
  return stamp.digest === hashInputs(toolVersions, stamp.inputs);
}

/** Records the `inputs` of `directory`, unless one was modified after the `startTime` of the build. */
export function markFresh(directory, toolVersions, inputs, startTime) {
  if (listInputFiles(inputs).some((file) => statInput(file).mtimeMs > startTime)) return;
  fs.writeFileSync(getStampPath(directory), JSON.stringify({ inputs, digest: hashInputs(toolVersions, inputs) }));
}
