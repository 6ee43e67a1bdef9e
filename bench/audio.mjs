// audio.mjs [--only REGEX]: benchmarks decoding and resampling against audio-decode and libsamplerate in Node.
import libsamplerate from "@alexanderolsen/libsamplerate-js";
import decode from "audio-decode";
import { loadAudio, logMel } from "tensorspan/audio";
import { ensureFfmpeg } from "../scripts/tools/system.mjs";
import { compareWithBaselines } from "./media/compare.mjs";
import { generateMusic } from "./media/inputs.mjs";

await ensureFfmpeg();
const mp3 = generateMusic("60s.mp3", 60, "-b:a", "192k");
const shortMp3 = generateMusic("3s.mp3", 3, "-b:a", "128k");
const MONO_16K = { sampleRate: 16000, channels: 1 };
const baselineResampler = await libsamplerate.create(1, 44100, 16000, {
  converterType: libsamplerate.ConverterType.SRC_SINC_FASTEST,
});

const createDecodeCase = (name, file) => [name, () => loadAudio(file), "audio-decode", () => decode(file)];
const createResampleCase = (name, file) => [
  name,
  () => loadAudio(file, MONO_16K),
  "audio-decode, libsamplerate",
  async () => {
    const [left, right] = (await decode(file)).channelData;
    for (let index = 0; index < left.length; index++) left[index] = (left[index] + right[index]) / 2;
    return baselineResampler.simple(left);
  },
];
const halfMinute = (await loadAudio(mp3, MONO_16K)).samples.slice([0, 480_000]);

await compareWithBaselines("Audio, from stereo at 44.1 kHz", [
  createDecodeCase("Decode 60 s of MP3", mp3),
  createDecodeCase("Decode 60 s of FLAC", generateMusic("60s.flac", 60, "-sample_fmt", "s16")),
  createDecodeCase("Decode 60 s of Vorbis", generateMusic("60s.ogg", 60, "-c:a", "libvorbis", "-q:a", "5")),
  createDecodeCase(
    "Decode 60 s of Vorbis at quality 0",
    generateMusic("60s-q0.ogg", 60, "-c:a", "libvorbis", "-q:a", "0"),
  ),
  createDecodeCase(
    "Decode 3 s of Vorbis at quality 10",
    generateMusic("3s-q10.ogg", 3, "-c:a", "libvorbis", "-q:a", "10"),
  ),
  createDecodeCase("Decode 60 s of Opus", generateMusic("60s.opus", 60, "-b:a", "96k")),
  createDecodeCase("Decode 60 s of AAC", generateMusic("60s.m4a", 60, "-b:a", "128k")),
  createDecodeCase("Decode 60 s of WAV", generateMusic("60s.wav", 60)),
  createResampleCase("60 s of MP3 to 16 kHz mono", mp3),
  createResampleCase("3 s of MP3 to 16 kHz mono", shortMp3),
  ["logMel of 30 s", () => logMel(halfMinute)],
]);
