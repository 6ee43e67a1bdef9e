import { formatBytes, formatCount, formatQuantity } from "../../../analysis/format.js";
import type { Finding, ScanResult } from "../../../analysis/scan.js";
import { Card, Table } from "../components/controls.js";
import { type Task, TaskStatus } from "../components/task.js";
import { TensorLink } from "../components/tensor-link.js";
import type { ViewProps } from "./view-props.js";

function describeScan({ value, partial }: Task<ScanResult>, { overview }: ViewProps["report"]): string {
  const result = value ?? partial;
  if (!result) return `Streams all ${formatBytes(overview.bytes)} to find NaN, Inf and dead tensors.`;
  const scopeText = `${value ? "" : `the first ${formatCount(result.scannedCount)} of `}${formatQuantity(overview.tensors, "tensor")}`;
  if (result.findings.length === 0) return `No NaN, Inf or dead tensors among ${scopeText}.`;
  return `${formatQuantity(result.findings.length, "tensor")} to look at${value ? "" : ` among ${scopeText}`}.`;
}

const renderCells = ({ name, problems }: Finding) => [
  <TensorLink key="name" name={name} element={problems[0]?.firstIndex} />,
  problems.map(({ text, firstIndex }, index) => [
    index > 0 && ", ",
    firstIndex === undefined ? text : <TensorLink key={text} name={name} element={firstIndex} text={text} />,
  ]),
];

export function HealthCard({
  worker,
  report,
  task,
}: Pick<ViewProps, "worker" | "report"> & { task: Task<ScanResult> }) {
  const findings = (task.value ?? task.partial)?.findings ?? [];
  const tools = (
    <>
      <span class="muted grow" role="status" aria-busy={task.isRunning}>
        {describeScan(task, report)}
      </span>
      <button type="button" onClick={() => task.start((job, partial) => worker.call(job, "scanHealth", partial))}>
        Scan
      </button>
    </>
  );
  return (
    <Card title="Health" tools={tools} class="capped">
      <TaskStatus task={task} label="Scanning" isResumable />
      {findings.length > 0 && (
        <Table
          label="Findings"
          columns={{ Tensor: "name", Problem: "error" }}
          items={findings}
          getKey={({ name }) => name}
          renderCells={renderCells}
        />
      )}
    </Card>
  );
}
