import { useMemo, useRef, useState } from "preact/hooks";
import { groupBy } from "../../../analysis/collections.js";
import { formatCount } from "../../../analysis/format.js";
import { Card, createMatcher, SearchInput, Select, Table } from "../components/controls.js";
import { TensorPreview } from "../components/preview.js";
import { TaskStatus, useQuery } from "../components/task.js";
import { TensorLink } from "../components/tensor-link.js";
import type { MethodResult } from "../model-worker.js";
import type { GraphNode } from "../worker/graph.js";
import { GraphCanvas } from "./graph-canvas.js";
import type { ViewProps } from "./view-props.js";

/** A larger graph is split into pages, which bounds the layout time. */
const NODES_PER_PAGE = 400;

type Graph = MethodResult<"describeGraph">;

function indexEdges({ nodes }: Graph) {
  const createLookup = (side: "inputs" | "outputs") => {
    const uses = groupBy(
      nodes.flatMap((node, index) => node[side].map((name) => ({ name, index }))),
      ({ name }) => name,
    );
    return (name: string) => [...new Set(name ? uses.get(name)?.map(({ index }) => index) : [])];
  };
  return { getConsumers: createLookup("inputs"), getProducers: createLookup("outputs") };
}

function ConstantCard({ worker, name }: Pick<ViewProps, "worker"> & { name: string }) {
  const task = useQuery((job) => worker.call(job, "previewConstant", name), []);
  return (
    <Card title={name} class="detail">
      <TaskStatus task={task} label="Reading" />
      {task.value && <TensorPreview preview={task.value} exactStats={task.value.stats} />}
    </Card>
  );
}

