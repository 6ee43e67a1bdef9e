import assert from "node:assert/strict";
import { test } from "node:test";
import { OnnxModel, Tensor } from "tensorspan";
import { encodeAffineModel } from "./models.mjs";

const compileModel = async () => (await OnnxModel.open(encodeAffineModel(["n", 2], 2, 1))).compile({ device: "cpu" });

test("a graph accepts a view of a tensor from its requirements, and labels its outputs with routes", async () => {
  const graph = await compileModel();
  const x = await Tensor.fromRequirements(graph.requirements("x"), { sizes: { n: 2 } });
  await x.write(Float32Array.of(1, 2, 3, 4));
  const { y } = await graph.run({ x: x.reverseDims() });
  assert.deepEqual([[...y.data], y.route], [[3, 7, 5, 9], { name: "y", index: 0 }]);
  await assert.rejects(graph.run({ x }, { outputDevice: "gpu" }), { status: "InvalidArgument", message: /got gpu/ });
  assert.throws(() => graph.requirements("z"), { status: "NotFound" });
  graph.dispose();
});

test("a run waits for an event, even one that needs a later run of the same graph", async () => {
  const graph = await compileModel();
  const x = Tensor.zeros([1, 2]);
  let start;
  const started = new Promise((resolve) => {
    start = resolve;
  });
  x.setEvent(started.then(() => graph.run({ x: Tensor.from([[1, 2]]) })).then(({ y }) => x.write(y.data)));
  const pendingRun = graph.run({ x });
  start();
  assert.deepEqual([...(await pendingRun).y.data], [7, 11]);
  graph.dispose();
});

test("a run that waits for an event can be aborted, and fails if the event does", async () => {
  const graph = await compileModel();
  const x = Tensor.zeros([1, 2]);
  const controller = new AbortController();
  x.setEvent(new Promise(() => {}));
  const pendingRun = graph.run({ x }, { signal: controller.signal });
  controller.abort(new Error("cancelled"));
  await assert.rejects(pendingRun, /cancelled/);
  x.setEvent(Promise.reject(new Error("no camera")));
  await assert.rejects(graph.run({ x }), { status: "Unavailable", message: /no camera/ });
  graph.dispose();
});
