// The files that scripts/fixtures/tokenizer-cases.py writes.
import fs from "node:fs";
import { fileURLToPath } from "node:url";

export const getTokenizerPath = (name) => fileURLToPath(new URL(`../fixtures/tokenizers/${name}`, import.meta.url));
export const readTokenizerFile = (name) => fs.readFileSync(getTokenizerPath(name));
export const TOKENIZER_CASES = JSON.parse(readTokenizerFile("cases.json"));
