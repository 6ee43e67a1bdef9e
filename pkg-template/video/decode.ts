// Executes a decode plan: prefetches its reads, skips disposable packets, and runs the host's decoders.
import { TensorspanError } from "../core/error.js";
import type { DecoderConfig, PlannedRead } from "../wasm/video.js";
import type { DecodedFrame, DecodeJob, Packet, VideoCodecs } from "./codecs.js";
import type { VideoFile } from "./file.js";

/** The number of reads in flight while one is being decoded. */
const PREFETCH_COUNT = 4;

interface StreamPacket extends Packet {
  /** Set if a new decoder must start at this packet. */
  config?: DecoderConfig;
  /** Whether that decoder starts at an open GOP, which may reference the previous GOP. */
  isOpenGop?: boolean;
}

async function* readPackets(
  file: VideoFile,
  reads: PlannedRead[],
  signal: AbortSignal,
): AsyncGenerator<StreamPacket, undefined> {
  const startRead = (read: PlannedRead) => {
    const bytes = file.read(read.range, signal);
    // A failure is reported when the read is awaited.
    bytes.catch(() => {});
    return bytes;
  };
  const pendingReads = reads.slice(0, PREFETCH_COUNT).map(startRead);
  let currentConfigJson = "";
  for (const [readIndex, read] of reads.entries()) {
    const bytes = (await pendingReads.shift()) as Uint8Array;
    const nextRead = reads[readIndex + PREFETCH_COUNT];
    if (nextRead) pendingReads.push(startRead(nextRead));
    for (const { offset, size, rank, isKey, isRequested } of read.packets) {
      const start = offset - read.range.offset;
      const packet: StreamPacket = { data: bytes.subarray(start, start + size), rank, isKey, isRequested };
      const classify = () => file.withIndex((index) => index.classifyPacket(packet.data, isKey));
      if (isKey) {
        const isOpenGop = classify() !== "Idr";
        if (!isOpenGop || (read.isSeek && start === 0)) {
          const config = file.withIndex((index) => index.getDecoderConfig(packet.data));
          const configJson = JSON.stringify(config);
          if (isOpenGop || configJson !== currentConfigJson) Object.assign(packet, { config, isOpenGop });
          currentConfigJson = configJson;
        }
      } else if (!isRequested && classify() === "Disposable") continue;
      yield packet;
    }
  }
}

/** Yields every requested frame of `reads`, or throws. `state.isOpenGop` describes the latest decoder's first packet. */
async function* decodeReads(
  file: VideoFile,
  codecs: VideoCodecs,
  reads: PlannedRead[],
  signal: AbortSignal,
  state: { isOpenGop?: boolean },
): AsyncGenerator<DecodedFrame> {
  const { name, wasm } = file;
  const { codec } = file.getInfo();
  const withIndex: DecodeJob["withIndex"] = (action) => file.withIndex(action);
  const stream = readPackets(file, reads, signal);
  let next = (await stream.next()).value;
  while (next?.config) {
    const first = next;
    const pendingRanks = new Set<number>();
    const takePackets = async function* () {
      while (next && (next === first || !next.config)) {
        if (next.isRequested) pendingRanks.add(next.rank);
        yield next;
        next = (await stream.next()).value;
      }
    };
    state.isOpenGop = first.isOpenGop;
    const job = { name, codec, config: next.config, packets: takePackets(), wasm, withIndex, signal };
    for await (const frame of codecs.decode(job)) if (pendingRanks.delete(frame.rank)) yield frame;
    signal.throwIfAborted();
    if (pendingRanks.size > 0 || next === first || (next && !next.config)) {
      throw new TensorspanError("CorruptFile", `${name}: the ${codec} video is corrupt: the decoder dropped frames`);
    }
  }
}

/** Returns at most `maxDecoders` streams that together yield the frames at `indices`, each in presentation order. */
export function createFrameStreams(
  file: VideoFile,
  codecs: VideoCodecs,
  indices: Uint32Array,
  maxDecoders: number,
  signal: AbortSignal,
): AsyncGenerator<DecodedFrame>[] {
  const plan = file.withIndex((index) => index.planDecode(indices, maxDecoders));
  return plan.map(async function* (reads) {
    const requested = reads.flatMap((read) => read.packets).filter((packet) => packet.isRequested);
    const missingRanks = new Set(requested.map((packet) => packet.rank));
    const state: { isOpenGop?: boolean } = {};
    try {
      for await (const frame of decodeReads(file, codecs, reads, signal, state)) {
        missingRanks.delete(frame.rank);
        yield frame;
      }
    } catch (error) {
      if (!state.isOpenGop || signal.aborted || Object(error).status !== "InvalidArgument") throw error;
      // Decoders cannot start at every open GOP of H.264, so the remaining frames are decoded from IDR frames.
      await file.excludeOpenGops(signal);
      const { ranks } = file.getTimings(indices);
      const remaining = indices.filter((_, position) => missingRanks.has(ranks[position] as number));
      yield* decodeReads(file, codecs, file.withIndex((index) => index.planDecode(remaining, 1)).flat(), signal, {});
    }
  });
}
