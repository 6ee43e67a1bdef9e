// video.mjs [--only TEXT] [--host node|chromium]: 32 evenly spaced frames of 720p clips to RGB. In Chromium the baselines
// are a seeking <video> element and mediabunny; in Node, one ffmpeg command that selects the same frames.
import { parseArgs } from "node:util";
import { VideoReader } from "tensorspan/video";
import { withPage } from "../tests/support/browser.mjs";
import { FfmpegWorkspace } from "../tests/video/ffmpeg.mjs";
import { formatMs, formatSpeedup, printTable } from "./support/table.mjs";
import { measureInterleaved } from "./support/timing.mjs";

const { values } = parseArgs({ options: { only: { type: "string", default: "" }, host: { type: "string" } } });
const FRAME_COUNT = 32;
const ROUNDS = { warmups: 1, minRounds: 3, minMs: 0 };

/** Each clip repeats one group of pictures. */
const H264 = "-preset veryfast -b:v 2500k -x264-params scenecut=0:b-adapt=0";
const VP9 = "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -b:v 2000k";
const CLIPS = [
  { name: "H.264, 10 s, key frames 2 s apart", file: "short.mp4", codec: H264, group: 60, copies: 5 },
  { name: "H.264, 33 s, key frames 8.3 s apart", file: "sparse.mp4", codec: H264, group: 250, copies: 4 },
  { name: "H.264, 10 min, key frames 2 s apart", file: "long.mp4", codec: H264, group: 60, copies: 300 },
  { name: "VP9, 17 s, key frames 4.3 s apart", file: "short.webm", codec: VP9, group: 128, copies: 4 },
].filter(({ name }) => name.includes(values.only));

async function benchmarkChromium(workspace) {
  const imports = { mediabunny: "/node_modules/mediabunny/dist/bundles/mediabunny.min.mjs" };
  const rows = [];
  await withPage({ isolated: true, imports, mounts: { "/clips/": workspace.directory } }, async (page) => {
    for (const { name, file } of CLIPS) {
      const runInPage = async (args) => (await import("/bench/video/page.mjs")).timeClip(...args);
      const { tensorspan, videoElement, canvasSink, sampleSink } = await page.evaluate(runInPage, [
        `/clips/${file}`,
        FRAME_COUNT,
        ROUNDS,
      ]);
      const mediabunny = Math.min(canvasSink, sampleSink);
      rows.push({
        Clip: name,
        tensorspan: formatMs(tensorspan),
        "<video>": formatMs(videoElement),
        mediabunny: formatMs(mediabunny),
        "Faster than <video>": formatSpeedup(tensorspan, videoElement),
        "Faster than mediabunny": formatSpeedup(tensorspan, mediabunny),
      });
    }
  });
  return rows;
}

async function benchmarkNode(workspace) {
  const rows = [];
  // One command decodes every frame, which for the longest clip would take minutes.
  for (const { name, file } of CLIPS.filter(({ copies }) => copies < 100)) {
    const sampleClip = async () => {
      const reader = await VideoReader.open(workspace.getPath(file));
      return reader.sampleFrames(FRAME_COUNT).finally(() => reader.dispose());
    };
    const selection = (await sampleClip()).indices.map((index) => `eq(n\\,${index})`).join("+");
    const runCommand = () => workspace.decodeRgb(file, `select=${selection}`, "");
    const { tensorspan, ffmpeg } = await measureInterleaved({ tensorspan: sampleClip, ffmpeg: runCommand }, ROUNDS);
    rows.push({
      Clip: name,
      tensorspan: formatMs(tensorspan),
      ffmpeg: formatMs(ffmpeg),
      Faster: formatSpeedup(tensorspan, ffmpeg),
    });
  }
  return rows;
}

const workspace = new FfmpegWorkspace();
try {
  for (const { file, codec, group, copies } of CLIPS) {
    workspace.runFfmpeg(
      `-f lavfi -i testsrc2=size=1280x720:rate=30 -colorspace bt709 -frames:v ${group} -g ${group} ${codec} gop-${file}`,
    );
    workspace.runFfmpeg(`-stream_loop ${copies - 1} -i gop-${file} -c copy -movflags faststart ${file}`);
  }
  const hosts = { chromium: benchmarkChromium, node: benchmarkNode };
  for (const host of values.host ? [values.host] : Object.keys(hosts)) {
    printTable(`${FRAME_COUNT} frames of 720p in ${host}`, await hosts[host](workspace));
  }
} finally {
  workspace.remove();
}
