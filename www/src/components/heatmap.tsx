// A heatmap of a matrix with zoom and pan, and a table of the values around its cursor.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { unravelIndex } from "../../../analysis/collections.js";
import { formatNumber } from "../../../analysis/format.js";
import type { Preview } from "../worker/preview.js";
import { useElementSize } from "./controls.js";

const NEGATIVE_COLOR = [56, 116, 226];
const POSITIVE_COLOR = [232, 98, 48];
const NON_FINITE_COLOR = "#d61ed6";
const MAX_MARKERS = 20_000;
/** The colors saturate this many standard deviations from the center of the scale. */
const SATURATION_STDS = 3;
const MIN_VISIBLE_CELLS = 8;
const VALUE_ROWS = 6;
const VALUE_WIDTH = 92;
const CURSOR_MOVES: Record<string, [number, number]> = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
};

/** The visible range of cells. */
interface Viewport {
  top: number;
  left: number;
  rows: number;
  columns: number;
}

const clamp = (value: number, min: number, max: number) => Math.max(min, Math.min(value, max));

/** Returns the values that map to blue, transparent and orange. The center is zero if the range includes zero. */
function getColorScale({ stats: { min, max, mean, std } }: Preview): [number, number, number] {
  const center = min <= 0 && max >= 0 ? 0 : mean;
  const halfRange = Math.min(SATURATION_STDS * Math.hypot(std, mean - center), Math.max(max - center, center - min));
  return [center - halfRange, center, center + halfRange];
}

function drawHeatmap(canvas: HTMLCanvasElement, preview: Preview, viewport: Viewport, markers: number[]): void {
  const { width, height } = canvas;
  const [, center, high] = getColorScale(preview);
  const image = new ImageData(width, height);
  for (let y = 0, byteOffset = 0; y < height; y++) {
    const start = Math.floor(viewport.top + ((y + 0.5) * viewport.rows) / height) * preview.columns;
    for (let x = 0; x < width; x++, byteOffset += 4) {
      const element = preview.values[start + Math.floor(viewport.left + ((x + 0.5) * viewport.columns) / width)];
      if (element === undefined) continue;
      const value = Number(element) - center;
      const color = value < 0 ? NEGATIVE_COLOR : POSITIVE_COLOR;
      for (let channel = 0; channel < 3; channel++) image.data[byteOffset + channel] = color[channel] as number;
      image.data[byteOffset + 3] = (255 * Math.abs(value)) / (high - center);
    }
  }
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  context.putImageData(image, 0, 0);
  // Most cells of a large matrix map to no pixel, but a single NaN must be visible.
  context.fillStyle = NON_FINITE_COLOR;
  const cellWidth = width / viewport.columns;
  const cellHeight = height / viewport.rows;
  for (const flatIndex of markers) {
    const x = (flatIndex % preview.columns) - viewport.left;
    const y = Math.floor(flatIndex / preview.columns) - viewport.top;
    context.fillRect(x * cellWidth, y * cellHeight, Math.max(cellWidth, 3), Math.max(cellHeight, 3));
  }
}

/** Returns the flat indices of NaN and infinite values, subsampled evenly to at most `MAX_MARKERS`. */
function findNonFiniteIndices({ values, stats: { nans, infinities } }: Preview): number[] {
  const markers: number[] = [];
  const step = Math.ceil((nans + infinities) / MAX_MARKERS);
  for (
    let flatIndex = 0, nonFiniteCount = 0;
    nonFiniteCount < nans + infinities && flatIndex < values.length;
    flatIndex++
  ) {
    if (!Number.isFinite(values[flatIndex]) && nonFiniteCount++ % step === 0) markers.push(flatIndex);
  }
  return markers;
}

/** Formats the tensor coordinates of the value at `flatIndex` in the preview. */
function formatIndex({ shape, spans }: Preview, flatIndex: number, reversed?: boolean): string {
  const bandLength = spans[0]?.count ?? 1;
  const tensorIndex = (spans[Math.floor(flatIndex / bandLength)]?.start ?? 0) + (flatIndex % bandLength);
  return `[${unravelIndex(tensorIndex, shape, reversed).join(", ")}]`;
}

