import { fileSystem } from "#host";
import { checkOptions } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { SourceContext } from "./context.js";
import { callHost } from "./host-error.js";
import { formatUrl, HttpBackend } from "./http.js";
import {
  createBlobBackend,
  createByteSourceBackend,
  createBytesBackend,
  createResponseBackend,
  openFileBackend,
} from "./local.js";
import { SourceReader } from "./reader.js";
import type { ByteSource, IoOptions, Source, SourceBackend, SourceModule } from "./types.js";

export type { ByteRange, ByteSource, IoOptions, Limits, Source, SourceModule } from "./types.js";
export type { SourceReader };

/** Returns the candidates for the file to open among the `names` in a directory or a `File[]`. */
export type ChooseFile = (names: string[]) => string[];

const MAX_LISTED_NAMES = 8;

/**
 * Opens `source` without reading from it. `module` is the caller's wasm module, which must have the `source` feature.
 * It starts loading now, and the first request to a URL does not wait for it.
 *
 * For a directory or a `File[]`, `chooseFile` must return exactly one name.
 */
export async function openSource(
  source: Source,
  options: IoOptions | undefined,
  module: SourceModule,
  chooseFile: ChooseFile = (names) => names,
): Promise<SourceReader> {
  const { signal, onProgress, onRead, onDownload } = checkOptions(options === undefined ? {} : options);
  for (const [name, callback] of Object.entries({ onProgress, onRead, onDownload })) {
    if (callback && typeof callback !== "function") {
      throw createArgumentError(`\`${name}\` must be a function, got ${typeof callback}`);
    }
  }
  signal?.throwIfAborted();
  // The first call that needs the module reports a failure to load it.
  module.load().catch(() => {});
  const context = new SourceContext(options ?? {}, module);
  return new SourceReader(await openBackend(source, context, chooseFile), context);
}

/** Unlike `instanceof`, this also recognizes objects from another realm. */
function hasTypeTag<T>(value: unknown, ...tags: string[]): value is T {
  return tags.includes(Object.prototype.toString.call(value).slice(8, -1));
}

async function openBackend(
  source: Source,
  context: SourceContext,
  chooseFile: ChooseFile,
  name?: string,
): Promise<SourceBackend> {
  if (typeof source === "string" || hasTypeTag<URL>(source, "URL"))
    return openPathOrUrl(`${source}`, context, chooseFile);
  if (ArrayBuffer.isView(source)) {
    const bytes = new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
    return createBytesBackend(bytes, name ?? "the input buffer");
  }
  if (hasTypeTag<ArrayBuffer>(source, "ArrayBuffer", "SharedArrayBuffer")) {
    return openBackend(new Uint8Array(source), context, chooseFile, name);
  }
  if (hasTypeTag<Blob>(source, "Blob", "File")) {
    return createBlobBackend(source, (source as File).name ?? name ?? "the input Blob");
  }
  if (hasTypeTag<Response>(source, "Response")) return openResponse(source, context, name);
  if (hasTypeTag<readonly File[]>(source, "Array", "FileList")) return openFileList(Array.from(source), chooseFile);
  if (typeof source?.read === "function") return openByteSource(source, context, name);
  const expected = "bytes, a Blob, a Response, a URL, a path, a ByteSource or an array of Files";
  throw createArgumentError(`a source must be ${expected}, got ${Object.prototype.toString.call(source)}`);
}

function chooseSingleFile(names: string[], chooseFile: ChooseFile, directory: string): string {
  const candidates = chooseFile(names);
  if (candidates.length === 1) return candidates[0] as string;
  const formatNames = (list: string[]) =>
    list.slice(0, MAX_LISTED_NAMES).join(", ") + (list.length > MAX_LISTED_NAMES ? ", ..." : "");
  if (candidates.length > 1) {
    const problem = `expected one file to open, got ${candidates.length} (${formatNames(candidates)})`;
    throw createArgumentError(`${directory}: ${problem}. Pass one of them`);
  }
  throw new TensorspanError("NotFound", `${directory}: there is no file to open among [${formatNames(names)}]`);
}

