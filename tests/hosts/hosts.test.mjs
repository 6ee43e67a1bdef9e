// The installed tarball in the hosts that need no further tools. matrix/ has the others.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, describe, test } from "node:test";
import * as esbuild from "esbuild";
import { listFiles, readJson, root } from "../../scripts/process.mjs";
import { serve } from "../../scripts/serve.mjs";
import { launchBrowser } from "../support/browser.mjs";
import { createProject } from "./project.mjs";
import {
  checkExampleOutput,
  createRunnableExample,
  getExampleOutput,
  readExample,
  serveModels,
} from "./readme-example.mjs";
import { AREAS, createImportProgram, listShippedModules } from "./shipped.mjs";
import { createLauncherPage, runInChromium, SCOPES } from "./sites.mjs";
import { bundleWorker, startWorker } from "./workerd.mjs";
import { startWorkload } from "./workload.mjs";

const project = createProject();
const hub = await serveModels();
const browser = await launchBrowser();
const workload = await startWorkload(project);
const manifest = readJson(project.getPath("node_modules/tensorspan/package.json"));
const SCRIPT_TAG = '<script type="module" src="/example.js"></script>';

project.writeFiles({ "example.js": createRunnableExample(hub), "index.html": `<!doctype html>${SCRIPT_TAG}` });

const runNode = (...args) => project.run(process.execPath, ...args);

describe("the installed tarball", () => {
  after(async () => {
    hub.close();
    workload.close();
    await browser.close();
  });

  test("has no dependencies, and includes its licenses", () => {
    const installed = fs.readdirSync(project.getPath("node_modules")).filter((name) => !name.startsWith("."));
    assert.deepEqual(installed, ["tensorspan"]);
    const files = fs.readdirSync(project.getPath("node_modules/tensorspan")).sort();
    assert.deepEqual(files, [
      "CHANGELOG.md",
      "LICENSE-APACHE",
      "LICENSE-MIT",
      "README.md",
      "THIRD-PARTY-NOTICES.md",
      "bin",
      "docs",
      "examples",
      "package.json",
      "pkg",
    ]);
  });

  test("runs the README's example in Node", async () => {
    checkExampleOutput((await runNode("example.js")).trim().split("\n").at(-1));
  });

  test("runs the README's example from a plain static page", async (t) => {
    const getEntryPath = (key) => path.posix.join("/node_modules/tensorspan", manifest.exports[key].default);
    const imports = { tensorspan: getEntryPath("."), "tensorspan/llm": getEntryPath("./llm") };
    const page = `<!doctype html><script type="importmap">${JSON.stringify({ imports })}</script>${SCRIPT_TAG}`;
    const site = await serve({ mounts: { "/": project.directory }, files: { "/index.html": page } });
    t.after(site.close);
    checkExampleOutput(await getExampleOutput(browser, site.url));
  });

  for (const [module, moduleResolution] of [
    ["nodenext", "nodenext"],
    ["esnext", "bundler"],
  ]) {
    test(`has types that check under strict tsc, with ${moduleResolution} resolution`, async () => {
      const entries = Object.keys(manifest.exports).filter((key) => manifest.exports[key].types);
      const reexports = entries.map((key, index) => `export * as entry${index} from "tensorspan${key.slice(1)}";`);
      const invalidCall = "// @ts-expect-error: a number is not a source\nawait peekGguf(1);";
      const compilerOptions = { strict: true, noEmit: true, target: "es2022", types: [], module, moduleResolution };
      project.writeFiles({
        "typed.ts": [readExample(), invalidCall, ...reexports].join("\n"),
        "tsconfig.json": JSON.stringify({ compilerOptions, files: ["typed.ts"] }),
      });
      assert.equal(await runNode(path.join(root, "node_modules/typescript/bin/tsc")), "");
    });
  }

  const isViteSupported = process.versions.node.localeCompare("20.19", "en", { numeric: true }) >= 0;
  describe("under Vite, with no configuration", { skip: !isViteSupported && "Vite needs Node 20.19" }, () => {
    const getConfig = (outDir) => ({
      root: project.directory,
      configFile: false,
      logLevel: "error",
      build: { outDir },
      server: { host: "127.0.0.1", port: 0 },
      preview: { host: "127.0.0.1", port: 0 },
    });

    async function runOnServer(server) {
      try {
        return await getExampleOutput(browser, server.resolvedUrls.local[0]);
      } finally {
        await server.close();
      }
    }

    for (const vite of ["vite", "vite-7"]) {
      test(`runs the README's example on the dev server of ${vite}`, async () => {
        fs.rmSync(project.getPath("node_modules/.vite"), { recursive: true, force: true });
        const { createServer } = await import(vite);
        checkExampleOutput(await runOnServer(await (await createServer(getConfig())).listen()));
      });
    }

    test("runs the README's example in a build", async () => {
      const { build, preview } = await import("vite");
      await build(getConfig("complete"));
      checkExampleOutput(await runOnServer(await preview(getConfig("complete"))));
    });

    test("reports a server that responds to a wasm URL with an HTML page", async () => {
      const { build, preview } = await import("vite");
      await build(getConfig("missing-wasm"));
      for (const file of listFiles(project.getPath("missing-wasm"), ".wasm")) fs.rmSync(file);
      await assert.rejects(runOnServer(await preview(getConfig("missing-wasm"))), {
        message:
          /cannot load http:\S+\.wasm \(the server responded with an HTML page\)\. Check that the server or bundler/,
      });
    });
  });

  test("works in a page that esbuild bundled, with no configuration", async (t) => {
    const outdir = project.getPath("esbuilt");
    await esbuild.build({ entryPoints: [project.getPath("main.js")], bundle: true, outdir });
    const site = await serve({
      mounts: { "/": outdir },
      files: { "/index.html": createLauncherPage("classic") },
      isolated: true,
    });
    t.after(site.close);
    workload.checkResults(await runInChromium(browser, site.url, workload), SCOPES.page);
  });

  test("works in workerd, for concurrent cold-start requests", async (t) => {
    const worker = startWorker(t, await bundleWorker(project.getPath("edge.js"), project.getPath("deployed")));
    const requestResults = async () => (await worker.dispatchFetch(await worker.ready)).json();
    for (const results of await Promise.all([requestResults(), requestResults(), requestResults()]))
      workload.checkResults(results, { threads: false, codecs: false });
  });

  for (const [area, { name, modules }] of Object.entries(AREAS)) {
    test(`ships only the wasm of tensorspan/${area} in an edge worker that imports it`, async () => {
      project.writeFiles({ "area.js": createImportProgram(name, `tensorspan/${area}`) });
      const directory = await bundleWorker(project.getPath("area.js"), project.getPath(`only-${area}`));
      assert.deepEqual(await listShippedModules(project, directory), modules);
    });
  }
});
