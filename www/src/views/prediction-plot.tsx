// The plot of two models' predictions by position, and the details of one position.
import { useMemo, useState } from "preact/hooks";
import type { PositionComparison } from "tensorspan";
import { formatCount, formatNumber, formatPercent } from "../../../analysis/format.js";
import { Select } from "../components/controls.js";
import { escapeControlCharacters, TokenText } from "../components/tokens.js";
import type { MethodResult } from "../model-worker.js";

/** With more positions than this, a bar shows the position of largest magnitude among several. */
const MAX_BAR_COUNT = 1000;
const SERIES = {
  "KL divergence": (position: PositionComparison) => position.klDivergence,
  "Loss of B minus loss of A": (position: PositionComparison) => position.referenceLogprob - position.otherLogprob,
};
type SeriesName = keyof typeof SERIES;

/** Returns the index of the position that each bar shows. */
function selectBars(values: number[]): number[] {
  const groupLength = Math.ceil(values.length / MAX_BAR_COUNT);
  const bars: number[] = [];
  for (const [index, value] of values.entries()) {
    const barIndex = Math.floor(index / groupLength);
    if (Math.abs(value) > Math.abs(values[bars[barIndex] ?? -1] ?? -0) || bars.length === barIndex)
      bars[barIndex] = index;
  }
  return bars;
}

export function PredictionPlot({ comparison, texts }: MethodResult<"compareOnText">) {
  const { positions, tokenIndices } = comparison;
  const [seriesName, setSeriesName] = useState<SeriesName>("KL divergence");
  const [selectedBar, setSelectedBar] = useState<number>();
  const values = useMemo(() => positions.map(SERIES[seriesName]), [seriesName]);
  const bars = useMemo(() => selectBars(values), [values]);
  const heights = bars.map((index) => values[index] as number);
  const max = Math.max(0, ...heights);
  const min = Math.min(0, ...heights);
  const currentBar = selectedBar ?? Math.max(0, heights.indexOf(max));
  const index = bars[currentBar] as number;
  const position = positions[index] as PositionComparison;
  const { excerpt, target, topOfA, topOfB } = texts[index] as (typeof texts)[number];

  const getY = (value: number) => (100 * (max - value)) / (max - min || 1);
  const createPath = (isAgreement: boolean) =>
    bars
      .map((index, bar) => {
        const { referenceTopId, otherTopId } = positions[index] as PositionComparison;
        const isIncluded = (referenceTopId === otherTopId) === isAgreement;
        return isIncluded ? `M${bar} ${getY(0)}V${getY(heights[bar] as number)}h1V${getY(0)}z` : "";
      })
      .join("");
  const selectBar = (bar: number) => setSelectedBar(Math.max(0, Math.min(bars.length - 1, bar)));
  const onPointer = (event: PointerEvent) => {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    selectBar(Math.floor((bars.length * (event.clientX - left)) / width));
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const step = event.shiftKey ? 16 : 1;
    const bar = { ArrowLeft: currentBar - step, ArrowRight: currentBar + step, Home: 0, End: Infinity }[event.key];
    if (bar === undefined) return;
    event.preventDefault();
    selectBar(bar);
  };
  return (
    <figure class="prediction-plot">
      <div class="controls">
        <Select
          label="Plot"
          value={seriesName}
          options={Object.keys(SERIES) as SeriesName[]}
          onChange={setSeriesName}
        />
        <ul class="legend">
          <li class="role-3">Same top token</li>
          <li class="role-1">Different top token</li>
        </ul>
      </div>
      <div class="plot-frame">
        <div class="plot-axis vertical">
          <span>{formatNumber(max, 2)}</span>
          <span>{formatNumber(min, 2)}</span>
        </div>
        <div
          role="slider"
          tabIndex={0}
          aria-label={`${seriesName} by position`}
          aria-valuemin={tokenIndices[0]}
          aria-valuemax={tokenIndices.at(-1)}
          aria-valuenow={tokenIndices[index]}
          aria-valuetext={`Token ${tokenIndices[index]}, ${target}: ${formatNumber(values[index] as number, 3)}`}
          onPointerDown={onPointer}
          onPointerMove={onPointer}
          onKeyDown={onKeyDown}
        >
          <svg viewBox={`0 0 ${bars.length} 100`} preserveAspectRatio="none" aria-hidden="true">
            <path class="role-3" d={createPath(true)} />
            <path class="role-1" d={createPath(false)} />
            <line x1={currentBar + 0.5} x2={currentBar + 0.5} y1={0} y2={100} />
          </svg>
        </div>
        <div class="plot-axis">
          <span>Token {formatCount(tokenIndices[0] as number)}</span>
          <span>Nats at each scored position</span>
          <span>{formatCount(tokenIndices.at(-1) as number)}</span>
        </div>
      </div>
      <figcaption>
        <p class="name">
          <span class="muted">…{escapeControlCharacters(excerpt)}</span>
          <TokenText text={target} />
        </p>
        <dl class="figures">
          {Object.entries({
            Token: formatCount(tokenIndices[index] as number),
            "KL divergence": formatNumber(position.klDivergence, 3),
            "Probability in A": formatPercent(Math.exp(position.referenceLogprob)),
            "Probability in B": formatPercent(Math.exp(position.otherLogprob)),
            "Top token of A": <TokenText text={topOfA} />,
            "Top token of B": <TokenText text={topOfB} />,
          }).map(([label, value]) => (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{value}</dd>
            </div>
          ))}
        </dl>
      </figcaption>
    </figure>
  );
}
