// The page of one model: it opens the model, and shows its heading and its views as tabs.
import type { ComponentType } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { FileSelection } from "../../../analysis/location.js";
import { Select, Warnings } from "../components/controls.js";
import { ReadProgressMeter } from "../components/read-progress.js";
import { TaskStatus, useQuery } from "../components/task.js";
import { type OpenedFile, openRoute } from "../model-source.js";
import { ModelWorker } from "../model-worker.js";
import { followLink, type Route, updateRoute } from "../route.js";
import { confirmDiscard } from "../unsaved-work.js";
import { ChatView } from "./chat/chat.js";
import { CompareView } from "./compare.js";
import { ExportView } from "./export.js";
import { GraphView } from "./graph.js";
import { MediaView } from "./media.js";
import { MetadataView } from "./metadata.js";
import { OverviewView } from "./overview.js";
import { RunView } from "./run/run.js";
import { TensorsView } from "./tensors.js";
import { TokenizerView } from "./tokenizer.js";
import type { ViewProps } from "./view-props.js";

const VIEWS: Record<string, ComponentType<ViewProps>> = {
  Overview: OverviewView,
  Chat: ChatView,
  Graph: GraphView,
  Run: RunView,
  Tensors: TensorsView,
  Metadata: MetadataView,
  Tokenizer: TokenizerView,
  Compare: CompareView,
  Export: ExportView,
};

function Tabs(props: Omit<ViewProps, "checkedNames" | "setCheckedNames">) {
  const [checkedNames, setCheckedNames] = useState<ReadonlySet<string>>(new Set());
  const views = Object.entries(VIEWS).filter(
    ([name]) => props.report.signature || (name !== "Graph" && name !== "Run"),
  );
  const currentIndex = Math.max(
    0,
    views.findIndex(([name]) => name.toLowerCase() === props.route.tab),
  );
  // A view stays mounted once shown, so that its tasks continue. Run is always mounted, to handle dropped media.
  const mountedViews = useRef(new Set(["Run"])).current.add(views[currentIndex]?.[0] ?? "");
  const onKeyDown = (event: KeyboardEvent) => {
    const nextIndex = { ArrowLeft: currentIndex - 1, ArrowRight: currentIndex + 1, Home: 0, End: -1 }[event.key];
    if (nextIndex === undefined) return;
    event.preventDefault();
    const tab = document.getElementById(`tab-${views.at(nextIndex % views.length)?.[0]}`);
    tab?.click();
    tab?.focus();
  };
  return (
    <>
      <div role="tablist" aria-label="Views" onKeyDown={onKeyDown}>
        {views.map(([name], index) => (
          <button
            key={name}
            id={`tab-${name}`}
            type="button"
            role="tab"
            aria-selected={index === currentIndex}
            tabIndex={index === currentIndex ? 0 : -1}
            onClick={() => updateRoute({ tab: name.toLowerCase() })}
          >
            {name}
          </button>
        ))}
      </div>
      {views.map(
        ([name, View], index) =>
          mountedViews.has(name) && (
            <div key={name} role="tabpanel" aria-labelledby={`tab-${name}`} hidden={index !== currentIndex}>
              <View {...props} {...{ checkedNames, setCheckedNames }} />
            </div>
          ),
      )}
    </>
  );
}

/** The page stays mounted while the user switches among the files of one source, so the File menu keeps the focus. */
export function ModelPage({ route, openCount }: { route: Route; openCount: number }) {
  const [worker, setWorker] = useState<ModelWorker>();
  const task = useQuery<OpenedFile, FileSelection>((job) => openRoute(job, route, setWorker), [route.file, openCount]);
  const opened = task.value;
  const report = opened?.report;
  const model = report?.kind === "model" ? report : undefined;
  const selectionRef = useRef<FileSelection | undefined>(undefined);
  selectionRef.current = model ?? task.partial ?? selectionRef.current;
  const modelPaths = selectionRef.current?.modelPaths ?? [];
  const path = route.file ?? selectionRef.current?.path ?? "";
  useEffect(() => {
    document.title = `${report ? `${report.name} · ` : ""}tensorspan inspector`;
    if (report) ModelWorker.prestart();
  }, [report]);
  return (
    <main>
      <div class="title">
        {report && <h2>{report.name}</h2>}
        {modelPaths.some((otherPath) => otherPath !== path) && (
          <Select
            label="File"
            value={path}
            options={modelPaths.includes(path) ? modelPaths : [path, ...modelPaths]}
            onChange={(file) => followLink({ file })}
          />
        )}
        {worker && (opened || task.isRunning) && (
          <ReadProgressMeter key={worker} worker={worker} tensorBytes={model?.overview.bytes ?? 0} />
        )}
      </div>
      <TaskStatus task={task} label="Opening" />
      <Warnings
        messages={model?.warnings ?? []}
        onRetry={model?.hasTransientWarning ? () => confirmDiscard() && task.retry() : undefined}
      />
      {opened && model && <Tabs worker={opened.worker} report={model} route={route} />}
      {opened && report?.kind === "media" && <MediaView worker={opened.worker} report={report} />}
    </main>
  );
}
