// Opens the model that a command-line operand names.
import fs from "node:fs";
import path from "node:path";
import { type IoOptions, listModelFiles, TensorspanError } from "tensorspan";
import { isRemoteAddress } from "../analysis/address.js";
import { openReadableFile } from "../analysis/default-file.js";
import { hasStatus } from "../analysis/errors.js";
import { type ModelLocation, resolveRemoteLocation, selectFile } from "../analysis/location.js";
import { listWarnings, type Model, openModel } from "../analysis/model.js";
import { escapeControlCharacters, type ProgressBar } from "./terminal.js";

export interface CommandContext {
  signal: AbortSignal;
  progress: ProgressBar;
  /** Whether downloads use the cache on disk. */
  cache: boolean;
}

interface OpenOptions {
  /** Whether to read `config.json`; true by default. */
  withConfig?: boolean;
  /** Called with the name of a model file whenever bytes are read from it. */
  onRead?(fileName: string): void;
}

/** Lists the files of `directory` and of the checkpoints that a Transformers Trainer has saved in it. */
function listDirectory(directory: string): string[] {
  return fs.readdirSync(directory, { withFileTypes: true }).flatMap((entry) => {
    if (!entry.isDirectory() || !/^checkpoint-\d+$/.test(entry.name)) return entry.name;
    return fs.readdirSync(path.join(directory, entry.name)).map((name) => `${entry.name}/${name}`);
  });
}

function resolveLocalLocation(address: string, options: IoOptions): ModelLocation {
  const isDirectory = fs.statSync(address).isDirectory();
  const directory = isDirectory ? address : path.dirname(address);
  const selection = isDirectory
    ? selectFile(address, listDirectory(address))
    : { path: path.basename(address), modelPaths: [] };
  return { ...selection, options, getSource: (name) => path.join(directory, name) };
}

/** Resolves `address` as a path if that exists, and otherwise as a URL or a repository. */
export async function resolveLocation(address: string, options: IoOptions): Promise<ModelLocation> {
  if (fs.existsSync(address)) return resolveLocalLocation(address, options);
  // A mistyped path must not be sent to the hub as a repository name.
  const isPath =
    !/:|^(hf|huggingface)\.co\//i.test(address) &&
    (listModelFiles([address]).length > 0 || fs.existsSync(path.dirname(address)));
  if (isPath || !isRemoteAddress(address)) {
    throw new TensorspanError("NotFound", `${address}: no such file or directory`);
  }
  const { HF_ENDPOINT: hub, HF_TOKEN: token } = process.env;
  return resolveRemoteLocation(address, { hub: hub || undefined, token, ...options });
}

export function printWarnings(warnings: Iterable<string>, progress: ProgressBar): void {
  for (const warning of warnings) {
    progress.clear();
    console.error(escapeControlCharacters(`tensorspan: warning: ${warning}`));
  }
}

/** Opens the model at `address`, and prints its warnings to stderr. */
export async function openOperand(
  address: string,
  { signal, progress, cache }: CommandContext,
  { withConfig, onRead }: OpenOptions = {},
): Promise<Model> {
  const recordRead = (fileName: string, byteCount: number) => {
    onRead?.(fileName);
    progress.addBytes(byteCount);
  };
  // Only a file that is no model is skipped. A script must not convert or compare another model than the corrupt one.
  const { opened: model, warnings } = await openReadableFile(
    await resolveLocation(address, { signal, cache, onRead: recordRead, onDownload: progress.addDownloadedBytes }),
    (location) => openModel(location, { withConfig }),
    ({ code }) => code === "WrongFormat",
  );
  // The result must not depend on a transient failure. A denial is only a warning, since object stores and signed URLs
  // respond with 403 for a file that does not exist.
  if (hasStatus(model.configError, "Unavailable")) throw model.configError;
  printWarnings([...warnings, ...listWarnings(model)], progress);
  return model;
}
