// This file is not bundled, so it may import nothing but the other entry points.
export * from "./audio.js";
export * from "./checkpoint.js";
export * from "./image.js";
export * from "./llm.js";
export * from "./onnx.js";
export * from "./video.js";
