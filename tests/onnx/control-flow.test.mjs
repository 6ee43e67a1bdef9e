import assert from "node:assert/strict";
import { test } from "node:test";
import { memoryStats, OnnxModel, Tensor } from "tensorspan";
import { withPage } from "../support/browser.mjs";
import { addInt64Constant, buildSubgraph, createInt64Scalar, encodeModel } from "./graphs.mjs";

const createFloats = (values, shape = [values.length]) => Tensor.from(Float32Array.from(values), shape);
const createFlag = (value) => Tensor.from([Number(value)], [], { dtype: "bool" });
const createRange = (count) => Array.from({ length: count }, (_, index) => index);

const compile = async (inputs, build) =>
  (await OnnxModel.open(encodeModel(inputs, build))).compile({ device: "cpu", threads: 1 });

/** Runs each `[inputs, ...outputs]` of `cases` in order on `graph`. An expected output is `[shape, values]`. */
async function assertRuns(graph, cases) {
  for (const [inputs, ...expected] of cases) {
    const outputs = Object.values(await graph.run(inputs));
    assert.deepEqual(
      outputs.map(({ shape, data }) => [shape, Array.from(data, Number)]),
      expected,
    );
  }
  graph.dispose();
}

test("If selects its branch in each run, and the other branch may be invalid for the inputs", async () => {
  const graph = await compile({ c: ["bool"], x: ["float32", "n"] }, (main, c, x) => [
    main.addNode("If", [c], {
      then_branch: buildSubgraph(0, (writer) => [writer.addNode("Concat", [x, x], { axis: 0 })]),
      else_branch: buildSubgraph(0, (writer) => [writer.addNode("Gather", [x, addInt64Constant(writer, 2)])]),
    }),
  ]);
  const short = createFloats([7]);
  const long = createFloats([1, 2, 3]);
  await assert.rejects(graph.run({ c: createFlag(false), x: short }), { status: "InvalidArgument", message: /Gather/ });
  await assertRuns(graph, [
    [{ c: createFlag(true), x: short }, [[2], [7, 7]]],
    [{ c: createFlag(false), x: long }, [[], [3]]],
    [{ c: createFlag(true), x: long }, [[6], [1, 2, 3, 1, 2, 3]]],
  ]);
});

test("Ifs nest, and branch on sizes and on computed values", async () => {
  const graph = await compile({ x: ["float32", "n"] }, (main, x) => {
    const isNegative = main.addNode("Less", [main.addNode("ReduceSum", [x]), main.addWeight([], Float32Array.of(0))]);
    const bySign = {
      then_branch: buildSubgraph(0, (writer) => [writer.addNode("Neg", [x])]),
      else_branch: buildSubgraph(0, () => [x]),
    };
    const isSingle = main.addNode("Equal", [main.addNode("Size", [x]), addInt64Constant(main, 1)]);
    const then_branch = buildSubgraph(0, (writer) => [writer.addNode("Squeeze", [x])]);
    const else_branch = buildSubgraph(0, (writer) => [writer.addNode("If", [isNegative], bySign)]);
    return [main.addNode("If", [isSingle], { then_branch, else_branch })];
  });
  await assertRuns(graph, [
    [{ x: createFloats([1, -5]) }, [[2], [-1, 5]]],
    [{ x: createFloats([-4]) }, [[], [-4]]],
    [{ x: createFloats([-1, 3]) }, [[2], [-1, 3]]],
  ]);
});

test("Loop carries state and stacks outputs, for any count and starting condition", async () => {
  const inputs = { count: ["int64"], starts: ["bool"], a: ["int64"], b: ["int64"] };
  const graph = await compile(inputs, (main, ...args) => {
    const body = buildSubgraph(4, (writer, iteration, condition, a, b) => [
      condition,
      b,
      writer.addNode("Add", [a, b]),
      a,
      iteration,
    ]);
    return main.addMultiOutputNode(4, "Loop", args, { body });
  });
  const createInputs = (count, starts) => ({
    count: createInt64Scalar(count),
    starts: createFlag(starts),
    a: createInt64Scalar(1),
    b: createInt64Scalar(2),
  });
  // biome-ignore format: one row for each run
  await assertRuns(graph, [
    [createInputs(5, true), [[], [13]], [[], [21]], [[5], [1, 2, 3, 5, 8]], [[5], createRange(5)]],
    [createInputs(0, true), [[], [1]], [[], [2]], [[0], []], [[0], []]],
    [createInputs(-3, true), [[], [1]], [[], [2]], [[0], []], [[0], []]],
    [createInputs(5, false), [[], [1]], [[], [2]], [[0], []], [[0], []]],
    [createInputs(1, true), [[], [2]], [[], [3]], [[1], [1]], [[1], [0]]],
  ]);
});

