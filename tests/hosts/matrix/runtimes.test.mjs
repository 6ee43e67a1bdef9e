// Server runtimes: each must run the tasks with threads, and then exit by itself.
import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import * as esbuild from "esbuild";
import { ensureBun, ensureDeno, ensureNode } from "../../../scripts/tools/runtimes.mjs";
import { serveForTest } from "../../support/faulty-server.mjs";
import { createTempDirectory } from "../../support/scratch.mjs";
import { createEmptyProject, createProject } from "../project.mjs";
import { startWorkload } from "../workload.mjs";

const project = createProject();
const workload = await startWorkload(project);

async function checkProgram(targetProject, command, codecs = true) {
  const [results] = await Promise.all([workload.waitForReport(), targetProject.run(...command)]);
  workload.checkResults(results, { threads: true, codecs });
}

describe("the installed tarball", () => {
  after(workload.close);

  for (const major of [20, 24]) {
    test(`works in Node ${major}`, async () => checkProgram(project, [await ensureNode(major), "main.js"]));
  }

  test("works in Node 24 through require", async () => {
    await checkProgram(project, [await ensureNode(24), "--input-type=commonjs", "--eval", 'require("./main.js")']);
  });

  const getDenoCommand = (file, ...permissions) => [
    ensureDeno(),
    "run",
    "--no-prompt",
    ...permissions.map((permission) => `--allow-${permission}`),
    file,
  ];

  test("works in Deno", () =>
    checkProgram(project, getDenoCommand("main.js", "read", "write", "net=127.0.0.1", "env", "run")));

  test("works in Deno without ffmpeg, with only read and net permissions", () =>
    checkProgram(project, getDenoCommand("main.js", "read", "net=127.0.0.1"), false));

  test("reports typed errors for operations that Deno denies, and plans without knowing the free memory", async () => {
    project.writeFiles({
      "forbidden.js": `import * as api from "tensorspan";
        const x = api.Tensor.from([1]);
        const { tensors } = await api.openCheckpoint(await api.encodeNpy(x));
        const calls = [() => api.saveNpy(x, "x.npy"), async () => api.tempDirectoryPath()];
        const statuses = await Promise.all(calls.map((call) => call().catch(({ status }) => status)));
        console.log(JSON.stringify([...statuses, api.recommendedLoadPlan(tensors).budgetBytes]));`,
    });
    const results = JSON.parse(await project.run(...getDenoCommand("forbidden.js", "read")));
    assert.deepEqual(results, ["PermissionDenied", "PermissionDenied", 0]);
  });

  test("caches downloads on disk in Deno and Bun, where Node finds them", async (t) => {
    const directory = createTempDirectory(t);
    const server = await serveForTest(t, { "/deno": Buffer.from("a"), "/bun": Buffer.from("b") });
    const generateProgram = (...names) => `import { loadText } from "tensorspan";
      import process from "node:process";
      process.env.XDG_CACHE_HOME = ${JSON.stringify(directory)};
      for (const name of ${JSON.stringify(names)}) console.log(await loadText("${server.url}/" + name, { cache: true }));`;
    project.writeFiles({
      "deno.js": generateProgram("deno"),
      "bun.js": generateProgram("bun"),
      "both.js": generateProgram("deno", "bun"),
    });
    const getCommands = (denoFile, bunFile) => [
      getDenoCommand(denoFile, "read", "write", "net=127.0.0.1", "env"),
      [ensureBun(), bunFile],
    ];
    for (const command of getCommands("deno.js", "bun.js")) await project.run(...command);
    server.close();
    for (const command of [...getCommands("both.js", "both.js"), [process.execPath, "both.js"]]) {
      assert.equal((await project.run(...command)).trim(), "a\nb");
    }
  });

  test("works in Bun", () => checkProgram(project, [ensureBun(), "main.js"]));

  for (const [format, file] of [
    [undefined, "main.cjs"],
    ["esm", "main.mjs"],
  ]) {
    test(`works as ${file}, bundled for Node by esbuild and deployed alone`, async () => {
      const deployed = createEmptyProject();
      const entryPoints = [project.getPath("main.js")];
      await esbuild.build({ entryPoints, bundle: true, platform: "node", format, outfile: deployed.getPath(file) });
      await checkProgram(deployed, [process.execPath, file]);
    });
  }
});
