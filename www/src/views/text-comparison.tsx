// The card of Compare that runs both language models on a text.
import { useLayoutEffect, useState } from "preact/hooks";
import { formatBytes } from "../../../analysis/format.js";
import { DEFAULT_WINDOW_LENGTH, describeWindows, listTextMeasures } from "../../../analysis/text-comparison.js";
import sampleText from "../../public/sample-text.txt";
import { CacheStatus } from "../components/cache-status.js";
import { Card, Select } from "../components/controls.js";
import { DeviceSelect } from "../components/device-select.js";
import { createRetainedState } from "../components/retained-state.js";
import { TaskStatus, useQuery, useTask } from "../components/task.js";
import type { MethodResult, ModelWorker } from "../model-worker.js";
import type { DeviceChoice } from "../worker/language-model.js";
import { PredictionPlot } from "./prediction-plot.js";

const WINDOW_LENGTHS = ["128", "256", "512", "1024", "2048"];

const useText = createRetainedState(sampleText);
const useWindowLength = createRetainedState(`${DEFAULT_WINDOW_LENGTH}`);

function ComparisonForm({ worker, weightBytes }: { worker: ModelWorker; weightBytes: number }) {
  const [text, setText] = useText();
  const [windowLength, setWindowLength] = useWindowLength();
  const [device, setDevice] = useState<DeviceChoice>("auto");
  const task = useTask<MethodResult<"compareOnText">, string>();
  useLayoutEffect(task.reset, [text, windowLength, device]);
  const startComparison = () =>
    task.start((job) => worker.call(job, "compareOnText", text, Number(windowLength), device));
  const result = task.value;
  return (
    <Card title="Predictions on a text" class="text-comparison">
      <div class="body">
        <p class="muted">
          Both models predict each next token of this text, which you can replace with your own. The closer B is to A,
          the lower the KL divergence.
        </p>
        <textarea
          aria-label="Text to predict"
          rows={4}
          spellcheck={false}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <div class="controls">
          <button type="button" class="primary" onClick={startComparison}>
            Compare predictions ({formatBytes(weightBytes)})
          </button>
          <Select label="Window" value={windowLength} options={WINDOW_LENGTHS} onChange={setWindowLength} />
          <DeviceSelect value={device} onChange={setDevice} />
          {text !== sampleText && (
            <button type="button" onClick={() => setText(sampleText)}>
              Use the sample text
            </button>
          )}
          <TaskStatus task={task} label={task.partial ?? "Checking both models"} />
        </div>
        {result && (
          <>
            <dl class="measures">
              {listTextMeasures(result.comparison).map(([label, value, error]) => (
                <div key={label}>
                  <dt>{label}</dt>
                  <dd>
                    {value} <small class="muted">{error}</small>
                  </dd>
                </div>
              ))}
            </dl>
            <PredictionPlot {...result} />
            <p class="muted">{describeWindows(result.comparison)}, as in llama.cpp.</p>
          </>
        )}
        <CacheStatus worker={worker} revision={task.isRunning} />
      </div>
    </Card>
  );
}

/** It is empty unless the worker's two models may be language models. */
export function TextComparisonCard({ worker }: { worker: ModelWorker }) {
  const pair = useQuery((job) => worker.call(job, "describeGeneratorPair"), []).value;
  if (!pair) return null;
  if (pair.isRunnable) return <ComparisonForm worker={worker} weightBytes={pair.weightBytes} />;
  return (
    <p class="notice muted">To compare perplexities and predictions too, select a GGUF or ONNX file for both models.</p>
  );
}