test("Loop ends at its condition or its count, whichever is first", async () => {
  const graph = await compile({ count: ["int64"], starts: ["bool"], x: ["int64"] }, (main, count, starts, x) => {
    const body = buildSubgraph(3, (writer, _iteration, _condition, value) => {
      const half = writer.addNode("Div", [value, addInt64Constant(writer, 2)]);
      return [writer.addNode("Greater", [half, addInt64Constant(writer, 1)]), half, half];
    });
    return [count, ""].map((limit) => main.addMultiOutputNode(2, "Loop", [limit, starts, x], { body })[1]);
  });
  const createInputs = (count, x) => ({
    count: createInt64Scalar(count),
    starts: createFlag(true),
    x: createInt64Scalar(x),
  });
  await assertRuns(graph, [
    [createInputs(2, 40), [[2], [20, 10]], [[5], [20, 10, 5, 2, 1]]],
    [createInputs(2n ** 63n - 1n, 6), [[2], [3, 1]], [[2], [3, 1]]],
  ]);
});

test("Loops nest, and read values from every enclosing graph", async () => {
  const graph = await compile({ count: ["int64"], step: ["int64"] }, (main, count, step) => {
    const body = buildSubgraph(2, (outer, row, condition) => {
      const inner = buildSubgraph(3, (writer, _, condition, sum) => [
        condition,
        writer.addNode("Add", [sum, writer.addNode("Mul", [row, step])]),
      ]);
      return [condition, outer.addNode("Loop", [row, "", addInt64Constant(outer, 0)], { body: inner })];
    });
    return [main.addNode("Loop", [count, ""], { body })];
  });
  await assertRuns(graph, [
    [{ count: createInt64Scalar(4), step: createInt64Scalar(10) }, [[4], [0, 10, 40, 90]]],
    [{ count: createInt64Scalar(2), step: createInt64Scalar(-1) }, [[2], [0, -1]]],
  ]);
});

test("a Loop's state may grow, and its body may branch on data", async () => {
  const before = await compile({ x: ["float32"] }, (_, x) => [x])
    .then((graph) => graph.dispose())
    .then(memoryStats);
  const graph = await compile({ x: ["float32", "n", 1] }, (main, x) => {
    const body = buildSubgraph(3, (writer, iteration, condition, accumulated) => {
      const item = writer.addNode("Gather", [x, iteration]);
      const isPositive = writer.addNode("Greater", [item, writer.addWeight([], Float32Array.of(0))]);
      const then_branch = buildSubgraph(0, (branch) => [branch.addNode("Concat", [accumulated, item], { axis: 0 })]);
      return [
        condition,
        writer.addNode("If", [isPositive], { then_branch, else_branch: buildSubgraph(0, () => [accumulated]) }),
      ];
    });
    return [main.addNode("Loop", [main.addNode("Size", [x]), "", main.addWeight([0], new Float32Array())], { body })];
  });
  // These need more specializations than the plan cache holds.
  const columns = [[3, -1, 4], [-1, -1, -1], [1, 2, 3], [-2, 5], [6], [3, -1, 9]];
  const filterPositive = (column) => column.filter((value) => value > 0);
  await assertRuns(
    graph,
    columns.map((column) => [
      { x: createFloats(column, [column.length, 1]) },
      [[filterPositive(column).length], filterPositive(column)],
    ]),
  );
  assert.deepEqual(memoryStats(), before);
});

