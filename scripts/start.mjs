// start.mjs [--quick] [--port N]: builds the package and serves the inspector on loopback.
import { parseArgs } from "node:util";
import { build } from "./build/all.mjs";
import { serve } from "./serve.mjs";

const DEFAULT_PORT = 8080;

const { values } = parseArgs({ options: { quick: { type: "boolean" }, port: { type: "string" } } });
await build({ quick: values.quick });
const { buildSite, siteDirectory } = await import("./build/site.mjs");
await buildSite();

const serveOnPort = (port) => serve({ mounts: { "/": siteDirectory }, isolated: true, port });
const site = await (values.port
  ? serveOnPort(Number(values.port))
  : serveOnPort(DEFAULT_PORT).catch(() => serveOnPort(0)));
console.log(`The inspector is at ${site.url}/`);
