// docs/api.md: the declarations in a built pkg/types, with their comments.
import path from "node:path";
import { SyntaxKind } from "typescript/ast";
import { API, SymbolFlags } from "typescript/sync";
import { readJson, root } from "../process.mjs";

const PREFACE = `# API reference

\`node scripts/docs.mjs\` generates this page from the package's type declarations. The entry point \`tensorspan\`
exports everything below except \`tensorspan/llm/worker\`. Each other entry point exports its own section and the common section. The [manual](../README.md#manual) explains each topic.`;

const typesDirectory = path.join(root, "pkg/types");
const generatedTypesDirectory = path.join(typesDirectory, "wasm");
const SECTIONS = [
  ["Classes", SyntaxKind.ClassDeclaration],
  ["Functions", SyntaxKind.FunctionDeclaration],
  ["Values", SyntaxKind.VariableDeclaration],
  ["Types", SyntaxKind.InterfaceDeclaration, SyntaxKind.TypeAliasDeclaration],
];

const getSourceText = (node, end = node.end) => node.getSourceFile().text.slice(node.pos, end);
const getFilePath = (node) => path.resolve(node.getSourceFile().fileName);
const compareByName = (a, b) => (a.name < b.name ? -1 : 1);

/** Returns the doc comment of `node`, on one line. */
function getDocComment(node) {
  const statement = node.kind === SyntaxKind.VariableDeclaration ? node.parent.parent : node;
  const [, text = ""] = /^\s*(?:\/\/.*\s*)*\/\*\*([\s\S]*?)\*\//.exec(getSourceText(statement)) ?? [];
  return text
    .replace(/^\s*\*/gm, "")
    .replace(/\{@link (.*?)\}/g, "`$1`")
    .replace(/\s+/g, " ")
    .trim();
}

/** Returns the declaration `node` on one line, without comments or module qualifiers. */
function getSignature(node, end) {
  return getSourceText(node, end)
    .replace(/\/\*[\s\S]*?\*\/|^\s*\/\/.*/gm, "")
    .replace(/\s+/g, " ")
    .replace(/\b(export|declare) |import\(".*?"\)\.|\b[a-z]+\.(?=[A-Z])/g, "")
    .replace(/; }/g, " }")
    .replace(/^ |\s*[;,{]\s*$/g, "");
}