test("an error inside a body names its node, and the graph still works", async () => {
  const graph = await compile({ count: ["int64"], x: ["float32", "n"] }, (main, count, x) => [
    main.addNode("Loop", [count, ""], {
      body: buildSubgraph(2, (writer, index, condition) => [condition, writer.addNode("Gather", [x, index])]),
    }),
  ]);
  const x = createFloats([4, 5]);
  await assert.rejects(graph.run({ count: createInt64Scalar(3), x }), {
    status: "InvalidArgument",
    message: /Gather.*index 2/,
  });
  await assertRuns(graph, [[{ count: createInt64Scalar(2), x }, [[2], [4, 5]]]]);
});

test("Scan follows its axes and directions", async () => {
  const graph = await compile({ start: ["float32", 2], x: ["float32", 2, "time"] }, (main, start, x) => {
    const body = buildSubgraph(2, (writer, total, column) => Array(3).fill(writer.addNode("Add", [total, column])));
    const inputAttributes = { num_scan_inputs: 1, scan_input_axes: [-1], scan_input_directions: [1] };
    const outputAttributes = { scan_output_axes: [1, 0], scan_output_directions: [1, 0] };
    return main.addMultiOutputNode(3, "Scan", [start, x], { body, ...inputAttributes, ...outputAttributes });
  });
  const start = createFloats([0, 100]);
  // biome-ignore format: one row for each output
  await assertRuns(graph, [
    [
      { start, x: createFloats([1, 2, 3, 4, 5, 6], [2, 3]) },
      [[2], [6, 115]],
      [[2, 3], [6, 5, 3, 115, 111, 106]],
      [[3, 2], [3, 106, 5, 111, 6, 115]],
    ],
    [{ start, x: createFloats([], [2, 0]) }, [[2], [0, 100]], [[2, 0], []], [[0, 2], []]],
  ]);
});

test("Scan rejects sequences of different lengths", async () => {
  const graph = await compile({ a: ["float32", "m"], b: ["float32", "n"] }, (main, ...args) => [
    main.addNode("Scan", args, {
      num_scan_inputs: 2,
      body: buildSubgraph(2, (writer, ...pair) => [writer.addNode("Mul", pair)]),
    }),
  ]);
  await assert.rejects(graph.run({ a: createFloats([1, 2]), b: createFloats([1, 2, 3]) }), {
    status: "InvalidArgument",
  });
  await assertRuns(graph, [[{ a: createFloats([1, 2]), b: createFloats([3, 4]) }, [[2], [3, 8]]]]);
});

test("functions call each other, forward attributes and have their own scopes", async () => {
  const graph = await compile({ x: ["float32", 1, "n"] }, (main, x) => {
    const concat = (writer, a, b) => [writer.addNode("Concat", [a, b], { axis: { from: "along" } })];
    const join = main.addFunction("Join", ["a", "x"], concat, { along: 0 });
    const mirror = main.addFunction("Mirror", ["x"], (writer, input) => {
      const negated = writer.addNode("Neg", [input]);
      return [writer.addNode(join, [input, negated], { along: { from: "side" } }), negated];
    });
    return [...main.addMultiOutputNode(2, mirror, [x], { side: 1 }), main.addNode(mirror, [x])];
  });
  // biome-ignore format: one row for each output
  await assertRuns(graph, [[
    { x: createFloats([1, 2], [1, 2]) },
    [[1, 4], [1, 2, -1, -2]],
    [[1, 2], [-1, -2]],
    [[2, 2], [1, 2, -1, -2]],
  ]]);
});

test("a function's omitted input is omitted inside it", async () => {
  const graph = await compile({ x: ["float32", 3] }, (main, x) => {
    const limit = main.addFunction("Limit", ["x", "low", "high"], (writer, ...args) => [writer.addNode("Clip", args)]);
    const two = main.addWeight([], Float32Array.of(2));
    return [main.addNode(limit, [x, two]), main.addNode(limit, [x, "", two])];
  });
  await assertRuns(graph, [[{ x: createFloats([1, 2, 3]) }, [[3], [2, 2, 3]], [[3], [1, 2, 2]]]]);
});

