// Arranges tensors as a tree with three levels: a range of layers, a tensor that repeats in them, and its instances.
import type { TensorEntry } from "tensorspan";
import { countElements, groupBy, sumBytes } from "../../../analysis/collections.js";
import { formatShape } from "../../../analysis/format.js";
import { formatGroupLabel, getLayerPrefix, groupLayers } from "../../../analysis/layers.js";

export interface TreeNode {
  /** For a leaf, the name of its tensor. */
  label: string;
  /** Identifies a group independently of the filter. A leaf has none. */
  id?: string;
  dtype: string;
  /** Absent if the tensors' shapes differ. */
  shape: readonly number[] | undefined;
  parameters: number;
  bytes: number;
  entries: TensorEntry[];
  children?: TreeNode[];
  isInitiallyExpanded?: boolean;
}

export interface TreeRow {
  node: TreeNode;
  depth: number;
  /** The prefix of the label that is omitted because the parent row shows it. */
  prefix: string;
  expanded?: boolean;
}

export const SORT_KEYS = {
  // Padding makes layer 2 sort before layer 10.
  Name: ({ label }: TreeNode) => label.replace(/\d+/g, (digits) => digits.padStart(12, "0")),
  Type: ({ dtype }: TreeNode) => dtype,
  Shape: ({ parameters }: TreeNode) => parameters,
  Size: ({ bytes }: TreeNode) => bytes,
};

export interface SortOrder {
  column: keyof typeof SORT_KEYS;
  descending: boolean;
}

export const formatNodeShape = ({ shape }: TreeNode): string => (shape ? formatShape(shape) : "");

function createLeaf(entry: TensorEntry): TreeNode {
  const { name: label, dtype, shape, bytes } = entry;
  return { label, dtype, shape, bytes, parameters: countElements(shape), entries: [entry] };
}

function createGroup(id: string, label: string, children: TreeNode[], isInitiallyExpanded: boolean): TreeNode {
  const [first] = children as [TreeNode];
  if (children.length === 1) return first;
  const entries = children.flatMap((child) => child.entries);
  const hasSameShape = ({ shape }: TreeNode) =>
    shape?.length === first.shape?.length && shape?.every((size, axis) => size === first.shape?.[axis]);
  const dtype = children.every((child) => child.dtype === first.dtype) ? first.dtype : "mixed";
  return {
    id,
    label,
    dtype,
    shape: children.every(hasSameShape) ? first.shape : undefined,
    parameters: children.reduce((sum, child) => sum + child.parameters, 0),
    bytes: sumBytes(entries),
    entries,
    children,
    isInitiallyExpanded,
  };
}

function sortNodes(nodes: TreeNode[], { column, descending }: SortOrder): TreeNode[] {
  const sign = descending ? -1 : 1;
  const keyed = nodes.map((node) => ({ node, key: SORT_KEYS[column](node) }));
  return keyed.sort((a, b) => (a.key < b.key ? -sign : a.key > b.key ? sign : 0)).map(({ node }) => node);
}

export function buildTree(entries: readonly TensorEntry[], foldsLayers: boolean): TreeNode[] {
  if (!foldsLayers) return entries.map(createLeaf);
  const groupsByPrefix = groupBy(groupLayers(entries), ({ layerPrefix, label }) => layerPrefix || label);
  return Array.from(groupsByPrefix, ([layerPrefix, groups]) => {
    // Safetensors files are often in alphabetical order, with layer 10 before layer 2.
    const createSortedLeaves = (entries: TensorEntry[]) =>
      sortNodes(entries.map(createLeaf), { column: "Name", descending: false });
    const children = groups.map(({ label, entries }) =>
      createGroup(`${layerPrefix} ${label}`, label, createSortedLeaves(entries), false),
    );
    const names =
      children.length > 1 ? groups.flatMap(({ entries }) => entries.map(({ name }) => `${getLayerPrefix(name)}.`)) : [];
    return createGroup(layerPrefix, formatGroupLabel(names).slice(0, -1), children, true);
  });
}

/** Returns `toggledIds` with every group that contains the tensor `name` expanded. */
export function expandAncestors(tree: TreeNode[], toggledIds: ReadonlySet<string>, name: string): ReadonlySet<string> {
  const group = tree.find(({ id, entries }) => id !== undefined && entries.some((entry) => entry.name === name));
  if (!group) return toggledIds;
  const nextIds = new Set(toggledIds);
  nextIds[group.isInitiallyExpanded ? "delete" : "add"](group.id as string);
  return expandAncestors(group.children ?? [], nextIds, name);
}

/** Flattens the expanded part of `tree`. `toggledIds` holds the groups whose state differs from their initial one. */
export function listVisibleRows(
  tree: TreeNode[],
  order: SortOrder | undefined,
  toggledIds: ReadonlySet<string>,
): TreeRow[] {
  const rows: TreeRow[] = [];
  const addRows = (nodes: TreeNode[], depth: number, parentLabel: string) => {
    for (const node of order ? sortNodes(nodes, order) : nodes) {
      const { id, label, children, isInitiallyExpanded } = node;
      const expanded = id === undefined ? undefined : isInitiallyExpanded !== toggledIds.has(id);
      rows.push({
        node,
        depth,
        expanded,
        prefix: parentLabel && label.startsWith(`${parentLabel}.`) ? `${parentLabel}.` : "",
      });
      if (children && expanded) addRows(children, depth + 1, label);
    }
  };
  addRows(tree, 0, "");
  return rows;
}
