// Resolves the page's request to a model location, and counts the bytes that are read from it.
import { type ByteSource, type IoOptions, TensorspanError } from "tensorspan";
import { getSiblingPath, type ModelLocation, resolveRemoteLocation, selectFile } from "../../../analysis/location.js";
import type { LocalFile, OpenRequest, ReadProgress } from "../protocol.js";

let token: string | undefined;
/** The location whose request was last answered with 401 or 403. The worker has two if it compares models. */
let deniedLocation: ModelLocation | undefined;

/** Sets the Hugging Face token of all further requests, including those for a model that is already open. */
export function setToken(value: string | undefined): void {
  token = value;
}

/** If `error` is a denial by Hugging Face, returns an error that explains it. Otherwise it returns `error`. */
export const explainDenial = (error: unknown): unknown => deniedLocation?.explainError?.(error) ?? error;

/** Records in `fileSizes` the size of each file that is opened, except JSON files, whose reads are not counted. */
function resolveLocalLocation(
  localFiles: LocalFile[],
  requestedPath: string | undefined,
  options: IoOptions,
  fileSizes: Map<string, number>,
): ModelLocation {
  const filesByPath = new Map(localFiles);
  const getSource = (path: string): ByteSource => {
    const file = filesByPath.get(path);
    if (!file) {
      const advice = "Drop all of the model's files together, or their directory";
      throw new TensorspanError("MissingSibling", `${path} is not among the dropped files. ${advice}`);
    }
    if (!path.endsWith(".json")) fileSizes.set(path, file.size);
    return {
      name: path,
      size: file.size,
      read: async (offset, length) => new Uint8Array(await file.slice(offset, offset + length).arrayBuffer()),
      sibling: (name) => getSource(getSiblingPath(path, name)),
    };
  };
  return { ...selectFile("The dropped files", [...filesByPath.keys()], requestedPath), options, getSource };
}

export async function resolveLocation(
  request: OpenRequest,
  onReadProgress?: (progress: ReadProgress) => void,
): Promise<ModelLocation> {
  const fileSizes = new Map<string, number>();
  let loadedBytes = 0;
  let ignoresRange = false;
  const addBytes = (byteCount: number) => {
    loadedBytes += byteCount;
    const totalBytes = [...fileSizes.values()].reduce((sum, size) => sum + size, 0);
    onReadProgress?.({ loadedBytes, totalBytes, ignoresRange });
  };
  if ("files" in request) {
    return resolveLocalLocation(
      request.files,
      request.file,
      { onRead: (_, byteCount) => addBytes(byteCount) },
      fileSizes,
    );
  }
  let location: ModelLocation | undefined;
  const fetchAndRecord: IoOptions["fetch"] = async (url, init) => {
    const response = await fetch(url, init);
    const { status, headers } = response;
    if (status === 401 || status === 403) deniedLocation = location;
    const range = new Headers(init.headers).get("range");
    const isWholeFile = range !== null && status === 200;
    ignoresRange ||= isWholeFile && !range.startsWith("bytes=0-");
    const size = Number(isWholeFile ? headers.get("content-length") : headers.get("content-range")?.split("/")[1]);
    // The query of a redirect's target changes from one request to the next, but its path does not.
    if (size) fileSizes.set(new URL(response.url).pathname, size);
    return response;
  };
  const { address, ...options } = request;
  location = await resolveRemoteLocation(address, {
    ...options,
    token: () => token,
    onDownload: addBytes,
    fetch: fetchAndRecord,
  });
  return location;
}
