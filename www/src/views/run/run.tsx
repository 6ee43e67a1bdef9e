import { useRef, useState } from "preact/hooks";
import { Card, FileButton, Select } from "../../components/controls.js";
import { useDropHandler } from "../../components/file-drop.js";
import { TaskStatus, useQuery, useTask } from "../../components/task.js";
import { guessMediaKind } from "../../media-kind.js";
import type { LocalFile } from "../../protocol.js";
import { updateRoute } from "../../route.js";
import type { RunRequest } from "../../worker/run/run.js";
import type { ViewProps } from "../view-props.js";
import { type RunResult, RunResults } from "./results.js";

const MAX_MEDIA_INPUTS = 4;
const DEVICES = { CPU: "cpu", WebGPU: "webgpu" } as const;

interface Settings extends Pick<RunRequest, "files" | "normalization"> {
  /** The text of each size field that the user has edited. */
  sizeTexts: Map<string, string>;
  device: keyof typeof DEVICES;
}

function createRequest({ sizeTexts, device, ...settings }: Settings): RunRequest {
  const sizes = [...sizeTexts]
    .filter(([, text]) => /^\d+$/.test(text))
    .map(([name, text]) => [name, Number(text)] as const);
  return { ...settings, device: DEVICES[device], sizes: new Map(sizes) };
}

export function RunView({ worker, report, route }: ViewProps) {
  const [settings, setSettings] = useState<Settings>({ sizeTexts: new Map(), files: new Map(), device: "CPU" });
  const { sizeTexts, files } = settings;
  const mediaInputs = report.signature?.mediaInputs.slice(0, MAX_MEDIA_INPUTS) ?? [];
  const runTask = useTask<RunResult>();
  // The view is mounted while it is hidden, and finding the default sizes reads files and infers shapes.
  const isVisible = route.tab === "run";
  const formTask = useQuery(
    async (job) => (isVisible ? worker.call(job, "describeInputs", createRequest(settings)) : undefined),
    [isVisible, sizeTexts, files],
  );
  // The previous fields stay mounted until the next are known, which preserves the keyboard focus.
  const formRef = useRef(formTask.value);
  formRef.current = formTask.value ?? formRef.current;
  const { dimensions = [], normalizations = [] } = formRef.current ?? {};

  const startRun = (runSettings: Settings) =>
    runTask.start((job) => worker.call(job, "runModel", createRequest(runSettings)));
  const changeSettings = (changes: Partial<Settings>) => {
    runTask.reset();
    setSettings({ ...settings, ...changes });
  };
  const setSize = (name: string, text: string) => {
    const derivedNames = new Set(dimensions.filter(({ isDerived }) => isDerived).map((dimension) => dimension.name));
    const keptTexts = [...sizeTexts].filter(([otherName]) => derivedNames.has(name) || !derivedNames.has(otherName));
    changeSettings({ sizeTexts: new Map(keptTexts).set(name, text) });
  };
  const runOnFiles = (name: string, localFiles: LocalFile[]) => {
    const nextSettings = {
      ...settings,
      files: new Map(files).set(
        name,
        localFiles.map(([, file]) => file),
      ),
    };
    setSettings(nextSettings);
    startRun(nextSettings);
  };
  const clearFiles = (name: string, button: HTMLElement) => {
    // The button is about to be removed, so the keyboard focus moves to the one that chooses a file.
    button.parentElement?.querySelector("button")?.focus();
    changeSettings({ files: new Map([...files].filter(([otherName]) => otherName !== name)) });
  };
  useDropHandler((localFiles) => {
    const kinds = localFiles.map(([path]) => guessMediaKind(path));
    const input = mediaInputs.find((candidate) => candidate.kinds[0] === kinds[0]) ?? mediaInputs[0];
    if (!input || kinds.length === 0 || !kinds.every(Boolean)) return false;
    updateRoute({ tab: "run" });
    runOnFiles(input.name, localFiles);
    return true;
  });
  const onSubmit = (event: Event) => {
    event.preventDefault();
    startRun(settings);
  };
  const hasRunStatus = runTask.isRunning || runTask.isCanceled || runTask.error !== undefined;
  return (
    <>
      <Card title="Run on this device">
        <div class="body">
          {mediaInputs.map(({ name, kinds }) => (
            <div key={name} class="controls">
              <span class="name">{name}</span>
              <span class="muted file-names">
                {files
                  .get(name)
                  ?.map((file) => file.name)
                  .join(", ") ?? `Random values, or drop ${kinds.join(", ")} or video files.`}
              </span>
              <FileButton label="Choose a file" onFiles={(localFiles) => runOnFiles(name, localFiles)} />
              {files.has(name) && (
                <button type="button" onClick={({ currentTarget }) => clearFiles(name, currentTarget)}>
                  Clear
                </button>
              )}
            </div>
          ))}
          <form onSubmit={onSubmit}>
            {dimensions.map(({ name, size, isDerived }) => (
              <label key={name} class="field">
                <span>
                  {name}
                  {isDerived && !sizeTexts.has(name) && " (automatic)"}
                </span>
                <input
                  type="number"
                  required
                  min={0}
                  value={sizeTexts.get(name) ?? size}
                  onInput={(event) => setSize(name, event.currentTarget.value)}
                />
              </label>
            ))}
            {normalizations[0] && (
              <Select
                label="Pixels"
                value={settings.normalization ?? normalizations[0]}
                options={normalizations}
                onChange={(normalization) => changeSettings({ normalization })}
              />
            )}
            <Select
              label="Device"
              value={settings.device}
              options={["CPU", "WebGPU"]}
              onChange={(device) => changeSettings({ device })}
            />
            <button type="submit" class="primary">
              Run
            </button>
          </form>
        </div>
      </Card>
      <TaskStatus
        task={hasRunStatus ? runTask : formTask}
        label={hasRunStatus ? "Running" : "Finding the input sizes"}
      />
      {runTask.value && <RunResults result={runTask.value} />}
    </>
  );
}
