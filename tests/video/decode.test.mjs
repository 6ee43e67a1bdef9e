// Compares the frames and timestamps that both hosts decode with ffmpeg's, for many kinds of clips.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { FfmpegWorkspace, getPatternInput } from "./ffmpeg.mjs";
import { HOSTS, openHosts } from "./hosts.mjs";

const workspace = new FfmpegWorkspace();
let hosts;
before(async () => {
  hosts = await openHosts(workspace);
});
after(() => hosts.close().finally(() => workspace.remove()));

const getX264Options = (extraOptions = "", settings = "") =>
  `${getPatternInput()} -c:v libx264 -preset veryfast -x264-params keyint=12:scenecut=0:b-adapt=0${settings} ${extraOptions}`;
const getX265Options = (extraOptions) =>
  `${getPatternInput()} -c:v libx265 -preset ultrafast -x265-params keyint=10:log-level=0:pools=1 ${extraOptions}`;
const getVp9Options = (extraOptions, input) =>
  `${getPatternInput(input)} -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 12 ${extraOptions}`;
const getAv1Options = (extraOptions) =>
  `${getPatternInput({ frames: 14 })} -c:v libaom-av1 -cpu-used 8 -g 6 ${extraOptions}`;

/** Sets the display matrix of a copy of plain.mp4, because ffmpeg's option for it varies between versions. */
const setDisplayMatrix = (a, b, c, d) => (name) => {
  const bytes = workspace.readFile("plain.mp4");
  const matrix = bytes.lastIndexOf("tkhd") + 44;
  for (const [position, value] of [a, b, 0, c, d].entries()) bytes.writeInt32BE(value << 16, matrix + 4 * position);
  workspace.writeFile(name, bytes);
};

/** Records a canvas with the browser's `MediaRecorder`. */
const recordCanvas = (type) => async (name) => {
  const bytes = await hosts.Chromium(async (_, mimeType) => {
    const canvas = document.body.appendChild(
      Object.assign(document.createElement("canvas"), { width: 96, height: 64 }),
    );
    const recorder = new MediaRecorder(canvas.captureStream(), { mimeType });
    const parts = [];
    recorder.ondataavailable = ({ data }) => parts.push(data);
    recorder.start(100);
    for (let frame = 0; frame < 16 || parts.length < 3; frame++) {
      Object.assign(canvas.getContext("2d"), { fillStyle: `hsl(${20 * frame} 80% 50%)` }).fillRect(0, 0, 96, 64);
      await new Promise((resolve) => setTimeout(resolve, 40));
    }
    recorder.stop();
    await new Promise((resolve) => recorder.addEventListener("stop", resolve));
    return Array.from(new Uint8Array(await new Blob(parts).arrayBuffer()));
  }, type);
  workspace.writeFile(name, Uint8Array.from(bytes));
};

