import assert from "node:assert/strict";
import { test } from "node:test";
import { openSafetensors } from "tensorspan/checkpoint";
import { createNumberedFile, createRecordingSource, encodeSafetensorsHeader } from "../checkpoint/support.mjs";

test("a call interrupted by another call's crash names its own file only", async (t) => {
  // The header requires a second read, during which the parser is alive in the shared instance.
  const interruptedSource = createRecordingSource(createNumberedFile(5000, 1));
  async function read(offset, length) {
    if (offset > 0) {
      // Strings leave wasm through a decoder, and an exception there leaves the instance in an unknown state.
      const original = TextDecoder.prototype.decode;
      const decode = t.mock.method(TextDecoder.prototype, "decode", function (bytes) {
        const text = original.call(this, bytes);
        return text.includes("fatal") ? assert.fail("injected fault") : text;
      });
      const crashing = openSafetensors({
        ...createRecordingSource(
          encodeSafetensorsHeader([
            ["fatal", 0],
            ["fatal", 0],
          ]),
        ),
        name: "private",
      });
      await assert.rejects(crashing, { status: "Internal", message: /^private: / });
      decode.mock.restore();
    }
    return interruptedSource.read(offset, length);
  }
  const error = await openSafetensors({ ...interruptedSource, read }).catch((error) => error);
  assert.equal(error.status, "Internal");
  assert.match(error.message, /^counted: .*another call/);
  assert.doesNotMatch(error.message, /private/);
  assert.equal((await openSafetensors(interruptedSource)).tensors.size, 5000);
});
