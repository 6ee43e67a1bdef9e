// The basic components of all views. Text from a file enters the page only as text nodes.
import type { ComponentChildren, RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Statistic } from "../../../analysis/overview.js";
import { listPickedFiles } from "../files.js";
import type { LocalFile } from "../protocol.js";

export function Card(props: {
  title: string;
  tools?: ComponentChildren;
  class?: string;
  children?: ComponentChildren;
}) {
  return (
    <section class={`card ${props.class ?? ""}`} aria-label={props.title}>
      <div class="bar">
        <h3>{props.title}</h3>
        {props.tools}
      </div>
      {props.children}
    </section>
  );
}

/** A list of labeled values. Items without a value are omitted. */
export function StatisticList({ statistics, small }: { statistics: Statistic[]; small?: boolean }) {
  return (
    <dl class={small ? "figures" : "facts"}>
      {statistics
        .filter(([, value]) => value !== undefined)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function SearchInput({
  label,
  value,
  onChange,
}: {
  label: string;
  value: string;
  onChange(value: string): void;
}) {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      spellcheck={false}
      value={value}
      onInput={(event) => onChange(event.currentTarget.value)}
    />
  );
}

/** Returns a predicate that tests whether any of its arguments contains `query`, ignoring case. */
export function createMatcher(query: string): (...texts: (string | undefined)[]) => boolean {
  const lowerCaseQuery = query.toLowerCase();
  return (...texts) => texts.some((text) => text?.toLowerCase().includes(lowerCaseQuery));
}

export function Select<T extends string>(props: {
  label: string;
  value: T;
  options: readonly T[];
  onChange(value: NoInfer<T>): void;
}) {
  return (
    <label class="field">
      <span>{props.label}</span>
      <div class="select" data-value={props.value}>
        <select
          aria-label={props.label}
          value={props.value}
          onChange={(event) => props.onChange(event.currentTarget.value as T)}
        >
          {props.options.map((option) => (
            <option key={option} value={option}>
              {option}
            </option>
          ))}
        </select>
      </div>
    </label>
  );
}

export function Checkbox({
  label,
  value,
  onChange,
}: {
  label: string;
  value: boolean;
  onChange(value: boolean): void;
}) {
  return (
    <label class="field">
      <input type="checkbox" checked={value} onChange={() => onChange(!value)} />
      {label}
    </label>
  );
}

export function FileButton(props: { label: string; directory?: boolean; onFiles(files: LocalFile[]): void }) {
  const inputRef = useRef<HTMLInputElement>(null);
  const onChange = ({ currentTarget: input }: { currentTarget: HTMLInputElement }) => {
    if (input.files?.length) props.onFiles(listPickedFiles(input.files));
    // Without the reset, picking the same file again would fire no change event.
    input.value = "";
  };
  return (
    <>
      <button type="button" onClick={() => inputRef.current?.click()}>
        {props.label}
      </button>
      <input
        ref={inputRef}
        type="file"
        multiple
        hidden
        onChange={onChange}
        {...(props.directory && { webkitdirectory: true })}
      />
    </>
  );
}

export const Warnings = ({ messages, onRetry }: { messages: string[]; onRetry?: () => void }) =>
  messages.length === 0 ? null : (
    <div class="notice error">
      <div class="grow">
        {messages.map((message) => (
          <p key={message} role="alert">
            {message}
          </p>
        ))}
      </div>
      {onRetry && (
        <button type="button" onClick={onRetry}>
          Retry
        </button>
      )}
    </div>
  );

/** A bar that is filled to `fraction` of its width. */
export const Meter = ({ fraction }: { fraction: number }) => (
  <span class="meter" aria-hidden="true">
    <span style={{ width: `${Math.min(100, 100 * fraction || 0)}%` }} />
  </span>
);

const PAGE_ROWS = 200;

/** A table that initially shows `PAGE_ROWS` rows. `columns` maps each heading to the CSS class of its cells. */
export function Table<T>(props: {
  label: string;
  columns: Record<string, string>;
  items: readonly T[];
  /** Identifies a row across renders. The default is the item itself. */
  getKey?(item: T): unknown;
  renderCells(item: T): ComponentChildren[];
}) {
  const [visibleRowCount, setVisibleRowCount] = useState(PAGE_ROWS);
  const headings = Object.keys(props.columns);
  const classes = Object.values(props.columns);
  return (
    <>
      <table aria-label={props.label}>
        <thead>
          <tr>
            {Object.entries(props.columns).map(([heading, className]) => (
              <th key={heading} scope="col" class={className}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.items.slice(0, visibleRowCount).map((item) => (
            <tr key={props.getKey?.(item) ?? item}>
              {props.renderCells(item).map((cell, index) => (
                <td key={index} class={classes[index]} data-label={headings[index]}>
                  {cell}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {props.items.length === 0 && <p class="empty">Nothing to show.</p>}
      {props.items.length > visibleRowCount && (
        <p class="empty">
          <button type="button" onClick={() => setVisibleRowCount(2 * visibleRowCount)}>
            Show more
          </button>
        </p>
      )}
    </>
  );
}

/** Returns a ref to attach to an element, and the element's client size, which is 0 until it is first shown. */
export function useElementSize<E extends HTMLElement>(): [RefObject<E | null>, { width: number; height: number }] {
  const ref = useRef<E>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current as E;
    // A hidden element keeps its size, and thereby its children, to which the focus may return.
    const updateSize = () =>
      element.closest("[hidden]") ?? setSize({ width: element.clientWidth, height: element.clientHeight });
    const observer = new ResizeObserver(updateSize);
    observer.observe(element);
    updateSize();
    return () => observer.disconnect();
  }, []);
  return [ref, size];
}

/** The second pane of a split view. If it is laid out below the first, it scrolls into view when it mounts. */
export function SidePane({ children }: { children: ComponentChildren }) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (ref.current && getComputedStyle(ref.current).position === "static")
      ref.current.scrollIntoView({ block: "nearest" });
  }, []);
  return (
    <div ref={ref} class="side">
      {children}
    </div>
  );
}
