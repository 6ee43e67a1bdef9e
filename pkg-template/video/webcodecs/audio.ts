// Selects an audio encoder, and measures its delay. src/media/video/encoder_delay.rs explains the measurement.
import { TensorspanError } from "../../core/error.js";
import type { CodecWasm } from "../codecs.js";
import type { AudioCodec, AudioSettings } from "../writer-options.js";

const OPUS_SAMPLE_RATE = 48_000;
/** The bitrate does not affect Opus's delay, but a low one would distort the probe's pulse. */
const OPUS_PROBE_BITRATE = 128_000;

export interface AudioEncoderChoice {
  codec: AudioCodec;
  config: AudioEncoderConfig;
  /** In ticks of the track's timescale. */
  delay: number;
  /** The number of silent frames that push the last input frame through the encoder. */
  paddingFrameCount: number;
}

/** Sends the interleaved `samples` to `encoder`, which has `config`. They start at frame `startFrame` of the track. */
export function encodeSamples(
  encoder: AudioEncoder,
  config: AudioEncoderConfig,
  samples: Float32Array,
  startFrame: number,
): void {
  const { sampleRate, numberOfChannels } = config;
  const audioData = new AudioData({
    format: "f32",
    sampleRate,
    numberOfChannels,
    numberOfFrames: samples.length / numberOfChannels,
    timestamp: Math.round((startFrame * 1e6) / sampleRate),
    data: samples as Float32Array<ArrayBuffer>,
  });
  try {
    encoder.encode(audioData);
  } finally {
    audioData.close();
  }
}

/** Encodes and decodes `probe`. Returns the number of packets, and the first decoded channel with its sample rate. */
async function roundTrip(codec: AudioCodec, config: AudioEncoderConfig, probe: Float32Array) {
  const chunks: EncodedAudioChunk[] = [];
  const decoded: number[] = [];
  let aacConfig: AudioDecoderConfig | undefined;
  let decodedRate = config.sampleRate;
  // A codec's error also rejects its `flush`.
  const encoder = new AudioEncoder({
    output(chunk, metadata) {
      chunks.push(chunk);
      aacConfig ??= metadata?.decoderConfig;
    },
    error() {},
  });
  const decoder = new AudioDecoder({
    output(audioData) {
      const samples = new Float32Array(audioData.numberOfFrames);
      audioData.copyTo(samples, { planeIndex: 0, format: "f32-planar" });
      for (const sample of samples) decoded.push(sample);
      decodedRate = audioData.sampleRate;
      audioData.close();
    },
    error() {},
  });
  try {
    encoder.configure(codec === "opus" ? { ...config, bitrate: OPUS_PROBE_BITRATE } : config);
    encodeSamples(encoder, config, probe, 0);
    await encoder.flush();
    // Without a description, an Opus decoder applies no pre-skip.
    const opusConfig = { codec, sampleRate: OPUS_SAMPLE_RATE, numberOfChannels: config.numberOfChannels };
    decoder.configure(codec === "opus" ? opusConfig : (aacConfig as AudioDecoderConfig));
    for (const chunk of chunks) decoder.decode(chunk);
    await decoder.flush();
    return { packetCount: chunks.length, decoded: Float32Array.from(decoded), decodedRate };
  } finally {
    for (const coder of [encoder, decoder]) if (coder.state !== "closed") coder.close();
  }
}

/** Returns the first of `audio.codecs` that the browser encodes with a measurable delay. `name` is the target's. */
export async function selectAudioEncoder(
  name: string,
  audio: AudioSettings,
  wasm: CodecWasm,
): Promise<AudioEncoderChoice> {
  const { sampleRate, channels, bitrate, codecs } = audio;
  let detail = "";
  for (const codec of typeof AudioEncoder === "function" ? codecs : []) {
    // Opus with more than two channels needs a channel mapping table, which the muxer does not write.
    if (codec === "opus" && channels > 2) continue;
    const config = { codec: codec === "aac" ? "mp4a.40.2" : codec, sampleRate, numberOfChannels: channels, bitrate };
    if (!(await AudioEncoder.isConfigSupported(config)).supported) continue;
    const probe = wasm.call((glue) => glue.createDelayProbe(sampleRate, channels));
    const result = await roundTrip(codec, config, probe).catch(() => undefined);
    const delay =
      result &&
      wasm.call((glue) =>
        glue.measureEncoderDelay(codec, sampleRate, result.packetCount, result.decoded, result.decodedRate),
      );
    if (delay !== undefined) return { codec, config, delay, paddingFrameCount: probe.length / channels };
    detail = ` (the delay of its ${codec} encoder cannot be measured)`;
  }
  const format = `${channels}-channel ${codecs.join(" or ")} at ${sampleRate} Hz and ${bitrate} bits per second`;
  const advice = "Choose other audio settings, or omit `audio`";
  throw new TensorspanError("UnsupportedCodec", `${name}: this browser cannot encode ${format}${detail}. ${advice}`);
}
