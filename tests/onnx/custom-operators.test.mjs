import assert from "node:assert/strict";
import test from "node:test";
import { FakeTensor, memoryStats, OnnxModel, SymInt, Tensor } from "tensorspan";
import { float32Type, runOnce } from "./models.mjs";

test("SymInt folds constants and composes names", () => {
  assert.equal(SymInt.constant(7).mul(3).sub(1).floorDiv(-3).value, -7);
  const n = SymInt.named("n");
  const size = n.add(1).mul("m");
  assert.deepEqual([`${size}`, size.isConstant, size.value], ["(n + 1)*m", false, undefined]);
  assert.deepEqual(
    [size, n.ceilDiv(4), n.mod(4), n.min(3), n.max(7)].map((expression) => expression.evaluate({ n: 5, m: 2 })),
    [12, 2, 1, 3, 7],
  );
  assert.ok(size.equals(SymInt.named("m").mul(n.add(1))) && n.mul(1).equals("n") && !n.sub(1).equals(n.add(1)));
  assert.throws(() => size.evaluate({ n: 1 }), /"m" has no value/);
  assert.throws(() => n.add(0.5), { status: "InvalidArgument" });
});

test("a bounded size equals only itself", () => {
  const count = SymInt.bounded("n");
  assert.ok(count.mul(2).isDataDependent && count.bound.equals("n"));
  assert.ok(count.equals(count) && !count.equals(SymInt.bounded("n")));
  assert.equal(count.mul(2).evaluate({ n: 4 }), 8);
});

test("FakeTensor describes a tensor and has no data", () => {
  const fake = new FakeTensor(["batch", 3, 4], "float16", { device: "webgpu" });
  assert.deepEqual([`${fake}`, fake.rank, fake.device, fake.quantized], ["float16 [batch, 3, 4]", 3, "webgpu", false]);
  assert.deepEqual([fake.dim(-1).value, fake.numel.evaluate({ batch: 2 }), fake.data], [4, 24, undefined]);
  assert.equal(FakeTensor.of(Tensor.zeros([2, 5])).numel.value, 10);
  assert.equal(new FakeTensor([32], "q4_0").quantized, true);
  assert.throws(() => fake.dim(3), /no axis 3/);
  assert.throws(() => new FakeTensor([-1]), /negative/);
});

/** Creates `y = -Own(|x|)`, in which the custom operator is between two built-in ones. */
async function createCustomModel(attributes) {
  return (await OnnxModel.create())
    .addInput("x", float32Type(["n"]))
    .addNode({ opType: "Abs", inputs: ["x"], outputs: ["a"] })
    .addNode({ opType: "Own", domain: "com.example", name: "own", inputs: ["a"], outputs: ["b"], attributes })
    .addNode({ opType: "Neg", inputs: ["b"], outputs: ["y"] })
    .addOutput("y");
}

test("the shape rule is called at compile time and in each run", async () => {
  const ruleInputs = [];
  const repeat = {
    shape([x], { times }) {
      ruleInputs.push(`${x}`);
      return new FakeTensor([x.dim(0).mul(times)], x.dtype);
    },
    async kernel([x], { attributes, outputs }) {
      const length = outputs[0].numel.value;
      return Tensor.from(Float32Array.from({ length }, (_, index) => x.data[Math.floor(index / attributes.times)]));
    },
  };
  const model = await createCustomModel({ times: 2 });
  const customOps = { "com.example.Own": repeat };
  await assert.rejects(model.compile({ device: "cpu" }), { status: "Unsupported", message: /com\.example\.Own/ });
  // The bindings allocate a few tables on first use.
  await runOnce(model, { x: Tensor.from([1]) }, { customOps });
  ruleInputs.length = 0;
  const before = memoryStats().wasmBytes;
  const graph = await model.compile({ device: "cpu", customOps });
  assert.deepEqual(graph.outputs[0].shape, ["2*n"]);
  assert.deepEqual([...(await graph.run({ x: Tensor.from([1, -2]) })).y.data], [-1, -1, -2, -2]);
  assert.deepEqual([...(await graph.run({ x: Tensor.from([3]) })).y.data], [-3, -3]);
  assert.deepEqual(ruleInputs, ["float32 [n]", "float32 [2]", "float32 [1]"]);
  assert.deepEqual(graph.explain().steps[1], { kind: "custom", device: "cpu", nodes: ["own"] });
  assert.equal((await graph.profile({ x: Tensor.from([3]) })).steps[1].kind, "custom");
  graph.dispose();
  assert.equal(memoryStats().wasmBytes, before);
  assert.deepEqual(model.inferShapes({ customOps }).get("y").shape, ["2*n"]);
});

