// Serves the app of `workload.mjs` to browsers, and opens it in Chromium.
import fs from "node:fs";
import { serve } from "../../scripts/serve.mjs";

/** The capabilities of each global scope, when the site is cross-origin isolated. */
export const SCOPES = {
  page: { threads: true, codecs: true },
  worker: { threads: true, codecs: true },
  "service-worker": { threads: false, codecs: false },
};

/** Returns a page that starts /main.js, a script of `type`, in the global scope that its query string names. */
export const createLauncherPage = (type) => `<!doctype html><script>
  const options = { type: "${type}" };
  if (location.search === "?worker") new Worker("/main.js", options);
  else if (location.search === "?service-worker") navigator.serviceWorker.register("/main.js", options);
  else document.head.append(Object.assign(document.createElement("script"), { src: "/main.js" }, ${type === "module" && "options"}));
</script>`;

/** Serves the project without bundling. A worker has no import map, so the app imports the package by its path. */
export function serveUnbundled(project, isolated) {
  const source = fs.readFileSync(project.getPath("tasks.js"), "utf8");
  const files = {
    "/index.html": createLauncherPage("module"),
    "/tasks.js": source.replace('"tensorspan"', '"/node_modules/tensorspan/pkg/web/index.js"'),
  };
  return serve({ mounts: { "/": project.directory }, files, isolated });
}

/** Opens `url` in a new profile of `browser`, and returns the app's report. Rejects with the page's first uncaught error. */
export async function runInChromium(browser, url, workload) {
  const page = await browser.newPage();
  try {
    const report = Promise.race([workload.waitForReport(), new Promise((_, reject) => page.on("pageerror", reject))]);
    return (await Promise.all([report, page.goto(url, { waitUntil: "commit" })]))[0];
  } finally {
    await page.close();
  }
}
