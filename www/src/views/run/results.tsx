import { useState } from "preact/hooks";
import { formatMs, formatNumber, formatPercent, formatShape } from "../../../../analysis/format.js";
import { Card, Meter, Select, StatisticList, Table, Warnings } from "../../components/controls.js";
import { TensorPreview } from "../../components/preview.js";
import type { MethodResult } from "../../model-worker.js";
import { Profile } from "./profile.js";

export type RunResult = MethodResult<"runModel">;
type DescribedTensor = RunResult["inputs"][number] & Partial<RunResult["outputs"][number]>;

const formatItem = (item: number, itemNames: string[]) =>
  `Item ${item}${itemNames[item] ? `: ${itemNames[item]}` : ""}`;

function PredictionsCard({ predictions, itemNames }: Pick<RunResult, "predictions" | "itemNames">) {
  const items = [...new Set(predictions.map(({ item }) => item))];
  const hasPositions = predictions[0]?.position !== undefined;
  return (
    <Card title="Predictions" class="capped">
      <div class="predictions">
        {items.map((item) => (
          <div key={item}>
            <h4 hidden={items.length === 1}>{formatItem(item, itemNames)}</h4>
            <Table
              label={`Labels of item ${item}`}
              columns={{ ...(hasPositions && { Position: "" }), Label: "label", Probability: "percentage" }}
              items={predictions.filter((prediction) => prediction.item === item)}
              renderCells={({ position, label, probability }) => [
                ...(hasPositions ? [position] : []),
                label,
                <>
                  <Meter fraction={probability} />
                  {formatPercent(probability)}
                </>,
              ]}
            />
          </div>
        ))}
      </div>
    </Card>
  );
}

function TensorsCard({
  title,
  tensors,
  itemNames,
}: {
  title: string;
  tensors: DescribedTensor[];
  itemNames: string[];
}) {
  const [name, setName] = useState("");
  const [itemLabel, setItemLabel] = useState("");
  const tensor = tensors.find((candidate) => candidate.name === name) ?? tensors[0];
  if (!tensor) return null;
  const { dtype, preview, top = [] } = tensor;
  const itemLabels = top.map((_, item) => formatItem(item, itemNames));
  const item = Math.max(0, itemLabels.indexOf(itemLabel));
  const tools = (
    <>
      <span class="muted grow">
        {dtype} · {formatShape(preview.shape)}
      </span>
      <Select label="Tensor" value={tensor.name} options={tensors.map(({ name }) => name)} onChange={setName} />
      {top.length > 1 && (
        <Select label="Batch" value={itemLabels[item] ?? ""} options={itemLabels} onChange={setItemLabel} />
      )}
    </>
  );
  return (
    <Card title={title} tools={tools}>
      {top[item] && (
        <Table
          label="Greatest values"
          columns={{ Index: "", "Greatest values": "number" }}
          items={top[item]}
          renderCells={({ index, value }) => [index, formatNumber(value)]}
        />
      )}
      <TensorPreview preview={preview} exactStats={preview.stats} />
    </Card>
  );
}

export function RunResults({ result }: { result: RunResult }) {
  const { predictions, itemNames } = result;
  return (
    <>
      <Warnings messages={result.warnings} />
      {result.notes.map((note) => (
        <p key={note} class="notice" role="status">
          {note}
        </p>
      ))}
      {predictions.length > 0 && <PredictionsCard {...{ predictions, itemNames }} />}
      <StatisticList
        statistics={[
          ["Device", result.device === "cpu" ? "CPU" : `WebGPU${result.emulated ? " (software)" : ""}`],
          ["Load and compile", formatMs(result.compileMs)],
          ["First run", formatMs(result.firstRunMs)],
          ["Later runs", formatMs(result.runMs)],
        ]}
      />
      <div class={result.inputs.length > 0 ? "columns" : ""}>
        <TensorsCard title="Outputs" tensors={result.outputs} itemNames={itemNames} />
        <TensorsCard title="Inputs from files" tensors={result.inputs} itemNames={itemNames} />
      </div>
      <Profile steps={result.steps} />
    </>
  );
}
