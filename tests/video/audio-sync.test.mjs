// The delay of each host's audio encoders is compensated.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { checkAudioSync } from "./audio-sync.mjs";
import { FfmpegWorkspace } from "./ffmpeg.mjs";
import { HOSTS, openHosts } from "./hosts.mjs";

const workspace = new FfmpegWorkspace();
let hosts;
before(async () => {
  hosts = await openHosts(workspace);
  await hosts.page.exposeFunction("encodeAac", encodeAac);
});
after(() => hosts.close().finally(() => workspace.remove()));

/** Returns ffmpeg's AAC packets for the mono `samples` at 44.1 kHz, without their ADTS headers. */
function encodeAac(samples) {
  workspace.writeFile("samples.raw", Float32Array.from(samples));
  const packets = [];
  for (let stream = workspace.runFfmpeg("-f f32le -ar 44100 -ac 1 -i samples.raw -f adts -"); stream.length > 0; ) {
    const length = ((stream[3] & 3) << 11) | (stream[4] << 3) | (stream[5] >> 5);
    packets.push(Array.from(stream.subarray(7, length)));
    stream = stream.subarray(length);
  }
  return packets;
}

/**
 * Chromium on Linux has no AAC encoder, so this adds one that uses ffmpeg. It has `extraDelay` more priming samples than
 * ffmpeg's 1024, and multiplies its input by `gain`.
 */
function installAacEncoder(_, { extraDelay, gain }) {
  globalThis.NativeAudioEncoder ??= AudioEncoder;
  globalThis.AudioEncoder = class extends globalThis.NativeAudioEncoder {
    static isConfigSupported = async () => ({ supported: true });
    #output;
    #samples;
    constructor(callbacks) {
      super(callbacks);
      this.#output = callbacks.output;
    }
    configure(config) {
      if (config.codec === "opus") super.configure(config);
      else this.#samples = Array(extraDelay).fill(0);
    }
    encode(audioData) {
      if (!this.#samples) return super.encode(audioData);
      const block = new Float32Array(audioData.numberOfFrames);
      audioData.copyTo(block, { planeIndex: 0 });
      for (const sample of block) this.#samples.push(gain * sample);
    }
    async flush() {
      if (!this.#samples) return super.flush();
      const description = Uint8Array.of(0x12, 0x08);
      const decoderConfig = { codec: "mp4a.40.2", sampleRate: 44_100, numberOfChannels: 1, description };
      for (const [index, packet] of (await globalThis.encodeAac(this.#samples)).entries()) {
        const timestamp = Math.round((index * 1024e6) / 44_100);
        this.#output(new EncodedAudioChunk({ type: "key", timestamp, data: Uint8Array.from(packet) }), {
          decoderConfig,
        });
      }
    }
  };
}

for (const host of HOSTS) {
  for (const [format, sampleRate] of [
    ["webm", 8000],
    ["mp4", 11_025],
    ["webm", 44_100],
    ["mp4", 48_000],
    ["webm", 96_000],
  ]) {
    test(`${host} aligns Opus at ${sampleRate} Hz in ${format}`, async () => {
      await checkAudioSync(workspace, hosts[host], format, { sampleRate, codec: "opus" });
    });
  }
}

test("Node aligns AAC", async () => {
  assert.equal(await checkAudioSync(workspace, hosts.Node, "mp4", { sampleRate: 44_100 }), "aac");
});

for (const primingCount of [1024, 2112]) {
  test(`a browser aligns AAC from an encoder with ${primingCount} priming samples`, async () => {
    await hosts.Chromium(installAacEncoder, { extraDelay: primingCount - 1024, gain: 1 });
    assert.equal(await checkAudioSync(workspace, hosts.Chromium, "mp4", { sampleRate: 44_100 }), "aac");
  });
}

test("a browser does not use an AAC encoder whose delay cannot be measured", async () => {
  await hosts.Chromium(installAacEncoder, { extraDelay: 0, gain: 0 });
  assert.equal(await checkAudioSync(workspace, hosts.Chromium, "mp4", { sampleRate: 44_100 }), "opus");
  const error = await hosts.Chromium(({ VideoWriter, captureError }) => {
    const audio = { sampleRate: 44_100, channels: 1, codec: "aac" };
    return captureError(VideoWriter.open(new WritableStream(), { width: 64, height: 48, fps: 2, audio }));
  });
  assert.equal(error.status, "Unsupported");
  assert.match(error.message, /delay of its aac encoder cannot be measured/);
});
