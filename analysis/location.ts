// The location of a model: a URL, a Hugging Face repository, or a directory.
import { type IoOptions, listCachedFiles, listModelFiles, loadText, type Source, TensorspanError } from "tensorspan";
import { decodePath, type HubLink, parseAddress } from "./address.js";
import { hasStatus } from "./errors.js";
import { isAuxiliaryFile, selectQuantization } from "./gguf-names.js";
import { createAuthorizedFetch, explainHubDenial } from "./hub-access.js";

/** The limits of a request whose failure only selects the cached model. */
const FALLBACK_LIMITS = { retries: 0, stallSeconds: 5 };
const HTML_DOCUMENT = /^\s*<(!doctype html|html)/i;

/** The file to open, and the alternatives to it. */
export interface FileSelection {
  /** The file's path relative to the root directory. */
  path: string;
  /** Every model under the root directory. It is empty if the directory cannot be listed. */
  modelPaths: string[];
  /** Every file under the root directory, if it can be listed. */
  filePaths?: readonly string[];
  /** Whether `path` was selected because the user named no file. */
  isDefault?: boolean;
}

/** A model file, and access to the files around it. */
export interface ModelLocation extends FileSelection {
  options: IoOptions;
  /** Returns the source of `path`. A missing file is `NotFound`, either here or on the first read. */
  getSource(path: string): Source;
  /** Returns `error`, or an error that explains it in terms of the location's repository. */
  explainError?(error: unknown): unknown;
}

export interface RemoteOptions extends IoOptions {
  /** The base URL of Hugging Face or of a mirror. */
  hub?: string;
  /** The access token, which is sent to `hub` and to no other host. A function is called for each request. */
  token?: string | (() => string | undefined);
  /** The path of the file to open in a repository. */
  file?: string;
}

export const getBaseName = (path: string): string => path.slice(path.lastIndexOf("/") + 1);

/** Returns the path of `name` in the directory that contains `path`. */
export const getSiblingPath = (path: string, name: string): string => path.slice(0, path.lastIndexOf("/") + 1) + name;

/** If the model is in an `onnx/` directory, returns its location as if it were above that, where its tokenizer is. */
export function getOnnxParentLocation(location: ModelLocation): ModelLocation | undefined {
  const path = location.path.replace(/(^|\/)onnx\/(?=[^/]+$)/, "$1");
  return path === location.path ? undefined : { ...location, path };
}

/**
 * Selects `requestedPath` among `paths`, or else the least nested model of the most preferred format, from the
 * latest training step. `directoryName` is used in the error.
 */
