// A Next.js app with no next.config.js, which uses the package in a client component and in a route handler.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import path from "node:path";
import { createInterface } from "node:readline";
import { after, describe, test } from "node:test";
import { listFiles } from "../../../scripts/process.mjs";
import { ensureHostTools } from "../../../scripts/tools/runtimes.mjs";
import { launchBrowser } from "../../support/browser.mjs";
import { createProject, OFFLINE_ENV } from "../project.mjs";
import { runInChromium } from "../sites.mjs";
import { startWorkload } from "../workload.mjs";

const next = path.join(ensureHostTools(), "node_modules/next/dist/bin/next");
// Turbopack follows no symlink out of a workspace, so the project is created where Next.js is installed.
const project = createProject(ensureHostTools());
const workload = await startWorkload(project);
const browser = await launchBrowser();

project.writeFiles({
  "app/layout.js": "export default ({ children }) => <html><body>{children}</body></html>;",
  "app/page.js": `"use client";
    import { useEffect } from "react";
    import { sendReport } from "../tasks.js";
    export default function Page() {
      useEffect(() => void sendReport(), []);
      return null;
    }`,
  "app/api/route.js": `import { runTasks } from "../../tasks.js";
    export const GET = async () => Response.json(await runTasks());`,
});

/** Serves the last build until the test `t` ends, and returns its URL. */
async function startServer(t) {
  const options = {
    cwd: project.directory,
    env: { ...process.env, ...OFFLINE_ENV },
    stdio: ["ignore", "pipe", "inherit"],
  };
  const server = spawn(process.execPath, [next, "start", "--hostname", "127.0.0.1", "--port", "0"], options);
  const exit = once(server, "exit");
  t.after(() => server.kill() && exit);
  for await (const line of createInterface({ input: server.stdout })) {
    const [url] = /http:\/\/127\.0\.0\.1:\d+/.exec(line) ?? [];
    if (url) return url;
  }
  assert.fail("Next.js exited before it printed its URL");
}

describe("the installed tarball", () => {
  after(async () => {
    workload.close();
    await browser.close();
  });

  for (const bundler of ["turbopack", "webpack"]) {
    test(`works when Next.js builds it with ${bundler}`, async (t) => {
      await project.run(process.execPath, next, "build", `--${bundler}`);
      const url = await startServer(t);
      await t.test("in the browser, with its wasm as files", async () => {
        workload.checkResults(await runInChromium(browser, url, workload), { threads: false, codecs: true });
        assert.notEqual(listFiles(project.getPath(".next/static"), ".wasm").length, 0);
      });
      await t.test("on the server", async () => {
        workload.checkResults(await (await fetch(`${url}/api`)).json(), { threads: true, codecs: true });
      });
    });
  }
});
