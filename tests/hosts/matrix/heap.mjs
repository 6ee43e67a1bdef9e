// Reads the memory of a worker's isolate through workerd's inspector.
import { fetch } from "miniflare";

/** Connects to a worker with an `inspectorPort`. `measureLiveBytes()` runs a GC, and returns the bytes outside wasm memory. */
export async function connectHeapProbe(t, worker) {
  const inspector = await worker.getInspectorURL();
  const [target] = await (await fetch(`http://${inspector.host}/json`)).json();
  const { webSocket } = await fetch(target.webSocketDebuggerUrl.replace(/^ws/, "http"), {
    headers: { upgrade: "websocket" },
  });
  const resolvers = [];
  let contextId;
  webSocket.addEventListener("message", ({ data }) => {
    const message = JSON.parse(data);
    if (message.method === "Runtime.executionContextCreated") contextId = message.params.context.id;
    resolvers[message.id]?.(message);
  });
  webSocket.accept();
  t.after(() => webSocket.close());

  async function sendCommand(method, params) {
    const { result, error } = await new Promise((resolve) => {
      webSocket.send(JSON.stringify({ id: resolvers.push(resolve) - 1, method, params }));
    });
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }
  await sendCommand("Runtime.enable");
  const { objectId } = (await sendCommand("Runtime.evaluate", { expression: "({})", contextId })).result;
  return {
    async measureLiveBytes() {
      // workerd never completes `HeapProfiler.collectGarbage`, but `Runtime.queryObjects` runs a GC first.
      await sendCommand("Runtime.queryObjects", { prototypeObjectId: objectId });
      const { usedSize, embedderHeapUsedSize, backingStorageSize } = await sendCommand("Runtime.getHeapUsage");
      return usedSize + embedderHeapUsedSize + backingStorageSize;
    },
  };
}
