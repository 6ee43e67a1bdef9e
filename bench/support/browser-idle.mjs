// Keeps a browser's own work out of a timing.
import { setTimeout as sleep } from "node:timers/promises";

const POLL_INTERVAL_MS = 100;
const MAX_POLL_COUNT = 30;
const MAX_IDLE_CORE_SHARE = 0.25;

/**
 * Waits until the processes of the Chromium `browser` use almost no processor time, for 3 s at most. Each new context
 * opens a window, whose user interface occupies a core for about half a second.
 */
export async function waitUntilIdle(browser) {
  const devtools = await browser.newBrowserCDPSession();
  const getCpuMsById = async () => {
    const { processInfo } = await devtools.send("SystemInfo.getProcessInfo");
    return new Map(processInfo.map(({ id, cpuTime }) => [id, 1000 * cpuTime]));
  };
  let previous = await getCpuMsById();
  for (let count = 0; count < MAX_POLL_COUNT; count++) {
    await sleep(POLL_INTERVAL_MS);
    const current = await getCpuMsById();
    const busyMs = [...current].reduce((sum, [id, cpuMs]) => sum + cpuMs - (previous.get(id) ?? 0), 0);
    if (busyMs < MAX_IDLE_CORE_SHARE * POLL_INTERVAL_MS) break;
    previous = current;
  }
  await devtools.detach();
}
