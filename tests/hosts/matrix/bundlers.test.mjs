// The package through each bundler, with no more configuration than an entry point and an output directory.
import assert from "node:assert/strict";
import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { after, describe, test } from "node:test";
import { promisify } from "node:util";
import * as esbuild from "esbuild";
import { listFiles } from "../../../scripts/process.mjs";
import { serve } from "../../../scripts/serve.mjs";
import { ensureHostTools } from "../../../scripts/tools/runtimes.mjs";
import { fixture } from "../../checkpoint/support.mjs";
import { launchBrowser } from "../../support/browser.mjs";
import { createProject } from "../project.mjs";
import { AREAS, createImportProgram, listShippedModules } from "../shipped.mjs";
import { createLauncherPage, runInChromium, SCOPES } from "../sites.mjs";
import { startWorkload } from "../workload.mjs";

const webpack = promisify(createRequire(path.join(ensureHostTools(), "package.json"))("webpack"));
const project = createProject();
const workload = await startWorkload(project);
const browser = await launchBrowser();

const bundleWithVite = (name) => async (entry, outDir) => {
  project.writeFiles({ "index.html": `<!doctype html><script type="module" src="/${entry}"></script>` });
  await (await import(name)).build({
    root: project.directory,
    configFile: false,
    logLevel: "error",
    build: { outDir },
  });
};

/** Only this bundler uses `extraConfig`. */
async function bundleWithWebpack(entry, directory, extraConfig) {
  const config = { mode: "production", context: project.directory, entry: `./${entry}`, output: { path: directory } };
  const stats = await webpack({ ...config, ...extraConfig });
  assert.ok(!stats.hasErrors(), stats.toString());
  fs.writeFileSync(path.join(directory, "index.html"), '<!doctype html><script src="/main.js"></script>');
}

async function bundleWithEsbuild(entry, outdir) {
  await esbuild.build({ entryPoints: [project.getPath(entry)], bundle: true, outdir });
  fs.writeFileSync(path.join(outdir, "index.html"), createLauncherPage("classic"));
}

/**
 * `embeds`: the wasm is expected inside the scripts, not as separate files.
 * `keepsFiles`: the bundler also emits files that only tree-shaken code refers to.
 */
const BUNDLERS = {
  "Vite 8": { bundle: bundleWithVite("vite"), entry: "page.js", scopes: ["page", "worker"], keepsFiles: true },
  "Vite 7": { bundle: bundleWithVite("vite-7"), entry: "page.js", scopes: ["page", "worker"], keepsFiles: true },
  webpack: { bundle: bundleWithWebpack, entry: "page.js", scopes: ["page", "worker"] },
  esbuild: { bundle: bundleWithEsbuild, entry: "main.js", scopes: Object.keys(SCOPES), embeds: true },
};

let buildCount = 0;
async function buildEntry(bundle, entry, extraConfig) {
  const directory = project.getPath(`built-${buildCount++}`);
  await bundle(entry, directory, extraConfig);
  return directory;
}

async function listModulesOfProgram(bundle, program) {
  project.writeFiles({ "area.js": program });
  return listShippedModules(project, await buildEntry(bundle, "area.js", { optimization: { minimize: false } }));
}

describe("the installed tarball", () => {
  after(async () => {
    workload.close();
    await browser.close();
  });

  for (const [bundler, { bundle, entry, scopes, embeds = false, keepsFiles }] of Object.entries(BUNDLERS)) {
    test(`works when ${bundler} builds it`, async (t) => {
      const directory = await buildEntry(bundle, entry);
      assert.equal(listFiles(directory, ".wasm").length === 0, embeds);
      const site = await serve({ mounts: { "/": directory }, isolated: true });
      t.after(site.close);
      for (const scope of scopes) {
        await t.test(`in a ${scope}`, async () => {
          workload.checkResults(await runInChromium(browser, `${site.url}/?${scope}`, workload), SCOPES[scope]);
        });
      }
    });

    test(`ships only an area's wasm when ${bundler} builds its entry point`, async () => {
      for (const [area, { name, modules }] of Object.entries(AREAS)) {
        assert.deepEqual(
          await listModulesOfProgram(bundle, createImportProgram(name, `tensorspan/${area}`)),
          modules,
          area,
        );
      }
    });

    test(`includes only the required modules of the root entry when ${bundler} builds it`, async (t) => {
      project.writeFiles({
        "root/main.js": `import { loadNpy } from "tensorspan";
          globalThis.moved = loadNpy("/a.npy").then((x) => x.to("webgpu")).then((x) => x.device);`,
      });
      const directory = await buildEntry(bundle, "root/main.js");
      // Any tensor from the root entry can move to WebGPU, whose device is the runtime's.
      if (!keepsFiles)
        assert.deepEqual(await listShippedModules(project, directory), ["checkpoint", "runtime", "tensor"]);
      const site = await serve({ mounts: { "/": directory }, files: { "/a.npy": fixture("plain.npy") } });
      const page = await browser.newPage();
      t.after(() => page.close().finally(site.close));
      await page.goto(site.url);
      assert.equal(await page.evaluate(() => globalThis.moved), "webgpu");
      // The checkpoint module, and one variant of the runtime.
      assert.equal(site.requests.filter((request) => request.path.endsWith(".wasm")).length, embeds ? 0 : 2);
    });
  }

  test("works when webpack builds it for Node", async () => {
    const directory = await buildEntry(bundleWithWebpack, "main.js", { target: "node" });
    fs.writeFileSync(path.join(directory, "package.json"), '{ "type": "commonjs" }');
    const [results] = await Promise.all([
      workload.waitForReport(),
      project.run(process.execPath, path.join(directory, "main.js")),
    ]);
    workload.checkResults(results, { threads: true, codecs: true });
  });
});
