// The exports of `tensorspan/image`.
export type { Filter as ResizeFilter, Fit, ImageFormat, ImageInfo } from "../wasm/image.js";
export { loadImage, peekImage, resizeImage } from "./load.js";
export { type ImageModelInputs, loadProcessorConfig, toModelInput, toModelInputs } from "./model-input.js";
export type { LoadImageOptions, ModelInputOptions, PeekImageOptions, ResizeOptions, ResizeSpec } from "./options.js";
export { deflateSize, type EncodeImageOptions, encodeImage, saveImage } from "./save.js";
