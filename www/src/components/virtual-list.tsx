import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { useElementSize } from "./controls.js";
import { getMinTargetSize } from "./touch.js";

const OVERSCAN_ROWS = 8;
/** Browsers limit the height of an element. A taller list moves its rows by more than the scroll distance. */
const MAX_HEIGHT = 8_000_000;
/** Below this width, a list with `wraps` puts each row on two lines. */
const NARROW_WIDTH = 520;

interface Props {
  label: string;
  count: number;
  /** Must return one element, whose height the list sets. */
  renderRow(index: number): ComponentChildren;
  /** Whether the rows are controls, which have two lines in a narrow list. */
  wraps?: boolean;
  /** The index of a row to keep in view. */
  current?: number;
  /** When this value changes, the list scrolls to the top. */
  resetKey?: unknown;
  attributes?: JSX.IntrinsicElements["section"];
}

/** A scrolling list that renders only the visible rows. */
export function VirtualList({ label, count, renderRow, wraps, current, resetKey, attributes }: Props) {
  const [ref, { width, height }] = useElementSize<HTMLElement>();
  const [scrollOffset, setScrollOffset] = useState(0);
  const isNarrow = wraps && width < NARROW_WIDTH;
  const rowHeight = isNarrow ? 52 : Math.max(30, wraps ? getMinTargetSize() : 0);
  const totalHeight = Math.min(count * rowHeight, MAX_HEIGHT);
  const scrollRatio = totalHeight > height ? (count * rowHeight - height) / (totalHeight - height) : 1;
  const scrollTo = (top: number) => {
    (ref.current as HTMLElement).scrollTop = top;
    setScrollOffset(ref.current?.scrollTop ?? 0);
  };
  useLayoutEffect(() => scrollTo(0), [resetKey]);
  useLayoutEffect(() => {
    if (current === undefined || current < 0 || height === 0) return;
    const top = current * rowHeight;
    scrollTo(
      Math.min(top / scrollRatio, Math.max(ref.current?.scrollTop ?? 0, (top + rowHeight - height) / scrollRatio)),
    );
  }, [current, height]);

  const firstIndex = Math.max(0, Math.floor((scrollOffset * scrollRatio) / rowHeight) - OVERSCAN_ROWS);
  const length = Math.max(0, Math.min(count - firstIndex, Math.ceil(height / rowHeight) + 2 * OVERSCAN_ROWS));
  const offset = firstIndex * rowHeight - scrollOffset * (scrollRatio - 1);
  return (
    <section
      ref={ref}
      class={`virtual-list ${isNarrow ? "narrow" : ""}`}
      aria-label={label}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: a scrollable region must be reachable by keyboard
      tabIndex={0}
      onScroll={(event) => setScrollOffset(event.currentTarget.scrollTop)}
      {...attributes}
    >
      <div style={{ height: `${totalHeight}px` }}>
        <div style={{ transform: `translateY(${offset}px)`, gridAutoRows: `${rowHeight}px` }}>
          {Array.from({ length }, (_, index) => renderRow(firstIndex + index))}
        </div>
      </div>
      {count === 0 && <p class="empty">Nothing matches.</p>}
    </section>
  );
}
