// Extracts the module tree of a Rust crate, with the names that each module defines, imports and mentions.
import path from "node:path";

const SKIPPED_TEXT = [
  "//.*",
  String.raw`/\*[\s\S]*?\*/`,
  String.raw`[bc]?r(?<hashes>#*)"[\s\S]*?"\k<hashes>`,
  String.raw`"(?:\\[\s\S]|[^"\\])*"`,
  String.raw`'(?:\\.[^']*|[^'\\])'`,
  String.raw`'\w+`,
];
const TOKEN = new RegExp(String.raw`${SKIPPED_TEXT.join("|")}|(?<token>(?:r#)?\w+|::|\.\.|\S)`, "gu");
const ITEM_KEYWORDS = new Set(["const", "enum", "fn", "static", "struct", "trait", "type", "union"]);
const DEPTH_CHANGES = new Map(Object.entries({ "(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1 }));
/** `test` or `doctest` as the whole predicate, or as a direct operand of `all`. */
const TEST_ATTRIBUTE = /^#\[cfg\((all\(([^()]*,)?)?(doc)?test[,)]/;

const isIdentifier = (token = "") => /^(r#)?[A-Za-z_]\w*$/.test(token);

/** Splits `source` into tokens, without comments, string and character literals, or lifetimes. */
const tokenize = (source) => [...source.matchAll(TOKEN)].flatMap((match) => match.groups.token ?? []);

/** Returns the index after the bracket that closes the one at `start`. */
function skipGroup(tokens, start) {
  let index = start;
  let depth = 0;
  do depth += DEPTH_CHANGES.get(tokens[index++]) ?? 0;
  while (depth > 0 && index < tokens.length);
  return index;
}

/** Returns the index after the item, statement or field that begins at `start`. */
function skipItem(tokens, start) {
  let index = start;
  // Commas end a field, variant or match arm, but not an item, whose generics may contain them.
  let endsAtComma = true;
  while (index < tokens.length && DEPTH_CHANGES.get(tokens[index]) !== -1) {
    const token = tokens[index];
    if (ITEM_KEYWORDS.has(token) || token === "impl" || token === "let") endsAtComma = false;
    index = skipGroup(tokens, index);
    if (token === ";" || token === "{" || (token === "," && endsAtComma)) break;
  }
  return index;
}

/** Expands the tokens of a `use` tree to one `{ segments, name }` per leaf. The name of a glob is `*`. */
function expandUseTree(tokens, prefix = []) {
  const segments = [...prefix];
  const leaves = [];
  let alias;
  let index = 0;
  for (; index < tokens.length && tokens[index] !== ","; index = skipGroup(tokens, index)) {
    const token = tokens[index];
    if (token === "{") leaves.push(...expandUseTree(tokens.slice(index + 1, skipGroup(tokens, index) - 1), segments));
    else if (token === "*") leaves.push({ segments, name: "*" });
    else if (tokens[index - 1] === "as") alias = token;
    else if (token !== "::" && token !== "as" && (token !== "self" || segments.length === 0)) segments.push(token);
  }
  if (leaves.length === 0) leaves.push({ segments, name: alias ?? segments.at(-1) });
  return index + 1 < tokens.length ? [...leaves, ...expandUseTree(tokens.slice(index + 1), prefix)] : leaves;
}

function parseModule(sources, { file, directory, parent, tokens = tokenize(sources[file]) }) {
  const module = { file, parent, children: new Map(), definitions: new Map(), imports: [], mentions: [] };
  module.root = parent?.root ?? module;
  let depth = 0;
  let index = 0;
  let isMacroExported = false;
  while (index < tokens.length) {
    const token = tokens[index];
    const nextToken = tokens[index + 1];
    if (token === "#" && nextToken === "[") {
      const end = skipGroup(tokens, index + 1);
      isMacroExported ||= tokens[index + 2] === "macro_export";
      index = TEST_ATTRIBUTE.test(tokens.slice(index, end).join("")) ? skipItem(tokens, end) : end;
    } else if (token === "macro_rules") {
      (isMacroExported ? module.root : module).definitions.set(tokens[index + 2], module);
      isMacroExported = false;
      index += 3;
    } else if (token === "mod") {
      const end = skipGroup(tokens, index + 2);
      const child = { directory: path.posix.join(directory, nextToken), parent: module };
      if (tokens[index + 2] === "{") Object.assign(child, { file, tokens: tokens.slice(index + 3, end - 1) });
      else child.file = [`${child.directory}.rs`, `${child.directory}/mod.rs`].find((name) => name in sources);
      if (!child.file) throw new Error(`${file} declares module ${nextToken}, which has no source file`);
      module.children.set(nextToken, parseModule(sources, child));
      index = end;
    } else if (token === "use" && nextToken !== "<") {
      const end = tokens.indexOf(";", index);
      const isReexport = tokens[index - 1] === "pub" || tokens[index - 1] === ")";
      module.imports.push(...expandUseTree(tokens.slice(index + 1, end)).map((leaf) => ({ ...leaf, isReexport })));
      index = end + 1;
    } else if (isIdentifier(token)) {
      const previousToken = tokens[index - 1];
      const segments = [tokens[index++]];
      for (; tokens[index] === "::" && isIdentifier(tokens[index + 1]); index += 2) segments.push(tokens[index + 1]);
      const isDefinition = ITEM_KEYWORDS.has(previousToken) && segments.length === 1;
      const isMember = previousToken === "." || previousToken === "::" || tokens[index] === ":";
      if (isDefinition && depth === 0) module.definitions.set(token, module);
      if (!isDefinition && !isMember) module.mentions.push(segments);
    } else {
      depth += DEPTH_CHANGES.get(token) ?? 0;
      index++;
    }
  }
  return module;
}

/**
 * Returns the root module of the crate whose `sources` map paths under `src/` to text. Items under `#[cfg(test)]`
 * are omitted. A module has:
 *
 * - `file`, `root`, `parent` and `children`, a map by name. An inline module has its parent's `file`.
 * - `definitions`: the defining module by item name. It differs only for `#[macro_export]` macros, which `root` lists.
 * - `imports`: `{ segments, name, isReexport }` for each leaf of its `use` trees.
 * - `mentions`: the segments of each path in its code.
 */
export const parseCrate = (sources) => parseModule(sources, { file: "src/lib.rs", directory: "src" });
