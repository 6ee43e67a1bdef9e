import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { TensorEntry } from "tensorspan";
import {
  countDifferences,
  hasDifference,
  isComparable,
  type ModelDiff,
  type TensorPair,
} from "../../../analysis/compare.js";
import { formatBytes, formatCount, formatNumber, formatPercent, formatShape } from "../../../analysis/format.js";
import type { FileSelection } from "../../../analysis/location.js";
import {
  Card,
  Checkbox,
  createMatcher,
  FileButton,
  Meter,
  SearchInput,
  Select,
  StatisticList,
  Table,
  Warnings,
} from "../components/controls.js";
import { useDropHandler } from "../components/file-drop.js";
import { TaskStatus, useTask } from "../components/task.js";
import { guessMediaKind } from "../media-kind.js";
import { createRemoteRequest } from "../model-source.js";
import type { MethodResult, ModelWorker } from "../model-worker.js";
import type { LocalFile } from "../protocol.js";
import { updateRoute } from "../route.js";
import { MetadataDiffCard } from "./metadata-diff.js";
import { TextComparisonCard } from "./text-comparison.js";
import type { ViewProps } from "./view-props.js";

const formatType = (entry?: TensorEntry) => (entry ? `${entry.dtype} ${formatShape(entry.shape)}` : "absent");
const getSeverity = ({ error }: TensorPair) => (error ? (error.nonFinite ? Infinity : error.relativeError) : -1);

function DiffView({ worker, headerDiff }: { worker: ModelWorker; headerDiff: ModelDiff }) {
  const valueTask = useTask<ModelDiff>();
  const diff = valueTask.value ?? valueTask.partial ?? headerDiff;
  const hasValues = diff !== headerDiff;
  const [query, setQuery] = useState("");
  const [showsAll, setShowsAll] = useState(false);
  const sortedPairs = useMemo(() => diff.tensors.toSorted((a, b) => getSeverity(b) - getSeverity(a) || 0), [diff]);
  const matches = createMatcher(query);
  const pairs = sortedPairs.filter((pair) => (showsAll || hasDifference(pair)) && matches(pair.a?.name, pair.b?.name));
  const maxRelativeError = sortedPairs.map(getSeverity).find(Number.isFinite) ?? 0;
  const comparedBytes = headerDiff.tensors
    .filter(isComparable)
    .reduce((sum, { a, b }) => sum + (a?.bytes ?? 0) + (b?.bytes ?? 0), 0);
  const renderCells = ({ a, b, conversion, error }: TensorPair) => {
    const name = (
      <>
        {(a ?? b)?.name}
        {a && b && a.name !== b.name && <div class="muted">{b.name}</div>}
        {conversion && <div class="muted">({conversion})</div>}
      </>
    );
    if (!hasValues) return [name, formatType(a), formatType(b)];
    const relativeErrorCell = error && (
      <>
        <Meter fraction={error.relativeError / maxRelativeError} />
        {formatPercent(error.relativeError)}
        {error.nonFinite > 0 && <div class="error">{formatCount(error.nonFinite)} NaN or Inf differ</div>}
      </>
    );

    return [
      name,
      formatType(a),
      formatType(b),
      relativeErrorCell,
      error && formatNumber(error.maxError, 3),
      error && formatNumber(error.cosine, 6),
    ];
  };
  const columns = {
    Name: "name",
    A: "",
    B: "",
    ...(hasValues && { "Relative error": "percentage", "Max error": "number", Cosine: "number" }),
  };
  const tools = (
    <>
      <Checkbox label="Show equal ones" value={showsAll} onChange={setShowsAll} />
      <SearchInput label="Filter differences" value={query} onChange={setQuery} />
      {!valueTask.value && (
        <button
          type="button"
          class="primary"
          onClick={() => valueTask.start((job, partial) => worker.call(job, "compareValues", partial))}
        >
          Compare values ({formatBytes(comparedBytes)})
        </button>
      )}
    </>
  );
  return (
    <>
      <StatisticList
        statistics={countDifferences(valueTask.value ?? headerDiff).map(([label, count]) => [
          label,
          formatCount(count),
        ])}
      />
      <Card title="Tensors that differ" tools={tools} class="capped">
        <TaskStatus task={valueTask} label="Comparing" isResumable />
        <Table label="Tensors that differ" columns={columns} items={pairs} renderCells={renderCells} />
      </Card>
      <MetadataDiffCard differences={headerDiff.metadata} />
    </>
  );
}

export function CompareView({ worker, report, route }: ViewProps) {
  const { compare, compareFile: file } = route;
  const [addressText, setAddressText] = useState(compare ?? "");
  const [localSelection, setLocalSelection] = useState<{ files?: LocalFile[] }>({});
  const task = useTask<MethodResult<"compareHeaders">, FileSelection>();
  useEffect(() => {
    const { files } = localSelection;
    if (compare) task.start((job) => worker.call(job, "compareHeaders", createRemoteRequest(compare, file)));
    else if (files) task.start((job) => worker.call(job, "compareHeaders", { files, file }));
    else task.reset();
  }, [compare, file, localSelection]);
  useEffect(() => setAddressText(compare ?? ""), [compare]);
  const selectOtherModel = (compare?: string, files?: LocalFile[]) => {
    setLocalSelection({ files });
    updateRoute({ compare, compareFile: undefined });
  };
  useDropHandler((files) => {
    const isHandled = route.tab === "compare" && !files.every(([path]) => guessMediaKind(path));
    if (isHandled) selectOtherModel(undefined, files);
    return isHandled;
  });
  const onSubmit = (event: Event) => {
    event.preventDefault();
    selectOtherModel(addressText.trim());
  };
  const otherModel = task.value;
  // The menu stays mounted while another of its files opens, which preserves the keyboard focus.
  const selectionRef = useRef<[source: unknown, selection?: FileSelection]>([undefined]);
  const source = compare ?? localSelection.files;
  const [previousSource, previousSelection] = selectionRef.current;
  const selection = otherModel ?? task.partial ?? (previousSource === source ? previousSelection : undefined);
  selectionRef.current = [source, selection];
  return (
    <>
      <Card title="Compare with another model">
        <div class="body">
          <form onSubmit={onSubmit}>
            <input
              class="grow"
              type="text"
              required
              aria-label="The other model"
              placeholder="A URL, or a Hugging Face owner/repo"
              spellcheck={false}
              value={addressText}
              onInput={(event) => setAddressText(event.currentTarget.value)}
            />
            <button type="submit">Compare</button>
            <FileButton label="Choose its files" onFiles={(files) => selectOtherModel(undefined, files)} />
            {selection && selection.modelPaths.length > 1 && (
              <Select
                label="Its file"
                value={file ?? selection.path}
                options={selection.modelPaths}
                onChange={(compareFile) => updateRoute({ compareFile })}
              />
            )}
          </form>
          <p class="muted">
            {otherModel
              ? `A is ${report.name}, and B is ${otherModel.name}. Errors are relative to A.`
              : "You can also drop it here. It may be in another format, such as a quantization of this one."}
          </p>
        </div>
      </Card>
      <TaskStatus task={task} label="Opening the other model" />
      <Warnings messages={otherModel?.warnings ?? []} />
      {otherModel && <TextComparisonCard key={otherModel.diff} worker={worker} />}
      {otherModel && <DiffView key={otherModel} worker={worker} headerDiff={otherModel.diff} />}
    </>
  );
}
