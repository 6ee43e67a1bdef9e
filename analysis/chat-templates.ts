// Finds a model's chat templates, in its metadata or in the files next to it.
import type { Metadata, TensorspanError } from "tensorspan";
import { getBaseName, getOnnxParentLocation, getSiblingPath, type ModelLocation } from "./location.js";
import type { Model } from "./model.js";
import { readSideFile, type SideFile } from "./side-files.js";

const TEMPLATE_DIRECTORY = "additional_chat_templates/";
const TEMPLATE_KEY = "tokenizer.chat_template";
const DEFAULT_NAME = "default";

export interface NamedTemplate {
  name: string;
  fileName: string;
  text: string;
}

/** Lists the templates in the `metadata` of the GGUF file `fileName`. */
export function listMetadataTemplates(metadata: Metadata, fileName: string): NamedTemplate[] {
  const keys = [...metadata.keys()].filter((key) => `${key}.`.startsWith(`${TEMPLATE_KEY}.`));
  return keys.sort().flatMap((key) => {
    const text = metadata.get(key);
    return typeof text === "string" ? { name: key.slice(TEMPLATE_KEY.length + 1) || DEFAULT_NAME, fileName, text } : [];
  });
}

/** Lists the templates of a `.jinja` file, or of a JSON file with one template or a list of named ones. */
function listFileTemplates({ name: fileName, text, json }: SideFile): NamedTemplate[] {
  const isAdditional = fileName.startsWith(TEMPLATE_DIRECTORY);
  const defaultName = isAdditional ? getBaseName(fileName).replace(/\.jinja$/, "") : DEFAULT_NAME;
  const value = json ? json.chat_template : text;
  const entries = Array.isArray(value) ? value.map(Object) : [{ name: defaultName, template: value }];
  return entries
    .filter(({ template }) => typeof template === "string")
    .map(({ name, template }) => ({ name: String(name), fileName, text: template }));
}

/**
 * Reads the templates in the directory of `location.path`, in order of precedence. `config` is its
 * `tokenizer_config.json`, which the tokenizer needs too. The error of each unreadable file goes to `errors`.
 */
export async function readTemplateFiles(location: ModelLocation, errors: TensorspanError[]) {
  const directory = getSiblingPath(location.path, "");
  const additionalNames = (location.filePaths ?? [])
    .filter((path) => path.startsWith(directory + TEMPLATE_DIRECTORY) && path.endsWith(".jinja"))
    .map((path) => path.slice(directory.length));
  const names = ["chat_template.jinja", ...additionalNames, "chat_template.json", "tokenizer_config.json"];
  const files = await Promise.all(names.map((name) => readSideFile(location, name, errors)));
  return { templates: files.flatMap((file) => (file ? listFileTemplates(file) : [])), config: files.at(-1) };
}

/**
 * Returns `model` with the templates of its side files in its metadata, under the keys that a GGUF has for them, so that
 * models in any two formats can be compared. A key that the model already has is kept.
 */
export async function addChatTemplates(model: Model, errors: TensorspanError[]): Promise<Model> {
  if (model.format === "gguf") return model;
  let { templates } = await readTemplateFiles(model.location, errors);
  const parentLocation = getOnnxParentLocation(model.location);
  if (templates.length === 0 && parentLocation) ({ templates } = await readTemplateFiles(parentLocation, errors));
  const addTemplate = (metadata: Metadata, { name, text }: NamedTemplate) => {
    const key = name === DEFAULT_NAME ? TEMPLATE_KEY : `${TEMPLATE_KEY}.${name}`;
    return metadata.has(key) ? metadata : metadata.with(key, text);
  };
  return { ...model, metadata: templates.reduce(addTemplate, model.metadata) };
}

/** Returns the warning for an error from `addChatTemplates`. */
export const formatTemplateWarning = ({ message }: TensorspanError): string =>
  `${message}. The comparison does not use this file`;
