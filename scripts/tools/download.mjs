// Downloads files into a cache that checkouts share.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { pipeline } from "node:stream/promises";
import { runProgram } from "../process.mjs";

/** The user's cache of tools and benchmark models. Deleting it is always safe. */
export const cacheDirectory = path.join(process.env.XDG_CACHE_HOME || path.join(os.homedir(), ".cache"), "tensorspan");

/** Fetches `url` into `file` unless that exists, and returns `file`. A failed download leaves no `file` behind. */
export async function download(url, file, mode = 0o644) {
  if (fs.existsSync(file)) return file;
  console.error(`Fetching ${url} into ${file}`);
  fs.mkdirSync(path.dirname(file), { recursive: true });
  const partialFile = `${file}.${process.pid}.partial`;
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    await pipeline(response.body, fs.createWriteStream(partialFile, { mode }));
  } catch (cause) {
    fs.rmSync(partialFile, { force: true });
    throw new Error(`cannot fetch ${url}. Try again, or save that file as ${file}`, { cause });
  }
  fs.renameSync(partialFile, file);
  return file;
}

/** Unpacks the npm package `specifier`, without its dependencies, into the cache. Returns its directory. */
export function downloadPackage(specifier) {
  const directory = path.join(cacheDirectory, "packages", specifier);
  if (fs.existsSync(directory)) return directory;
  console.error(`Fetching ${specifier} into ${directory}`);
  const cwd = `${directory}.${process.pid}.partial`;
  fs.mkdirSync(cwd, { recursive: true });
  try {
    runProgram("npm", ["pack", "--silent", specifier], { cwd, stdio: ["ignore", "ignore", "inherit"] });
    runProgram("tar", ["-xzf", fs.readdirSync(cwd)[0]], { cwd });
    fs.renameSync(path.join(cwd, "package"), directory);
  } finally {
    fs.rmSync(cwd, { recursive: true });
  }
  return directory;
}
