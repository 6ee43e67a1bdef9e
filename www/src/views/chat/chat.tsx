// The Chat tab: it checks the model from its header, loads it on request, and then shows the conversation.
import { useEffect, useState } from "preact/hooks";
import { formatBytes, formatCount } from "../../../../analysis/format.js";
import { CacheStatus } from "../../components/cache-status.js";
import { Card } from "../../components/controls.js";
import { DeviceSelect } from "../../components/device-select.js";
import { createRetainedState } from "../../components/retained-state.js";
import { TaskStatus, useQuery, useTask } from "../../components/task.js";
import { SAMPLES } from "../../model-source.js";
import type { MethodResult } from "../../model-worker.js";
import { followLink } from "../../route.js";
import type { DeviceChoice } from "../../worker/language-model.js";
import type { ViewProps } from "../view-props.js";
import { ConversationCard, type Turn } from "./conversation.js";
import { ChatSampleButton, useDownloadApproval } from "./sample.js";
import { type ChatSettings, parseSettings, SettingsCard } from "./settings.js";

const DEVICE_NAMES = { cpu: "CPU", webgpu: "WebGPU" };
const MAX_SUGGESTED_FILES = 8;
/** A load from the cache may still request the few bytes between tensors. */
const MIN_CACHED_FRACTION = 0.99;

const useSettings = createRetainedState<ChatSettings>({});

/** Offers the other runnable files of the repository, and a model that is known to work. */
function OtherModels({ report }: Pick<ViewProps, "report">) {
  const paths = report.modelPaths.filter((path) => path !== report.path && /\.(gguf|onnx)$/i.test(path));
  return (
    <>
      <p class="muted">Try another model{paths.length > 0 && ", such as one of these files"}:</p>
      <div class="controls">
        {paths.slice(0, MAX_SUGGESTED_FILES).map((file) => (
          <button key={file} type="button" onClick={() => followLink({ file })}>
            {file}
          </button>
        ))}
        <ChatSampleButton />
      </div>
    </>
  );
}

function LoadOffer({ name, header, onLoad }: { name: string; header: MethodResult<"checkChat">; onLoad?(): void }) {
  const { fileBytes, storedBytes, isRemote, contextLength, device } = header;
  const needsDownload = isRemote && storedBytes < MIN_CACHED_FRACTION * fileBytes;
  const origin = needsDownload ? "The download is kept in this browser" : "It needs no download";
  return (
    <>
      <h4>Chat with {name}</h4>
      <p class="muted">
        It runs in this page on {DEVICE_NAMES[device]}, with a context of {formatCount(contextLength)} tokens. {origin}.
      </p>
      {onLoad && (
        <button type="button" class="primary" onClick={onLoad}>
          {needsDownload ? "Download" : "Load"} {formatBytes(fileBytes)} and chat
        </button>
      )}
      {name === SAMPLES.GGUF && (
        <>
          <p class="muted">This sample has made-up weights, so its answers are noise. For a trained model:</p>
          <ChatSampleButton />
        </>
      )}
    </>
  );
}

export function ChatView({ worker, report, route }: ViewProps) {
  const [device, setDevice] = useState<DeviceChoice>("auto");
  const [settings, setSettings] = useSettings();
  const [turns, setTurns] = useState<Turn[]>([]);
  const [isApproved, setApproved] = useDownloadApproval(route);
  const loadTask = useTask<MethodResult<"loadChat">>();
  const checkTask = useQuery(
    (job) => {
      loadTask.reset();
      return worker.call(job, "checkChat", device);
    },
    [device],
  );
  const header = checkTask.value;
  const loaded = loadTask.value;
  useEffect(() => {
    if (header && isApproved) loadTask.start((job) => worker.call(job, "loadChat", device, header.fileBytes));
  }, [header, isApproved]);

  const { options, errors } = parseSettings(settings);
  const hasTemplate = header?.hasTemplate ?? true;
  const fallbackReason = (loaded ?? header)?.fallbackReason;
  const fallbackEffect = (loaded ?? header)?.device === "cpu" ? "The CPU is used" : "Slower shaders are used";
  const { fraction = 0 } = loadTask;
  const fileBytes = header?.fileBytes ?? 0;
  const loadLabel = loadTask.isRunning
    ? `Loading ${formatBytes(fraction * fileBytes)} of ${formatBytes(fileBytes)}`
    : "Loading";
  return (
    <div class="split wide">
      {loaded ? (
        <ConversationCard
          deviceName={`${DEVICE_NAMES[loaded.device]}${loaded.isEmulated ? " (emulated)" : ""}`}
          systemPrompt={settings.systemPrompt}
          options={Object.keys(errors).length === 0 ? options : undefined}
          {...{ worker, hasTemplate, turns, setTurns }}
        />
      ) : (
        <Card title="Chat" class="chat">
          <div class="chat-intro">
            {header && (
              <LoadOffer name={report.name} header={header} onLoad={isApproved ? undefined : () => setApproved(true)} />
            )}
            <TaskStatus task={checkTask} label="Checking the model" />
            <TaskStatus task={loadTask} label={loadLabel} />
            {(checkTask.error ?? loadTask.error) !== undefined && <OtherModels report={report} />}
          </div>
        </Card>
      )}
      <SettingsCard {...{ settings, errors, hasTemplate }} onChange={setSettings}>
        <DeviceSelect value={device} onChange={setDevice} />
        {fallbackReason && (
          <p class="muted">
            {fallbackEffect}, because {fallbackReason}.
          </p>
        )}
        <CacheStatus
          worker={worker}
          revision={loadTask.isRunning ?? loaded}
          onClear={() => isApproved || checkTask.retry()}
        />
      </SettingsCard>
    </div>
  );
}
