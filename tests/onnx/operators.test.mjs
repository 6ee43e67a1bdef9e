import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import * as api from "tensorspan";
import { caseGroups, cases } from "./operators/cases.mjs";
import { collectFailures, compileModel, createTensor, decodeBase64 } from "./operators/run-cases.mjs";

for (const [name, groupCases] of caseGroups) {
  for (const dynamic of [false, true]) {
    test(`the ${name} cases match the reference with ${dynamic ? "dynamic" : "static"} shapes`, async () => {
      assert.deepEqual(await collectFailures(api, groupCases, { device: "cpu", dynamic }), []);
    });
  }
}

test("every documented operator has a case", () => {
  const page = fs.readFileSync(new URL("../../docs/operators.md", import.meta.url), "utf8");
  const [, tables] = page.split("<!-- generated -->");
  const documented = tables.split("### ").flatMap((table) => {
    const prefix = table.startsWith("ai.onnx\n") ? "" : `${table.split("\n")[0]}.`;
    const rows = [...table.matchAll(/^\| (\w[\w, ]*) \|/gm)].slice(1);
    return rows.flatMap(([, names]) => names.split(", ").map((name) => prefix + name));
  });
  assert.ok(documented.includes("Conv") && documented.includes("com.microsoft.MatMulNBits"));
  const covered = new Set(cases.flatMap(({ operators }) => operators));
  assert.deepEqual(
    documented.filter((name) => !covered.has(name)),
    [],
  );
});

test("a random operator repeats its samples in a new graph only if it has a seed", async () => {
  const generateSamples = async (namePrefix) => {
    const { model } = cases.find(({ name }) => name.startsWith(namePrefix));
    const graph = await compileModel(await api.OnnxModel.open(decodeBase64(model)), [], { device: "cpu" });
    return (await graph.run({}).finally(() => graph.dispose())).y0.data;
  };
  const seeded = "RandomNormal-";
  const unseeded = "RandomUniform-";
  assert.deepEqual(await generateSamples(seeded), await generateSamples(seeded));
  assert.notDeepEqual(await generateSamples(unseeded), await generateSamples(unseeded));
});

test("mutated shapes and attributes produce a result or a typed error, never a crash", async () => {
  let rngState = Number(process.env.SEED ?? 1);
  const generateInt = (limit) => {
    rngState = (rngState * 48271) % 2147483647;
    return rngState % limit;
  };
  const mutateShape = ({ name, dtype, shape }) => {
    const mutated = shape.map((size) => (generateInt(3) ? size : generateInt(5)));
    const axis = generateInt(shape.length + 1);
    const removedCount = Number(generateInt(4) === 0);
    mutated.splice(axis, removedCount, ...(generateInt(4) ? [] : [generateInt(3)]));
    return { name, dtype, shape: mutated };
  };
  const crashes = [];
  for (const testCase of cases) {
    for (let round = 0; round < 4; round++) {
      const bytes = decodeBase64(testCase.model);
      const mutatesModel = round % 2 === 1;
      // The nodes and their attributes are at the start of the file.
      if (mutatesModel) bytes[generateInt(Math.ceil(bytes.length * 0.6))] = [0, 1, 2, 3, 7, 127][generateInt(6)];
      const inputs = testCase.inputs.map((input) => (mutatesModel || generateInt(2) ? input : mutateShape(input)));
      const feeds = inputs.map((input) => [
        input.name,
        input.bytes ? createTensor(api, input) : api.Tensor.zeros(input.shape, { dtype: input.dtype }),
      ]);
      try {
        const graph = await compileModel(await api.OnnxModel.open(bytes), inputs, {
          device: "cpu",
          dynamic: round > 1,
        });
        await graph.run(Object.fromEntries(feeds)).finally(() => graph.dispose());
      } catch (error) {
        if ((error.status ?? "Internal") === "Internal")
          crashes.push(`${testCase.name} on ${JSON.stringify(inputs.map(({ shape }) => shape))}: ${error.message}`);
      }
    }
  }
  assert.deepEqual(crashes, []);
});