/** Each clip's ffmpeg options, or a function that creates it. Later clips may be derived from plain.mp4. */
const CLIPS = {
  "plain.mp4": getX264Options(),
  "cut.mp4": "-ss 0.15 -i plain.mp4 -t 0.8 -c copy",
  "late.mov": "-itsoffset 1.5 -i plain.mp4 -c copy",
  "signed-delays.mp4": "-i plain.mp4 -c copy -movflags negative_cts_offsets",
  "fragments.mp4": `-f lavfi -i sine=d=1.2 -i plain.mp4 -map 0 -map 1 -c:v copy -movflags frag_keyframe+empty_moov+omit_tfhd_offset`,
  "head-and-fragments.mp4": "-i plain.mp4 -c copy -movflags frag_keyframe",
  "dash.mp4": "-i plain.mp4 -c copy -movflags dash+global_sidx+delay_moov",
  "plain.mkv": "-i plain.mp4 -f lavfi -i sine=d=1 -c:v copy -c:a flac",
  "quarter-turn.mp4": setDisplayMatrix(0, 1, -1, 0),
  "half-turn.mp4": setDisplayMatrix(-1, 0, 0, -1),
  "three-quarters.mp4": setDisplayMatrix(0, -1, 1, 0),
  "mirror.mp4": setDisplayMatrix(-1, 0, 0, 1),
  "transpose.mp4": setDisplayMatrix(0, 1, 1, 0),
  "open-gop.mp4": getX264Options("", ":open-gop=1"),
  "variable-rate.mkv": getX264Options("-vf setpts=(N+floor(N/4)*3)/25/TB -enc_time_base 1/25"),
  "tagged-in-stream.mp4": "-i plain.mp4 -c copy -bsf:v h264_metadata=matrix_coefficients=1:video_full_range_flag=1",
  "untagged-hd.mp4": `${getPatternInput({ size: "1280x720", frames: 3 })} -preset ultrafast`,
  "interlaced.mp4": getX264Options("", ":interlaced=1:cqm=jvt"),
  "h264-10-bit.mp4": getX264Options("-pix_fmt yuv420p10le -colorspace bt2020nc"),
  "h264-422.mov": getX264Options("-pix_fmt yuv422p -colorspace bt709"),
  "smpte240m.mp4": getX264Options("-colorspace smpte240m"),
  "fcc.mp4": getX264Options("-colorspace fcc"),
  "h264-444.mp4": getX264Options("-pix_fmt yuv444p"),
  "recorded.mp4": recordCanvas("video/mp4"),
  "recorded.mkv": recordCanvas("video/x-matroska;codecs=avc1"),
  "live.webm": getVp9Options("-live 1"),
  "odd-size.webm": getVp9Options("-s 97x65 -pix_fmt yuv444p"),
  "vp9-full.mp4": getVp9Options("-color_range pc -colorspace bt709", { rate: "30000/1001" }),
  "vp9-rgb.webm": getVp9Options("-pix_fmt gbrp"),
  "vp8-hidden.webm": (name) => {
    const options = `${getPatternInput({ frames: 40 })} -c:v libvpx -auto-alt-ref 1 -lag-in-frames 16 -arnr-maxframes 5 -b:v 60k`;
    for (const pass of [1, 2]) workspace.runFfmpeg(`${options} -pass ${pass} ${name}`);
  },
  "av1-709.webm": getAv1Options("-colorspace bt709"),
  "av1-10-bit.mp4": getAv1Options("-pix_fmt yuv420p10le"),
  "two-sizes.webm": (name) => {
    workspace.runFfmpeg(`${getVp9Options("", { frames: 12 })} first.webm`);
    workspace.runFfmpeg(`${getVp9Options("-s 192x128", { frames: 12 })} second.webm`);
    workspace.writeFile("list.txt", "file first.webm\nfile second.webm\n");
    workspace.runFfmpeg(`-f concat -i list.txt -c copy ${name}`);
  },
};
/** Browsers decode these only with hardware, if at all. */
const FFMPEG_CLIPS = {
  "hevc.mp4": getX265Options("-colorspace bt709 -tag:v hvc1"),
  "hevc-gray.mkv": getX265Options("-pix_fmt gray10le -color_range pc"),
  "mpeg4.mp4": `${getPatternInput()} -c:v mpeg4 -bf 2 -g 10 -q:v 3`,
  "prores.mov": `${getPatternInput({ frames: 6 })} -c:v prores`,
};

/** Decodes a clip sequentially, randomly and in batches. Returns the error against `name`.rgb, and any frames that differ. */
async function decodeWithEachMethod({ VideoReader, loadVideo, baseUrl, fetchBytes, getMeanError }, name) {
  const { frames, info } = await loadVideo(baseUrl + name);
  const expected = await fetchBytes(`${baseUrl}${name}.rgb`);
  const size = info.width * info.height * 3;
  const errors = [...frames].map((frame, position) =>
    getMeanError(frame.data, expected.subarray(position * size, (position + 1) * size)),
  );
  const mismatchedIndices = [];
  const compareBatch = (batch) =>
    mismatchedIndices.push(
      ...batch.indices.filter((index, position) => getMeanError(batch.at(position).data, frames.at(index).data) > 0),
    );
  const reader = await VideoReader.open(baseUrl + name);
  const last = info.frames - 1;
  for (const indices of [[last, 1, 14, 1, 27], [11], [13, 23, 9]]) {
    compareBatch(await reader.framesAt(indices.map((index) => Math.min(index, last))));
  }
  const batchedIndices = [];
  for await (const batch of reader.batches(4, { start: 1, step: 2 })) {
    compareBatch(batch);
    batchedIndices.push(...batch.indices);
  }
  reader.dispose();
  return { info, times: frames.ptsSeconds, error: Math.max(...errors), mismatchedIndices, batchedIndices };
}