test("infinite recursion is rejected, and unsupported operators are listed from every depth", async () => {
  const endless = compile({ x: ["float32"] }, (main, x) => [
    main.addNode(
      main.addFunction("Again", ["x"], (writer, input) => [writer.addNode("local:Again", [input])]),
      [x],
    ),
  ]);
  await assert.rejects(endless, { status: "ResourceExhausted", message: /limits\.nesting/ });
  const unknown = compile({ c: ["bool"] }, (main, c) => {
    const inner = main.addFunction("Inner", ["x"], (writer, input) => [writer.addNode("Frobnicate", [input])]);
    const [then_branch, else_branch] = [inner, "Twiddle"].map((op) =>
      buildSubgraph(0, (writer) => [writer.addNode(op, [c])]),
    );
    return [main.addNode("If", [c], { then_branch, else_branch })];
  });
  await assert.rejects(unknown, { status: "Unsupported", message: /Frobnicate.*Twiddle/ });
});

test("sequences are split, edited, mapped and joined", async () => {
  const graph = await compile({ x: ["float32", "n"], at: ["int64"] }, (main, x, at) => {
    const pairs = main.addNode("SplitToSequence", [x, addInt64Constant(main, 2)]);
    const picked = main.addNode("SequenceAt", [pairs, at]);
    const moved = main.addNode("SequenceInsert", [
      main.addNode("SequenceErase", [pairs, at]),
      picked,
      addInt64Constant(main, 0),
    ]);
    const negated = main.addNode("SequenceMap", [moved], {
      body: buildSubgraph(1, (writer, part) => [writer.addNode("Neg", [part])]),
    });
    return [main.addNode("SequenceLength", [pairs]), main.addNode("ConcatFromSequence", [negated], { axis: 0 })];
  });
  const x = createFloats([1, 2, 3, 4, 5]);
  await assert.rejects(graph.run({ x, at: createInt64Scalar(3) }), {
    status: "InvalidArgument",
    message: /position 3/,
  });
  await assertRuns(graph, [
    [{ x, at: createInt64Scalar(-1) }, [[], [3]], [[5], [-5, -1, -2, -3, -4]]],
    [{ x, at: createInt64Scalar(1) }, [[], [3]], [[5], [-3, -4, -1, -2, -5]]],
    [{ x: createFloats([1, 2]), at: createInt64Scalar(0) }, [[], [1]], [[2], [-1, -2]]],
  ]);
});

test("a Loop may build a sequence", async () => {
  const graph = await compile({ count: ["int64"], x: ["int64", 2] }, (main, count, x) => {
    const body = buildSubgraph(3, (writer, iteration, condition, list) => [
      condition,
      writer.addNode("SequenceInsert", [list, writer.addNode("Mul", [x, iteration])]),
    ]);
    const list = main.addNode("Loop", [count, "", main.addNode("SequenceConstruct", [x])], { body });
    return [main.addNode("ConcatFromSequence", [list], { axis: 1, new_axis: 1 })];
  });
  const x = Tensor.from([1n, 5n]);
  // biome-ignore format: one row for each run
  await assertRuns(graph, [
    [{ count: createInt64Scalar(3), x }, [[2, 4], [1, 0, 1, 2, 5, 0, 5, 10]]],
    [{ count: createInt64Scalar(0), x }, [[2, 1], [1, 5]]],
  ]);
});

/** Sums the inner iteration index over `count` × `count` iterations, and stacks the running totals. */
function buildNestedSums(main, count) {
  const inner = buildSubgraph(3, (writer, iteration, condition, sum) => [
    condition,
    writer.addNode("Add", [sum, iteration]),
  ]);
  const body = buildSubgraph(3, (writer, _, condition, sum) => [
    condition,
    ...Array(2).fill(writer.addNode("Loop", [count, "", sum], { body: inner })),
  ]);
  return main.addMultiOutputNode(2, "Loop", [count, "", addInt64Constant(main, 0)], { body });
}