async function openPathOrUrl(address: string, context: SourceContext, chooseFile: ChooseFile): Promise<SourceBackend> {
  if (address === "") throw createArgumentError("expected a URL or a path as the source, got an empty string");
  const files = fileSystem;
  if (files && !/^(blob:|data:|(?!file:)[a-z][a-z\d+.-]+:\/\/)/i.test(address)) {
    const path = await callHost(address, () => files.toPath(address));
    const names = await callHost(path, () => files.list(path));
    return openFileBackend(files, names ? files.join(path, chooseSingleFile(names, chooseFile, path)) : path);
  }
  let url: URL;
  try {
    url = new URL(address, globalThis.document?.baseURI ?? globalThis.location?.href);
  } catch {
    throw createArgumentError(`expected an absolute URL, got "${address.replace(/\?.*/s, "")}"`);
  }
  if (url.username || url.password) {
    throw createArgumentError(`${url.origin}: pass credentials in \`headers\`, not in the URL`);
  }
  if (files && !/^(https?|blob|data):$/.test(url.protocol) && !context.options.fetch) {
    const problem = `the scheme ${url.protocol} is not supported. Use an http(s) URL, or a ByteSource that reads it`;
    throw new TensorspanError("Unsupported", `${formatUrl(url)}: ${problem}`);
  }
  return openUrl(url, context);
}

function openUrl(url: URL, context: SourceContext): SourceBackend {
  try {
    new Headers(context.options.headers);
  } catch {
    // The host's message is omitted because it may contain a token.
    throw createArgumentError(`${formatUrl(url)}: \`headers\` contains a name or value that is invalid in HTTP`);
  }
  return new HttpBackend(url, context);
}

async function openResponse(response: Response, context: SourceContext, defaultName?: string): Promise<SourceBackend> {
  const url = response.url ? new URL(response.url) : undefined;
  const name = url ? formatUrl(url) : (defaultName ?? "the input Response");
  if (!response.ok) await context.callWasm((glue) => glue.throwStatusError(response.status), name);
  if (response.bodyUsed || response.body?.locked) {
    throw createArgumentError(`${name}: the Response's body has already been read. Pass response.clone()`);
  }
  // The caller did not choose the origin of a redirect's target, so it must not receive the caller's headers.
  const remote = url && !(response.redirected && context.options.headers) ? openUrl(url, context) : undefined;
  return createResponseBackend(response, name, context, remote?.openSibling?.bind(remote));
}

function openFileList(files: File[], chooseFile: ChooseFile): SourceBackend {
  if (!files.every((file) => hasTypeTag<File>(file, "File"))) {
    throw createArgumentError("a source that is an array must contain only Files");
  }
  const filesByPath = new Map(files.map((file) => [file.webkitRelativePath || file.name, file]));
  const openFile = (path: string, file: File): SourceBackend =>
    createBlobBackend(file, path, async (segments) => {
      const siblingPath = [...path.split("/").slice(0, -1), ...segments].join("/");
      // Files that were selected individually have no directory.
      const sibling = filesByPath.get(siblingPath) ?? filesByPath.get(segments.at(-1) as string);
      if (sibling) return openFile(siblingPath, sibling);
      const problem = `the sibling file "${siblingPath}" is required, but is not among the input files`;
      throw new TensorspanError("MissingSibling", `${path}: ${problem}`);
    });
  const paths = [...filesByPath.keys()];
  const path = paths.length === 1 ? (paths[0] as string) : chooseSingleFile(paths, chooseFile, "the input files");
  return openFile(path, filesByPath.get(path) as File);
}

function openByteSource(source: ByteSource, context: SourceContext, defaultName?: string): SourceBackend {
  const openSibling = async (segments: string[]) => {
    const name = segments.join("/");
    const sibling = await callHost(name, () => source.sibling?.(name));
    if (!sibling) throw new TensorspanError("MissingSibling", `${name}: sibling() returned no source for this file`);
    return openBackend(sibling, context, (names) => names, name);
  };
  const name = source.name ?? defaultName ?? "the input ByteSource";
  return createByteSourceBackend(source, name, source.sibling && openSibling);
}
