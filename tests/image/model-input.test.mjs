import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { loadImage, loadProcessorConfig, resizeImage, Tensor, toModelInput, toModelInputs } from "tensorspan/image";
import { assertClose } from "../audio/support.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import { expected, readFixture, summarizeImage } from "./support.mjs";

const photo = readFixture("large.jpg");

const assertFloatsClose = (actual, expectedValues, label) => assertClose(actual, expectedValues, 1e-5, label);

test("every supported processor config matches transformers", async () => {
  for (const { file, config, shape, sampled } of expected.configs) {
    const input = await toModelInput(readFixture(file), { config });
    assert.deepEqual(input.shape, shape, JSON.stringify(config));
    assertFloatsClose(
      sampled.map((_, index) => input.data[(index * 100_003) % input.numel]),
      sampled,
      JSON.stringify(config),
    );
  }
});

test("the patches of images of different sizes are concatenated, and their grids match transformers", async () => {
  const cases = expected.configs.filter(({ grid }) => grid).slice(0, 2);
  const { config } = cases[0];
  const files = cases.map(({ file }) => readFixture(file));
  const { pixel_values, image_grid_thw } = await toModelInputs(files, { config });
  assert.deepEqual(
    [...image_grid_thw.data].map(Number),
    cases.flatMap(({ grid }) => grid),
  );
  assert.deepEqual(pixel_values.slice([cases[0].shape[0], null]).data, (await toModelInput(files[1], { config })).data);
});

test("transparency is composited over white for every pair of color and alpha values", async () => {
  const pixels = Uint8Array.from({ length: 2 * 256 * 256 }, (_, index) => (index % 2 ? index >> 9 : index >> 1));
  const config = { image_processor_type: "BlipImageProcessor", do_resize: false };
  const image = Tensor.from(pixels, [256, 256, 2]);
  const { data } = await toModelInput(image, { config, dtype: "uint8" });
  const composited = Tensor.from(data.subarray(0, 256 * 256), [256, 256, 1]);
  assert.deepEqual(await summarizeImage(composited), expected.composite[0]);
});

test("a processor_config.json with a nested image_processor matches the flat config", async (t) => {
  const { config } = expected.configs[1];
  const nested = { processor_class: "CLIPProcessor", patch_size: 14, image_processor: config };
  const directory = createTempDirectory(t);
  fs.writeFileSync(path.join(directory, "processor_config.json"), JSON.stringify(nested));
  fs.writeFileSync(path.join(directory, "video_preprocessor_config.json"), "{}");
  assert.deepEqual(
    (await toModelInput(photo, { config: directory })).data,
    (await toModelInput(photo, { config })).data,
  );
});

test("metadata keys are ignored, however deeply they nest", async () => {
  const { config } = expected.configs[1];
  const withMetadata = { ...config, transformers_version: "5.0.0", do_thumbnail: false, pad_size: null };
  withMetadata._parent = withMetadata;
  assert.deepEqual(
    (await toModelInput(photo, { config: withMetadata })).data,
    (await toModelInput(photo, { config })).data,
  );
});

test("a config is read from a directory or a file, and options override it", async (t) => {
  const { config } = expected.configs[1];
  const directory = createTempDirectory(t);
  fs.writeFileSync(path.join(directory, "config.json"), "{}");
  fs.writeFileSync(path.join(directory, "preprocessor_config.json"), `\uFEFF${JSON.stringify(config)}\r\n`);
  assert.deepEqual(await loadProcessorConfig(directory), config);
  assert.deepEqual(
    (await toModelInput(photo, { config: directory })).data,
    (await toModelInput(photo, { config })).data,
  );
  assert.deepEqual((await toModelInput(photo, { config, crop: 8, layout: "NHWC" })).shape, [1, 8, 8, 3]);
});

test("a config with an unsupported or invalid setting is rejected", async () => {
  const cases = [
    [{ image_processor_type: "LlavaNextImageProcessor" }, "Unsupported", /LlavaNext/],
    [{ feature_extractor_type: "ViTFeatureExtractor", keep_aspect_ratio: true }, "Unsupported", /keep_aspect_ratio/],
    [{ image_processor_type: "ViTImageProcessorWithTiling" }, "Unsupported", /WithTiling/],
    [{ image_processor_type: "CLIPImageProcessor", do_thumbnail: true }, "Unsupported", /do_thumbnail/],
    [
      { image_processor_type: "DetrImageProcessor", pad_size: { height: 9, width: 9 } },
      "InvalidArgument",
      /to 9 pixels/,
    ],
    [{ image_processor_type: "Qwen2VLImageProcessor", do_resize: false }, "InvalidArgument", /multiples of 28/],
    [{ image_processor_type: "Swin2SRImageProcessor", pad_size: 0 }, "InvalidArgument", /padded height/],
    [{ image_processor_type: "CLIPImageProcessor", do_pad: true, size_divisor: 32 }, "Unsupported", /size_divisor/],
    [{ image_processor_type: "MobileViTImageProcessor", do_flip_channels: false }, "Unsupported", /do_flip_channels/],
    [{ size: { longest_edge: 64 } }, "Unsupported", /longest_edge/],
    [{ size: { shortest_edge: 64, max_pixels: 999 } }, "Unsupported", /max_pixels/],
    [{ size: 224, crop_pct: 0.9 }, "Unsupported", /crop_pct/],
    [{ size: 224, use_square_size: true }, "Unsupported", /use_square_size/],
    [{ hidden_size: 768 }, "InvalidArgument", /not an image processor/],
    [{ size: "large" }, "InvalidArgument", /size/],
    [new File(["{"], "cut.json"), "InvalidArgument", /cut.json: invalid JSON/],
  ];
  for (const [config, status, message] of cases)
    await assert.rejects(toModelInput(photo, { config }), { status, message });
});

