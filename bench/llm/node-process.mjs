// node-process.mjs REQUEST: calls a function of measure.mjs for the Node host, and prints its result as JSON.
import { installDawn } from "../webgpu/hosts.mjs";

const { name, argument, dawnDirectory } = JSON.parse(process.argv[2]);
if (dawnDirectory) await installDawn(dawnDirectory);
const initialBytes = process.memoryUsage.rss();
const result = await (await import("./measure.mjs"))[name](argument);
if (name === "measureEngine") result.peakBytes = 1024 * process.resourceUsage().maxRSS - initialBytes;
// Dawn keeps the event loop alive, so the process must exit explicitly.
process.stdout.write(JSON.stringify(result), () => process.exit());
