import { useMemo, useRef, useState } from "preact/hooks";
import type { Conversion } from "../../../analysis/convert.js";
import { truncateText } from "../../../analysis/format.js";
import { Card, Table } from "../components/controls.js";
import { SaveButton, useExportSize } from "../components/save-button.js";
import { useQuery } from "../components/task.js";
import { useUnsavedWork } from "../unsaved-work.js";
import type { ViewProps } from "./view-props.js";

/** For each edited key, the text of its new value, or `null` if it is removed. */
type Edits = ReadonlyMap<string, string | null>;

/** The content of the Key and Value fields. */
interface Fields {
  key: string;
  /** What the user has typed in the Value field, and the key that was in the Key field at that time. */
  typed?: { text: string; key: string };
}

const EMPTY_FIELDS: Fields = { key: "" };
const MAX_SHOWN_LENGTH = 240;

const serializeEdits = (edits: Edits) => JSON.stringify([...edits]);

export function GgufEditor({ worker, fileName }: Pick<ViewProps, "worker"> & { fileName: string }) {
  const rows = useQuery((job) => worker.call(job, "listMetadata"), []).value ?? [];
  const [edits, setEdits] = useState<Edits>(new Map());
  const [savedEditsText, setSavedEditsText] = useState("");
  const [{ key, typed }, setFields] = useState(EMPTY_FIELDS);
  const keyRef = useRef<HTMLInputElement>(null);
  const valueRef = useRef<HTMLTextAreaElement>(null);
  const existingRow = rows.find((row) => row.key === key);
  const storedText = useQuery(
    async (job) => existingRow && worker.call(job, "formatEditableValue", key),
    [existingRow],
  ).value;
  const text = typed?.text ?? edits.get(key) ?? (existingRow && storedText) ?? "";
  const isKeyMissing = key === "" && text !== "";
  // A value that was typed counts as an edit even if the user has not pressed Set.
  const allEdits = useMemo(
    (): Edits => (typed && key ? new Map(edits).set(key, typed.text) : edits),
    [edits, typed, typed && key],
  );
  const conversion = useMemo((): Conversion => ({ format: "gguf", edits: [...allEdits] }), [allEdits]);
  const { bytes: outputBytes, error } = useExportSize(worker, conversion);
  const editsText = useMemo(() => serializeEdits(allEdits), [allEdits]);
  useUnsavedWork(isKeyMissing || (allEdits.size > 0 && editsText !== savedEditsText));

  const changeKey = (nextKey: string) => {
    // A value that was typed before any key stays in its field while the key is being typed.
    if (typed?.key === "" && typed.text !== "") return setFields({ key: nextKey, typed });
    setEdits(allEdits);
    setFields({ key: nextKey });
  };
  const commitEdits = (nextEdits: Edits) => {
    setEdits(nextEdits);
    setFields(EMPTY_FIELDS);
    // The button that was pressed is now disabled.
    keyRef.current?.focus();
  };
  // An untouched value is not written back, so that it keeps its bytes.
  const setValue = () =>
    commitEdits(existingRow && !typed && edits.get(key) !== null ? edits : new Map(edits).set(key, text));
  const undoEdit = (editedKey: string) => {
    setEdits(new Map([...edits].filter(([otherKey]) => otherKey !== editedKey)));
    if (editedKey === key) setFields(EMPTY_FIELDS);
  };
  const hint = existingRow
    ? `The type is ${existingRow.type}${existingRow.length === undefined ? "" : ", written as JSON"}.`
    : "A new key is a string, unless it ends in a type, as in my.count:uint32.";
  return (
    <Card title="GGUF with edited metadata">
      <div class="body">
        <input
          ref={keyRef}
          autocapitalize="off"
          type="text"
          aria-label="Key"
          placeholder="Key"
          list="metadata-keys"
          spellcheck={false}
          value={key}
          onInput={(event) => changeKey(event.currentTarget.value)}
        />
        <datalist id="metadata-keys">
          {rows.map(({ key }) => (
            <option key={key} value={key} />
          ))}
        </datalist>
        <textarea
          ref={valueRef}
          autocapitalize="off"
          aria-label="Value"
          placeholder="Value"
          rows={6}
          spellcheck={false}
          value={text}
          onInput={(event) => setFields({ key, typed: { text: event.currentTarget.value, key } })}
        />
        {error && (
          <p class="error" role="alert">
            {error}
          </p>
        )}
        <div class="controls">
          <button type="button" disabled={!key} onClick={setValue}>
            Set
          </button>
          <button type="button" disabled={!existingRow} onClick={() => commitEdits(new Map(edits).set(key, null))}>
            Remove
          </button>
          <span class="muted">{isKeyMissing ? "Enter a key for this value, or clear the value." : hint}</span>
        </div>
      </div>
      {allEdits.size > 0 && (
        <Table
          label="Edits"
          columns={{ Key: "name", "New value": "text", "": "number" }}
          items={[...allEdits]}
          getKey={([key]) => key}
          renderCells={([key, value]) => [
            key,
            value === null ? (
              <span key="removed" class="muted">
                removed
              </span>
            ) : (
              truncateText(value, MAX_SHOWN_LENGTH)
            ),
            <button key="undo" type="button" class="link" aria-label={`Undo ${key}`} onClick={() => undoEdit(key)}>
              Undo
            </button>,
          ]}
        />
      )}
      <div class="bar">
        <span class="muted grow">Tensors and unedited values are copied byte for byte.</span>
        <SaveButton
          primary
          label="Save as GGUF"
          fileName={fileName}
          outputBytes={outputBytes}
          contentKey={isKeyMissing ? typed : editsText}
          onInvalid={isKeyMissing || error ? () => (key ? valueRef : keyRef).current?.focus() : undefined}
          write={async (job, file) => {
            const blob = await worker.call(job, "exportModel", conversion, file);
            setSavedEditsText(editsText);
            return blob;
          }}
        />
      </div>
    </Card>
  );
}
