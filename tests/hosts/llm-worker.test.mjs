// The language model's Web Worker, from the installed tarball through each bundler with no configuration.
import assert from "node:assert/strict";
import fs from "node:fs";
import { after, test } from "node:test";
import * as esbuild from "esbuild";
import { serve } from "../../scripts/serve.mjs";
import { encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { launchBrowser } from "../support/browser.mjs";
import { createProject } from "./project.mjs";

const project = createProject();
const browser = await launchBrowser();
const hub = await serve({ files: { "/model.gguf": encodeScriptedModel(["Good", " morning"]) }, cors: true });
const PAGE = '<!doctype html><script type="module" src="/chat.js"></script>';
after(() => browser.close().finally(hub.close));

project.writeFiles({
  "index.html": PAGE,
  "chat.js": `import { loadLanguageModelInWorker } from "tensorspan/llm/worker";
    loadLanguageModelInWorker("${hub.url}/model.gguf")
      .then(async (model) => (await model.generate({ prompt: "Hello" })).text)
      .catch(String)
      .then((text) => (document.title = text));`,
});

async function assertPageAnswers(url) {
  const page = await browser.newPage();
  await page.goto(url);
  await page.waitForFunction(() => document.title);
  assert.equal(await page.title(), "Good morning");
}

test("the worker runs in a page that esbuild bundled", async (t) => {
  const outdir = project.getPath("esbuilt");
  await esbuild.build({ entryPoints: [project.getPath("chat.js")], bundle: true, minify: true, outdir });
  const site = await serve({ mounts: { "/": outdir }, files: { "/index.html": PAGE } });
  t.after(site.close);
  await assertPageAnswers(site.url);
});

const skip = process.versions.node.localeCompare("20.19", "en", { numeric: true }) < 0 && "Vite needs Node 20.19";
const address = { host: "127.0.0.1", port: 0 };
const viteConfig = { root: project.directory, configFile: false, logLevel: "error", server: address, preview: address };

for (const vite of ["vite", "vite-7"]) {
  test(`the worker runs on the dev server of ${vite}`, { skip }, async (t) => {
    fs.rmSync(project.getPath("node_modules/.vite"), { recursive: true, force: true });
    const server = await (await (await import(vite)).createServer(viteConfig)).listen();
    t.after(() => server.close());
    await assertPageAnswers(server.resolvedUrls.local[0]);
  });

  test(`the worker runs in a build of ${vite}`, { skip }, async (t) => {
    const { build, preview } = await import(vite);
    await build(viteConfig);
    const server = await preview(viteConfig);
    t.after(() => server.close());
    await assertPageAnswers(server.resolvedUrls.local[0]);
  });
}
