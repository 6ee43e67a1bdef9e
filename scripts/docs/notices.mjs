// THIRD-PARTY-NOTICES.md: the license files of the crates in each wasm module and of the bundled npm packages.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { MODULES } from "../build/wasm.mjs";
import { listFiles, readJson, root } from "../process.mjs";
import { WASM_TARGET } from "../tools/rust.mjs";

const PREFACE = `# Third-party notices

tensorspan includes the third-party software that is listed here. \`node scripts/docs.mjs\` generates this file.

- The audio module includes Symphonia, unmodified, under the Mozilla Public License 2.0. Its source is at
  <https://github.com/pdeljanov/Symphonia>, and the source of the exact versions is linked from the table.
- Through jpeg-encoder, this software is based in part on the work of the Independent JPEG Group.
- Where a dependency offers a choice of licenses, the text of each is included.`;

const readText = (file) => fs.readFileSync(path.resolve(root, file), "utf8").replaceAll("\r\n", "\n");
const runCargo = (...args) =>
  execFileSync("cargo", [...args, "--locked", "--quiet"], { cwd: root, encoding: "utf8", maxBuffer: 1 << 26 });

const LICENSE_FILE = /(^|[\\/])(licen[cs]e|unlicense|copying|copyright|notice)[^\\/]*(?<!\.rs|\.js)$/i;
const COPYRIGHT_LINE = /^[ \t]*(copyright (?!notice|license|owner|holders? |and )(?!.*[[{<]y).*)\n/gim;
const STANDARD_FILES = { MIT: "LICENSE-MIT", "Apache-2.0": "LICENSE-APACHE" };

/** Returns the standard texts of the SPDX expression `license`, for a dependency that has no license file. */
function getStandardTexts({ name, license }, notice) {
  return license.split(/ OR |\//).map((id) => {
    if (!STANDARD_FILES[id]) throw new Error(`${name} has no license file, and STANDARD_FILES has no text for ${id}`);
    return `${notice}\n${readText(STANDARD_FILES[id]).replace(COPYRIGHT_LINE, "")}`;
  });
}

function attachLicenseTexts(dependency, directory, authors = []) {
  const files = listFiles(directory).filter((file) => LICENSE_FILE.test(path.relative(directory, file)));
  const notice = `Copyright ${authors.join(", ") || `the authors of ${dependency.name}`}`;
  return { ...dependency, texts: files.length > 0 ? files.map(readText) : getStandardTexts(dependency, notice) };
}

/** Lists the bundled code and data that no manifest declares. */
function listUndeclaredDependencies() {
  const createEntry = (name, source, license, components, notice) => {
    return { name, source, license, components, texts: getStandardTexts({ name, license }, `Copyright ${notice}`) };
  };
  const rustUrl = "https://github.com/rust-lang/rust";
  const allModules = Object.keys(MODULES);
  return [
    createEntry(
      "The Rust standard library",
      rustUrl,
      "MIT OR Apache-2.0",
      allModules,
      "(c) The Rust Project Developers",
    ),
    createEntry(
      "dlmalloc",
      "https://crates.io/crates/dlmalloc",
      "MIT OR Apache-2.0",
      allModules,
      "(c) 2014 Alex Crichton",
    ),
    createEntry(
      "The ONNX schema",
      "https://github.com/onnx/onnx",
      "Apache-2.0",
      ["runtime"],
      "(c) ONNX Project Contributors",
    ),
    createEntry(
      "ggml's IQ codebooks",
      "https://github.com/ggml-org/ggml",
      "MIT",
      ["tensor"],
      "(c) 2023 Georgi Gerganov",
    ),
  ];
}

/** Lists the crates that are linked into a wasm module, which excludes procedural macros and build dependencies. */
function listCrates() {
  const crateTrees = Object.keys(MODULES).map((module) => {
    const selection = [`--target=${WASM_TARGET}`, "--no-default-features", `--features=module-${module}`];
    return [module, runCargo("tree", ...selection, "--edges=normal,no-proc-macro", "--prefix=none").split("\n")];
  });
  const metadata = runCargo("metadata", "--format-version=1", "--all-features", `--filter-platform=${WASM_TARGET}`);
  return JSON.parse(metadata).packages.flatMap(({ name, version, license, authors, source, manifest_path }) => {
    const components = crateTrees
      .filter(([, lines]) => lines.includes(`${name} v${version}`))
      .map(([module]) => module);
    if (!source || components.length === 0) return [];
    const dependency = {
      name: `${name} ${version}`,
      source: `https://crates.io/crates/${name}/${version}`,
      components,
    };
    return attachLicenseTexts({ ...dependency, license }, path.dirname(manifest_path), authors);
  });
}

/** Lists the packages that the sources in `directories` import, and their transitive dependencies. */
function listNpmPackages(component, directories) {
  const sources = directories
    .flatMap((directory) => listFiles(directory))
    .filter((file) => /(?<!\.d)\.tsx?$/.test(file));
  const imports = sources.flatMap((file) => [
    ...readText(file).matchAll(/\b(?:from |import\(?\s?)"((?:@[\w-]+\/)?[\w:-]+)/g),
  ]);
  const names = new Set(
    imports.map(([, name]) => name).filter((name) => name in readJson("package.json").devDependencies),
  );
  const entries = [];
  for (const name of names) {
    const { version, license, dependencies = {} } = readJson(`node_modules/${name}/package.json`);
    for (const dependencyName of Object.keys(dependencies)) names.add(dependencyName);
    const dependency = { name: `${name} ${version}`, source: `https://www.npmjs.com/package/${name}/v/${version}` };
    entries.push(attachLicenseTexts({ ...dependency, license, components: [component] }, `node_modules/${name}`));
  }
  return entries.sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** Separates the terms of a license from the copyright lines in its header and in the Apache appendix. */
function splitNotices(text) {
  const [, terms, appendix] = /^((?:Copyright[^\n]*)?\s*Apache License.*END OF TERMS AND CONDITIONS)(.*)/s.exec(
    text,
  ) ?? [text, text, ""];
  const [header] = /^(.*\n){0,8}/.exec(terms);
  const lines = [...(header + appendix).matchAll(COPYRIGHT_LINE)].map(([, line]) => line.trim());
  const untitled = header.replace(COPYRIGHT_LINE, "").replace(/^\s*(the )?mit licen[cs]e.*/i, "");
  return { body: untitled + terms.slice(header.length), lines };
}

/** Renders each distinct text once, after the dependencies that it covers and their copyright lines. */
function renderLicenseTexts(dependencies) {
  const groups = new Map();
  for (const { name, texts } of dependencies) {
    for (const text of texts) {
      const { body, lines } = splitNotices(text);
      const key = body.toLowerCase().replace(/https?|[^a-z0-9]/g, "");
      if (!groups.has(key)) groups.set(key, { body, notices: new Map() });
      const { notices } = groups.get(key);
      notices.set(name, new Set([...(notices.get(name) ?? []), ...lines]));
    }
  }
  return [...groups.values()].map(({ body, notices }, index) => {
    const credits = [...notices].map(([name, lines]) => [name, ...lines].join("\n    "));
    const text = body.replace(/^\s*\n|\s+$/g, "").replace(/[ \t]+$/gm, "");
    return `### Text ${index + 1}\n\n\`\`\`\`text\n${credits.join("\n")}\n\n${"=".repeat(80)}\n\n${text}\n\`\`\`\``;
  });
}

/** Returns the Markdown of THIRD-PARTY-NOTICES.md. Requires cargo on PATH. */
export function renderNotices() {
  const dependencies = [
    ...listUndeclaredDependencies(),
    ...listCrates(),
    ...listNpmPackages("JavaScript", ["pkg-template", "cli", "analysis"]),
    ...listNpmPackages("the inspector only", ["www/src"]),
  ];
  const rows = dependencies.map(({ name, source, license, components }) => {
    const usedIn = components.length === Object.keys(MODULES).length ? "all modules" : components.join(", ");
    return `| [${name}](${source}) | ${license} | ${usedIn} |`;
  });
  const table = ["| Dependency and source | License | Used in |", "|---|---|---|", ...rows].join("\n");
  return `${[PREFACE, "## Dependencies", table, "## Licenses", ...renderLicenseTexts(dependencies)].join("\n\n")}\n`;
}
