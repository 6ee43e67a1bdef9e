// The entry point for bundlers that detect `new Worker(new URL(...))`.
import { sendReport } from "./tasks.js";

if (location.search === "?worker") new Worker(new URL("./main.js", import.meta.url), { type: "module" });
else sendReport();