export function selectFile(directoryName: string, paths: readonly string[], requestedPath?: string): FileSelection {
  const getDepth = (path: string) => path.split("/").length;
  const getTrainingStep = (path: string) =>
    Number(/(?:^|\/)checkpoint-(\d+)\//.exec(path)?.[1] ?? Number.MAX_SAFE_INTEGER);
  const modelPaths = listModelFiles(paths.filter((path) => !/(^|\/)\./.test(path)))
    .sort(
      (a, b) =>
        getDepth(a.path) - getDepth(b.path) ||
        a.rank - b.rank ||
        getTrainingStep(b.path) - getTrainingStep(a.path) ||
        a.path.length - b.path.length,
    )
    .map(({ path }) => path)
    .sort((a, b) => Number(isAuxiliaryFile(a)) - Number(isAuxiliaryFile(b)));
  const path = requestedPath ?? modelPaths[0] ?? (paths.length === 1 ? paths[0] : undefined);
  // A requested path that is absent fails when it is read, by which time the caller knows the alternatives.
  if (path !== undefined && (paths.includes(path) || modelPaths.length > 0)) {
    return { path, modelPaths, filePaths: paths, isDefault: requestedPath === undefined };
  }
  const expected = requestedPath ?? "a safetensors, GGUF, PyTorch, ONNX or NumPy file";
  throw new TensorspanError("NotFound", `${directoryName}: expected ${expected} among its ${paths.length} files`);
}

/**
 * Reads the text file `name` next to the model. Returns `undefined` only if the file does not exist; any other failure
 * is thrown once the retries are exhausted.
 */
export async function readSiblingText(location: ModelLocation, name: string): Promise<string | undefined> {
  // `onProgress` counts the bytes of one source and its shards; a second source would restart the count.
  const options = { ...location.options, onProgress: undefined, onRead: undefined };
  try {
    const text = await loadText(location.getSource(getSiblingPath(location.path, name)), options);
    // The hosts of single-page applications answer a request for a missing file with their index page.
    return HTML_DOCUMENT.test(text) ? undefined : text;
  } catch (error) {
    if (hasStatus(error, "NotFound")) return undefined;
    throw error;
  }
}

const encodePath = (path: string) => path.split("/").map(encodeURIComponent).join("/");

/** Returns the paths of a repository's files, according to the hub. */
async function requestListing({ repository, listingUrl }: HubLink, options: IoOptions): Promise<string[]> {
  const listingOptions = { ...options, onProgress: undefined, onRead: undefined, cache: false };
  const text = await loadText(listingUrl, listingOptions).catch((error: unknown) => {
    if (!hasStatus(error, "NotFound")) throw error;
    throw new TensorspanError(error.code, `${error.message}. Check the spelling of the repository "${repository}"`);
  });
  try {
    return (JSON.parse(text) as { siblings: { rfilename: string }[] }).siblings.map(({ rfilename }) => rfilename);
  } catch (cause) {
    const message = `${listingUrl}: expected a JSON object with the array "siblings". Check the address of the hub`;
    throw new TensorspanError("Unavailable", message, { cause });
  }
}

/** Selects the file of `link` from the hub's listing or, while the hub is unavailable, from the download cache. */
async function selectRepositoryFile(link: HubLink, file: string | undefined, options: IoOptions) {
  const { repository, quantization, filePrefix } = link;
  const selectPath = (allPaths: string[]) => {
    const paths = allPaths.filter((path) => path.startsWith(link.path.replace(/([^/])$/, "$1/")));
    const selection = selectFile(repository, paths, file);
    if (!quantization || file) return selection;
    const { modelPaths } = selection;
    return { path: selectQuantization(repository, modelPaths, quantization), modelPaths };
  };
  const cachedFiles = options.cache ? await listCachedFiles({ cache: options.cache }).catch(() => []) : [];
  let cachedSelection: FileSelection | undefined;
  try {
    const urls = cachedFiles.map(({ url }) => url).filter((url) => url.startsWith(filePrefix));
    cachedSelection = selectPath(urls.map((url) => decodePath(url.slice(filePrefix.length))));
  } catch {
    return selectPath(await requestListing(link, options));
  }
  try {
    return selectPath(await requestListing(link, { ...options, limits: { ...options.limits, ...FALLBACK_LIMITS } }));
  } catch (error) {
    if (hasStatus(error, "Unavailable")) return cachedSelection;
    throw error;
  }
}

/** Resolves a URL, an `owner/repo`, or a link to a repository or to one of its directories or files. */
export async function resolveRemoteLocation(address: string, remoteOptions: RemoteOptions): Promise<ModelLocation> {
  const { hub, token, file, ...options } = remoteOptions;
  const { url, isOnHub, link } = parseAddress(address, hub);
  const hasToken = () => Boolean(typeof token === "function" ? token() : token);
  if (isOnHub && token) {
    if (typeof token === "function") options.fetch = createAuthorizedFetch(url.origin, token, options.fetch);
    else options.headers = { authorization: `Bearer ${token}` };
  }
  if (!link) {
    const path = decodePath(getBaseName(url.pathname)) || url.host;
    const getSource = (name: string) =>
      name === path ? url.href : new URL(`./${encodePath(name)}${url.search}`, url).href;
    return { path, modelPaths: [], options, getSource };
  }
  try {
    const selection = link.isFile
      ? { path: link.path, modelPaths: [] }
      : await selectRepositoryFile(link, file, options);
    const explainError = (error: unknown) =>
      explainHubDenial(error, link, { hasToken: hasToken(), isListed: !link.isFile });
    return { ...selection, options, explainError, getSource: (path) => link.filePrefix + encodePath(path) };
  } catch (error) {
    throw explainHubDenial(error, link, { hasToken: hasToken(), isListed: false });
  }
}