/** Aborts a run of 10¹² iterations, then runs one that yields many times. It also runs in a page. */
async function abortThenRun([bytes, device]) {
  const { OnnxModel, Tensor } = await import("tensorspan");
  const graph = await (await OnnxModel.open(Uint8Array.from(bytes))).compile({ device, threads: 1 });
  const run = (count, signal) => graph.run({ count: Tensor.from([count], []) }, { signal });
  const abortName = await run(1_000_000n, AbortSignal.timeout(50)).catch((error) => error.name);
  const outputs = await run(800n, new AbortController().signal);
  const { steps } = await graph.profile({ count: Tensor.from([3n], []) });
  graph.dispose();
  return [
    abortName,
    steps.some(({ kind }) => kind === "loop"),
    ...Object.values(outputs).map(({ data }) => Array.from(data, Number)),
  ];
}

test("a signal aborts a running Loop on either device, and yielding does not change results", async () => {
  const file = [...encodeModel({ count: ["int64"] }, buildNestedSums)];
  const innerSum = (800 * 799) / 2;
  const expected = ["TimeoutError", true, [800 * innerSum], createRange(800).map((index) => (index + 1) * innerSum)];
  assert.deepEqual(await abortThenRun([file, "cpu"]), expected);
  assert.deepEqual(await withPage({}, (page) => page.evaluate(abortThenRun, [file, "webgpu"])), expected);
});

test("a Loop over constants is not folded, so it can be aborted", async () => {
  const graph = await compile({}, (main) => buildNestedSums(main, addInt64Constant(main, 1e6)));
  await assert.rejects(graph.run({}, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  graph.dispose();
  await assertRuns(await compile({}, (main) => buildNestedSums(main, addInt64Constant(main, 3))), [
    [{}, [[], [9]], [[3], [3, 6, 9]]],
  ]);
});

test("a Loop without iterations is valid even if its body is not valid for its operands", async () => {
  const addVector = (writer, value) => writer.addWeight([1], BigInt64Array.of(BigInt(value)));
  const rowSelectors = {
    "the iteration's row": (writer, x, index) => {
      const start = writer.addNode("Reshape", [index, addVector(writer, 1)]);
      return writer.addNode("Slice", [x, start, writer.addNode("Add", [start, addVector(writer, 1)])]);
    },
    "the first row": (writer, x) => writer.addNode("Slice", [x, addVector(writer, 0), addVector(writer, 1)]),
  };
  for (const [name, selectRow] of Object.entries(rowSelectors)) {
    const graph = await compile({ x: ["float32", "n", 2] }, (main, x) => {
      const body = buildSubgraph(2, (writer, index, condition) => [
        condition,
        writer.addNode("Reshape", [selectRow(writer, x, index), addVector(writer, 2)]),
      ]);
      const count = main.addNode("Gather", [main.addNode("Shape", [x]), addInt64Constant(main, 0)]);
      return [main.addNode("Loop", [count, ""], { body })];
    });
    const expected = name === "the first row" ? [1, 2, 1, 2] : [1, 2, 3, 4];
    const twoRows = [{ x: createFloats([1, 2, 3, 4], [2, 2]) }, [[2, 2], expected]];
    await assertRuns(graph, [twoRows, [{ x: createFloats([], [0, 2]) }, [[0, 2], []]], twoRows]);
  }
});

test("a computed 0 in a Reshape copies the dimension, unless zeros are allowed", async () => {
  const compileReshape = (attributes) =>
    compile({ x: ["float32", "a", "b"], like: ["float32", "m", "n"] }, (main, x, like) => [
      main.addNode("Reshape", [x, main.addNode("Shape", [like])], attributes),
    ]);
  const x = createFloats(createRange(6), [2, 3]);
  const six = createRange(6);
  await assertRuns(await compileReshape({}), [
    [{ x, like: Tensor.zeros([3, 2]) }, [[3, 2], six]],
    [{ x, like: Tensor.zeros([0, 3]) }, [[2, 3], six]],
    [{ x: Tensor.zeros([2, 0]), like: Tensor.zeros([0, 0]) }, [[2, 0], []]],
    [{ x: Tensor.zeros([0, 3]), like: Tensor.zeros([0, 5]) }, [[0, 5], []]],
    [{ x, like: Tensor.zeros([6, 1]) }, [[6, 1], six]],
  ]);
  await assertRuns(await compileReshape({ allowzero: 1 }), [
    [{ x: Tensor.zeros([2, 0]), like: Tensor.zeros([0, 0]) }, [[0, 0], []]],
  ]);
});
