import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { TensorEntry } from "tensorspan";
import { formatBytes, formatCount } from "../../../analysis/format.js";
import { Card, Checkbox, createMatcher, SearchInput } from "../components/controls.js";
import { VirtualList } from "../components/virtual-list.js";
import {
  buildTree,
  expandAncestors,
  formatNodeShape,
  listVisibleRows,
  SORT_KEYS,
  type SortOrder,
  type TreeRow,
} from "./tensor-tree.js";
import type { ViewProps } from "./view-props.js";

const PAGE_ROWS = 15;

interface Props extends Pick<ViewProps, "checkedNames" | "setCheckedNames"> {
  entries: readonly TensorEntry[];
  selected: string | undefined;
  onSelect(name: string): void;
}

function withMembership(set: ReadonlySet<string>, items: string[], isMember: boolean): Set<string> {
  const changed = new Set(set);
  for (const item of items) changed[isMember ? "add" : "delete"](item);
  return changed;
}

export function TensorList({ entries, selected, onSelect, checkedNames, setCheckedNames }: Props) {
  const [filter, setFilter] = useState("");
  const [foldsLayers, setFoldsLayers] = useState(true);
  const [order, setOrder] = useState<SortOrder>();
  const [toggledIds, setToggledIds] = useState<ReadonlySet<string>>(new Set());
  const [cursor, setCursor] = useState(0);
  const matchingEntries = useMemo(() => {
    const matches = createMatcher(filter);
    return filter ? entries.filter(({ name, dtype }) => matches(name, dtype)) : entries;
  }, [filter]);
  const tree = useMemo(() => buildTree(matchingEntries, foldsLayers), [matchingEntries, foldsLayers]);
  const rows = useMemo(() => listVisibleRows(tree, order, toggledIds), [tree, order, toggledIds]);
  const currentIndex = Math.min(cursor, rows.length - 1);
  // A tensor that a link or the URL selects is revealed in the tree.
  useLayoutEffect(() => {
    if (selected === undefined) return;
    const nextIds = expandAncestors(tree, toggledIds, selected);
    const index = listVisibleRows(tree, order, nextIds).findIndex(
      ({ node }) => !node.children && node.label === selected,
    );
    setToggledIds(nextIds);
    if (index >= 0) setCursor(index);
  }, [selected]);

  const isChecked = ({ node }: TreeRow) => node.entries.every(({ name }) => checkedNames.has(name));
  const toggleChecked = (row: TreeRow) =>
    setCheckedNames(
      withMembership(
        checkedNames,
        row.node.entries.map(({ name }) => name),
        !isChecked(row),
      ),
    );
  const activateRow = ({ node: { id, label } }: TreeRow) =>
    id === undefined ? onSelect(label) : setToggledIds(withMembership(toggledIds, [id], !toggledIds.has(id)));
  const onKeyDown = (event: KeyboardEvent) => {
    const row = rows[currentIndex];
    const { key } = event;
    if (!row) return;
    const findParentIndex = () => rows.findLastIndex(({ depth }, index) => index < currentIndex && depth < row.depth);
    const steps: Record<string, number> = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -PAGE_ROWS,
      PageDown: PAGE_ROWS,
      Home: -Infinity,
      End: Infinity,
    };
    if (key in steps) setCursor(Math.max(0, Math.min(currentIndex + (steps[key] as number), rows.length - 1)));
    else if (key === "Enter" || key === (row.expanded ? "ArrowLeft" : "ArrowRight")) activateRow(row);
    else if (key === "ArrowLeft" && row.depth > 0) setCursor(findParentIndex());
    else if (key === " ") toggleChecked(row);
    else return;
    event.preventDefault();
  };
  const renderRow = (index: number) => {
    const row = rows[index] as TreeRow;
    const { node, depth, expanded, prefix } = row;
    const isSelected =
      expanded === undefined
        ? node.label === selected
        : !expanded && node.entries.some(({ name }) => name === selected);
    const onClick = (event: MouseEvent) => {
      setCursor(index);
      if (event.target instanceof HTMLInputElement) toggleChecked(row);
      else activateRow(row);
    };
    return (
      // biome-ignore lint/a11y: the tree element has the focus and the key handler, and names its active row
      <div
        key={index}
        id={`tensor-${index}`}
        role="treeitem"
        class={`tensor ${index === currentIndex ? "cursor" : ""}`}
        aria-level={depth + 1}
        aria-expanded={expanded}
        aria-selected={isSelected}
        aria-checked={isChecked(row)}
        onClick={onClick}
      >
        <input type="checkbox" tabIndex={-1} aria-label={`Export ${node.label}`} checked={isChecked(row)} />
        <span class="name" title={node.label} style={{ marginLeft: `${0.9 * depth}rem` }}>
          <span>{node.label.slice(prefix.length) || "(unnamed)"}</span>
          {expanded !== undefined && <small>×{formatCount(node.entries.length)}</small>}
        </span>
        <span>{node.dtype}</span>
        <span>{formatNodeShape(node)}</span>
        <span class="number">{formatBytes(node.bytes)}</span>
      </div>
    );
  };
  // Clicks on a heading cycle through ascending, descending and file order.
  const sortBy = (column: SortOrder["column"]) =>
    setOrder(
      order?.column !== column
        ? { column, descending: false }
        : order.descending
          ? undefined
          : { column, descending: true },
    );
  const changeFilter = (text: string) => {
    setFilter(text);
    setCursor(0);
  };
  const tools = (
    <>
      <span class="muted" role="status">
        {filter && `${formatCount(matchingEntries.length)} of `}
        {formatCount(entries.length)}
      </span>
      <Checkbox label="Fold layers" value={foldsLayers} onChange={setFoldsLayers} />
      <SearchInput label="Filter tensors" value={filter} onChange={changeFilter} />
    </>
  );
  return (
    <Card title="Tensors" tools={tools}>
      <div class="tensor headings">
        <span />
        {(Object.keys(SORT_KEYS) as SortOrder["column"][]).map((column) => (
          <button
            key={column}
            type="button"
            aria-label={`Sort by ${column.toLowerCase()}`}
            aria-pressed={order?.column === column}
            onClick={() => sortBy(column)}
          >
            {column}
            {order?.column === column && (order.descending ? " ↓" : " ↑")}
          </button>
        ))}
      </div>
      <VirtualList
        label="Tensors"
        count={rows.length}
        renderRow={renderRow}
        wraps
        current={currentIndex}
        resetKey={tree}
        attributes={{ role: "tree", "aria-activedescendant": `tensor-${currentIndex}`, onKeyDown }}
      />
    </Card>
  );
}
