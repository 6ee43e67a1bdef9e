// The source of a chat template, highlighted and optionally indented.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Card, Checkbox } from "../components/controls.js";

/** An unclosed tag matches to the end of the text, which keeps the search linear. */
const JINJA_TAG = /(\{%.*?(?:%\}|$)|\{\{.*?(?:\}\}|$)|\{#.*?(?:#\}|$))/s;
const TAG_CLASSES: Record<string, string> = { "{%": "statement", "{{": "expression", "{#": "muted" };
const MAX_INDENT_DEPTH = 16;

/**
 * Returns the whitespace to draw before each of `segments`, so that each statement is on a line of its own at its
 * nesting depth. A segment that starts a line of the template gets only the indentation that it lacks.
 */
function computeIndents(segments: string[]): string[] {
  let depth = 0;
  let followsStatement = false;
  /** The width of the current line, for as long as it is blank. */
  let blankWidth: number | undefined = 0;
  return segments.map((segment) => {
    const [isStatement, keyword = ""] = /^\{%[-+]?\s*(\w*)/.exec(segment) ?? [];
    const continuesBlock = keyword === "else" || keyword === "elif";
    if (keyword.startsWith("end") || continuesBlock) depth = Math.max(0, depth - 1);
    const width = 2 * Math.min(depth, MAX_INDENT_DEPTH);
    const lineBreak = isStatement || followsStatement ? `\n${" ".repeat(width)}` : "";
    const indent = blankWidth === undefined ? lineBreak : " ".repeat(Math.max(0, width - blankWidth));
    const opensBlock =
      /^(if|for|macro|call|filter|block|generation)$/.test(keyword) || (keyword === "set" && !segment.includes("="));
    if (opensBlock || continuesBlock) depth++;
    const lines = segment.split("\n");
    const lastLine = lines.at(-1) as string;
    blankWidth = lines.length > 1 && !lastLine.trim() ? lastLine.length : undefined;
    followsStatement = isStatement !== undefined;
    return lines.length > 1 && !lines[0]?.trim() ? "" : indent;
  });
}

/** The indentation is generated content, so the text of the element, and a copy of it, is exactly `template`. */
export function ChatTemplateCard({ template, tools }: { template: string; tools: ComponentChildren }) {
  const [isIndented, setIndented] = useState(true);
  const segments = template.split(JINJA_TAG).filter(Boolean);
  const indents = isIndented ? computeIndents(segments) : [];
  const allTools = (
    <>
      {tools}
      <Checkbox label="Indent" value={isIndented} onChange={setIndented} />
    </>
  );
  return (
    <Card title="Chat template" tools={allTools}>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a scrollable region must be reachable by keyboard */}
      <pre class="template" tabIndex={0}>
        {segments.map((segment, index) => (
          <span key={index} class={TAG_CLASSES[segment.slice(0, 2)]} data-indent={indents[index] || undefined}>
            {segment}
          </span>
        ))}
      </pre>
    </Card>
  );
}
