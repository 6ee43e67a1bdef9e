// Runs every code sample of the manual. settings.mjs has the setup code and the assertions.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { transformSync } from "esbuild";
import { readJson, root } from "../../scripts/process.mjs";
import { ensureRust } from "../../scripts/tools/rust.mjs";
import { launchBrowser, serveRepository } from "../support/browser.mjs";
import { getServeOptions, writeSampleFiles } from "./files.mjs";
import { redirectRequestsTo } from "./host.mjs";
import { parsePages, readText } from "./pages.mjs";
import { addPrelude, generateProgram } from "./program.mjs";
import { SETTINGS } from "./settings.mjs";

const samples = parsePages().flatMap((page) => page.samples);
/** A section may have a list of settings, one for each of its samples. */
function getSetting(sample) {
  const setting = SETTINGS[sample.section] ?? {};
  return (
    (Array.isArray(setting)
      ? setting[samples.filter(({ section }) => section === sample.section).indexOf(sample)]
      : setting) ?? {}
  );
}

// A project with the packages that the samples import. Each sample runs in a subdirectory with a copy of the files.
const project = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan manual "));
process.env.XDG_CACHE_HOME = project;
const sampleFilesDirectory = path.join(project, "files");
fs.mkdirSync(path.join(project, "node_modules"));
fs.symlinkSync(root, path.join(project, "node_modules/tensorspan"));
for (const name of ["onnxruntime-web", "@huggingface", "@types", "openai", "ai", "@ai-sdk"]) {
  fs.symlinkSync(path.join(root, "node_modules", name), path.join(project, "node_modules", name));
}
fs.mkdirSync(sampleFilesDirectory);
await writeSampleFiles(sampleFilesDirectory);
const site = await serveRepository(getServeOptions(sampleFilesDirectory));
redirectRequestsTo(site.url);
let browser;
after(async () => {
  await browser?.close();
  site.close();
  process.chdir(root);
  fs.rmSync(project, { recursive: true, force: true });
});

function enterSampleDirectory() {
  process.chdir(fs.mkdtempSync(path.join(project, "sample-")));
  fs.cpSync(sampleFilesDirectory, ".", { recursive: true });
}

async function runCommand(command, cwd) {
  const env = { ...process.env, HF_ENDPOINT: site.url, HF_TOKEN: "" };
  const child = spawn(command, { cwd, env, shell: true, stdio: ["ignore", "pipe", "pipe"] });
  const [output, errors, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
  return { status, output, message: `${command}\n${output}${errors}` };
}

async function runScript(code, setting) {
  const host = setting.inPage ? "/tests/docs/host.mjs" : new URL("host.mjs", import.meta.url);
  const program = transformSync(generateProgram(code, setting, host), { loader: "ts", target: "es2022" }).code;
  enterSampleDirectory();
  if (setting.inPage) {
    site.files["/sample.mjs"] = program;
    browser ??= await launchBrowser();
    const page = await browser.newPage();
    await page.goto(site.url);
    const run = async () => {
      (await import("/tests/docs/host.mjs")).redirectRequestsTo(location.origin);
      await import("/sample.mjs");
    };
    await page.evaluate(run).finally(() => page.close());
  } else {
    fs.writeFileSync("sample.mjs", program);
    await import(pathToFileURL("sample.mjs"));
  }
}

/** Commands that install, build or test the project cannot run here, so this checks that what they name exists. */
function checkProjectCommand(command) {
  const [program, subcommand, name] = command.replace(/^(\w+=\S+ )+/, "").split(" ");
  const isScript = (script) => script in readJson("package.json").scripts;
  const isFile = (file) => fs.existsSync(path.join(root, file));
  const { name: packageName, version } = readJson("package.json");
  const checks = {
    "npm install": () => path.basename(name) === `${packageName}-${version}.tgz` || name.startsWith("git+"),
    "npm pack": () => true,
    "npm run": () => isScript(name),
    npm: () => isScript(subcommand),
    "cargo test": () => true,
    "cargo bench": () => isFile(`bench/${/--bench (\w+)/.exec(command)?.[1]}.rs`),
    "node --test": () => isFile(name),
    node: () => /^(scripts|bench|fuzz)\//.test(subcommand) && isFile(subcommand),
    python: () => isFile(subcommand),
  };
  assert.ok(
    (checks[`${program} ${subcommand}`] ?? checks[program])?.(),
    `the command is unknown, or names something that does not exist: ${command}`,
  );
}

async function runShell(code, { prints = [] }) {
  enterSampleDirectory();
  let printed = "";
  for (const line of code.replaceAll("\\\n", "").split("\n")) {
    const command = line.replace(/(^|\s+)#.*/, "").trim();
    let result;
    if (command.startsWith("npx tensorspan ")) {
      const localArguments = command.replace(/https?:\/\/\S+\//g, `${site.url}/`).replace("npx tensorspan", "");
      result = await runCommand(`"${process.execPath}" "${root}/pkg/cli.js" ${localArguments}`);
    } else if (command.startsWith("cargo run ")) {
      await ensureRust();
      result = await runCommand(command, root);
    } else if (command) checkProjectCommand(command);
    // `diff` exits with status 1 if its inputs differ.
    if (result) assert.equal(result.status, command.includes(" diff ") ? 1 : 0, result.message);
    printed += result?.output ?? "";
  }
  for (const expected of prints) assert.ok(printed.includes(expected), `"${expected}" is not in:\n${printed}`);
}

function checkExcerpt(code, file) {
  const source = readText(file).replace(/\s+/g, " ");
  const missingLines = code.split("\n").filter((line) => !source.includes(line.trim().replace(/\s+/g, " ")));
  assert.deepEqual(missingLines, [], `these lines are not in ${file}`);
}

const RUNNERS = { js: runScript, ts: runScript, sh: runShell };

for (const sample of samples) {
  const { section, language, code } = sample;
  const setting = getSetting(sample);
  // Output, HTTP headers and directory trees are not code.
  if (language === "text" || language === "http") continue;
  test(`${section}: ${code.trim().split("\n").at(-1).trim()}`, async () => {
    if (setting.excerptOf) return checkExcerpt(code, setting.excerptOf);
    if (setting.check) return setting.check(code);
    assert.ok(RUNNERS[language], `no runner exists for language "${language}". Add a setting to settings.mjs`);
    await RUNNERS[language](code, setting);
  });
}

test("the TypeScript samples type-check under strict tsc", async () => {
  const directory = fs.mkdtempSync(path.join(project, "types-"));
  for (const [index, sample] of samples.entries()) {
    const setting = getSetting(sample);
    if (sample.language !== "ts" || setting.excerptOf || setting.check) continue;
    fs.writeFileSync(path.join(directory, `${sample.section}-${index}.mts`), addPrelude(sample.code, setting));
  }
  const compilerOptions = { strict: true, noEmit: true, skipLibCheck: true, module: "nodenext", types: ["node"] };
  fs.writeFileSync(path.join(directory, "tsconfig.json"), JSON.stringify({ compilerOptions }));
  const { status, message } = await runCommand(
    `"${process.execPath}" "${root}/node_modules/typescript/bin/tsc"`,
    directory,
  );
  assert.equal(status, 0, message);
});

test("each setting belongs to an existing sample", () => {
  const isUsed = ([section, setting]) =>
    samples.filter((sample) => sample.section === section).length >= (setting.length ?? 1);
  assert.deepEqual(
    Object.entries(SETTINGS).filter((entry) => !isUsed(entry)),
    [],
  );
});
