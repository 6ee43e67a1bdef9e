// Runs the operator cases on each wasm file of the runtime. Chromium is the host because it can load all four: Node 20
// has no relaxed SIMD, and later versions cannot turn it off.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchBrowser, serveRepository } from "../support/browser.mjs";
import { cases } from "./operators/cases.mjs";
import { collectFailuresInPage } from "./operators/page.mjs";

const browser = await launchBrowser();
after(() => browser.close());

for (const simdLevel of ["simd128", "relaxed"]) {
  for (const isShared of [false, true]) {
    const wasmFile = `runtime-${simdLevel}${isShared ? "-shared" : ""}.wasm`;
    test(`the operator cases match the reference on ${wasmFile}`, async (t) => {
      const site = await serveRepository({ isolated: isShared });
      t.after(site.close);
      const page = await browser.newPage();
      t.after(() => page.close());
      const loadedFiles = new Set();
      page.on("request", (request) => {
        const [name] = request.url().match(/runtime-[\w-]+\.wasm/) ?? [];
        if (name) loadedFiles.add(name);
      });
      // The package detects relaxed SIMD by validating a module that uses it.
      if (simdLevel === "simd128") await page.addInitScript("WebAssembly.validate = () => false");
      await page.goto(site.url);

      const failures = await collectFailuresInPage(page, cases, { device: "cpu", threads: isShared ? 3 : 1 });
      assert.deepEqual([...loadedFiles], [wasmFile]);
      assert.deepEqual(failures, []);
    });
  }
}
