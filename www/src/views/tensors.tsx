import { useEffect, useMemo } from "preact/hooks";
import type { TensorEntry, TensorStats } from "tensorspan";
import type { Conversion } from "../../../analysis/convert.js";
import { formatBytes, formatShape } from "../../../analysis/format.js";
import type { Finding, ScanResult } from "../../../analysis/scan.js";
import { Card, SidePane } from "../components/controls.js";
import { TensorPreview } from "../components/preview.js";
import { SaveButton, useExportSize } from "../components/save-button.js";
import { TaskStatus, useQuery, useTask } from "../components/task.js";
import { updateRoute } from "../route.js";
import { HealthCard } from "./health-card.js";
import { TensorList } from "./tensor-list.js";
import type { ViewProps } from "./view-props.js";

interface DetailProps extends Pick<ViewProps, "worker" | "report" | "route"> {
  entry: TensorEntry;
  finding: Finding | undefined;
}

function TensorDetail({ worker, report, route, entry, finding }: DetailProps) {
  const { name, dtype, shape, bytes } = entry;
  const valueIndex = route.element === undefined ? undefined : Number.parseInt(route.element, 10);
  const preview = useQuery((job) => worker.call(job, "previewTensor", name, valueIndex), [route.element]);
  // Choosing the tensor again retries a read that failed or was canceled.
  useEffect(() => {
    if (route.tab === "tensors" && (preview.error || preview.isCanceled)) preview.retry();
  }, [route]);
  const conversion = useMemo((): Conversion => ({ format: "npy", names: [name] }), [name]);
  const outputBytes = useExportSize(worker, conversion).bytes;
  const statsTask = useTask<TensorStats>();
  return (
    <Card title={name || "(unnamed)"} class="detail">
      <div class="bar tight">
        <span class="muted grow">
          {dtype} · {formatShape(shape)} · {formatBytes(bytes)}
        </span>
        {preview.value?.sampled && !statsTask.value && (
          <button type="button" onClick={() => statsTask.start((job) => worker.call(job, "computeStats", name))}>
            Measure all
          </button>
        )}
        <SaveButton
          label="Save as npy"
          fileName={`${name || "tensor"}.npy`}
          outputBytes={outputBytes}
          write={(job, file) => worker.call(job, "exportModel", conversion, file)}
        />
      </div>
      <TaskStatus task={preview} label="Reading" />
      <TaskStatus task={statsTask} label="Measuring" />
      {preview.value && (
        <TensorPreview
          preview={preview.value}
          exactStats={statsTask.value ?? finding?.counts}
          reversed={report.overview.format === "gguf"}
        />
      )}
    </Card>
  );
}

export function TensorsView({ worker, report, route, checkedNames, setCheckedNames }: ViewProps) {
  const entry = report.tensors.find(({ name }) => name === route.tensor);
  const scanTask = useTask<ScanResult>();
  const finding = (scanTask.value ?? scanTask.partial)?.findings.find(({ name }) => name === route.tensor);
  return (
    <div class="split">
      <div>
        <TensorList
          entries={report.tensors}
          selected={entry?.name}
          onSelect={(tensor) => updateRoute({ tensor, element: undefined })}
          {...{ checkedNames, setCheckedNames }}
        />
        <HealthCard {...{ worker, report }} task={scanTask} />
      </div>
      {entry ? (
        <SidePane key={entry}>
          <TensorDetail {...{ worker, report, route, entry, finding }} />
        </SidePane>
      ) : (
        <p class="placeholder">
          {route.tensor !== undefined && `This file has no tensor named "${route.tensor}". `}Choose a tensor to see its
          statistics and values. Only its own bytes are read.
        </p>
      )}
    </div>
  );
}
