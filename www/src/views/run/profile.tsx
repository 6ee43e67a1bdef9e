import { useState } from "preact/hooks";
import type { ProfiledStep } from "tensorspan";
import { groupBy } from "../../../../analysis/collections.js";
import { formatMs, formatPercent } from "../../../../analysis/format.js";
import { getBaseName } from "../../../../analysis/location.js";
import { Card, Meter, Select, Table } from "../../components/controls.js";

/** Shows the first node of a step, followed by the base name of each node that is fused with it. */
function FusedNodes({ nodes: [first, ...rest] }: { nodes: string[] }) {
  return (
    <span title={rest.join("\n")}>
      {first}
      <span class="muted">{rest.map((name) => ` + ${getBaseName(name)}`)}</span>
    </span>
  );
}

export function Profile({ steps }: { steps: ProfiledStep[] }) {
  const [grouping, setGrouping] = useState<"node" | "kernel">("node");
  const sumMilliseconds = (selectedSteps: typeof steps) =>
    selectedSteps.reduce((sum, { milliseconds }) => sum + milliseconds, 0);
  const totalMs = sumMilliseconds(steps) || 1;
  const groups = groupBy(steps, ({ kind, nodes }) => (grouping === "kernel" ? kind : nodes.join(", ")));
  const rows = Array.from(groups, ([label, groupSteps]) => ({
    label,
    groupSteps,
    time: sumMilliseconds(groupSteps),
  })).sort((a, b) => b.time - a.time);
  return (
    <Card
      title="Profile"
      class="capped"
      tools={<Select label="By" value={grouping} options={["node", "kernel"]} onChange={setGrouping} />}
    >
      <Table
        label="Profile"
        columns={{
          [grouping === "node" ? "Nodes, as fused" : "Kernel"]: "name",
          [grouping === "node" ? "Kernel" : "Steps"]: "",
          Time: "number",
          Share: "percentage",
        }}
        items={rows}
        renderCells={({ label, groupSteps, time }) => [
          grouping === "node" ? <FusedNodes key="nodes" nodes={groupSteps[0]?.nodes ?? []} /> : label,
          grouping === "node" ? [...new Set(groupSteps.map(({ kind }) => kind))].join(", ") : groupSteps.length,
          formatMs(time),
          <>
            <Meter fraction={time / (rows[0]?.time || 1)} />
            {formatPercent(time / totalMs)}
          </>,
        ]}
      />
    </Card>
  );
}