/** Lists the public members of `node`. Overloads share the comment that any of them has. */
function listMembers(node) {
  const members = new Map();
  for (const member of node.members ?? []) {
    const signature = getSignature(member);
    if (/^(private|protected|#)/.test(signature)) continue;
    const name = member.name ? getSignature(member.name) : "constructor";
    const key = `${signature.startsWith("static ")} ${name}`;
    const { signatures = [], comment = "" } = members.get(key) ?? {};
    members.set(key, { name, signatures: [...signatures, signature], comment: comment || getDocComment(member) });
  }
  return [...members.values()];
}

class DeclarationReader {
  #checker;
  #program;

  constructor(program) {
    this.#program = program;
    this.#checker = program.getProject().checker;
  }

  listExports(file) {
    const module = this.#checker.getSymbolAtLocation(this.#program.getSourceFile(file));
    return this.#checker.getExportsOfModule(module).map((symbol) => this.describeSymbol(symbol));
  }

  describeSymbol(symbol) {
    const { name } = symbol;
    const declared = symbol.flags & SymbolFlags.Alias ? this.#checker.getAliasedSymbol(symbol) : symbol;
    const nodes = declared.declarations.map((handle) => handle.resolve());
    const [node] = nodes;
    const comment = nodes.map(getDocComment).find(Boolean) ?? "";
    const renameSignature = (signature) => signature.replace(/^(\w+) \w+/, `$1 ${name}`);
    const aliased = node.kind === SyntaxKind.TypeAliasDeclaration ? node.type : undefined;
    // An alias of a type that is generated from Rust is documented as that type, under its public name.
    const target = aliased?.typeName && !aliased.typeArguments && this.#resolvePackageType(aliased.typeName);
    if (target && path.dirname(getFilePath(target.nodes[0])) === generatedTypesDirectory) {
      return {
        ...target,
        name,
        signatures: target.signatures.map(renameSignature),
        comment: comment || target.comment,
      };
    }
    const body = aliased?.members ? aliased : node;
    const signatures = nodes.map((declaration) =>
      renameSignature(getSignature(declaration, body.members?.pos)).replace(/ =$/, ""),
    );
    return { name, kind: node.kind, nodes, signatures, comment, members: listMembers(body) };
  }

  #resolvePackageType(name) {
    const symbol = this.#checker.getSymbolAtLocation(name);
    const type = symbol && !(symbol.flags & SymbolFlags.TypeParameter) && this.describeSymbol(symbol);
    return type && getFilePath(type.nodes[0]).startsWith(typesDirectory) ? type : undefined;
  }

  /** Appends the package's types that the public members of `node` refer to, and returns `referencedTypes`. */
  collectReferencedTypes(node, referencedTypes = []) {
    if (/^(private|protected) /.test(getSignature(node))) return referencedTypes;
    const name = node.kind === SyntaxKind.ExpressionWithTypeArguments ? node.expression : node.typeName;
    const type = name && this.#resolvePackageType(name);
    if (type) referencedTypes.push(type);
    node.forEachChild((child) => void this.collectReferencedTypes(child, referencedTypes));
    return referencedTypes;
  }
}

/** Returns the sections of the page: each has a `title` and `items`, the exports with their members and comments. */
export function readApi() {
  const { name, exports } = readJson("package.json");
  const entries = Object.entries(exports).filter(([, entry]) => entry.types);
  const files = entries.map(([, entry]) => path.join(root, entry.types));
  const api = new API({ cwd: root });
  try {
    const reader = new DeclarationReader(api.createProgram(files, { strict: true, skipLibCheck: true }));
    const [all, ...areas] = files.map((file) => reader.listExports(file));
    const hasExport = (area, item) => area.some((other) => other.name === item.name);
    const isCommon = (item) => areas.every((area) => hasExport(area, item));

    const typesByName = new Map([all, ...areas].flat().map((item) => [item.name, item]));
    const exportCount = typesByName.size;
    for (const { nodes } of typesByName.values()) {
      for (const type of nodes.flatMap((node) => reader.collectReferencedTypes(node))) {
        if (!typesByName.has(type.name)) typesByName.set(type.name, type);
      }
    }
    return [
      { title: "Common to all entry points", items: all.filter(isCommon) },
      ...areas.map((area, index) => ({
        title: name + entries[index + 1][0].slice(1),
        items: area.filter((item) => !isCommon(item)),
      })),
      { title: `Only in ${name}`, items: all.filter((item) => !areas.some((area) => hasExport(area, item))) },
      { title: "Named above, but not exported", items: [...typesByName.values()].slice(exportCount) },
    ].filter(({ items }) => items.length > 0);
  } finally {
    api.close();
  }
}

/** Lists the names of the exports and members that have no doc comment. */
export function listUndocumented(parts) {
  const all = parts.flatMap(({ items }) => items);
  const members = all.flatMap((item) =>
    item.members.map((member) => ({ ...member, name: `${item.name}.${member.name}` })),
  );
  return [...all, ...members].filter(({ comment }) => !comment).map(({ name }) => name);
}

const formatCode = (text) => (text.includes("`") ? `\`\` ${text} \`\`` : `\`${text}\``);

function renderItem({ name, signatures, comment, members }) {
  const isSignatureRedundant = members.length > 0 && /^\w+ \w+$/.test(signatures[0]);
  const list = members.map((member) => `- ${member.signatures.map(formatCode).join("<br>")} — ${member.comment}`);
  const parts = [
    `### ${name}`,
    isSignatureRedundant ? "" : signatures.map(formatCode).join("<br>"),
    comment,
    list.join("\n"),
  ];
  return parts.filter(Boolean).join("\n\n");
}

/** Returns the Markdown of docs/api.md. */
export function renderApiPage(parts = readApi()) {
  const anchors = new Map();
  const allocateAnchor = (name) => {
    const anchor = name.toLowerCase();
    const duplicateCount = anchors.get(anchor) ?? 0;
    anchors.set(anchor, duplicateCount + 1);
    return duplicateCount > 0 ? `${anchor}-${duplicateCount}` : anchor;
  };
  const sections = parts.flatMap(({ title, items }) => {
    const groups = SECTIONS.map(([kind, ...kinds]) => [
      kind,
      items.filter((item) => kinds.includes(item.kind)).sort(compareByName),
    ]);
    const nonEmptyGroups = groups.filter(([, group]) => group.length > 0);
    const renderLinks = (group) => group.map(({ name }) => `[${name}](#${allocateAnchor(name)})`).join(", ");
    const index = nonEmptyGroups.map(([kind, group]) => `- **${kind}:** ${renderLinks(group)}`).join("\n");
    return [`## ${title}`, index, ...nonEmptyGroups.flatMap(([, group]) => group.map(renderItem))];
  });
  return `${[PREFACE, ...sections].join("\n\n")}\n`;
}
