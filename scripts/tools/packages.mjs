// The npm packages that the scripts use. A script imports them only after `ensurePackages`.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { readJson, root, runProgram } from "../process.mjs";
import { cacheDirectory } from "./download.mjs";

/** Lifecycle scripts are disabled, because `postprepare` would start a second build and no dependency needs one. */
const CLEAN_INSTALL_ARGS = ["ci", "--ignore-scripts", "--include=dev", "--dry-run=false", "--global=false"];

/** Runs npm, preferring the installation that started this script. */
export function runNpm(args, options) {
  const cli = process.env.npm_execpath;
  if (cli?.endsWith("npm-cli.js")) runProgram(process.execPath, [cli, ...args], options);
  else runProgram("npm", args, options);
}

/** Installs the locked packages, unless every devDependency is installed at its locked version. */
export function ensurePackages() {
  const { packages } = readJson("package-lock.json");
  const isInstalled = (name) => {
    const manifest = path.join(root, "node_modules", name, "package.json");
    return fs.existsSync(manifest) && readJson(manifest).version === packages[`node_modules/${name}`]?.version;
  };
  if (Object.keys(readJson("package.json").devDependencies).every(isInstalled)) return;
  console.error("Fetching the npm packages into node_modules/");
  runNpm(CLEAN_INSTALL_ARGS);
}

/** Installs the locked packages of `manifestDirectory` into the user cache, once, and returns that directory. */
export function ensureCachedPackages(manifestDirectory) {
  const lock = fs.readFileSync(path.join(root, manifestDirectory, "package-lock.json"));
  const directory = path.join(cacheDirectory, `npm-${createHash("sha256").update(lock).digest("hex").slice(0, 12)}`);
  const readyMarker = path.join(directory, "ready");
  if (!fs.existsSync(readyMarker)) {
    console.error(`Fetching the npm packages of ${manifestDirectory} into ${directory}`);
    fs.cpSync(path.join(root, manifestDirectory), directory, { recursive: true });
    runNpm([...CLEAN_INSTALL_ARGS, "--loglevel=error"], { cwd: directory });
    fs.writeFileSync(readyMarker, "");
  }
  return directory;
}