function GraphExplorer({ worker, report, graph }: Pick<ViewProps, "worker" | "report"> & { graph: Graph }) {
  const { nodes, types, constants, inferenceError } = graph;
  const { getConsumers, getProducers } = useMemo(() => indexEdges(graph), []);
  const weightNames = useMemo(() => new Set(report.tensors.map(({ name }) => name)), []);
  const operators = useMemo(
    () =>
      [
        ...groupBy(
          nodes.filter(({ role }) => role === "operator"),
          ({ title }) => title,
        ),
      ].sort((a, b) => b[1].length - a[1].length),
    [],
  );
  const [selected, setSelected] = useState(0);
  const [zoom, setZoom] = useState(0.9);
  const [query, setQuery] = useState("");
  const [openConstant, setOpenConstant] = useState<string>();
  const pageStart = selected - (selected % NODES_PER_PAGE);
  const pageTask = useQuery(
    async (job) => ({ pageStart, layout: await worker.call(job, "computeLayout", pageStart, NODES_PER_PAGE) }),
    [pageStart],
  );
  const node = nodes[selected] as GraphNode;

  const selectNext = (predicate: (node: GraphNode) => boolean) => {
    const laterIndex = nodes.findIndex((otherNode, index) => index > selected && predicate(otherNode));
    const foundIndex = laterIndex < 0 ? nodes.findIndex(predicate) : laterIndex;
    if (foundIndex >= 0) setSelected(foundIndex);
  };
  const matchesText = createMatcher(query.trim());
  const matchesQuery = ({ title, name, inputs, outputs }: GraphNode) => {
    // A weight or a constant has no box of its own, so its consumers stand for it.
    const leafNames = inputs.filter((input) => weightNames.has(input) || constants.has(input));
    return matchesText(title, name, ...outputs, ...leafNames, ...inputs.map((input) => constants.get(input)?.nodeName));
  };
  const matchCount = query ? nodes.filter(matchesQuery).length : 0;
  const onSearch = (event: Event) => {
    event.preventDefault();
    selectNext(matchesQuery);
  };
  const zoomBy = (factor: number) => setZoom(Math.max(0.1, Math.min(zoom * factor, 2)));
  const onKeyDown = (event: KeyboardEvent) => {
    const moves = {
      ArrowUp: node.inputs.flatMap(getProducers)[0],
      ArrowDown: node.outputs.flatMap(getConsumers)[0],
      ArrowLeft: selected - 1,
      ArrowRight: selected + 1,
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    const next = moves[event.key as keyof typeof moves];
    if (next !== undefined && nodes[next]) setSelected(next);
  };
  const containerRef = useRef<HTMLDivElement>(null);
  const followNodeLink = (index: number) => {
    setSelected(index);
    // The link is about to be replaced, which would drop the keyboard focus.
    containerRef.current?.querySelector<HTMLElement>('[role="listbox"]')?.focus({ preventScroll: true });
  };
  const renderNodeLinks = (nodeIndices: number[]) =>
    nodeIndices.map((index) => (
      <button key={index} type="button" class="link" onClick={() => followNodeLink(index)}>
        {nodes[index]?.role === "operator" ? nodes[index].title.split(".").at(-1) : nodes[index]?.title}
      </button>
    ));
  const renderTensorCell = (name: string) => (
    <>
      {weightNames.has(name) ? <TensorLink name={name} /> : name || "(omitted)"}
      <div class="muted">{types.get(name)}</div>
      {constants.get(name)?.text}
    </>
  );
  const renderProducer = (name: string) => {
    if (!constants.has(name)) return weightNames.has(name) ? "weight" : renderNodeLinks(getProducers(name));
    const isOpen = name === openConstant;
    return (
      <button
        type="button"
        class="link"
        aria-expanded={isOpen}
        onClick={() => setOpenConstant(isOpen ? undefined : name)}
      >
        Constant
      </button>
    );
  };
  const pageLabels = Array.from(
    { length: Math.ceil(nodes.length / NODES_PER_PAGE) },
    (_, index) => `${index * NODES_PER_PAGE + 1}–${Math.min((index + 1) * NODES_PER_PAGE, nodes.length)}`,
  );
  const tools = (
    <>
      <form onSubmit={onSearch}>
        <SearchInput label="Find a node" value={query} onChange={setQuery} />
        {matchCount > 0 && <button type="submit">Next of {formatCount(matchCount)}</button>}
        <span class="muted" role="status" hidden={!query || matchCount > 0}>
          No node, tensor or weight has that name.
        </span>
      </form>
      {pageLabels.length > 1 && (
        <Select
          label="Nodes"
          value={pageLabels[pageStart / NODES_PER_PAGE] ?? ""}
          options={pageLabels}
          onChange={(label) => setSelected(pageLabels.indexOf(label) * NODES_PER_PAGE)}
        />
      )}
      <span class="group">
        <button type="button" aria-label="Zoom in" onClick={() => zoomBy(1.4)}>
          +
        </button>
        <button type="button" aria-label="Zoom out" onClick={() => zoomBy(1 / 1.4)}>
          −
        </button>
      </span>
    </>
  );
  const countEdges = ({ inputs, outputs }: GraphNode) => ({
    to: new Set(inputs.flatMap(getProducers)).size,
    from: new Set(outputs.flatMap(getConsumers)).size,
  });
  const drawnPageRef = useRef(pageTask.value);
  // The previous page stays mounted until the next is ready, which preserves the keyboard focus.
  drawnPageRef.current = pageTask.value ?? drawnPageRef.current;
  const drawnPage = drawnPageRef.current;
  return (
    <div ref={containerRef} class="split wide">
      <Card title="Graph" tools={tools}>
        {drawnPage && (
          <GraphCanvas
            nodes={nodes.slice(drawnPage.pageStart, drawnPage.pageStart + NODES_PER_PAGE)}
            countEdges={(index) => countEdges(nodes[drawnPage.pageStart + index] as GraphNode)}
            layout={drawnPage.layout}
            selected={selected - drawnPage.pageStart}
            onSelect={(index) => setSelected(drawnPage.pageStart + index)}
            {...{ zoom, onKeyDown }}
          />
        )}
        <TaskStatus task={pageTask} label="Laying out" />
      </Card>
      <div>
        <Card title={node.title} class="detail node">
          <p class="name muted">{node.role === "operator" ? node.name : `The graph's ${node.role}`}</p>
          {node.attributes.length > 0 && (
            <Table
              label="Attributes"
              columns={{ Attribute: "name", Value: "text" }}
              items={node.attributes}
              renderCells={(pair) => pair}
            />
          )}
          {node.inputs.length > 0 && (
            <Table
              label="Node inputs"
              columns={{ Input: "name", From: "links" }}
              items={node.inputs}
              renderCells={(name) => [renderTensorCell(name), renderProducer(name)]}
            />
          )}
          {node.outputs.length > 0 && (
            <Table
              label="Node outputs"
              columns={{ Output: "name", To: "links" }}
              items={node.outputs}
              renderCells={(name) => [renderTensorCell(name), renderNodeLinks(getConsumers(name))]}
            />
          )}
        </Card>
        {openConstant !== undefined && node.inputs.includes(openConstant) && (
          <ConstantCard key={openConstant} worker={worker} name={openConstant} />
        )}
        {inferenceError && <p class="notice error">Some shapes are unknown. {inferenceError}</p>}
        <Card title="Operators">
          <div class="chips">
            {operators.map(([title, { length }]) => (
              <button key={title} type="button" onClick={() => selectNext((otherNode) => otherNode.title === title)}>
                {title} <span class="muted">{formatCount(length)}</span>
              </button>
            ))}
          </div>
        </Card>
      </div>
    </div>
  );
}

export function GraphView({ worker, report }: ViewProps) {
  const task = useQuery((job) => worker.call(job, "describeGraph"), []);
  if (!task.value) return <TaskStatus task={task} label="Inferring shapes" />;
  return task.value.nodes.length > 0 ? (
    <GraphExplorer {...{ worker, report }} graph={task.value} />
  ) : (
    <p class="notice">The graph is empty.</p>
  );
}
