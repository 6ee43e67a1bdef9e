// The number of bytes that are downloaded to read frames from a long clip.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Miniflare } from "miniflare";
import { peekVideo, VideoReader } from "tensorspan/video";
import { root } from "../../scripts/process.mjs";
import { startFaultyServer } from "../support/faulty-server.mjs";
import { FfmpegWorkspace, getPatternInput } from "./ffmpeg.mjs";

const workspace = new FfmpegWorkspace();
const FRAME_COUNT = 18_000;
before(() => {
  const input = `${getPatternInput({ size: "160x96", rate: 30, frames: 120 })} -f lavfi -i sine=d=4`;
  workspace.runFfmpeg(`${input} -preset veryfast -x264-params keyint=60:scenecut=0 -b:v 300k -an segment.mp4`);
  workspace.runFfmpeg(`${input} -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 60 -b:v 300k -an segment.webm`);
});
after(() => workspace.remove());

async function serveClip(t, name, faults) {
  const bytes = workspace.readFile(name);
  const server = await startFaultyServer({ [`/${name}`]: bytes }, faults);
  t.after(server.close);
  const getDownloadedFraction = () => server.requests.reduce((sum, request) => sum + request.sent, 0) / bytes.length;
  return { url: `${server.url}/${name}`, getDownloadedFraction, requests: server.requests };
}

async function sampleClip(source, options) {
  const reader = await VideoReader.open(source, options);
  const { data, indices, ptsSeconds } = await reader.sampleFrames(8).finally(() => reader.dispose());
  return { frames: reader.info.frames, indices, ptsSeconds, pixels: Buffer.from(data.data).toString("base64") };
}

const LONG_CLIPS = {
  "first.mp4": "segment.mp4 -movflags faststart",
  "last.mp4": "segment.mp4",
  "fragments.mp4": "segment.mp4 -movflags frag_keyframe+empty_moov",
  "dash.mp4": "segment.mp4 -movflags dash+global_sidx",
  "long.webm": "segment.webm",
  "long.mkv": "segment.mp4",
};

for (const [name, options] of Object.entries(LONG_CLIPS)) {
  test(`8 frames of ten minutes of ${name} download less than a tenth of it`, async (t) => {
    workspace.runFfmpeg(`-stream_loop 149 -i ${options} -c copy ${name}`);
    const { url, getDownloadedFraction, requests } = await serveClip(t, name);
    const remote = await sampleClip(url, name.endsWith(".mp4") ? {} : { trustCues: true });
    t.diagnostic(`${(100 * getDownloadedFraction()).toFixed(1)}% in ${requests.length} requests`);
    assert.ok(getDownloadedFraction() < 0.1, `${getDownloadedFraction()} of it was fetched`);
    assert.equal(remote.frames, FRAME_COUNT);
    assert.deepEqual(remote, await sampleClip(workspace.getPath(name)));
  });
}

test("a server that omits Content-Range, or ignores Range, gives the same frames", async (t) => {
  for (const name of ["last.mp4", "fragments.mp4"]) {
    const expected = await sampleClip(workspace.getPath(name));
    const withoutSize = await serveClip(t, name, { omit: ["content-range"] });
    assert.deepEqual(await sampleClip(withoutSize.url), expected);
    const withoutRanges = await serveClip(t, name, { ignoreRange: true });
    assert.deepEqual(await sampleClip(withoutRanges.url), expected);
    assert.ok(withoutRanges.requests.length <= 3);
  }
});

test("cues do not hide dropped frames", async (t) => {
  const input = `${getPatternInput({ size: "160x96", rate: 30, frames: 400 })} -vf select=not(between(n\\,83\\,87))`;
  const encode = `${input} -preset ultrafast -qp 0 -enc_time_base 1/30`;
  workspace.runFfmpeg(`${encode} -x264-params keyint=10 dropped.mkv`);
  const dropped = await serveClip(t, "dropped.mkv");
  assert.equal((await peekVideo(dropped.url, { trustCues: true })).frames, 395);

  // If key frames are forced at fixed times, the cues do not reveal the gap.
  workspace.runFfmpeg(`${encode} -force_key_frames expr:gte(t,n_forced/3-0.01) forced-keys.mkv`);
  const forcedKeys = await serveClip(t, "forced-keys.mkv");
  const reader = await VideoReader.open(forcedKeys.url, { trustCues: true });
  t.after(() => reader.dispose());
  await assert.rejects(reader.framesAt([85]), { status: "Unavailable", message: /trustCues/ });
  assert.equal((await peekVideo(forcedKeys.url)).frames, 395);
});

test("an edge worker peeks, and reports that it cannot decode", async (t) => {
  const { url } = await serveClip(t, "first.mp4");
  const contents = `import { loadVideo, peekVideo, videoCapability } from "./pkg/workerd/video.js";
    export default {
      fetch: async () => {
        const { status } = await loadVideo("${url}", { resize: 8 }).catch((error) => error);
        return Response.json([videoCapability(), (await peekVideo("${url}")).frames, status]);
      },
    };`;
  const worker = new Miniflare({
    cf: false,
    modules: true,
    script: contents,
    scriptPath: `${root}/worker.js`,
    modulesRoot: root,
    modulesRules: [
      { type: "ESModule", include: ["**/*.js"] },
      { type: "CompiledWasm", include: ["**/*.wasm"] },
    ],
    compatibilityDate: "2025-01-01",
  });
  t.after(() => worker.dispose());
  assert.deepEqual(await (await worker.dispatchFetch("http://localhost/")).json(), [false, FRAME_COUNT, "Unsupported"]);
});
