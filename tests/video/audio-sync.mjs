// Checks that written audio is aligned with the first frame, and complete, as ffmpeg decodes it.
import assert from "node:assert/strict";

/** The second pulse is 3 ms before the end, where an encoder that is not flushed loses it. */
const PEAK_TIMES = [0.1, 0.497];
const ANALYSIS_RATE = 48_000;
const TOLERANCE_SECONDS = 0.0002;

async function writePulses({ VideoWriter, Tensor, createPulses }, { format, audio, peakTimes }) {
  const bytes = [];
  const target = new WritableStream({ write: (chunk) => void bytes.push(Array.from(chunk)) });
  const writer = await VideoWriter.open(target, { width: 64, height: 48, fps: 2, codec: "vp9", format, audio });
  await writer.write(Tensor.zeros([48, 64, 3], { dtype: "uint8" }));
  await writer.writeAudio(createPulses(audio.sampleRate, peakTimes));
  return { audioCodec: (await writer.close()).audioCodec, bytes: bytes.flat() };
}

/** Writes a clip with `runInHost`, checks the times of its pulses, and returns its audio codec. */
export async function checkAudioSync(workspace, runInHost, format, audioOptions) {
  const audio = { channels: 1, ...audioOptions };
  const { audioCodec, bytes } = await runInHost(writePulses, { format, audio, peakTimes: PEAK_TIMES });
  workspace.writeFile("pulses", Uint8Array.from(bytes));
  const samples = workspace.decodeAudio("pulses", `-ar ${ANALYSIS_RATE}`);
  for (const expected of PEAK_TIMES) {
    const start = Math.round((expected - 0.09) * ANALYSIS_RATE);
    const window = samples.subarray(start, start + 0.18 * ANALYSIS_RATE);
    const peak = Math.max(...window);
    const actual = (start + window.indexOf(peak)) / ANALYSIS_RATE;
    assert.ok(
      peak > 0.4 && Math.abs(actual - expected) < TOLERANCE_SECONDS,
      `expected ${expected} s, got ${peak} at ${actual} s`,
    );
  }
  return audioCodec;
}
