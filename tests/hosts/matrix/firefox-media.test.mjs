// Video in Firefox, whose decoders output only RGB and whose encoders signal no color matrix. ffmpeg is the reference.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { serveRepository } from "../../support/browser.mjs";
import { checkAudioSync } from "../../video/audio-sync.mjs";
import { FfmpegWorkspace, getPatternInput } from "../../video/ffmpeg.mjs";
import { callInPage } from "../../video/hosts.mjs";
import { getMeanError } from "../../video/portable.mjs";
import { runInFirefox } from "../firefox.mjs";

const CALL_TIMEOUT_MS = 120_000;

/** In a page, long-polls `url`: each request carries a call's outcome, and its response is the next call. */
async function pollCalls(url, call) {
  for (let outcome = {}; ; ) {
    const response = await fetch(url, { method: "POST", body: JSON.stringify(outcome) });
    outcome = await call(await response.json()).then(
      (value) => ({ value }),
      (error) => ({ error: `${error}` }),
    );
  }
}

/** Passes `action` a function that runs code in Firefox, as those of `openHosts` do in other hosts. */
async function withFirefox(t, workspace, action) {
  const server = http.createServer(async (request, response) => {
    if (request.url !== "/") return response.writeHead(403).end();
    server.emit("poll", await json(request), response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const serverUrl = `http://127.0.0.1:${server.address().port}`;
  const importMap = JSON.stringify({ imports: { "tensorspan/video": "/pkg/web/video.js" } });
  const page = `<!doctype html><script type="importmap">${importMap}</script>
    <script type="module">(${pollCalls})("${serverUrl}", ${callInPage})</script>`;
  const site = await serveRepository({ mounts: { "/clips/": workspace.directory }, files: { "/index.html": page } });
  t.after(site.close);

  const waitForPoll = () => once(server, "poll", { signal: AbortSignal.timeout(CALL_TIMEOUT_MS) });
  await runInFirefox(site.url, serverUrl, async () => {
    let [, response] = await waitForPoll();
    await action(async (source, argument) => {
      response.writeHead(200, { "access-control-allow-origin": "*" });
      response.end(JSON.stringify([`${source}`, `${site.url}/clips/`, argument]));
      const [outcome, nextResponse] = await waitForPoll();
      response = nextResponse;
      assert.ifError(outcome.error);
      return outcome.value;
    });
  });
}

/** Returns the errors of the clip `name` against `name`.rgb, or the error that decoding throws. */
async function compareClip({ loadVideo, baseUrl, fetchBytes, getMeanError }, name) {
  const { frames, status, message } = await loadVideo(baseUrl + name).catch((error) => error);
  if (!frames) return { status, message };
  const actual = frames.data.data;
  const expected = await fetchBytes(`${baseUrl}${name}.rgb`);
  const maxError = actual.reduce((max, value, index) => Math.max(max, Math.abs(value - expected[index])), 0);
  return { maxError, meanError: getMeanError(actual, expected) };
}

async function writeSolidClip({ VideoWriter, Tensor }, { rgb, ...options }) {
  const bytes = [];
  const target = new WritableStream({ write: (chunk) => void bytes.push(...chunk) });
  const writer = await VideoWriter.open(target, { width: 64, height: 48, fps: 10, keyFrameInterval: 2, ...options });
  await writer.write(
    Tensor.from(
      new Uint8Array(3 * 48 * 64 * 3).map((_, index) => rgb[index % 3]),
      [3, 48, 64, 3],
    ),
  );
  await writer.close();
  return bytes;
}

const ENCODERS = {
  "h264.mp4": "-c:v libx264 -preset ultrafast",
  "vp9.webm": "-c:v libvpx-vp9 -deadline realtime -cpu-used 8",
  "av1.mp4": "-c:v libaom-av1 -usage realtime -cpu-used 8",
};
const SMALL = getPatternInput({ frames: 3 });
// Firefox assumes BT.709 for untagged video from this height on.
const HD = getPatternInput({ size: "128x720", frames: 3 });
const VARIANTS = {
  untagged: SMALL,
  "untagged-hd": HD,
  bt709: `${SMALL} -colorspace bt709`,
  bt2020: `${SMALL} -colorspace bt2020nc`,
  "full-range": `${SMALL} -color_range pc -colorspace bt709`,
};
const CLIPS = {
  ...Object.fromEntries(
    Object.entries(ENCODERS).flatMap(([name, encoder]) =>
      Object.entries(VARIANTS).map(([variant, input]) => [`${variant}-${name}`, `${input} ${encoder}`]),
    ),
  ),
  "in-band-sps-hd.mp4": `${HD} ${ENCODERS["h264.mp4"]} -x264-params repeat-headers=1`,
  "10-bit-hd-vp9.webm": `${HD} ${ENCODERS["vp9.webm"]} -pix_fmt yuv420p10le`,
  "10-bit-hd-av1.mp4": `${HD} ${ENCODERS["av1.mp4"]} -pix_fmt yuv420p10le`,
  "444.webm": `${SMALL} ${ENCODERS["vp9.webm"]} -pix_fmt yuv444p -colorspace bt709`,
  "rgb.webm": `${SMALL} ${ENCODERS["vp9.webm"]} -pix_fmt gbrp`,
  "vp8-hd.webm": `${HD} -c:v libvpx -deadline realtime`,
};

test("Firefox", async (t) => {
  const workspace = new FfmpegWorkspace();
  t.after(() => workspace.remove());
  await withFirefox(t, workspace, async (runInPage) => {
    for (const [name, options] of Object.entries(CLIPS)) {
      await t.test(
        `decodes ${name} as ffmpeg does${name.startsWith("full-range") ? ", or rejects it" : ""}`,
        async (t) => {
          workspace.runFfmpeg(`${options} ${name}`);
          workspace.writeFile(`${name}.rgb`, workspace.decodeRgb(name));
          const result = await runInPage(compareClip, name);
          t.diagnostic(JSON.stringify(result));
          if (name.startsWith("full-range") && result.status) {
            assert.equal(result.status, "Unsupported");
            assert.match(result.message, /converts full-range video/);
          } else {
            // Reducing 10-bit samples to 8 bits before the conversion adds up to one step in each of Y and U.
            const tolerance = name.startsWith("10-bit") ? 6 : 3;
            assert.ok(result.maxError <= tolerance && result.meanError < 1, JSON.stringify(result));
          }
        },
      );
    }

    for (const [format, codec] of [
      ["mp4", "h264"],
      ["mp4", "av1"],
      ["webm", "av1"],
      ["webm", "vp9"],
      ["webm", "vp8"],
    ]) {
      await t.test(`writes ${codec} in ${format} with colors that ffmpeg reproduces`, async () => {
        const rgb = [40, 200, 60];
        workspace.writeFile("solid", Uint8Array.from(await runInPage(writeSolidClip, { rgb, format, codec })));
        const error = getMeanError(
          workspace.decodeRgb("solid"),
          Array(3 * 48 * 64)
            .fill(rgb)
            .flat(),
        );
        assert.ok(error < 3, `the mean error is ${error}`);
      });
    }

    for (const sampleRate of [11_025, 48_000, 96_000]) {
      await t.test(`aligns Opus at ${sampleRate} Hz`, () =>
        checkAudioSync(workspace, runInPage, "webm", { sampleRate }),
      );
    }
  });
});