test("normalization follows its formula in each layout and channel order", async () => {
  const size = { resize: 300, crop: [290, 350] };
  const mean = [0.1, 0.5, 0.9];
  const std = [0.2, 0.3, 0.4];
  const pixels = await loadImage(photo, size);
  for (const [layout, channelOrder] of [
    ["NCHW", "RGB"],
    ["NHWC", "BGR"],
  ]) {
    const ordered = await (channelOrder === "BGR" ? pixels.slice(null, null, [null, null, -1]) : pixels).bytes();
    const expectedValues = Float32Array.from(
      ordered,
      (value, index) => (value / 255 - mean[index % 3]) / std[index % 3],
    );
    const input = await toModelInput(photo, { ...size, mean, std, layout, channelOrder });
    assert.equal(input.axes.join(""), layout);
    assertFloatsClose(
      await (layout === "NCHW" ? input.permute([0, 2, 3, 1]) : input).toArray(),
      expectedValues,
      layout,
    );
  }
  assert.deepEqual((await toModelInput(photo, { ...size, layout: "NHWC", dtype: "uint8" })).data, pixels.data);
  assertFloatsClose(
    (await toModelInput(photo, { ...size, layout: "NHWC", rescale: false })).data,
    pixels.data,
    "unscaled",
  );
});

test("16-bit and HDR images are scaled by their own range", async () => {
  for (const [name, white] of [
    ["rgb16.psd", 65535],
    ["flat.hdr", 1],
  ]) {
    const expectedValues = Float32Array.from((await loadImage(readFixture(name))).data, (value) => value / white);
    assertFloatsClose((await toModelInput(readFixture(name), { layout: "NHWC" })).data, expectedValues, name);
  }
});

test("a batch mixes sources and tensors, and requires one size", async () => {
  const options = { resize: 20, crop: 16 };
  const inputs = [photo, await loadImage(readFixture("rgba.png")), new Blob([readFixture("gray.jpg")])];
  const batch = await toModelInput(inputs, options);
  assert.deepEqual(batch.shape, [3, 3, 16, 16]);
  for (const [index, input] of inputs.entries()) {
    assert.deepEqual(batch.slice(index).data, (await toModelInput(input, options)).data);
  }
  await assert.rejects(toModelInput(inputs, { resize: 20 }), { status: "InvalidArgument", message: /one size/ });
});

test("resizeImage matches Pillow for every input layout", async () => {
  const { file: _, options, ...expectedSummary } = expected.load.find(({ options }) => options.crop === 59);
  const image = await loadImage(photo);
  const copyWithMetadata = async (view, metadata) => Tensor.from(await view.bytes(), view.shape, metadata);
  const layouts = [
    image,
    await copyWithMetadata(image.permute([2, 0, 1]), { axes: ["C", "H", "W"] }),
    await copyWithMetadata(image.slice(null, null, [null, null, -1]), {
      semantic: { kind: "image", pixelFormat: "BGR" },
    }),
  ];
  for (const layout of layouts)
    assert.deepEqual(await summarizeImage(await resizeImage(layout, options)), expectedSummary);

  const batch = Tensor.from(Buffer.concat([image.data, image.data]), [2, ...image.shape]);
  assert.deepEqual(await summarizeImage((await resizeImage(batch, options)).slice(1)), expectedSummary);
  const plane = await resizeImage(Tensor.from(Float32Array.of(0, 1, 2, 3), [2, 2]), { width: 4, height: 1 });
  assert.deepEqual(
    [plane.shape, [...plane.data]],
    [
      [1, 4],
      [1, 1.25, 1.75, 2],
    ],
  );
});

test("the error for an invalid option names it", async () => {
  const cases = [
    [{ resize: 0 }, /shortestEdge/],
    [{ resize: {} }, /resize/],
    [{ width: 2.5 }, /width/],
    [{ resize: 8, width: 8 }, /not both/],
    [{ resize: 8, filter: "cubic" }, /cubic.*bicubic/],
    [{ resize: 8, fit: "cover" }, /fit/],
    [{ resize: [1, 4], crop: 1, fit: "letterbox" }, /only padding/],
    [{ channels: 5 }, /channels/],
    [{ mean: [1, 2] }, /mean/],
    [{ std: 0 }, /std/],
    [{ layout: "CHW" }, /layout/],
    [{ dtype: "uint8", mean: 0.5 }, /uint8/],
  ];
  for (const [options, message] of cases) {
    await assert.rejects(toModelInput(photo, options), { status: "InvalidArgument", message });
  }
  await assert.rejects(toModelInput(Tensor.zeros([3, 8, 8])), { status: "InvalidArgument", message: /\[3, 8, 8]/ });
});
