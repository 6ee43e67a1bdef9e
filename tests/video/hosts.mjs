// Runs the same function in Node and in a browser. Its first argument has the exports of the package and of
// `portable.mjs`, and the `baseUrl` of the workspace's directory. It is serialized, so it cannot use its closure.
import * as tensorspan from "tensorspan/video";
import { openPage } from "../support/browser.mjs";
import * as portable from "./portable.mjs";

export const HOSTS = ["Node", "Chromium"];

/** In a page, calls the function whose text is `source`. */
export async function callInPage([source, baseUrl, argument]) {
  const api = { ...(await import("tensorspan/video")), ...(await import("/tests/video/portable.mjs")), baseUrl };
  return new Function(`return ${source}`)()(api, argument);
}

export async function openHosts(workspace) {
  const { page, site, close } = await openPage({ mounts: { "/clips/": workspace.directory } });
  const baseUrl = `${site.url}/clips/`;
  return {
    Node: (action, argument) => action({ ...tensorspan, ...portable, baseUrl }, argument),
    Chromium: (action, argument) => page.evaluate(callInPage, [`${action}`, baseUrl, argument]),
    page,
    close,
  };
}
