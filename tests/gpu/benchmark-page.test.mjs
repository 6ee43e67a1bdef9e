import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after, before, test } from "node:test";
import { buildBenchmarkSite } from "../../scripts/build/benchmark-site.mjs";
import { serve } from "../../scripts/serve.mjs";
import { encodeConstantModel } from "../llm/support/bigram-model.mjs";
import { launchBrowser } from "../support/browser.mjs";
import { encodeNormModel } from "./models.mjs";

const directory = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan-benchmark-"));
let browser;
let server;

before(async () => {
  await buildBenchmarkSite(directory);
  browser = await launchBrowser();
  server = await serve({ mounts: { "/some/directory/": directory } });
});
after(async () => {
  server?.close();
  await browser?.close();
  fs.rmSync(directory, { recursive: true });
});

/** Opens the page `fileName`. `initScript` runs before its scripts. */
async function openBenchmarkPage(initScript, fileName = "") {
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  if (initScript) await page.addInitScript(initScript);
  await page.goto(`${server.url}/some/directory/${fileName}`);
  return page;
}

async function selectModel(page, buffer) {
  await page.locator("input[type=file]:enabled").setInputFiles({ name: "model", mimeType: "", buffer });
}

async function runBenchmark(page, model = encodeNormModel()) {
  await selectModel(page, model);
  await page.getByRole("button", { name: "Run benchmark" }).click();
  await page.locator("table:visible, #failure:not(:empty)").first().waitFor();
}

test("the benchmark page names the adapter, checks the outputs and counts the calls", async () => {
  const page = await openBenchmarkPage();
  await selectModel(page, Buffer.from("not a model"));
  assert.match(await page.locator("#failure:not(:empty)").textContent(), /ONNX/);
  await runBenchmark(page);
  const info = await page.evaluate(async () => {
    const { vendor, isFallbackAdapter } = (await navigator.gpu.requestAdapter()).info;
    return { vendor, isFallbackAdapter };
  });
  assert.ok((await page.textContent("#adapter")).includes(info.vendor));
  assert.equal(/software adapter/.test(await page.textContent("#software")), info.isFallbackAdapter);
  assert.equal(await page.textContent("#failure"), "");
  assert.match(await page.textContent("#status"), /^The outputs agree/);
  assert.equal(/as fast/.test(await page.textContent("#status")), !info.isFallbackAdapter);
  const [dispatchCount, baselineDispatchCount, captureDispatchCount] = await page
    .getByRole("row", { name: "Dispatches" })
    .getByRole("cell")
    .allTextContents();
  assert.equal(dispatchCount, "2");
  assert.ok(Number(baselineDispatchCount) >= 2);
  assert.ok(Number(captureDispatchCount) >= 2, `the capture baseline reports ${captureDispatchCount} dispatches`);
});

test("the page reports outputs that differ", async () => {
  const page = await openBenchmarkPage(() => {
    const { createShaderModule } = GPUDevice.prototype;
    GPUDevice.prototype.createShaderModule = function ({ code }) {
      return createShaderModule.call(this, { code: code.replace("let variance = ", "let variance = 1.0 + ") });
    };
  });
  await runBenchmark(page);
  assert.match(await page.textContent("#failure"), /^The outputs do not agree/);
});

test("the page reports a browser without WebGPU", async () => {
  const page = await openBenchmarkPage(() => delete Navigator.prototype.gpu);
  assert.match(await page.locator("#failure:not(:empty)").textContent(), /no WebGPU/);
});

test("the language model page reports the rates of a GGUF file, and rejects another file", async () => {
  const page = await openBenchmarkPage(undefined, "llm.html");
  await page.getByLabel("Prompt tokens").fill("4");
  await runBenchmark(page, Buffer.from("not a model"));
  assert.match(await page.textContent("#failure"), /^model: /);
  await runBenchmark(page, Buffer.from(encodeConstantModel({ a: 0 })));
  assert.equal(await page.textContent("#failure"), "");
  for (const name of [/^Prefill/, /^Decoding/]) {
    assert.ok(Number.parseFloat(await page.getByRole("row", { name }).getByRole("cell").first().textContent()) > 0);
  }
});
