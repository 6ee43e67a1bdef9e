// The settings of a chat, and their conversion to the options of a request.
import type { ComponentChildren } from "preact";
import type { GenerateRequest } from "tensorspan/llm";
import { Card } from "../../components/controls.js";

/** The label and the valid values of each sampling option. */
const NUMBER_FIELDS = {
  temperature: { label: "Temperature", min: 0, isInteger: false },
  topK: { label: "Top-k", min: 0, isInteger: true },
  topP: { label: "Top-p", min: 0, max: 1, isInteger: false },
  minP: { label: "Min-p", min: 0, max: 1, isInteger: false },
  repetitionPenalty: { label: "Repetition penalty", min: 0.01, isInteger: false },
  maxTokens: { label: "Max tokens", min: 1, isInteger: true },
  seed: { label: "Seed", min: 0, isInteger: true },
} as const;
type NumberKey = keyof typeof NUMBER_FIELDS;
const NUMBER_KEYS = Object.keys(NUMBER_FIELDS) as NumberKey[];
const PLACEHOLDERS: Partial<Record<NumberKey, string>> = { maxTokens: "no limit", seed: "random" };
const SCHEMA_PLACEHOLDER = '{ "type": "object", "properties": { "city": { "type": "string" } }, "required": ["city"] }';

/** The text of each field. An empty one selects the model's default. */
export type ChatSettings = Partial<Record<NumberKey | "systemPrompt" | "jsonSchema", string>>;

export interface ParsedSettings {
  options: GenerateRequest;
  /** The message for each invalid field. */
  errors: ChatSettings;
}

export function parseSettings(settings: ChatSettings): ParsedSettings {
  const options: GenerateRequest = {};
  const errors: ChatSettings = {};
  for (const key of NUMBER_KEYS.filter((key) => settings[key]?.trim())) {
    const { label, min, max, isInteger } = { max: Infinity, ...NUMBER_FIELDS[key] };
    const value = Number(settings[key]?.replace(",", "."));
    const range = max < Infinity ? `from ${min} to ${max}` : `of at least ${min}`;
    const hasType = isInteger ? Number.isSafeInteger(value) : Number.isFinite(value);
    if (hasType && value >= min && value <= max) options[key] = value;
    else errors[key] = `${label} must be ${isInteger ? "an integer" : "a number"} ${range}.`;
  }
  try {
    if (settings.jsonSchema?.trim()) options.jsonSchema = JSON.parse(settings.jsonSchema);
  } catch (error) {
    errors.jsonSchema = `The schema is not JSON: ${(error as Error).message}`;
  }
  return { options, errors };
}

export function SettingsCard(props: {
  settings: ChatSettings;
  errors: ChatSettings;
  hasTemplate: boolean;
  onChange(settings: ChatSettings): void;
  children: ComponentChildren;
}) {
  const { settings, errors } = props;
  const bindField = (key: keyof ChatSettings) => ({
    value: settings[key] ?? "",
    "aria-invalid": key in errors,
    onInput: ({ currentTarget }: { currentTarget: { value: string } }) =>
      props.onChange({ ...settings, [key]: currentTarget.value }),
  });
  return (
    <Card title="Settings" class="chat-settings">
      <div class="body">
        {props.hasTemplate && (
          <label>
            System prompt
            <textarea rows={3} placeholder="The model's own" {...bindField("systemPrompt")} />
          </label>
        )}
        <div class="sampling-fields">
          {NUMBER_KEYS.map((key) => (
            <label key={key}>
              {NUMBER_FIELDS[key].label}
              <input type="text" inputMode="decimal" placeholder={PLACEHOLDERS[key] ?? "default"} {...bindField(key)} />
            </label>
          ))}
        </div>
        <label>
          JSON schema (optional)
          <textarea
            class="code"
            rows={3}
            spellcheck={false}
            placeholder={SCHEMA_PLACEHOLDER}
            {...bindField("jsonSchema")}
          />
        </label>
        {Object.values(errors).map((message) => (
          <p key={message} class="error" role="alert">
            {message}
          </p>
        ))}
        {props.children}
      </div>
    </Card>
  );
}
