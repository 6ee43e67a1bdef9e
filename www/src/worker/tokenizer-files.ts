// Reads the tokenizer files next to a model. Each is read by itself, so that a corrupt one hides no other.
import type { TensorspanError } from "tensorspan";
import { loadTokenizer, type Tokenizer } from "tensorspan/llm";
import { readTemplateFiles } from "../../../analysis/chat-templates.js";
import type { ModelLocation } from "../../../analysis/location.js";
import type { JsonObject } from "../../../analysis/model.js";
import { createErrorRecorder, readSideFile, type SideFile } from "../../../analysis/side-files.js";
import type { TokenizerParts } from "./tokenizer-parts.js";

/** Bounds the array that a corrupt token ID could allocate. Real vocabularies are far smaller. */
const MAX_TOKEN_COUNT = 1 << 22;

type TokenEntry = [id: unknown, spelling: unknown, note?: string];

/** Lists the tokens of a `tokenizer.json`, a `vocab.json` or a `vocab.txt`, and those that `config` adds. */
function listTokenEntries({ name, text, json }: SideFile, config: JsonObject | undefined): TokenEntry[] {
  const isComplete = name === "tokenizer.json";
  const vocabulary = isComplete ? Object(json?.model).vocab : (json ?? text.replace(/\r?\n$/, "").split(/\r?\n/));
  const entries: TokenEntry[] = Array.isArray(vocabulary)
    ? vocabulary.map((item, id) => [id, [item].flat()[0]])
    : Object.entries(Object(vocabulary)).map(([spelling, id]) => [id, spelling]);
  const addedTokens = Object.entries(Object(isComplete ? json?.added_tokens : config?.added_tokens_decoder));
  for (const [key, token] of addedTokens) {
    const { id = Number(key), content, special } = Object(token);
    entries.push([id, content, special ? "special" : "added"]);
  }
  return entries.filter(([id]) => Number.isInteger(id) && Number(id) >= 0 && Number(id) < MAX_TOKEN_COUNT);
}

function createVocabulary(entries: TokenEntry[]): TokenizerParts["vocabulary"] {
  const items: string[] = [];
  const notes: string[] = [];
  for (const [id, spelling, note = ""] of entries) {
    items[id as number] = String(spelling);
    notes[id as number] = note;
  }
  return { items: Array.from(items, (spelling) => spelling ?? ""), notes };
}

/** Reads the files in the directory of `location.path`. It returns no error for a file that is merely absent. */
export async function readTokenizerDirectory(location: ModelLocation): Promise<TokenizerParts> {
  const errors: TensorspanError[] = [];
  const [completeFile, { templates, config }] = await Promise.all([
    readSideFile(location, "tokenizer.json", errors),
    readTemplateFiles(location, errors),
  ]);

  let vocabulary: TokenizerParts["vocabulary"] = { items: [] };
  let tokenizer: Tokenizer | undefined;
  for (const name of ["tokenizer.json", "vocab.json", "vocab.txt"]) {
    const file = name === "tokenizer.json" ? completeFile : await readSideFile(location, name, errors);
    if (!file) continue;
    const merges = name === "vocab.json" ? await readSideFile(location, "merges.txt", errors) : undefined;
    const files = [file, merges, config].flatMap((part) => (part ? new File([part.text], part.name) : []));
    tokenizer = await loadTokenizer(files).catch(createErrorRecorder(errors));
    if (tokenizer || vocabulary.items.length === 0) vocabulary = createVocabulary(listTokenEntries(file, config?.json));
    if (tokenizer) break;
  }
  return { vocabulary, tokenizer, templates, errors };
}
