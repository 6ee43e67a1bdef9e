// The entry point of a page, a worker, a service worker or a program.
import { sendReport } from "./tasks.js";

const completion = sendReport();
globalThis.addEventListener?.("install", (event) => event.waitUntil(completion));