test("a kernel determines a bounded size, which propagates to later nodes", async (t) => {
  const selectLarge = {
    shape([x]) {
      const count = SymInt.bounded(x.dim(0));
      return [new FakeTensor([count]), new FakeTensor([count.add(1)], "int32")];
    },
    kernel([x]) {
      const selected = x.data.filter((value) => value > 2);
      return [Tensor.from(selected), Tensor.from(new Int32Array(selected.length + 1))];
    },
  };
  const model = (await createCustomModel()).replaceNode("own", { outputs: ["b", "more"] });
  model.addNode({ opType: "Shape", inputs: ["more"], outputs: ["size"] }).addOutput("size");
  const graph = await model.compile({ device: "cpu", customOps: { "com.example.Own": selectLarge } });
  t.after(() => graph.dispose());
  for (const [x, y] of [
    [
      [1, -5, 3],
      [-5, -3],
    ],
    [[1, 1, 1], []],
  ]) {
    const outputs = await graph.run({ x: Tensor.from(x) });
    assert.deepEqual([[...outputs.y.data], [...outputs.size.data]], [y, [BigInt(y.length + 1)]]);
  }
});

test("an operator may replace a standard one, and an output never shares a kernel's memory", async (t) => {
  const total = Tensor.zeros([1]);
  const Sum = {
    shape: () => new FakeTensor([1]),
    kernel([x, omitted, weight]) {
      assert.equal(omitted, undefined);
      total.data[0] += x.data[0] * weight.data[0];
      return total;
    },
  };
  const model = (await OnnxModel.create()).addInput("x", float32Type([1])).addInitializer("w", Tensor.from([10]));
  model.addNode({ opType: "Sum", inputs: ["x", "", "w"], outputs: ["y"] }).addOutput("y");
  const graph = await model.compile({ device: "cpu", customOps: { Sum } });
  t.after(() => graph.dispose());
  const results = [await graph.run({ x: Tensor.from([1]) }), await graph.run({ x: Tensor.from([2]) })];
  assert.deepEqual(
    results.map(({ y }) => y.data[0]),
    [10, 30],
  );
});

test("an error of a custom operator names its node", async () => {
  const model = await createCustomModel();
  const identity = ([x]) => x;
  const fail = () => assert.fail("no good");
  const cases = [
    [{ shape: identity }, /needs a `shape` function, and a `kernel`/],
    [{ shape: fail, kernel: identity }, /node "own": no good/],
    [{ shape: () => [2], kernel: identity }, /node "own": the shape rule must return a FakeTensor/],
    [{ shape: () => new FakeTensor(["m"]), kernel: identity }, /node "own".*the size "m", which is not a dimension/],
    [{ shape: identity, kernel: fail }, /node "own": no good/],
    [{ shape: identity, kernel: () => {} }, /node "own": the kernel must return 1 Tensor/],
    [{ shape: identity, kernel: () => Tensor.zeros([3]) }, /must be float32 \[2\], got float32 \[3\]/],
    [{ shape: () => new FakeTensor([SymInt.bounded(1)]), kernel: identity }, /must be float32 \[bounded\(1\)\]/],
  ];
  for (const [operator, message] of cases) {
    const run = runOnce(model, { x: Tensor.from([1, 2]) }, { customOps: { "com.example.Own": operator } });
    await assert.rejects(run, { status: "InvalidArgument", message });
  }
});
