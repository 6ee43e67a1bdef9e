import { useState } from "preact/hooks";
import { formatCount } from "../../../analysis/format.js";
import type { MetadataRow } from "../../../analysis/metadata.js";
import { Card, createMatcher, SearchInput, SidePane, Table } from "../components/controls.js";
import { TaskStatus, useQuery, useTask } from "../components/task.js";
import { TextListCard } from "./text-list.js";
import type { ViewProps } from "./view-props.js";

const MAX_COLLAPSED_LENGTH = 240;
const MAX_INLINE_ITEMS = 8;

function ExpandableText({ text }: { text: string }) {
  const [isExpanded, setExpanded] = useState(false);
  if (text.length <= MAX_COLLAPSED_LENGTH) return <>{text}</>;
  return (
    <>
      {isExpanded ? text : `${text.slice(0, MAX_COLLAPSED_LENGTH)}…`}
      <button type="button" class="link" onClick={() => setExpanded(!isExpanded)}>
        {isExpanded ? "Show less" : `Show all ${formatCount(text.length)} characters`}
      </button>
    </>
  );
}

export function MetadataView({ worker }: ViewProps) {
  const rowsTask = useQuery((job) => worker.call(job, "listMetadata"), []);
  const arrayTask = useTask<{ key: string; items: string[] }>();
  const [query, setQuery] = useState("");
  const matches = createMatcher(query);
  const browseArray = (key: string) =>
    arrayTask.start(async (job) => ({ key, items: await worker.call(job, "listArrayItems", key) }));
  const renderCells = ({ key, text, type, length = 0 }: MetadataRow) => [
    key,
    <>
      <ExpandableText text={text} />
      {length > MAX_INLINE_ITEMS && (
        <button type="button" class="link" aria-label={`Browse ${key}`} onClick={() => browseArray(key)}>
          Browse
        </button>
      )}
    </>,
    type,
  ];
  return (
    <div class={arrayTask.value ? "split wide" : ""}>
      <Card title="Metadata" tools={<SearchInput label="Search metadata" value={query} onChange={setQuery} />}>
        <TaskStatus task={rowsTask} label="Reading" />
        <TaskStatus task={arrayTask} label="Reading the list" />
        {rowsTask.value && (
          <Table
            label="Metadata"
            columns={{ Key: "name", Value: "text", Type: "muted" }}
            items={rowsTask.value.filter(({ key, text }) => matches(key, text))}
            renderCells={renderCells}
          />
        )}
      </Card>
      {arrayTask.value && (
        <SidePane key={arrayTask.value}>
          <TextListCard title={arrayTask.value.key} list={arrayTask.value} />
        </SidePane>
      )}
    </div>
  );
}
