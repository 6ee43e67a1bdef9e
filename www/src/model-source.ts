// Maps the route to the address or the local files that the page opens.
import { useEffect, useState } from "preact/hooks";
import { formatQuantity } from "../../analysis/format.js";
import type { Job } from "../../analysis/job.js";
import type { FileSelection } from "../../analysis/location.js";
import { usePageDrop } from "./components/file-drop.js";
import { useTask } from "./components/task.js";
import { isTokenRequested } from "./components/token-field.js";
import { type MethodResult, ModelWorker } from "./model-worker.js";
import type { LocalFile, OpenRequest } from "./protocol.js";
import { pushRoute, type Route, updateRoute } from "./route.js";
import { confirmDiscard } from "./unsaved-work.js";

/** A worker that has opened its files, and the result. */
export interface OpenedFile {
  worker: ModelWorker;
  request: OpenRequest;
  report: MethodResult<"open">;
}

const hub = document.querySelector<HTMLMetaElement>('meta[name="hub"]')?.content ?? "";
export const SAMPLES = { GGUF: "tiny-llama.gguf", ONNX: "tiny-convnet.onnx" };
export const getSampleUrl = (name: string): string => new URL(`samples/${name}`, import.meta.url).href;

/** The part of an address that differs among the quantizations of one model. */
const QUANTIZATION_SUFFIX = /(:[\w.-]+|\/[^/]+\.gguf)$/i;

/** The files of every drop since the page loaded, so that Back can return to them. */
const localSourcesById = new Map<string | undefined, { files: LocalFile[]; opened?: OpenedFile }>();

export const createRemoteRequest = (address: string, file?: string): OpenRequest => ({ address, file, hub });

/** Names `files` by their first file or directory. */
function describeFiles(files: LocalFile[]): string {
  const [firstName = "", ...otherNames] = [...new Set(files.map(([path]) => path.split("/")[0]))].sort();
  return otherNames.length > 0 ? `${firstName} and ${formatQuantity(otherNames.length, "other file")}` : firstName;
}

/** Whether `route` names local files that the page does not have, as after a reload. */
export const lacksLocalFiles = ({ model, local, localId }: Route): boolean =>
  !model && local !== undefined && !localSourcesById.has(localId);

/** Opens `request` in a new worker, which is closed if that fails or when `job.signal` aborts. */
async function openInWorker(job: Job<FileSelection>, request: OpenRequest, onWorker?: (worker: ModelWorker) => void) {
  const worker = ModelWorker.acquire();
  worker.closeOnAbort(job.signal);
  onWorker?.(worker);
  try {
    return { worker, request, report: await worker.call(job, "open", request) };
  } catch (error) {
    worker.close();
    throw error;
  }
}

/** Opens the model of `route` for as long as `job.signal` does not abort. `onWorker` is called before it is read. */
export async function openRoute(
  job: Job<FileSelection>,
  { model, localId, file }: Route,
  onWorker: (worker: ModelWorker) => void,
): Promise<OpenedFile> {
  const source = model ? undefined : localSourcesById.get(localId);
  if (!source) return openInWorker(job, createRemoteRequest(model ?? getSampleUrl(SAMPLES.GGUF), file), onWorker);
  const { files, opened } = source;
  if (!opened) return openInWorker(job, { files, file }, onWorker);
  source.opened = undefined;
  opened.worker.closeOnAbort(job.signal);
  onWorker(opened.worker);
  return opened;
}

/** Handles drops on the page. `openCount` increases whenever the user opens a source, even the one that is open. */
export function useModelSource(route: Route) {
  const dropTask = useTask<void, FileSelection>();
  const [openCount, setOpenCount] = useState(0);
  const openSource = (source: string | LocalFile[], opened?: OpenedFile) => {
    if (!confirmDiscard()) {
      opened?.worker.close();
      return dropTask.reset();
    }
    // The worker of a drop outlives its task.
    opened?.worker.closeOnAbort(undefined);
    dropTask.reset();
    setOpenCount((count) => count + 1);
    if (source === route.model) {
      // The address stands for its default file, unless it is opened again to provide a token for another file.
      return route.file === undefined || isTokenRequested() ? undefined : pushRoute({ ...route, file: undefined });
    }
    if (typeof source === "string") {
      const isQuantization = route.model?.replace(QUANTIZATION_SUFFIX, "") === source.replace(QUANTIZATION_SUFFIX, "");
      return pushRoute({ ...(isQuantization && route), model: source, file: undefined });
    }
    const isRequested = lacksLocalFiles(route) && describeFiles(source) === route.local;
    const localId = Date.now().toString(36);
    localSourcesById.set(localId, { files: source, opened });
    return isRequested ? updateRoute({ localId }) : pushRoute({ local: describeFiles(source), localId });
  };
  // A drop may be accidental, so it replaces the open model only after its files have opened in another worker.
  usePageDrop((files) => {
    if (lacksLocalFiles(route)) openSource(files);
    else dropTask.start(async (job) => openSource(files, await openInWorker(job, { files })));
  });
  // The error of a drop is shown until the user goes on with the open model.
  useEffect(() => void (dropTask.isRunning || dropTask.reset()), [route]);
  return { openSource, openCount, dropTask };
}
