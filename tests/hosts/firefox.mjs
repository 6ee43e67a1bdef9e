// Opens a page in Firefox. The page sends its own results, so no WebDriver is needed.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { ensureFirefox } from "../../scripts/tools/runtimes.mjs";

/** Loopback addresses bypass a proxy, so using the test's own server as the proxy keeps Firefox off the network. */
function formatPreferences(proxy) {
  const values = {
    "network.proxy.type": 1,
    "network.proxy.http": proxy.hostname,
    "network.proxy.http_port": Number(proxy.port),
    "network.proxy.ssl": proxy.hostname,
    "network.proxy.ssl_port": Number(proxy.port),
    "network.proxy.allow_bypass": false,
    "network.proxy.failover_direct": false,
    "network.dns.disabled": true,
    "network.captive-portal-service.enabled": false,
    "network.connectivity-service.enabled": false,
    "datareporting.policy.dataSubmissionEnabled": false,
    "browser.aboutwelcome.enabled": false,
    "browser.preonboarding.enabled": false,
  };
  return Object.entries(values).map(([name, value]) => `user_pref("${name}", ${JSON.stringify(value)});\n`);
}

/** Opens `url` in a new profile, returns the result of `action()`, and closes Firefox. `proxyUrl` is a loopback server. */
export async function runInFirefox(url, proxyUrl, action) {
  const program = await ensureFirefox();
  const profile = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan firefox "));
  fs.writeFileSync(path.join(profile, "user.js"), formatPreferences(new URL(proxyUrl)).join(""));
  const firefox = spawn(program, ["--headless", "--no-remote", "--profile", profile, url], { stdio: "ignore" });
  const exit = once(firefox, "exit");
  try {
    const prematureExit = exit.then(([code]) => Promise.reject(new Error(`Firefox exited with code ${code}`)));
    return await Promise.race([action(), prematureExit]);
  } finally {
    firefox.kill();
    await exit;
    fs.rmSync(profile, { recursive: true, force: true, maxRetries: 10 });
  }
}
