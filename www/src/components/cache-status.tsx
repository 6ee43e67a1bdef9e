import { formatBytes } from "../../../analysis/format.js";
import type { ModelWorker } from "../model-worker.js";
import { TaskStatus, useQuery } from "./task.js";

/** The size of the weights in the browser's cache, and a button that deletes them. A new `revision` measures again. */
export function CacheStatus(props: { worker: ModelWorker; revision: unknown; onClear?(): void }) {
  const { worker, revision, onClear } = props;
  const task = useQuery((job) => worker.call(job, "measureCache"), [revision]);
  const clearCache = () =>
    task.start(async (job) => {
      await worker.call(job, "clearDownloads");
      onClear?.();
      return 0;
    });
  if (task.error !== undefined) return <TaskStatus task={task} label="Clearing the cache" />;
  if (!task.value) return null;
  return (
    <p class="muted">
      This browser keeps {formatBytes(task.value)} of downloaded models.
      <button type="button" class="link" onClick={clearCache}>
        Delete them
      </button>
    </p>
  );
}
