import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { FfmpegWorkspace, getPatternInput } from "../video/ffmpeg.mjs";

/** Compiled code and its feedback stabilize slowly. A leak of 700 bytes per round would exceed this. */
const JAVASCRIPT_TOLERANCE_BYTES = 512 << 10;
/** Without these flags, V8 allocates and frees compiled code in the heap at unpredictable times. */
const NO_JIT_FLAGS = ["--no-opt", "--no-maglev", "--no-sparkplug", "--no-flush-bytecode"];

test("1,000 rounds of open, use and dispose do not increase memory use", (t) => {
  const workspace = new FfmpegWorkspace();
  t.after(() => workspace.remove());
  workspace.runFfmpeg(`${getPatternInput()} -preset ultrafast clip.mp4`);
  workspace.runFfmpeg(`${getPatternInput()} -c:v libvpx -deadline realtime clip.webm`);
  const program = fileURLToPath(new URL("soak.mjs", import.meta.url));
  const report = JSON.parse(
    execFileSync(process.execPath, [...NO_JIT_FLAGS, "--expose-gc", program, workspace.directory]),
  );
  assert.equal(Object.keys(report).length, 8);
  for (const [name, [{ javascript: early, ...before }, { javascript: late, ...after }]] of Object.entries(report)) {
    t.diagnostic(`${name}: JavaScript grew by ${late - early} bytes; ${JSON.stringify(after)}`);
    assert.ok(before.reserved > 0, name);
    assert.deepEqual(after, before, name);
    assert.ok(late - early < JAVASCRIPT_TOLERANCE_BYTES, `${name}: JavaScript grew by ${late - early} bytes`);
  }
});
