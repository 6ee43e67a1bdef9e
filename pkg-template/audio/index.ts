// The exports of `tensorspan/audio`.
export { type AudioOptions, loadAudio, peekAudio, type ResampleOptions, resample } from "./load.js";
export { type LogMelOptions, logMel } from "./mel.js";
export type { AudioData, AudioInfo, Samples } from "./samples.js";
export { encodeAudio, saveAudio } from "./save.js";
