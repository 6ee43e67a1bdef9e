import { useState } from "preact/hooks";
import { formatBytes } from "../../../analysis/format.js";
import type { ModelWorker } from "../model-worker.js";
import { Meter } from "./controls.js";

/** Shows the traffic of `worker` relative to the size of its model. */
export function ReadProgressMeter({ worker, tensorBytes }: { worker: ModelWorker; tensorBytes: number }) {
  const [{ loadedBytes, totalBytes, ignoresRange }, setProgress] = useState(worker.readProgress);
  worker.onReadProgress = setProgress;
  // A server may hide the size of its files. The size of the tensors is a close lower bound.
  const modelBytes = Math.max(totalBytes, tensorBytes);
  return (
    <>
      <p class="read-progress">
        <span data-bytes={loadedBytes}>
          Read {formatBytes(loadedBytes)}
          {modelBytes > 0 && `${loadedBytes > modelBytes ? ", from a source" : ""} of ${formatBytes(modelBytes)}`}
        </span>
        <Meter fraction={modelBytes && loadedBytes / modelBytes} />
      </p>
      {ignoresRange && (
        <p class="muted range-note">
          This server ignores Range requests, so reading a tensor also downloads the bytes before it.
        </p>
      )}
    </>
  );
}
