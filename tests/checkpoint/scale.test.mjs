// Sparse files of several gigabytes. Memory is measured in a separate process.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import path from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { openCheckpoint } from "tensorspan";
import { root } from "../../scripts/process.mjs";
import { serve } from "../../scripts/serve.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import { encodeSafetensorsHeader, encodeZip64Parts, join, pickleStateDict, u32, u64, writeSparse } from "./support.mjs";

const MB = 1e6;
const GIB = 2 ** 30;

/** Runs `job(api, argument)` in a new process, and returns its result and the process's peak memory. */
async function runInChildProcess(job, argument) {
  const program = `
    const result = await (${job})(await import("tensorspan"), ${JSON.stringify(argument)});
    console.log(JSON.stringify({ result, peakBytes: process.resourceUsage().maxRSS * 1024 }));`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], { cwd: root });
  return JSON.parse(stdout);
}

const WRITERS = {
  safetensors(file) {
    const header = encodeSafetensorsHeader([
      ["before", 5 * GIB],
      ["small", 4],
      ["after", GIB - 4],
    ]);
    writeSparse(
      file,
      [
        [0, header],
        [header.length + 5 * GIB, join("abcd")],
      ],
      header.length + 6 * GIB,
    );
  },
  gguf(file) {
    const encodeTensorInfo = (name, size, offset) => [u64(name.length), name, u32(1), u64(size), u32(24), u64(offset)];
    const header = join(
      "GGUF",
      u32(3),
      u64(2),
      u64(0),
      encodeTensorInfo("before", 5 * GIB, 0),
      encodeTensorInfo("small", 4, 5 * GIB),
    );
    writeSparse(
      file,
      [
        [0, header],
        [128 + 5 * GIB, join("abcd")],
      ],
      6 * GIB,
    );
  },
  torch(file) {
    const sizes = [
      ["before", 5 * GIB],
      ["small", 4],
      ["after", GIB],
    ];
    const pickle = pickleStateDict(sizes.map(([name, count]) => ({ name, key: name, count })));
    writeSparse(
      file,
      encodeZip64Parts([["m/data.pkl", pickle], ...sizes.map(([name, size]) => [`m/data/${name}`, "abcd", size])]),
    );
  },
};

for (const [format, write] of Object.entries(WRITERS)) {
  test(`a small tensor past 4 GiB of a ${format} file costs 3 requests and little memory`, async (t) => {
    const directory = createTempDirectory(t);
    write(path.join(directory, "huge"));
    const server = await serve({ mounts: { "/": directory } });
    t.after(server.close);
    const read = async (api, url) => [...(await (await api.openCheckpoint(url)).tensors.get("small")).data];
    const { result, peakBytes } = await runInChildProcess(read, `${server.url}/huge`);
    assert.deepEqual(result, [97, 98, 99, 100]);
    assert.ok(server.requests.length <= 3, `${server.requests.length} requests`);
    assert.ok(peakBytes < 200 * MB, `${peakBytes} bytes`);
  });
}

test("a small view of a huge torch storage is read without the rest", async (t) => {
  const file = path.join(createTempDirectory(t), "flat.pt");
  const pickle = pickleStateDict([{ name: "view", key: "0", count: 5 * GIB, offset: 1, length: 2 }]);
  writeSparse(
    file,
    encodeZip64Parts([
      ["m/data.pkl", pickle],
      ["m/data/0", "abcd", 5 * GIB],
    ]),
  );
  assert.deepEqual([...(await (await openCheckpoint(file)).tensors.get("view")).data], [98, 99]);
});

test("iterating over 2 GB under a budget of 256 MB stays within it", async (t) => {
  const file = path.join(createTempDirectory(t), "walk.safetensors");
  const header = encodeSafetensorsHeader(Array.from({ length: 125 }, (_, index) => [`t${index}`, 16 * MB]));
  writeSparse(file, [[0, header]], header.length + 2000 * MB);
  const readEachTensor = async (api, file) => {
    const { tensors } = await api.openCheckpoint(file, { budgetBytes: 256e6 });
    const start = process.memoryUsage.rss();
    const resident = [];
    for (const name of tensors.names()) resident.push(await tensors.get(name).then(() => tensors.residentBytes));
    return { start, maxResidentBytes: Math.max(...resident) };
  };
  const { result, peakBytes } = await runInChildProcess(readEachTensor, file);
  assert.equal(result.maxResidentBytes, 256 * MB);
  // Evicted memory is released at the next garbage collection, which V8 starts for about every 64 MB.
  assert.ok(peakBytes - result.start < (256 + 192) * MB, `${peakBytes - result.start} bytes`);
  t.diagnostic(`${(peakBytes - result.start) / MB} MB above the initial RSS`);
});

test("an index of 500,000 tensors opens", async () => {
  const shards = Array.from({ length: 50 }, (_, shard) =>
    Array.from({ length: 10_000 }, (_, index) => `layers.${shard}.${index}`),
  );
  const map = shards.flatMap((names, shard) => names.map((name) => `"${name}":"${shard}"`));
  const index = Buffer.from(`{"weight_map":{${map.join()}}}`);
  const sibling = (shard) =>
    join(encodeSafetensorsHeader(shards[shard].map((name) => [name, 1])), Buffer.alloc(10_000, Number(shard)));
  const { tensors } = await openCheckpoint({
    size: index.length,
    read: async (offset, length) => index.subarray(offset, offset + length),
    sibling,
  });
  assert.deepEqual([tensors.size, (await tensors.get("layers.49.9999")).data[0]], [500_000, 49]);
});
