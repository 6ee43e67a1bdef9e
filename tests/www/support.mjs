// The built inspector in Chromium, and the steps that its tests share.
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { buildSite } from "../../scripts/build/site.mjs";
import { serve } from "../../scripts/serve.mjs";
import { launchBrowser } from "../support/browser.mjs";

/**
 * Serves the site from a subdirectory, cross-origin isolated as by `npm start`, with `files` as another origin to put
 * models on. `hub` replaces Hugging Face, and is `files` by default. `script` is a module that the page also runs.
 */
export async function serveInspector({ hub, script } = {}) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan site "));
  await buildSite(directory);
  const files = await serve({ cors: true });
  const html = fs
    .readFileSync(path.join(directory, "index.html"), "utf8")
    .replace("https://huggingface.co", hub ?? files.url)
    .replace("</head>", `${script ? '<script type="module" src="test.js"></script>' : ""}</head>`);
  const siteFiles = { "/tools/index.html": html, "/tools/test.js": script ?? "" };
  const site = await serve({ mounts: { "/tools/": directory }, files: siteFiles, isolated: true });
  const close = () => {
    site.close();
    files.close();
    fs.rmSync(directory, { recursive: true });
  };
  return { files, getUrl: (route) => `${site.url}/tools/#${new URLSearchParams(route)}`, close };
}

/** Starts `serveInspector(options)` and Chromium. */
export async function startInspector(options) {
  const { files, getUrl, close: closeServers } = await serveInspector(options);
  const browser = await launchBrowser();
  return {
    files,
    /** Serves `content` on the other origin, and returns its URL. */
    hostFile(name, content) {
      files.files[`/${name}`] = content;
      return `${files.url}/${encodeURIComponent(name)}`;
    },
    /** Opens a page at `route`. The test fails if the page throws. */
    async openPage(t, route = {}, options = {}) {
      const page = await browser.newPage(options);
      page.setDefaultTimeout(120_000);
      const pageErrors = [];
      page.on("pageerror", (error) => pageErrors.push(error));
      t.after(() => page.close().then(() => assert.deepEqual(pageErrors, [])));
      await page.goto(getUrl(route));
      return page;
    },
    close: () => browser.close().finally(closeServers),
  };
}

export const waitForHeading = (page, name) => page.getByRole("heading", { name, exact: true }).waitFor();
export const getButton = (page, name) => page.getByRole("button", { name, exact: typeof name === "string" });
export const getFragment = (page) => Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
export const waitForAlert = (page, text) => page.getByRole("alert").filter({ hasText: text }).waitFor();
export const waitForFocus = (locator) => locator.and(locator.page().locator(":focus")).waitFor();
export const showTab = (page, name) => page.getByRole("tab", { name }).click();
export const readStatistic = (page, label) => page.locator(`dt:text-is("${label}") + dd:visible`).first().textContent();
export const getLoadedBytes = async (page) => Number(await page.locator("[data-bytes]").getAttribute("data-bytes"));

export async function readTableRows(page, name) {
  const table = page.getByRole("table", { name, exact: true });
  await table.waitFor();
  return table
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => Array.from(row.cells, (cell) => cell.textContent)));
}

export async function openAddress(page, address) {
  await page.getByLabel("Model URL or repository").fill(address);
  await page.keyboard.press("Enter");
}

/** Presses the button `label`, and picks `files`: a directory path, or file contents by name. */
export async function pickFiles(page, label, files) {
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), getButton(page, label).click()]);
  const toFilePayload = ([name, content]) => ({
    name,
    mimeType: "application/octet-stream",
    buffer: Buffer.from(content),
  });
  await chooser.setFiles(typeof files === "string" ? files : Object.entries(files).map(toFilePayload));
}

/** Drags files or directories onto the page, as from a file manager. */
export async function dropFiles(page, ...paths) {
  const session = await page.context().newCDPSession(page);
  for (const type of ["dragEnter", "dragOver", "drop"])
    await session.send("Input.dispatchDragEvent", {
      type,
      x: 5,
      y: 5,
      data: { items: [], files: paths, dragOperationsMask: 1 },
    });
}

/** Lists the visible controls that are smaller than 44 px, and the page itself if it is wider than the viewport. */
export const listPhoneFaults = (page) =>
  page.evaluate(() => {
    const faults = [...document.querySelectorAll("button, input, select, textarea, summary, a, [role=treeitem]")]
      .map((element) => [element, element.getBoundingClientRect()])
      .filter(([, { width, height }]) => width > 0 && Math.min(width, height) < 43.5)
      .map(([element]) => element.outerHTML.slice(0, 100));
    const { scrollWidth, clientWidth } = document.documentElement;
    return scrollWidth > clientWidth ? [...faults, `the page is ${scrollWidth} px wide`] : faults;
  });

/** Presses the button `label` with the save picker disabled, and returns the downloaded bytes. */
export async function downloadFile(page, label) {
  await page.evaluate(() => Object.assign(window, { showSaveFilePicker: undefined }));
  const [file] = await Promise.all([page.waitForEvent("download"), getButton(page, label).click()]);
  return new Uint8Array(fs.readFileSync(await file.path()));
}
