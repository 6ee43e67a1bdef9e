// The package unbundled, from a static host.
import { after, describe, test } from "node:test";
import { launchBrowser } from "../../support/browser.mjs";
import { runInFirefox } from "../firefox.mjs";
import { createProject } from "../project.mjs";
import { runInChromium, SCOPES, serveUnbundled } from "../sites.mjs";
import { startWorkload } from "../workload.mjs";

const project = createProject();
const workload = await startWorkload(project);
const chromium = await launchBrowser();
const plain = await serveUnbundled(project, false);
const isolated = await serveUnbundled(project, true);

const BROWSERS = {
  Chromium: (url) => runInChromium(chromium, url, workload),
  Firefox: (url) => runInFirefox(url, workload.reportsUrl, workload.waitForReport),
};

describe("the installed tarball, on a static host", () => {
  after(async () => {
    for (const server of [workload, plain, isolated]) server.close();
    await chromium.close();
  });

  for (const [browser, runInBrowser] of Object.entries(BROWSERS)) {
    test(`works in a plain page of ${browser}, on one thread`, async () => {
      workload.checkResults(await runInBrowser(plain.url), { threads: false, codecs: true });
    });

    for (const [scope, capabilities] of Object.entries(SCOPES)) {
      test(`works in an isolated ${scope} of ${browser}`, async () => {
        workload.checkResults(await runInBrowser(`${isolated.url}/?${scope}`), capabilities);
      });
    }
  }

  const getPolicyTag = (workers) =>
    `<meta http-equiv="content-security-policy" content="script-src 'self' 'wasm-unsafe-eval'; worker-src ${workers}">`;
  for (const [title, head, threads] of [
    ["has threads under a strict content security policy", getPolicyTag("blob:"), true],
    ["does not block a page whose workers are forbidden", getPolicyTag("'none'"), false],
    [
      "does not block a page whose workers never start",
      "<script>Worker.prototype.postMessage = () => {}</script>",
      false,
    ],
  ]) {
    test(title, async (t) => {
      isolated.files["/special.html"] = `<!doctype html>${head}`;
      const page = await chromium.newPage();
      t.after(() => page.close());
      await page.goto(`${isolated.url}/special.html`);
      const run = async (timeoutMs) => (await import("/tasks.js")).runOnnxTask(timeoutMs);
      workload.checkOnnx(await page.evaluate(run, threads ? undefined : 500), threads);
    });
  }
});
