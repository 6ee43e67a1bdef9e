// The JavaScript runtimes and bundlers of `npm run test:hosts`. Each function installs its tool if it is missing.
import fs from "node:fs";
import path from "node:path";
import { captureOutput, findExecutable } from "../process.mjs";
import { ensureCondaEnvironment } from "./conda.mjs";
import { ensureCachedPackages } from "./packages.mjs";
import { installSystemPackage } from "./system.mjs";

/** Returns the directory whose `node_modules` has Next.js, webpack, wrangler and the other npm tools. */
export const ensureHostTools = () => ensureCachedPackages("tests/hosts/matrix/tools");

/** Returns the path of Node `major`: the running executable, or conda-forge's. */
export async function ensureNode(major) {
  if (process.versions.node.startsWith(`${major}.`)) return process.execPath;
  return path.join(await ensureCondaEnvironment(`node-${major}`, [`nodejs=${major}`]), "node");
}

const canStart = (program) => captureOutput(program, ["--version"]) !== undefined;

/** npm may install several of a scope's packages for one platform, such as those for glibc and for musl. */
function findWorkingExecutable(scope, file) {
  const directory = path.join(ensureHostTools(), "node_modules", scope);
  const programs = fs.readdirSync(directory).map((name) => path.join(directory, name, file));
  const executable = programs.find(canStart);
  if (!executable) throw new Error(`no package in ${directory} has a ${file} that runs on this machine`);
  return executable;
}

export const ensureDeno = () => findWorkingExecutable("@deno", "deno");
export const ensureBun = () => findWorkingExecutable("@oven", "bin/bun");

const FIREFOX_APP = "/Applications/Firefox.app/Contents/MacOS/firefox";
const findFirefox = () =>
  [findExecutable("firefox-esr"), findExecutable("firefox"), FIREFOX_APP].find(
    (program) => program && canStart(program),
  );

/** Returns the path of `$FIREFOX`, an installed Firefox, the system package or conda-forge's build, in that order. */
export async function ensureFirefox() {
  const executable = process.env.FIREFOX || findFirefox() || (installSystemPackage("firefox-esr") && findFirefox());
  return executable || path.join(await ensureCondaEnvironment("firefox", ["firefox"]), "firefox");
}
