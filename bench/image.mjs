// image.mjs [--only REGEX] [--host node|chromium] [--photos DIRECTORY]: benchmarks decoding, resizing and encoding against
// @jsquash and wasm-vips, on one thread. Each image in `--photos` is encoded as WebP in three ways, and added to the cases.
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import decodeJpeg, { init as initJpeg } from "@jsquash/jpeg/decode.js";
import resizeRgba, { initResize } from "@jsquash/resize";
import { encodeImage, loadImage, toModelInput } from "tensorspan/image";
import Vips from "wasm-vips";
import { withPage } from "../tests/support/browser.mjs";
import { configureVips, createVipsCases, evaluateAndDelete } from "./image/cases.mjs";
import { compareWithBaselines } from "./media/compare.mjs";
import { generatePhoto } from "./media/inputs.mjs";
import { printTable } from "./support/table.mjs";

const { values } = parseArgs({
  options: { only: { type: "string", default: "" }, host: { type: "string" }, photos: { type: "string" } },
  strict: false,
});

globalThis.ImageData ??= class {
  constructor(data, width, height) {
    Object.assign(this, { data, width, height });
  }
};
const compile = (file) =>
  WebAssembly.compile(fs.readFileSync(new URL(`../node_modules/@jsquash/${file}`, import.meta.url)));
await initJpeg(await compile("jpeg/codec/dec/mozjpeg_dec.wasm"));
await initResize(await compile("resize/lib/resize/pkg/squoosh_resize_bg.wasm"));
const vips = configureVips(await Vips({ dynamicLibraries: [] }));

const subsampled = { Q: 90, subsample_mode: "on" };
const large = generatePhoto(vips, "12mp.jpg", 4000, 3000, subsampled);
const small = generatePhoto(vips, "small.jpg", 640, 480, subsampled);
const progressive = generatePhoto(vips, "progressive.jpg", 2000, 1500, { ...subsampled, interlace: true });
const png = generatePhoto(vips, "3mp.png", 2000, 1500, { filter: "all" });
const pixels = await loadImage(png);
const vipsPixels = vips.Image.newFromMemory(pixels.data, 2000, 1500, 3, "uchar");

/** Returns the files whose decoding is compared with wasm-vips, by description. */
function createDecodeInputs() {
  const smallPhoto = vips.Image.newFromBuffer(small);
  const withAlpha = smallPhoto.bandjoin(smallPhoto.extractBand(0).linear(6, -640).cast("uchar"));
  const files = {
    "a 3 MP PNG": png,
    "a 3 MP WebP": generatePhoto(vips, "3mp.webp", 2000, 1500),
    "a 12 MP WebP": generatePhoto(vips, "12mp.webp", 4000, 3000),
    "a 0.3 MP WebP of quality 95": generatePhoto(vips, "small-q95.webp", 640, 480, { Q: 95 }),
    "a 128×96 WebP": generatePhoto(vips, "thumbnail.webp", 128, 96),
    "a 0.3 MP WebP with alpha": withAlpha.webpsaveBuffer(),
    "a 3 MP lossless WebP": generatePhoto(vips, "3mp-lossless.webp", 2000, 1500, { lossless: true }),
    "a 0.3 MP lossless WebP with a palette": smallPhoto.extractBand(0).and(0xf8).webpsaveBuffer({ lossless: true }),
  };
  for (const name of values.photos ? fs.readdirSync(values.photos) : []) {
    const photo = vips.Image.newFromBuffer(fs.readFileSync(path.join(values.photos, name)));
    const encodings = { "quality 75": { Q: 75 }, "quality 95": { Q: 95 }, lossless: { lossless: true } };
    for (const [encoding, options] of Object.entries(encodings)) {
      files[`${name}, ${photo.width}×${photo.height}, as WebP, ${encoding}`] = photo.webpsaveBuffer(options);
    }
  }
  return files;
}

function measureInChromium(inputs) {
  const files = Object.fromEntries(Object.values(inputs).map((file, index) => [`/inputs/${index}`, file]));
  const imports = { "wasm-vips": "/node_modules/wasm-vips/lib/vips-es6.js" };
  const job = { descriptions: Object.keys(inputs), resizeSourceDescription: "a 3 MP PNG", pattern: values.only };
  return withPage({ isolated: true, imports, files }, (page) =>
    page.evaluate(async (job) => (await import("/bench/image/page.mjs")).measureInPage(job), job),
  );
}

const MODEL_INPUT_OPTIONS = {
  width: 224,
  height: 224,
  filter: "bicubic",
  mean: [0.485, 0.456, 0.406],
  std: [0.229, 0.224, 0.225],
};
const PLAIN_BICUBIC = { width: 224, height: 224, method: "catrom", premultiply: false, linearRGB: false };
const createJsquashCase = (name, file) => [name, () => loadImage(file), "@jsquash/jpeg", () => decodeJpeg(file)];
const createModelInputCase = (name, file) => [
  name,
  () => toModelInput(file, MODEL_INPUT_OPTIONS),
  "@jsquash decode, resize",
  async () => resizeRgba(await decodeJpeg(file), PLAIN_BICUBIC),
];
const createEncodeCase = (name, format, options) => [
  name,
  () => encodeImage(pixels, { format }),
  "wasm-vips",
  () => vipsPixels.writeToBuffer(`.${format}`, options),
];

const decodeInputs = createDecodeInputs();
const nodeCases = [
  createJsquashCase("Decode a 12 MP JPEG", large),
  createJsquashCase("Decode a 0.3 MP JPEG", small),
  createJsquashCase("Decode a 3 MP progressive JPEG", progressive),
  ...(await createVipsCases(vips, decodeInputs, png)),
  createModelInputCase("12 MP JPEG to a 224×224 input", large),
  createModelInputCase("0.3 MP JPEG to a 224×224 input", small),
  [
    "12 MP JPEG to a 224×224 input, with draft",
    () => toModelInput(large, { ...MODEL_INPUT_OPTIONS, draft: true }),
    "wasm-vips thumbnail",
    () => evaluateAndDelete(vips.Image.thumbnailBuffer(large, 224, { height: 224, size: "force" })),
  ],
  createEncodeCase("Encode a 3 MP PNG", "png", { filter: "all" }),
  createEncodeCase("Encode a 3 MP JPEG", "jpg", { Q: 90 }),
];
if (values.host !== "chromium") await compareWithBaselines("Images, in Node", nodeCases);
if (values.host !== "node") printTable("Images, in Chromium", await measureInChromium(decodeInputs));
vips.shutdown();
