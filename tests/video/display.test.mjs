// Compares the pixel aspect ratio, the transfer function and tone mapping with ffmpeg's.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { peekVideo } from "tensorspan/video";
import { FfmpegWorkspace, getPatternInput } from "./ffmpeg.mjs";
import { HOSTS, openHosts } from "./hosts.mjs";

const workspace = new FfmpegWorkspace();
let hosts;
before(async () => {
  hosts = await openHosts(workspace);
});
after(() => hosts.close().finally(() => workspace.remove()));

const PATTERN = getPatternInput({ frames: 2 });
const VP9 = "-c:v libvpx-vp9 -deadline realtime";
const FFMPEG_TRANSFER_NAMES = { hlg: "arib-std-b67", pq: "smpte2084", bt709: "bt709" };
const getColorOptions = (transfer) =>
  `-pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020 -color_trc ${FFMPEG_TRANSFER_NAMES[transfer]}`;
const getMeanError = (actual, expected) =>
  actual.reduce((sum, value, index) => sum + Math.abs(value - expected[index]), 0) / expected.length;

async function decodeClip({ loadVideo, baseUrl }, [name, options]) {
  return Array.from((await loadVideo(baseUrl + name, options)).frames.data.data);
}

test("the pixel aspect ratio and the transfer function come from the container or the bitstream", async () => {
  workspace.runFfmpeg(`${PATTERN} plain.mp4`);
  const clips = [
    ["untagged.webm", `${PATTERN} ${VP9}`, 1, undefined],
    [
      "hlg.mov",
      `${PATTERN} -vf setsar=4/3 -c:v libx265 -x265-params log-level=0 ${getColorOptions("hlg")}`,
      4 / 3,
      "hlg",
    ],
    ["pq.webm", `${PATTERN} -vf setsar=2 ${VP9} ${getColorOptions("pq")}`, 2, "pq"],
    ["pq.mp4", `${PATTERN} -vf setsar=8/9 ${VP9} ${getColorOptions("pq")}`, 8 / 9, "pq"],
    ["table.mp4", `${PATTERN} -vf setsar=40/33 ${getColorOptions("bt709")}`, 40 / 33, "bt709"],
    ["extended.mp4", `${PATTERN} -vf setsar=5/7 ${getColorOptions("hlg")}`, 5 / 7, "hlg"],
  ];
  for (const [name, options, pixelAspectRatio, transfer] of clips) {
    workspace.runFfmpeg(`${options} ${name}`);
    const file = workspace.readFile(name);
    // Without these boxes, only the bitstream has the tags.
    if (/table|extended/.test(name)) for (const box of ["pasp", "colr"]) file.write("free", file.lastIndexOf(box));
    const info = await peekVideo(file);
    assert.deepEqual([info.pixelAspectRatio, info.transfer], [pixelAspectRatio, transfer], name);
  }
});

for (const transfer of ["hlg", "pq"]) {
  test(`${transfer} is tone-mapped as by ffmpeg, and only on request`, async () => {
    const name = `gradient-${transfer}.webm`;
    const gradient = "format=yuv420p10le,geq=lum=100+X*6:cb=472+Y:cr=550-Y*2";
    workspace.runFfmpeg(`${PATTERN} -vf ${gradient} ${VP9} -lossless 1 ${getColorOptions(transfer)} ${name}`);
    const toLinear = "zscale=t=linear:npl=203:agamma=0,format=gbrpf32le,zscale=p=bt709";
    const expected = workspace.decodeRgb(
      name,
      `${toLinear},tonemap=mobius:desat=0:peak=4.926,zscale=t=bt709,format=gbrp`,
    );
    for (const host of HOSTS) {
      const mappedError = getMeanError(await hosts[host](decodeClip, [name, { toneMap: true }]), expected);
      assert.ok(mappedError < 1, `${host}: ${mappedError}`);
      assert.ok(getMeanError(await hosts[host](decodeClip, [name, {}]), workspace.decodeRgb(name)) < 1, host);
    }
  });
}

test("a VideoFrame whose format is null is read through a canvas", async () => {
  const encoding = `-vf scale=out_color_matrix=bt709 ${VP9} -colorspace bt709`;
  workspace.runFfmpeg(`-f lavfi -i color=0x3080C0:size=96x64:d=0.1 ${encoding} opaque.webm`);
  const pixels = await hosts.Chromium(async ({ loadVideo, Tensor, baseUrl }) => {
    const descriptors = Object.getOwnPropertyDescriptors(VideoFrame.prototype);
    const throwNotSupported = () => {
      throw new DOMException("the format is null", "NotSupportedError");
    };
    Object.defineProperties(VideoFrame.prototype, {
      format: { get: () => null },
      allocationSize: { value: throwNotSupported },
      copyTo: { value: throwNotSupported },
    });
    const frame = new VideoFrame(Uint8Array.of(0x30, 0x80, 0xc0, 255), {
      format: "RGBA",
      codedWidth: 1,
      codedHeight: 1,
      timestamp: 0,
    });
    try {
      const tensors = [(await loadVideo(`${baseUrl}opaque.webm`)).frames.data, await Tensor.fromImageSource(frame)];
      return tensors.map((tensor) => Array.from(tensor.data.subarray(0, 3)));
    } finally {
      frame.close();
      Object.defineProperties(VideoFrame.prototype, descriptors);
    }
  });
  // The browser converts with libyuv, whose blue is off by up to 8 levels for this color.
  for (const pixel of pixels) assert.ok(getMeanError(pixel, [0x30, 0x80, 0xc0]) < 5, `${pixel}`);
});
