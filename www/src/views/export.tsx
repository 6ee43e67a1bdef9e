import { useMemo, useState } from "preact/hooks";
import { type Conversion, FLOAT_DTYPES } from "../../../analysis/convert.js";
import { formatQuantity } from "../../../analysis/format.js";
import { Card, Select } from "../components/controls.js";
import { SaveButton, useExportSize } from "../components/save-button.js";
import { GgufEditor } from "./gguf-editor.js";
import type { ViewProps } from "./view-props.js";

const AS_STORED = "as stored";

/** The shard number stays in the name if the export covers only that shard. */
function getFileStem({ name, overview }: ViewProps["report"]): string {
  const stem = name.replace(/\.\w+(\.index\.json)?$/, "");
  return overview.shard ? stem : stem.replace(/-\d+-of-\d+$/, "");
}

function SafetensorsExport({ worker, report, checkedNames, setCheckedNames }: ViewProps) {
  const [dtype, setDtype] = useState<(typeof FLOAT_DTYPES)[number] | typeof AS_STORED>(AS_STORED);
  const entries = report.tensors.filter(({ name }) => checkedNames.size === 0 || checkedNames.has(name));
  const conversion = useMemo(
    (): Conversion => ({
      format: "safetensors",
      names: entries.map(({ name }) => name),
      dtype: dtype === AS_STORED ? undefined : dtype,
    }),
    [checkedNames, dtype],
  );
  const outputBytes = useExportSize(worker, conversion).bytes;
  const countText = formatQuantity(entries.length, "tensor");
  return (
    <Card title="Safetensors">
      <div class="body">
        <p>
          {checkedNames.size > 0
            ? `The ${countText} that you selected.`
            : `All ${countText}. To export fewer, select them under Tensors.`}
          {checkedNames.size > 0 && (
            <button type="button" class="link" onClick={() => setCheckedNames(new Set())}>
              Export all
            </button>
          )}
        </p>
        <div class="controls">
          <Select label="Weights" value={dtype} options={[AS_STORED, ...FLOAT_DTYPES]} onChange={setDtype} />
          <SaveButton
            primary
            label="Save as safetensors"
            fileName={`${getFileStem(report)}-export.safetensors`}
            outputBytes={outputBytes}
            contentKey={conversion}
            write={(job, file) => worker.call(job, "exportModel", conversion, file)}
          />
        </div>
        <p class="muted">
          {dtype === AS_STORED &&
            entries.some(({ quantized }) => quantized) &&
            "Safetensors has no quantized types, so those tensors become float32. "}
          To save one tensor as npy, choose it under Tensors.
        </p>
      </div>
    </Card>
  );
}

export function ExportView(props: ViewProps) {
  return (
    <div class="columns">
      <SafetensorsExport {...props} />
      {props.report.overview.format === "gguf" && (
        <GgufEditor worker={props.worker} fileName={`${getFileStem(props.report)}-edited.gguf`} />
      )}
    </div>
  );
}