/** `reversed` shows indices with the fastest axis first, as GGUF lists dimensions. */
export function Heatmap({ preview, reversed }: { preview: Preview; reversed?: boolean }) {
  const { values, columns, cursorIndex = 0 } = preview;
  const rows = Math.ceil(values.length / columns);
  const fullViewport = { top: 0, left: 0, rows, columns };
  const [ref, { width, height }] = useElementSize<HTMLCanvasElement>();
  const [viewport, setViewport] = useState<Viewport>(fullViewport);
  const [[row, column], setCursor] = useState([Math.floor(cursorIndex / columns), cursorIndex % columns]);
  const markers = useMemo(() => findNonFiniteIndices(preview), [preview]);
  const dragStart = useRef<{ x: number; y: number; viewport: Viewport } | undefined>(undefined);
  useLayoutEffect(() => {
    if (ref.current && width > 0 && height > 0)
      drawHeatmap(Object.assign(ref.current, { width, height }), preview, viewport, markers);
  }, [preview, viewport, width, height]);

  const setClampedViewport = (next: Viewport) =>
    setViewport({
      ...next,
      top: clamp(next.top, 0, rows - next.rows),
      left: clamp(next.left, 0, columns - next.columns),
    });
  /** Zooms by `factor`, and keeps the cell at `y`, `x` at its screen position. */
  const zoom = (factor: number, y = row + 0.5, x = column + 0.5) => {
    const scaleSize = (size: number, totalCount: number) =>
      clamp(size / factor, Math.min(MIN_VISIBLE_CELLS, totalCount), totalCount);
    const size = { rows: scaleSize(viewport.rows, rows), columns: scaleSize(viewport.columns, columns) };
    const top = y - ((y - viewport.top) * size.rows) / viewport.rows;
    const left = x - ((x - viewport.left) * size.columns) / viewport.columns;
    setClampedViewport({ ...size, top, left });
  };
  const getCellAt = ({ offsetX, offsetY }: MouseEvent) =>
    [viewport.top + (offsetY / height) * viewport.rows, viewport.left + (offsetX / width) * viewport.columns] as const;
  const moveCursor = (y: number, x: number) => {
    const rowIndex = clamp(Math.floor(y), 0, rows - 1);
    const columnIndex = clamp(Math.floor(x), 0, columns - 1);
    setCursor([rowIndex, columnIndex]);
    setClampedViewport({
      ...viewport,
      top: clamp(viewport.top, rowIndex + 1 - viewport.rows, rowIndex),
      left: clamp(viewport.left, columnIndex + 1 - viewport.columns, columnIndex),
    });
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = CURSOR_MOVES[event.key];
    const step = event.shiftKey ? 16 : 1;
    if (move) moveCursor(row + step * move[0], column + step * move[1]);
    else if (["+", "=", "-"].includes(event.key) && !event.ctrlKey && !event.metaKey) zoom(event.key === "-" ? 0.5 : 2);
    else return;
    event.preventDefault();
  };
  const onWheel = (event: WheelEvent) => {
    // Unless the heatmap has the focus, the wheel scrolls the page. A pinch gesture sets `ctrlKey`.
    if (!event.ctrlKey && document.activeElement !== ref.current) return;
    event.preventDefault();
    zoom(2 ** (-event.deltaY / 200), ...getCellAt(event));
  };
  const onPointerDown = (event: PointerEvent) => {
    ref.current?.setPointerCapture(event.pointerId);
    dragStart.current = { x: event.offsetX, y: event.offsetY, viewport };
    moveCursor(...getCellAt(event));
  };
  const onPointerMove = ({ buttons, offsetX, offsetY }: PointerEvent) => {
    if (!buttons || !dragStart.current) return;
    const { x, y, viewport: startViewport } = dragStart.current;
    setClampedViewport({
      ...startViewport,
      top: startViewport.top + ((y - offsetY) / height) * startViewport.rows,
      left: startViewport.left + ((x - offsetX) / width) * startViewport.columns,
    });
  };

  const listIndicesAround = (centerIndex: number, visibleCount: number, totalCount: number) =>
    Array.from(
      { length: Math.min(visibleCount, totalCount) },
      (_, index) => clamp(centerIndex - (visibleCount >> 1), 0, Math.max(0, totalCount - visibleCount)) + index,
    );
  const visibleColumns = listIndicesAround(column, Math.max(2, Math.floor(width / VALUE_WIDTH) - 1), columns);
  const formatCell = (flatIndex: number, digitCount: number) =>
    flatIndex < values.length ? formatNumber(values[flatIndex] as number, digitCount) : "";
  const toCssPercent = (fraction: number) => `${100 * fraction}%`;
  const [low, , high] = getColorScale(preview);
  const isOneSided = preview.stats.min === 0;
  return (
    <>
      <div class={`heatmap ${rows === 1 ? "strip" : ""}`}>
        <canvas
          ref={ref}
          tabIndex={0}
          aria-label="Heatmap. Arrows move the cursor, and + and - zoom"
          {...{ onKeyDown, onWheel, onPointerDown, onPointerMove }}
        />
        <span
          style={{
            top: toCssPercent((row - viewport.top) / viewport.rows),
            left: toCssPercent((column - viewport.left) / viewport.columns),
            width: toCssPercent(1 / viewport.columns),
            height: toCssPercent(1 / viewport.rows),
          }}
        />
      </div>
      <div class="bar tight">
        <span class="scale">
          {formatNumber(isOneSided ? 0 : low, 3)} <i class={isOneSided ? "half" : ""} /> {formatNumber(high, 3)}
        </span>
        <output class="name" aria-label="Value at the cursor">
          {formatIndex(preview, row * columns + column, reversed)} ={" "}
          {formatCell(row * columns + column, values instanceof Float64Array ? 16 : 7)}
        </output>
        <span class="group">
          <button type="button" aria-label="Zoom in" onClick={() => zoom(2)}>
            +
          </button>
          <button type="button" aria-label="Zoom out" onClick={() => zoom(0.5)}>
            −
          </button>
          <button type="button" onClick={() => setViewport(fullViewport)}>
            Fit
          </button>
        </span>
      </div>
      <table class="values" aria-label="Values">
        <tbody>
          {listIndicesAround(row, VALUE_ROWS, rows).map((rowIndex) => (
            <tr key={rowIndex}>
              <th scope="row">{formatIndex(preview, rowIndex * columns + (visibleColumns[0] ?? 0), reversed)}</th>
              {visibleColumns.map((columnIndex) => (
                <td key={columnIndex} class={rowIndex === row && columnIndex === column ? "current" : ""}>
                  {formatCell(rowIndex * columns + columnIndex, 4)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}
