// A tensor's statistics, histogram and values.
import { useState } from "preact/hooks";
import type { Histogram, TensorStats } from "tensorspan";
import { countElements } from "../../../analysis/collections.js";
import { formatCount, formatNumber, formatPercent } from "../../../analysis/format.js";
import type { Finding } from "../../../analysis/scan.js";
import type { Preview } from "../worker/preview.js";
import { Checkbox, StatisticList } from "./controls.js";
import { Heatmap } from "./heatmap.js";

function formatStats({ count, min, max, mean, std, zeros, nans, infinities }: TensorStats): [string, string][] {
  const formatStatistic = (value: number) => (Number.isNaN(value) ? "none" : formatNumber(value));
  return [
    ["Min", formatStatistic(min)],
    ["Max", formatStatistic(max)],
    ["Mean", formatStatistic(mean)],
    ["Std", formatStatistic(std)],
    ["Zeros", formatPercent(zeros / (count || 1))],
    ["NaN", formatCount(nans)],
    ["Inf", formatCount(infinities)],
  ];
}

function HistogramChart({ histogram: { min, max, counts } }: { histogram: Histogram }) {
  const [isLogScale, setLogScale] = useState(false);
  const scale = isLogScale ? Math.log1p : (count: number) => count;
  const maxHeight = scale(Math.max(...counts, 1));
  const formatBinEdge = (bin: number) => formatNumber(min + ((max - min) * bin) / counts.length, 3);
  return (
    <figure class="histogram">
      <svg viewBox={`0 0 ${counts.length} 100`} preserveAspectRatio="none" role="img" aria-label="Histogram">
        {counts.map((count, bin) => {
          const height = count && Math.max(1.5, (100 * scale(count)) / maxHeight);
          return (
            <rect key={bin} x={bin + 0.08} width={0.84} y={100 - height} height={height}>
              <title>{`${formatBinEdge(bin)} to ${formatBinEdge(bin + 1)}: ${formatCount(count)}`}</title>
            </rect>
          );
        })}
      </svg>
      <figcaption>
        <span>{formatBinEdge(0)}</span>
        <Checkbox label="Log scale" value={isLogScale} onChange={setLogScale} />
        <span>{formatBinEdge(counts.length)}</span>
      </figcaption>
    </figure>
  );
}

/** `exactStats` are statistics of the whole tensor, if `preview` is a sample: all of them, or the counts of a scan. */
export function TensorPreview({
  preview,
  exactStats,
  reversed,
}: {
  preview: Preview;
  exactStats?: TensorStats | Finding["counts"];
  reversed?: boolean;
}) {
  const { stats, shape, sampled, spans, values } = preview;
  if (values.length === 0) return <p class="empty">The tensor has no elements.</p>;
  const sampledPercent = formatPercent(values.length / countElements(shape));
  return (
    <div class="preview">
      {sampled && (
        <p class="sample">
          <strong>Sample:</strong> {formatCount(values.length)} values ({sampledPercent}), in {spans.length} evenly
          spaced bands.{" "}
          {!exactStats
            ? "The figures are of the sample."
            : "mean" in exactStats
              ? "The figures are of the whole tensor."
              : "The scan counted NaN and Inf in all values."}
        </p>
      )}
      <StatisticList small statistics={formatStats({ ...stats, ...exactStats })} />
      <HistogramChart histogram={preview.histogram} />
      <Heatmap key={preview} preview={preview} reversed={reversed} />
    </div>
  );
}
