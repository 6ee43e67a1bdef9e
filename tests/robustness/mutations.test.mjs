// Sends mutated files of every format through the built package. Each must produce a result or a typed error, without
// a trap, a hang or excessive memory use, and a valid file must still decode afterwards. ROUNDS multiplies the number
// of mutations, and SEED varies them.
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { test } from "node:test";
import { root } from "../../scripts/process.mjs";
import { createRandomInt, mutateBytes, mutateModel } from "./mutations/mutators.mjs";
import { createClips, createModels, readFixtures, shardIndex } from "./mutations/samples.mjs";
import { EXPECTED_STATUSES, Sandbox } from "./mutations/sandbox.mjs";

const { ROUNDS = 1, SEED = 1, FUZZ_INPUTS = path.join(root, "fuzz/regressions") } = process.env;

const videos = createClips();
/** By workload: its valid `files`, of which the first must decode; the mutants per file; and its fuzz `targets`. */
const WORKLOAD_INPUTS = {
  checkpoint: {
    files: [...readFixtures("checkpoint"), shardIndex],
    mutantCount: 60,
    targets: /gguf|safetensors|zip|npy/,
  },
  image: { files: readFixtures("image"), mutantCount: 40, targets: /image/ },
  audio: { files: readFixtures("audio"), mutantCount: 30 },
  "video index": { files: videos, mutantCount: 150, targets: /mp4|matroska/ },
  "video frames": { files: videos.filter(({ name }) => /^(plain|live)/.test(name)), mutantCount: 3 },
  ONNX: { files: createModels(), mutantCount: 3, mutate: mutateModel, targets: /onnx/ },
};

/** Reads the inputs that cargo-fuzz found natively. In wasm, `usize` has 32 bits, and arithmetic wraps. */
function readFuzzInputs(targets) {
  const names = fs.readdirSync(FUZZ_INPUTS, { recursive: true }).filter((name) => targets?.test(path.dirname(name)));
  return names.map((name) => ({ name, bytes: fs.readFileSync(path.join(FUZZ_INPUTS, name)) }));
}

const isRejection = (outcome) => EXPECTED_STATUSES.includes([outcome].flat()[0]);

/** Saves the input of a failure, and returns its path. */
function saveInput(bytes) {
  const file = path.join(fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan-failure-")), "input");
  fs.writeFileSync(file, bytes);
  return file;
}

for (const [workload, { files, mutantCount, mutate = mutateBytes, targets }] of Object.entries(WORKLOAD_INPUTS)) {
  test(`${workload}: a mutated file produces a result or a typed error, and the next call works`, async (t) => {
    const sandbox = new Sandbox();
    t.after(() => sandbox.close());
    const readValidFile = async () => (await sandbox.run(workload, files[0].bytes)).outcome;
    const expected = await readValidFile();
    assert.ok(expected && !isRejection(expected), `${files[0].name} produced ${expected}`);

    const failures = [];
    const counts = { total: 0, rejected: 0 };
    const runInput = async (name, bytes) => {
      const { outcome, failure } = await sandbox.run(workload, bytes);
      if (failure) failures.push(`${name} (${saveInput(bytes)}): ${failure}`);
      counts.total++;
      counts.rejected += Number(isRejection(outcome));
    };
    for (const { name, bytes } of readFuzzInputs(targets)) await runInput(name, bytes);
    for (const { name, bytes } of files) {
      for (let index = 0; index < mutantCount * ROUNDS; index++) {
        await runInput(name, mutate(bytes, createRandomInt(`${SEED} ${name} ${index}`)));
      }
      assert.deepEqual(await readValidFile(), expected, `after mutants of ${name}`);
    }
    assert.deepEqual(failures, []);
    assert.ok(
      counts.rejected > 0 && counts.rejected < counts.total,
      "expected some mutants to be accepted and some to be rejected",
    );
    t.diagnostic(`${counts.total} files, of which ${counts.rejected} were rejected`);
  });
}

test("a valid file that exceeds wasm memory is ResourceExhausted, and the next call works", async (t) => {
  const sandbox = new Sandbox();
  t.after(() => sandbox.close());
  const encodeShardIndex = (count) => Buffer.from(`{"metadata":{"a":[${"0,".repeat(count)}0]},"weight_map":{}}`);
  assert.match(
    (await sandbox.run("checkpoint", encodeShardIndex(2 ** 24))).failure,
    /^ResourceExhausted: .*ran out of memory/,
  );
  const [{ bytes }] = readFixtures("checkpoint");
  assert.ok(Array.isArray((await sandbox.run("checkpoint", bytes)).outcome));
});
