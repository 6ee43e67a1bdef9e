import { truncateText } from "../../../analysis/format.js";
import type { MetadataDifference, TextChange } from "../../../analysis/metadata-diff.js";
import { Card, Table } from "../components/controls.js";

const MAX_VALUE_LENGTH = 300;

function renderChange({ kind, text }: TextChange) {
  if (kind === "removed") return <del>{text}</del>;
  if (kind === "added") return <ins>{text}</ins>;
  return kind === "omitted" ? <span class="muted"> {text} </span> : text;
}

function renderCells({ key, a = "absent", b = "absent", changes }: MetadataDifference) {
  if (!changes) return [key, truncateText(a, MAX_VALUE_LENGTH), truncateText(b, MAX_VALUE_LENGTH)];
  const renderWithout = (hiddenKind: TextChange["kind"]) =>
    changes.filter(({ kind }) => kind !== hiddenKind).map(renderChange);
  return [key, renderWithout("added"), renderWithout("removed")];
}

export const MetadataDiffCard = ({ differences }: { differences: MetadataDifference[] }) => (
  <Card title="Metadata that differs" class="capped">
    <Table
      label="Metadata that differs"
      columns={{ Key: "name", A: "text", B: "text" }}
      items={differences}
      renderCells={renderCells}
    />
  </Card>
);
