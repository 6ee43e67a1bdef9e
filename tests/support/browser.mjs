// Runs the built package in headless Chromium:
//
//   const shape = await withPage({ files: { "/a.gguf": bytes } }, (page) =>
//     page.evaluate(async () => (await (await import("tensorspan")).peekGguf("/a.gguf")).tensors.size),
//   );
import { chromium } from "playwright-core";
import { readJson, root } from "../../scripts/process.mjs";
import { serve } from "../../scripts/serve.mjs";
import { findChromium } from "../../scripts/tools/chromium.mjs";

/** Starts Chromium with WebGPU, which is a software adapter where there is no GPU. */
export function launchBrowser() {
  const executablePath = findChromium();
  if (!executablePath) throw new Error("Chromium was not found. Run `npm test` to fetch it, or set CHROMIUM");
  return chromium.launch({ executablePath, args: ["--enable-unsafe-webgpu", "--disable-quic"] });
}

function renderBlankPage(imports) {
  const { name, exports } = readJson("package.json");
  const entries = Object.entries(exports).filter(([, entry]) => entry.default);
  const packageImports = Object.fromEntries(
    entries.map(([key, entry]) => [name + key.slice(1), entry.default.slice(1)]),
  );
  const importMap = JSON.stringify({ imports: { ...packageImports, ...imports } });
  return `<!doctype html><link rel="icon" href="data:,"><script type="importmap">${importMap}</script>`;
}

/**
 * Serves the repository, with a blank page at `/` in which `import("tensorspan")` works.
 * `imports` adds to the page's import map; the other options are those of `serve`.
 */
export function serveRepository({ imports, mounts, files, ...options } = {}) {
  return serve({
    ...options,
    mounts: { "/": root, ...mounts },
    files: { "/index.html": renderBlankPage(imports), ...files },
  });
}

/** Opens the blank page of `serveRepository(options)` in a new browser. `close()` stops the browser and the server. */
export async function openPage(options) {
  const browser = await launchBrowser();
  const site = await serveRepository(options);
  const close = () => browser.close().finally(site.close);
  try {
    const page = await browser.newPage();
    await page.goto(site.url);
    return { page, site, close };
  } catch (error) {
    await close();
    throw error;
  }
}

/** Returns `action(page, site)`, run on a page that is closed afterwards. */
export async function withPage(options, action) {
  const { page, site, close } = await openPage(options);
  try {
    return await action(page, site);
  } finally {
    await close();
  }
}
