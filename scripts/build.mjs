// build.mjs [--quick] [MODULE...]: writes pkg/. With modules, it rebuilds only their wasm; `js` rebuilds no wasm.
import { parseArgs } from "node:util";
import { build } from "./build/all.mjs";

const { values, positionals } = parseArgs({ allowPositionals: true, options: { quick: { type: "boolean" } } });
const modules = positionals.length > 0 ? positionals.filter((name) => name !== "js") : undefined;
await build({ quick: values.quick, modules });
