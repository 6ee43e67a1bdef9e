import { useLayoutEffect, useRef } from "preact/hooks";
import { formatNumber, formatShape } from "../../../analysis/format.js";
import { Card, StatisticList } from "../components/controls.js";
import { TensorPreview } from "../components/preview.js";
import { SaveButton } from "../components/save-button.js";
import type { MethodResult, ModelWorker } from "../model-worker.js";

type MediaReport = MethodResult<"open"> & { kind: "media" };

/** Half the height of the line that silence draws, as a fraction of full scale. */
const MIN_AMPLITUDE = 0.004;

function Thumbnail({ image, label }: { image: ImageData; label: string }) {
  const ref = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => ref.current?.getContext("2d")?.putImageData(image, 0, 0), [image]);
  return <canvas ref={ref} width={image.width} height={image.height} role="img" aria-label={label} />;
}

function Waveform({ envelope, seconds }: NonNullable<MediaReport["waveform"]>) {
  const peak = Math.max(1, ...envelope.flat().map(Math.abs));
  const strokes = envelope.map(
    ([min, max], column) =>
      `M${column + 0.5} ${-Math.max(max / peak, MIN_AMPLITUDE)}V${-Math.min(min / peak, -MIN_AMPLITUDE)}`,
  );
  return (
    <figure class="waveform">
      <svg viewBox={`0 -1 ${envelope.length} 2`} preserveAspectRatio="none" role="img" aria-label="Waveform">
        <path d={strokes.join("")} />
      </svg>
      <figcaption>
        {[0, 0.25, 0.5, 0.75, 1].map((fraction) => (
          <span key={fraction}>{formatNumber(fraction * seconds, 3)} s</span>
        ))}
      </figcaption>
    </figure>
  );
}

export function MediaView({ worker, report }: { worker: ModelWorker; report: MediaReport }) {
  const { name, dtype, statistics, preview, thumbnails, waveform } = report;
  const saveButton = (
    <SaveButton
      label="Save as npy"
      fileName={`${name}.npy`}
      outputBytes={report.npyBytes}
      write={(job, file) => worker.call(job, "exportMedia", file)}
    />
  );
  return (
    <>
      <StatisticList statistics={[["Type", dtype], ["Shape", formatShape(preview.shape)], ...statistics]} />
      <div class="columns">
        <Card title="As decoded">
          <div class="body">
            <div class="thumbnails">
              {thumbnails.map((image, index) => (
                <Thumbnail key={image} image={image} label={`Image ${index + 1}`} />
              ))}
              {waveform && <Waveform {...waveform} />}
            </div>
            <p class="muted">To feed it to a model, open an ONNX file and then drop this one again.</p>
          </div>
        </Card>
        <Card title="As a tensor" tools={saveButton}>
          <TensorPreview preview={preview} exactStats={preview.stats} />
        </Card>
      </div>
    </>
  );
}
