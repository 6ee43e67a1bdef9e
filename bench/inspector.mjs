// Measures the time and the bytes fetched until the inspector renders the tensor table of a 40 GB GGUF.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { buildSite } from "../scripts/build/site.mjs";
import { serve } from "../scripts/serve.mjs";
import { launchBrowser } from "../tests/support/browser.mjs";
import { writeHugeGguf } from "../tests/support/huge-gguf.mjs";
import { formatMs } from "./support/table.mjs";
import { median } from "./support/timing.mjs";

const ROUND_COUNT = 5;

const directory = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan bench "));
await buildSite(directory);
for (const name of ["huge.gguf", "again.gguf"]) writeHugeGguf(path.join(directory, name));
const site = await serve({ mounts: { "/": directory }, isolated: true });
const browser = await launchBrowser();
try {
  const coldTimes = [];
  const warmTimes = [];
  for (let round = 0; round < ROUND_COUNT; round++) {
    const page = await browser.newPage();
    await page.addInitScript(() => {
      window.waitForTensorTable = (name) =>
        new Promise((resolve) => {
          const isRendered = () =>
            document.querySelector("h2")?.textContent === name && document.querySelector("[role=treeitem]");
          new MutationObserver(() => isRendered() && resolve(performance.now())).observe(document, {
            childList: true,
            subtree: true,
          });
        });
      window.firstRenderTime = waitForTensorTable("huge.gguf");
    });
    await page.goto(`${site.url}/#model=${site.url}/huge.gguf&tab=tensors`);
    coldTimes.push(await page.evaluate(() => window.firstRenderTime));
    // The page starts a spare worker after it renders a model, and a user takes about this long to paste a URL.
    await page.waitForTimeout(1000);
    site.requests.length = 0;
    warmTimes.push(
      await page.evaluate(async () => {
        const start = performance.now();
        location.hash = location.hash.replace("huge", "again");
        return (await waitForTensorTable("again.gguf")) - start;
      }),
    );
    await page.close();
  }
  const ranges = site.requests.flatMap(({ range }) => (range ? [range.match(/\d+/g)] : []));
  const bytes = ranges.reduce((sum, [first, last]) => sum + (last - first + 1), 0);
  console.log(`Opening a URL in a loaded page: ${formatMs(median(warmTimes))}`);
  console.log(`Following a link in a new tab, with an empty cache: ${formatMs(median(coldTimes))}`);
  console.log(`Model bytes fetched: ${(bytes / 1e6).toFixed(1)} MB in ${ranges.length} requests`);
} finally {
  site.close();
  await browser.close();
  fs.rmSync(directory, { recursive: true });
}
