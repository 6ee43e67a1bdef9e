import { useState } from "preact/hooks";
import type { NamedTemplate } from "../../../analysis/chat-templates.js";
import { Select, Warnings } from "../components/controls.js";
import { TaskStatus, useQuery } from "../components/task.js";
import { ChatTemplateCard } from "./chat-template.js";
import { TextListCard } from "./text-list.js";
import { ConversationCard, TextCard } from "./tokenizer-input.js";
import type { ViewProps } from "./view-props.js";

/** Returns the distinct templates by label. A label has the file's name if another template has the same name. */
function labelTemplates(templates: NamedTemplate[]): Map<string, string> {
  const textsByLabel = new Map<string, string>();
  for (const { name, fileName, text } of templates) {
    const isNameTaken = (textsByLabel.get(name) ?? text) !== text;
    textsByLabel.set(isNameTaken ? `${name} (${fileName})` : name, text);
  }
  return textsByLabel;
}

export function TokenizerView({ worker }: ViewProps) {
  const task = useQuery((job) => worker.call(job, "readTokenizer"), []);
  const [selectedLabel, setSelectedLabel] = useState("default");
  if (!task.value) return <TaskStatus task={task} label="Reading the tokenizer" />;
  const { vocabulary, templates, warnings, canEncode } = task.value;
  if (vocabulary.items.length + templates.length + warnings.length === 0) {
    return (
      <p class="notice">
        There is no tokenizer in this file, and no tokenizer.json, vocab.json or vocab.txt next to it. Open its
        repository, or drop it together with those files.
      </p>
    );
  }
  const textsByLabel = labelTemplates(templates);
  const labels = [...textsByLabel.keys()];
  const label = textsByLabel.has(selectedLabel) ? selectedLabel : (labels[0] ?? "");
  const template = textsByLabel.get(label);
  const templateMenu = labels.length > 1 && (
    <Select label="Template" value={label} options={labels} onChange={setSelectedLabel} />
  );
  return (
    <>
      <Warnings messages={warnings} onRetry={task.retry} />
      <div class="columns">
        {vocabulary.items.length > 0 && (
          <div>
            {canEncode && <TextCard worker={worker} />}
            <TextListCard title="Vocabulary" list={vocabulary} />
          </div>
        )}
        {template !== undefined && (
          <div>
            {canEncode && <ConversationCard worker={worker} template={template} />}
            <ChatTemplateCard template={template} tools={templateMenu} />
          </div>
        )}
      </div>
    </>
  );
}
