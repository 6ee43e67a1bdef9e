// tensorspan and its baselines, each from a clip's URL to packed RGB frames, in a page.
import { ALL_FORMATS, CanvasSink, Input, UrlSource, VideoSampleSink } from "mediabunny";
import { VideoReader } from "tensorspan/video";
import { getMeanError } from "../../tests/video/portable.mjs";
import { measureInterleaved } from "../support/timing.mjs";

async function decodeWithTensorspan(url, count) {
  const reader = await VideoReader.open(url);
  return reader.sampleFrames(count).finally(() => reader.dispose());
}

/** Returns an `rgb` array, and a function that appends an RGBA frame to it. */
function createRgbBuffer({ times, width, height }) {
  const rgb = new Uint8Array(times.length * width * height * 3);
  let filledBytes = 0;
  const appendFrame = (rgba) => {
    let output = filledBytes;
    for (let input = 0; input < rgba.length; input += 4, output += 3) {
      rgb[output] = rgba[input];
      rgb[output + 1] = rgba[input + 1];
      rgb[output + 2] = rgba[input + 2];
    }
    filledBytes = output;
  };
  return { rgb, appendFrame };
}

const waitForEvent = (target, name) => new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));

async function decodeWithElement(job) {
  const { url, times, width, height } = job;
  const { rgb, appendFrame } = createRgbBuffer(job);
  const video = Object.assign(document.createElement("video"), { muted: true, preload: "auto", src: url });
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  await waitForEvent(video, "loadeddata");
  for (const time of times) {
    video.currentTime = time;
    await waitForEvent(video, "seeked");
    context.drawImage(video, 0, 0);
    appendFrame(context.getImageData(0, 0, width, height).data);
  }
  video.removeAttribute("src");
  video.load();
  return rgb;
}

const withTrack = (read) => async (job) => {
  const { rgb, appendFrame } = createRgbBuffer(job);
  const input = new Input({ source: new UrlSource(job.url), formats: ALL_FORMATS });
  await read(await input.getPrimaryVideoTrack(), job, appendFrame);
  input.dispose();
  return rgb;
};

const decodeWithCanvasSink = withTrack(async (track, { times, width, height }, appendFrame) => {
  for await (const { canvas } of new CanvasSink(track, { poolSize: 1 }).canvasesAtTimestamps(times)) {
    appendFrame(canvas.getContext("2d").getImageData(0, 0, width, height).data);
  }
});

const decodeWithSampleSink = withTrack(async (track, { times, width, height }, appendFrame) => {
  const rgba = new Uint8Array(width * height * 4);
  for await (const sample of new VideoSampleSink(track).samplesAtTimestamps(times)) {
    await sample.copyTo(rgba, { format: "RGBX" });
    sample.close();
    appendFrame(rgba);
  }
});

const BASELINES = {
  videoElement: decodeWithElement,
  canvasSink: decodeWithCanvasSink,
  sampleSink: decodeWithSampleSink,
};

/** Checks that every baseline decodes the same frames, then returns the median milliseconds of each. */
export async function timeClip(url, count, rounds) {
  const { data, ptsSeconds, durationSeconds } = await decodeWithTensorspan(url, count);
  const times = ptsSeconds.map((start, index) => start + durationSeconds[index] / 2);
  const job = { url, times, height: data.shape[1], width: data.shape[2] };
  const actions = { tensorspan: () => decodeWithTensorspan(url, count) };
  for (const [name, baseline] of Object.entries(BASELINES)) {
    const error = getMeanError(await baseline(job), data.data);
    if (error > 2) throw new Error(`the frames of ${name} have a mean error of ${error}`);
    actions[name] = () => baseline(job);
  }
  return measureInterleaved(actions, { ...rounds, warmups: 0 });
}