for (const [name, definition] of Object.entries({ ...CLIPS, ...FFMPEG_CLIPS })) {
  test(name, async (t) => {
    if (typeof definition === "string") workspace.runFfmpeg(`${definition} ${name}`);
    else await definition(name);
    const changesSize = name === "two-sizes.webm";
    const times = workspace.getTimestamps(name);
    const pixels = workspace.decodeRgb(name, changesSize ? "scale=96:64:flags=bilinear" : "null");
    workspace.writeFile(`${name}.rgb`, pixels);
    for (const host of name in CLIPS ? HOSTS : ["Node"]) {
      await t.test(host, async () => {
        const actual = await hosts[host](decodeWithEachMethod, name);
        assert.equal(actual.info.frames, times.length);
        assert.equal(actual.info.width * actual.info.height * 3 * times.length, pixels.length);
        assert.deepEqual(
          actual.times.map((time) => time.toFixed(4)),
          times.map((time) => time.toFixed(4)),
        );
        assert.ok(actual.error < (changesSize ? 6 : 1), `a frame has a mean error of ${actual.error}`);
        assert.deepEqual(actual.mismatchedIndices, []);
        assert.deepEqual(
          actual.batchedIndices,
          times.map((_, index) => index).filter((index) => index % 2),
        );
      });
    }
  });
}

test("a browser names the codec that it cannot decode", async () => {
  const { codec, status, message } = await hosts.Chromium(async ({ peekVideo, loadVideo, baseUrl, captureError }) => ({
    ...(await peekVideo(`${baseUrl}prores.mov`)),
    ...(await captureError(loadVideo(`${baseUrl}prores.mov`))),
  }));
  assert.deepEqual([codec, status], ["prores", "Unsupported"]);
  assert.match(message, /prores\.mov: this browser cannot decode prores video.*convert it/);
});

for (const host of HOSTS) {
  test(`${host} rejects a color matrix that it cannot convert`, async () => {
    workspace.runFfmpeg("-i plain.mp4 -c copy -bsf:v h264_metadata=matrix_coefficients=8 ycgco.mp4");
    const error = await hosts[host](({ loadVideo, baseUrl, captureError }) =>
      captureError(loadVideo(`${baseUrl}ycgco.mp4`)),
    );
    assert.equal(error.status, "Unsupported");
    assert.match(error.message, /ycgco\.mp4: color matrix 8/);
  });

  test(`${host} reports a corrupt frame, and still decodes other GOPs`, async () => {
    const bytes = workspace.readFile("plain.mp4");
    const { packets } = workspace.runFfprobe("plain.mp4", "packet=pos,size");
    bytes.fill(0xff, Number(packets[13].pos), Number(packets[13].pos) + Number(packets[13].size));
    workspace.writeFile("corrupt.mp4", bytes);
    const [error, count] = await hosts[host](async ({ VideoReader, baseUrl, captureError }) => {
      const reader = await VideoReader.open(`${baseUrl}corrupt.mp4`);
      const actual = [await captureError(reader.framesAt([20])), (await reader.framesAt([3, 27])).length];
      reader.dispose();
      return actual;
    });
    assert.equal(error.status, "InvalidArgument");
    assert.match(error.message, /corrupt\.mp4: .*h264/);
    assert.equal(count, 2);
  });
}
