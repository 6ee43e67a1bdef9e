import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { useElementSize } from "../components/controls.js";
import type { GraphNode, Layout } from "../worker/graph.js";

/** The CSS class of each kind of operator. The colors match those of the weights in the treemap. */
const OPERATOR_CLASSES = Object.entries({
  "role-0": /Norm/,
  "role-2": /Attention|Softmax|Rotary/,
  "role-3": /MatMul|Gemm|Einsum|LSTM|GRU/,
  "role-4": /Conv/,
  "role-1": /Relu|Gelu|Sigmoid|Tanh|Erf|Swish|Pool/,
});

interface Props {
  nodes: readonly GraphNode[];
  layout: Layout;
  /** Counts the incoming and outgoing edges of a node in the whole graph. */
  countEdges(index: number): { to: number; from: number };
  zoom: number;
  /** An index into `nodes`, which may be out of range. */
  selected: number;
  onSelect(index: number): void;
  onKeyDown(event: KeyboardEvent): void;
}

/** Returns an SVG path from the first point to the last, with those in between as control points. */
function createEdgePath(points: Layout["edges"][number]["points"]): string {
  const segments = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    return index === 0 ? `M${x} ${y}` : next ? `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}` : `L${x} ${y}`;
  });
  return segments.join("");
}

/** Draws `layout` in a scrollable, draggable area, and keeps the selected node in view. */
export function GraphCanvas({ nodes, layout, countEdges, zoom, selected, onSelect, onKeyDown }: Props) {
  const [ref, { width, height }] = useElementSize<HTMLDivElement>();
  const previousZoom = useRef(0);
  useLayoutEffect(() => {
    const view = ref.current;
    const box = layout.boxes[selected] ?? layout.boxes[0];
    if (!view || !box || width === 0) return;
    const left = box.x * zoom - width / 2;
    const top = box.y * zoom - height / 2;
    const isInView = Math.abs(left - view.scrollLeft) < 0.42 * width && Math.abs(top - view.scrollTop) < 0.45 * height;
    if (!isInView || previousZoom.current !== zoom) view.scrollTo(left, top);
    previousZoom.current = zoom;
  }, [layout, selected, zoom, width]);
  // A dashed stub marks the edges that are too long to draw.
  const stubs = useMemo(() => {
    const undrawnCounts = layout.boxes.map((_, index) => countEdges(index));
    for (const edge of layout.edges)
      for (const end of ["to", "from"] as const) (undrawnCounts[edge[end]] as Record<typeof end, number>)[end]--;
    return layout.boxes.flatMap(({ x, y, width, height }, index) => [
      ...(undrawnCounts[index]?.to ? [`M${x - width / 2 - 8} ${y - height / 2 - 18}l18 18`] : []),
      ...(undrawnCounts[index]?.from ? [`M${x + width / 2 - 10} ${y + height / 2}l18 18`] : []),
    ]);
  }, [layout]);
  const onPointerMove = ({ buttons, pointerType, movementX, movementY }: PointerEvent) => {
    if (buttons === 1 && pointerType === "mouse") ref.current?.scrollBy(-movementX, -movementY);
  };
  return (
    <div
      ref={ref}
      class="graph"
      role="listbox"
      tabIndex={0}
      aria-label="Nodes. Arrows follow the edges"
      aria-activedescendant={`node-${selected}`}
      {...{ onKeyDown, onPointerMove }}
    >
      <svg
        role="presentation"
        width={layout.width * zoom}
        height={layout.height * zoom}
        viewBox={`0 0 ${layout.width} ${layout.height}`}
      >
        <marker
          id="arrow"
          viewBox="0 0 8 8"
          refX="8"
          refY="4"
          markerWidth="7"
          markerHeight="7"
          markerUnits="userSpaceOnUse"
          orient="auto"
        >
          <path d="M0 0L8 4L0 8z" />
        </marker>
        {stubs.map((stub) => (
          <path key={stub} class="edge stub" d={stub} />
        ))}
        {layout.edges.map(({ from, to, points }) => (
          <path
            key={`${from} ${to}`}
            class={`edge ${from === selected || to === selected ? "current" : ""}`}
            d={createEdgePath(points)}
          />
        ))}
        {layout.boxes.map(({ x, y, width, height, title, caption }, index) => {
          const isBoundary = nodes[index]?.role !== "operator";
          const className = isBoundary
            ? "port"
            : (OPERATOR_CLASSES.find(([, pattern]) => pattern.test(title))?.[0] ?? "role-5");
          return (
            <g
              key={index}
              id={`node-${index}`}
              role="option"
              aria-selected={index === selected}
              class={className}
              transform={`translate(${x} ${y})`}
              onClick={() => onSelect(index)}
            >
              <rect x={-width / 2} y={-height / 2} width={width} height={height} rx={isBoundary ? height / 2 : 7} />
              <text y={caption ? -3 : 5}>{title}</text>
              <text y={13} class="caption">
                {caption}
              </text>
            </g>
          );
        })}
      </svg>
    </div>
  );
}
