// The sandbox process. It runs the workload of each message, and replies with the outcome or the failure.
import { catchExpectedError, WORKLOADS } from "./workloads.mjs";

process.on("message", async ({ workload, file }) => {
  const reply = await catchExpectedError(() => WORKLOADS[workload](file)).then(
    (outcome) => ({ outcome }),
    (error) => ({ failure: `${error.status ?? error.name}: ${error.message}` }),
  );
  process.send({ ...reply, peakBytes: process.resourceUsage().maxRSS * 1024 });
});
