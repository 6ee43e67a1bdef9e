// JSON files as editors and shells encode them.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { loadCheckpoint, loadProcessorConfig } from "tensorspan";
import { encodeSafetensorsHeader, join } from "../checkpoint/support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createTempDirectory } from "../support/scratch.mjs";

const ENCODINGS = {
  "CRLF and tabs": (text) => Buffer.from(`\r\n${text.replaceAll("\n", "\r\n").replaceAll("  ", "\t")}\r\n\r\n`),
  "CR alone": (text) => Buffer.from(text.replaceAll("\n", "\r")),
  "a byte order mark": (text) => Buffer.from(`\ufeff${text}`),
  "UTF-16LE": (text) => Buffer.from(`\ufeff${text}\r\n`, "utf16le"),
  "UTF-16BE": (text) => Buffer.from(`\ufeff${text}`, "utf16le").swap16(),
};
const NAME = "größe.𝛼";
// The index is longer than the initial read.
const index = { metadata: { note: "é".repeat(100_000) }, weight_map: { [NAME]: "part é" } };
const config = { size: { height: 2, width: 3 }, image_mean: [0.5, 0.25, 0.125], note: NAME };

for (const [encoding, encode] of Object.entries(ENCODINGS)) {
  test(`an index and a config saved with ${encoding} parse as plain UTF-8 does`, async (t) => {
    const files = {
      "/model.safetensors.index.json": encode(JSON.stringify(index, null, 2)),
      "/preprocessor_config.json": encode(JSON.stringify(config, null, 2)),
      "/part é": join(encodeSafetensorsHeader([[NAME, 1]]), "\x07"),
    };
    const directory = createTempDirectory(t);
    const { url } = await serveForTest(t, files, { omit: ["content-range"] });
    for (const [name, bytes] of Object.entries(files)) fs.writeFileSync(path.join(directory, name), bytes);
    for (const location of [directory, url]) {
      const { tensors, metadata } = await loadCheckpoint(`${location}/model.safetensors.index.json`);
      assert.deepEqual([tensors.get(NAME).data[0], metadata.toJSON()], [7, index.metadata]);
      assert.deepEqual(await loadProcessorConfig(`${location}/preprocessor_config.json`), config);
    }
  });
}

test("a safetensors file whose length starts like a byte order mark is not text", async () => {
  for (const length of [0xfeff, 0x7b_feff, 0xfffe]) {
    const file = Buffer.alloc(8 + length, " ");
    file.writeBigUInt64LE(BigInt(length));
    file.write('{"__metadata__":{"a":"b"}}', 8);
    assert.equal((await loadCheckpoint(file)).metadata.get("a"), "b");
  }
});
