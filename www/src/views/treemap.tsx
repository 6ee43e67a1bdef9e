import { hierarchy, treemap } from "d3-hierarchy";
import { useMemo } from "preact/hooks";
import type { TensorEntry } from "tensorspan";
import { groupBy, sumBytes } from "../../../analysis/collections.js";
import { formatBytes, formatCount, formatPercent } from "../../../analysis/format.js";
import { groupLayers } from "../../../analysis/layers.js";
import { Card, useElementSize } from "../components/controls.js";
import { getMinTargetSize } from "../components/touch.js";
import { followLink } from "../route.js";

const MAX_TILES = 150;
/** The role of a tensor, by its name. The first matching pattern applies. */
const ROLES = {
  Norm: /norm|(^|[._/])(ln|bn)[\d_.]/i,
  Embedding: /embed|embd|lm_head|wte|wpe|^output\.weight/i,
  Attention: /attn|attention/i,
  "Feed-forward": /mlp|ffn|feed_?forward|expert|dense|fc\d/i,
  Convolution: /conv/i,
  Other: /(?:)/,
};

interface Tile {
  label: string;
  role: string;
  bytes: number;
  entries: TensorEntry[];
  children?: Tile[];
}

const guessRole = (name: string) => Object.entries(ROLES).find(([, pattern]) => pattern.test(name))?.[0] ?? "Other";
const getRoleClass = (role: string) => `role-${Object.keys(ROLES).indexOf(role)}`;

function createTiles(entries: readonly TensorEntry[]): Tile[] {
  const tiles = groupLayers(entries)
    .map(({ label, entries }) => ({ label, entries, role: guessRole(label), bytes: sumBytes(entries) }))
    .sort((a, b) => b.bytes - a.bytes);
  const remainingEntries = tiles.splice(MAX_TILES).flatMap((tile) => tile.entries);
  const remainderTile = {
    label: "Smaller tensors",
    role: "Other",
    bytes: sumBytes(remainingEntries),
    entries: remainingEntries,
  };
  return [...tiles, remainderTile].filter(({ bytes }) => bytes > 0);
}

/** Shows the distribution of bytes. A tile is one tensor together with its counterparts in all other layers. */
export function Treemap({ entries }: { entries: readonly TensorEntry[] }) {
  const totalBytes = sumBytes(entries);
  const [ref, { width, height }] = useElementSize<HTMLDivElement>();
  const tilesByRole = useMemo(() => groupBy(createTiles(entries), ({ role }) => role), [entries]);
  const createParent = (children: Tile[]): Tile => ({ label: "", role: "", bytes: 0, entries: [], children });
  const root = hierarchy(createParent([...tilesByRole.values()].map(createParent)))
    .sum(({ bytes }) => bytes)
    .sort((a, b) => (b.value ?? 0) - (a.value ?? 0));
  const leaves = totalBytes > 0 ? treemap<Tile>().size([width, height]).paddingInner(2).round(true)(root).leaves() : [];
  const minTargetSize = getMinTargetSize();
  const legend = (
    <ul class="legend">
      {Array.from(tilesByRole, ([role, tiles]) => (
        <li key={role} class={getRoleClass(role)}>
          {role} {formatPercent(tiles.reduce((sum, { bytes }) => sum + bytes, 0) / totalBytes)}
        </li>
      ))}
    </ul>
  );
  return (
    <Card title="Where the bytes are" tools={legend}>
      <div ref={ref} class="treemap">
        {leaves
          .filter(({ x0, x1, y0, y1 }) => x1 > x0 && y1 > y0)
          .map(({ data: { label, role, bytes, entries }, x0, x1, y0, y1 }) => {
            const sizeText = `${formatBytes(bytes)}${entries.length > 1 ? ` in ${formatCount(entries.length)} tensors` : ""}`;
            const attributes = {
              class: getRoleClass(role),
              title: `${label}: ${sizeText}`,
              style: { left: `${x0}px`, top: `${y0}px`, width: `${x1 - x0}px`, height: `${y1 - y0}px` },
            };
            // A tile cannot grow, so one that is too small to touch is no control. The tensor tree reaches its tensors.
            if (Math.min(x1 - x0, y1 - y0) < minTargetSize) return <div key={label} {...attributes} />;
            return (
              <button
                key={label}
                type="button"
                {...attributes}
                onClick={() => followLink({ tab: "tensors", tensor: entries[0]?.name, element: undefined })}
              >
                {x1 - x0 > 64 && y1 - y0 > 44 && (
                  <>
                    <b>{label.replace(/^.*?\]\.(?=.*\.)/, "").replace(/\.weight$/, "")}</b>
                    {x1 - x0 > 150 ? sizeText : formatBytes(bytes)}
                  </>
                )}
              </button>
            );
          })}
      </div>
    </Card>
  );
}
