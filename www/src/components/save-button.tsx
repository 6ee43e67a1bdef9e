import { useLayoutEffect, useRef } from "preact/hooks";
import type { Conversion } from "../../../analysis/convert.js";
import { formatBytes } from "../../../analysis/format.js";
import type { Job } from "../../../analysis/job.js";
import { saveFile } from "../files.js";
import type { ModelWorker } from "../model-worker.js";
import { useUnsavedWork } from "../unsaved-work.js";
import { TaskStatus, useQuery, useTask } from "./task.js";

interface Props {
  label: string;
  fileName: string;
  primary?: boolean;
  /** The size of the output, if it is known. */
  outputBytes?: number;
  /** Identifies the content of the output. When it changes, the result of an earlier save is cleared. */
  contentKey?: unknown;
  /** Present while the content is invalid. The button then calls it, and saves nothing. */
  onInvalid?(): void;
  write(job: Job, file?: FileSystemFileHandle): Promise<Blob | undefined>;
}

/** Returns the size of the output of `conversion`, or why it is invalid. They stay until the next result arrives. */
export function useExportSize(worker: ModelWorker, conversion: Conversion): { bytes?: number; error?: string } {
  const { isRunning, value, error } = useQuery((job) => worker.call(job, "measureExport", conversion), [conversion]);
  const resultRef = useRef({});
  if (!isRunning) resultRef.current = { bytes: value, error };
  return resultRef.current;
}

/** A button that saves a file, and shows the progress and the result. */
export function SaveButton({ label, fileName, primary, outputBytes, contentKey, onInvalid, write }: Props) {
  const task = useTask<{ savedName: string | undefined; contentKey: unknown }>();
  useUnsavedWork(task.isRunning === true);
  useLayoutEffect(() => void (task.isRunning || task.reset()), [contentKey]);
  const startSave = () => {
    if (task.isRunning) return;
    task.start(async (job) => ({ savedName: await saveFile(fileName, (file) => write(job, file)), contentKey }));
  };
  const savedName = task.value?.contentKey === contentKey && task.value?.savedName;
  return (
    <>
      <span class="save">
        <button type="button" class={primary ? "primary" : ""} onClick={onInvalid ?? startSave}>
          {label}
        </button>
        {outputBytes !== undefined && <span class="muted">{formatBytes(outputBytes)} file</span>}
      </span>
      {savedName && (
        <span role="status" class="muted saved">
          Saved {savedName}
        </span>
      )}
      {(task.isRunning || !onInvalid) && <TaskStatus task={{ ...task, retry: startSave }} label="Writing" />}
    </>
  );
}
