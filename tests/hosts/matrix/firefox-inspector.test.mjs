// The inspector in Firefox, which has no save picker, and handles redirects and response bodies in its own way.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { openCheckpoint } from "tensorspan";
import { encodeTinyConvnet, encodeTinyLlama } from "../../../scripts/build/samples.mjs";
import { createUnhealthyCheckpoint, serveHub } from "../../support/models.mjs";
import { serveInspector } from "../../www/support.mjs";
import { runInFirefox } from "../firefox.mjs";

/** Operates the page from within, and returns what it showed. */
async function operatePage() {
  const findElement = async (selector, text = "") => {
    for (
      const deadline = Date.now() + 60_000;
      Date.now() < deadline;
      await new Promise((resolve) => setTimeout(resolve, 20))
    ) {
      const matches = (element) => element.checkVisibility() && element.textContent.includes(text);
      const element = [...document.querySelectorAll(selector)].find(matches);
      if (element) return element;
    }
    throw new Error(`no ${selector} contains "${text}" in: ${document.body.textContent}`);
  };
  const clickButton = async (text) => (await findElement("button", text)).click();
  const setField = async (label, value, eventType) => {
    const field = Object.assign(await findElement(`[aria-label="${label}"]`), { value });
    field.dispatchEvent(new Event(eventType, { bubbles: true }));
  };

  const denial = (await findElement("[role=alert]")).textContent;
  await setField("Hugging Face token", "secret", "input");
  for (const text of ["Retry", "Tensors", "Scan", "1 Inf"]) await clickButton(text);
  const cursorText = (await findElement("output", "Infinity")).textContent;

  await clickButton("Export");
  const download = new Promise((resolve) => {
    HTMLAnchorElement.prototype.click = function () {
      resolve(this.download);
    };
  });
  const { createObjectURL } = URL;
  let blob;
  URL.createObjectURL = (object) => {
    blob = object;
    return createObjectURL(object);
  };
  await clickButton("Save as safetensors");
  const fileName = await download;
  const exportedBytes = [...new Uint8Array(await blob.arrayBuffer())];

  await findElement("[role=status]", "Saved");
  await setField("File", "m.gguf", "change");
  await findElement("h3", "GGUF with edited metadata");
  await setField("File", "m.onnx", "change");
  await clickButton("Run");
  (await findElement("[role=tabpanel] button[type=submit]", "Run")).click();
  await findElement("h3", "Profile");
  return { denial, cursorText, fileName, exportedBytes };
}

test("Firefox opens a gated repository, scans, exports, switches files and runs a graph", async (t) => {
  const checkpoint = await createUnhealthyCheckpoint();
  const files = { "model.safetensors": checkpoint, "m.gguf": await encodeTinyLlama(), "m.onnx": encodeTinyConvnet() };
  const hub = await serveHub(files, "secret", { isGated: true });
  t.after(hub.close);
  const server = http.createServer(async (request, response) => {
    if (request.url === "/outcome") server.emit("outcome", await json(request));
    response.writeHead(204, { "access-control-allow-origin": "*" }).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const serverUrl = `http://127.0.0.1:${server.address().port}`;
  const script = `const outcome = await (${operatePage})().catch((error) => ({ error: error.message }));
    await fetch("${serverUrl}/outcome", { method: "POST", body: JSON.stringify(outcome) });`;
  const site = await serveInspector({ hub: hub.url, script });
  t.after(site.close);

  const waitForOutcome = () => once(server, "outcome", { signal: AbortSignal.timeout(240_000) });
  const [outcome] = await runInFirefox(site.getUrl({ model: "acme/llama" }), serverUrl, waitForOutcome);
  assert.ifError(outcome.error);
  assert.match(outcome.denial, /401: the repository is gated/);
  assert.deepEqual([outcome.cursorText, outcome.fileName], ["[3] = Infinity", "model-export.safetensors"]);
  const { tensors } = await openCheckpoint(Uint8Array.from(outcome.exportedBytes));
  assert.deepEqual([...(await (await tensors.get("broken")).toArray())], [1, NaN, NaN, Infinity]);
  assert.deepEqual(new Set(hub.storageAuthorizations), new Set([undefined]));
});
