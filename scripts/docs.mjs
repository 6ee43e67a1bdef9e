// docs.mjs: writes docs/api.md from a built pkg/, and THIRD-PARTY-NOTICES.md from the dependencies.
import fs from "node:fs";
import path from "node:path";
import { root } from "./process.mjs";
import { ensurePackages } from "./tools/packages.mjs";
import { ensureRust } from "./tools/rust.mjs";

ensurePackages();
await ensureRust();
const [{ renderApiPage }, { renderNotices }] = await Promise.all([
  import("./docs/api.mjs"),
  import("./docs/notices.mjs"),
]);
fs.writeFileSync(path.join(root, "docs/api.md"), renderApiPage());
fs.writeFileSync(path.join(root, "THIRD-PARTY-NOTICES.md"), renderNotices());
