// Finds or installs Chromium.
import fs from "node:fs";
import { chromium } from "playwright-core";
import { captureOutput, findExecutable, runPackage } from "../process.mjs";
import { installSystemPackage } from "./system.mjs";

const EXECUTABLE_NAMES = ["chromium", "chromium-browser", "google-chrome"];
const MAC_APPS = ["Chromium", "Google Chrome"].map((name) => `/Applications/${name}.app/Contents/MacOS/${name}`);

/** Ubuntu's package is a stub, which fails where there is no snap. */
const canStart = (program) => program && fs.existsSync(program) && captureOutput(program, ["--version"]) !== undefined;

/** Returns the path of `$CHROMIUM`, an installed Chromium or Chrome, or Playwright's build, in that order. */
export function findChromium() {
  if (process.env.CHROMIUM) return findExecutable(process.env.CHROMIUM) ?? process.env.CHROMIUM;
  return [...EXECUTABLE_NAMES.map((name) => findExecutable(name)), ...MAC_APPS, chromium.executablePath()].find(
    canStart,
  );
}

/** Installs Chromium if it is missing: the system package when running as root, and otherwise Playwright's build. */
export function ensureChromium() {
  if (findChromium() || (installSystemPackage("chromium") && findChromium())) return;
  console.error("Fetching Chromium with Playwright");
  const dependencyFlags = process.getuid?.() === 0 && findExecutable("apt-get") ? ["--with-deps"] : [];
  runPackage("playwright-core/cli.js", ["install", "--no-shell", ...dependencyFlags, "chromium"]);
  if (!findChromium()) {
    throw new Error("Chromium lacks system libraries. Run `sudo npx playwright-core install-deps chromium`");
  }
}
