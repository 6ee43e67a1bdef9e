// The import checker, on small sources in memory.
import assert from "node:assert/strict";
import { test } from "node:test";
import { findCycles, findLayerViolations } from "./rules.mjs";
import { listRustImports } from "./rust-imports.mjs";
import { listTypeScriptImports } from "./typescript-imports.mjs";

const TIERS = [["src/low/"], ["src/high/", "src/sibling/"], ["src/lib.rs"]];
const CRATE = {
  "src/lib.rs": "pub mod low; pub mod high; pub mod sibling; pub use high::Executor as Exported;",
  "src/low/mod.rs": "mod buffer; mod shape; pub use buffer::Buffer; pub use shape::*; pub struct Shared;",
  "src/low/buffer.rs": "use super::Shape; pub struct Buffer(Shape);",
  "src/low/shape.rs": "pub struct Shape;",
  "src/high/mod.rs": "mod executor; pub use executor::{Executor, executor};",
  "src/high/executor.rs":
    "use crate::low::Buffer; pub struct Executor(Buffer); pub fn executor() {} #[macro_export] macro_rules! fail { () => {} }",
  "src/sibling/mod.rs": "",
};

/** Lists the imports of `CRATE` after appending `additions`, by path, to its files. */
function listImportsWith(additions) {
  const entries = Object.entries(CRATE).map(([file, text]) => [file, `${text}\n${additions[file] ?? ""}`]);
  return listRustImports(Object.fromEntries(entries));
}

for (const code of [
  "use crate::high::Executor;",
  "use crate::{low::Shared, high::{Executor as Renamed}};",
  "pub(crate) use crate::high::executor;",
  "use crate::Exported;",
  "fn run() { super::super::high::Executor::new(); }",
  "use crate::low::{self as alias}; fn run(_: alias::Shared) { crate::fail!(); }",
  "mod inner { fn run<'a>(_: &'a str, _: char) { ('\"', crate::high::executor(), '\"'); } }",
  "#[cfg(test)] fn helper<A, B>() {} use crate::high::Executor;",
  "struct Pair { #[cfg(test)] first: u8, second: crate::high::Executor }",
  "#[cfg(not(test))] use crate::high::Executor;",
  '#[cfg(any(test, feature = "x"))] use crate::high::Executor;',
]) {
  test(`a Rust layer violation is detected in: ${code}`, () => {
    const violations = findLayerViolations(listImportsWith({ "src/low/shape.rs": code }), TIERS);
    assert.deepEqual(violations, ["src/low/shape.rs -> src/high/executor.rs"]);
  });
}

for (const code of [
  "/// See [`crate::high::Executor`].\n/* crate::high::Executor */",
  'const TEXT: [&str; 2] = ["\\" crate::high::Executor", r#"" crate::high::Executor"#];',
  "#[cfg(test)] mod tests { use crate::high::Executor; }",
  '#[cfg(all(test, feature = "x"))] #[allow(unused)] use crate::{high::Executor, low::Buffer};',
  "use super::Shared; use std::io::{self, Read};",
]) {
  test(`nothing is reported for: ${JSON.stringify(code)}`, () => {
    const imports = listImportsWith({ "src/low/shape.rs": code });
    assert.deepEqual([...findLayerViolations(imports, TIERS), ...findCycles(imports)], []);
  });
}

test("layers of one tier must not import each other, and each file needs a layer", () => {
  const imports = listImportsWith({ "src/sibling/mod.rs": "use crate::high::Executor;" });
  assert.deepEqual(findLayerViolations(imports, TIERS), ["src/sibling/mod.rs -> src/high/executor.rs"]);
  assert.throws(() => findLayerViolations(imports, TIERS.slice(1)), /src\/low\/.* belongs to no layer/);
});

test("a Rust cycle is detected through re-exports", () => {
  assert.deepEqual(findCycles(listImportsWith({ "src/low/shape.rs": "fn allocate() -> super::Buffer {}" })), [
    "src/low/buffer.rs -> src/low/shape.rs -> src/low/buffer.rs",
  ]);
});

test("a parent module that uses a child which imports from it is a cycle", () => {
  for (const code of ["fn run() { shape::Shape; }", "fn run(_: Shape) {}"]) {
    const imports = listImportsWith({ "src/low/mod.rs": code, "src/low/shape.rs": "use super::Shared;" });
    assert.deepEqual(findCycles(imports), ["src/low/mod.rs -> src/low/shape.rs -> src/low/mod.rs"]);
  }
});

for (const code of [
  'import {\n  View,\n} from "../high/view.js";',
  'import type { View } from "../high/view.js";',
  'export * from "../high/view.tsx";',
  'import "../high/view.js";',
  'const view = await import("../high/view.js");',
  'import { View } from "#alias";',
]) {
  test(`a TypeScript layer violation and cycle are detected in: ${JSON.stringify(code)}`, () => {
    const sources = { "src/low/data.ts": code, "src/high/view.tsx": 'import { data } from "../low/data.js";' };
    const imports = listTypeScriptImports(sources, { "#alias": ["src/high/view.tsx"] });
    assert.deepEqual(findLayerViolations(imports, TIERS), ["src/low/data.ts -> src/high/view.tsx"]);
    assert.deepEqual(findCycles(imports), ["src/high/view.tsx -> src/low/data.ts -> src/high/view.tsx"]);
  });
}
