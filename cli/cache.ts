// `tensorspan cache`: lists and deletes the files of the download cache.
import { parseArgs } from "node:util";
import { type CachedFile, clearCache, deleteCachedFiles, listCachedFiles, TensorspanError } from "tensorspan";
import { parseAddress } from "../analysis/address.js";
import { formatBytes } from "../analysis/format.js";
import { filterQuantization } from "../analysis/gguf-names.js";
import { requireChoice, requireOperands } from "./arguments.js";
import { printJson, printTable } from "./terminal.js";

/** A query may contain a token. */
const removeQuery = (url: string) => url.replace(/[?#].*/s, "");

const formatSummary = (files: CachedFile[]) =>
  `${files.length} ${files.length === 1 ? "file" : "files"}, ${formatBytes(files.reduce((sum, { storedBytes }) => sum + storedBytes, 0))}`;

/** Returns the `files` of a URL, of a directory, of a repository's revision, or of one quantization in it. */
function selectFiles(files: CachedFile[], address: string): CachedFile[] {
  const { url, link } = parseAddress(address, process.env.HF_ENDPOINT || undefined);
  const target = link ? new URL(link.filePrefix + link.path).href : removeQuery(url.href);
  const directory = target.replace(/\/?$/, "/");
  const matches = files.filter((file) => removeQuery(file.url) === target || file.url.startsWith(directory));
  if (!link?.quantization) return matches;
  const getPath = (file: CachedFile) => file.url.slice(directory.length);
  const paths = filterQuantization(matches.map(getPath), link.quantization);
  return matches.filter((file) => paths.includes(getPath(file)));
}

function printFiles(files: CachedFile[], isJson: boolean | undefined): void {
  const listedFiles = files.map((file) => ({ ...file, url: removeQuery(file.url) }));
  if (isJson) {
    printJson(listedFiles);
    return;
  }
  const rows = listedFiles.map(({ url, size, storedBytes }) => [
    url,
    formatBytes(storedBytes),
    size === undefined ? "" : `of ${formatBytes(size)}`,
  ]);
  printTable("Cached files", rows, 1);
  console.log(formatSummary(files));
}

export async function runCache(args: string[]): Promise<number> {
  const { values, positionals } = parseArgs({ args, options: { json: { type: "boolean" } }, allowPositionals: true });
  const [actionName = "list", ...operands] = positionals;
  const action = requireChoice("the action", actionName, ["list", "delete", "clear"]);
  const files = await listCachedFiles();
  if (action === "delete") {
    const [address] = requireOperands(operands, ["<model>"]);
    const selectedFiles = selectFiles(files, address);
    if (selectedFiles.length === 0)
      throw new TensorspanError("NotFound", `${removeQuery(address)} is not in the cache`);
    for (const { url } of selectedFiles) await deleteCachedFiles(url);
    console.log(`Deleted ${formatSummary(selectedFiles)}`);
    return 0;
  }
  requireOperands([actionName, ...operands], [action]);
  if (action === "clear") {
    await clearCache();
    console.log(`Deleted ${formatSummary(files)}`);
  } else printFiles(files, values.json);
  return 0;
}
