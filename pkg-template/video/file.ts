// An open video file: its source, and its index in wasm.
import { TensorspanError } from "../core/error.js";
import { type ByteRange, type Limits, openSource, type Source, type SourceReader } from "../source/open.js";
import { type Parser, type ParserSource, runParser } from "../source/parser.js";
import type { FrameTimings, VideoIndex, VideoInfo } from "../wasm/video.js";
import { type VideoWasm, videoModule } from "./module.js";
import type { PeekVideoOptions } from "./options.js";

/** The reads that indexed a remote file are cached up to these limits, because they may also contain frames. */
const MAX_CACHED_BYTES = 32 << 20;
const MAX_CACHED_CHUNKS = 64;

const selectVideoFiles = (names: string[]) =>
  names.length === 1 ? names : names.filter((name) => /\.(mp4|m4v|mov|webm|mkv)$/i.test(name));

export class VideoFile {
  readonly wasm: VideoWasm;
  readonly name: string;
  readonly limits: Limits;
  readonly #source: SourceReader;
  #index: VideoIndex | undefined;
  #cachedChunks: { offset: number; bytes: Uint8Array }[] = [];
  #indexing: Promise<unknown> = Promise.resolve();

  private constructor(source: SourceReader, wasm: VideoWasm, index: VideoIndex, limits: Limits) {
    this.limits = limits;
    this.wasm = wasm;
    this.name = source.name;
    this.#source = source;
    this.#index = index;
  }

  /** Opens `input`, and reads its index. */
  static async open(input: Source, options: PeekVideoOptions = {}): Promise<VideoFile> {
    const source = await openSource(input, options, videoModule, selectVideoFiles);
    let file: VideoFile | undefined;
    try {
      const [wasm, limits] = await Promise.all([videoModule.load(), source.getLimits()]);
      const index = wasm.call((glue) => new glue.VideoIndex(limits, source.isRemote, options?.trustCues === true));
      file = new VideoFile(source, wasm, index, limits);
      await file.#runIndexer(options.signal);
      return file;
    } catch (error) {
      (file ?? source).close();
      throw error;
    }
  }

  /** Calls `action` with the index. Errors name the file. */
  withIndex<T>(action: (index: VideoIndex) => T): T {
    const index = this.#index;
    if (!index) throw this.createDisposedError();
    return this.wasm.call(() => action(index), this.name);
  }

  createDisposedError(): TensorspanError {
    return new TensorspanError("Disposed", `${this.name}: the VideoReader is disposed`);
  }

  getInfo(): VideoInfo {
    return this.withIndex((index) => index.getInfo());
  }

  getTimings(indices: Uint32Array): FrameTimings {
    return this.withIndex((index) => index.getTimings(indices));
  }

  /** Reads the parts of the index that the frames at `indices` need. Calls are serialized. */
  locateFrames(indices: Uint32Array, signal: AbortSignal): Promise<void> {
    const located = this.#indexing.then(() => {
      this.withIndex((index) => index.requireFrames(indices));
      return this.#runIndexer(signal);
    });
    this.#indexing = located.catch(() => {});
    return located;
  }

  /** Makes later plans start only at IDR frames. */
  async excludeOpenGops(signal: AbortSignal): Promise<void> {
    const openGopOffsets: number[] = [];
    const classifyKey = async (prefix: ByteRange) => {
      const bytes = await this.read(prefix, signal);
      if (this.withIndex((index) => index.classifyPacket(bytes, true)) !== "Idr") openGopOffsets.push(prefix.offset);
    };
    await Promise.all(this.withIndex((index) => index.getKeyPrefixes()).map(classifyKey));
    this.withIndex((index) => index.excludeKeys(BigUint64Array.from(openGopOffsets, BigInt)));
  }

  /** Reads a range that the index lists. It is an error if the file ends within it. */
  async read({ offset, length }: ByteRange, signal: AbortSignal | undefined): Promise<Uint8Array> {
    const source = this.#source;
    const cached = this.#cachedChunks.find(
      (chunk) => chunk.offset <= offset && offset + length <= chunk.offset + chunk.bytes.length,
    );
    if (!cached) return source.readExactly(offset, length, signal);
    return cached.bytes.subarray(offset - cached.offset, offset - cached.offset + length);
  }

  close(): void {
    if (this.#index) this.wasm.free(this.#index);
    this.#index = undefined;
    this.#cachedChunks = [];
    this.#source.close();
  }

  #runIndexer(signal: AbortSignal | undefined): Promise<void> {
    const source = this.#source;
    const parser: Parser<undefined> = {
      supply: (offset, bytes, fileSize) => this.withIndex((index) => index.supply(offset, bytes, fileSize)),
      advance: () => this.withIndex((index) => index.advance()),
    };
    const cachedSource: ParserSource = {
      name: source.name,
      get size() {
        return source.size;
      },
      findSize: () => source.findSize(signal),
      read: (offset, length) => this.#readAndCache({ offset, length }, signal),
      // The ranges are not coalesced, because they may extend past the end of the file.
      readRanges: async (ranges, deliver) => {
        await Promise.all(ranges.map(async (range) => deliver(range, await this.#readAndCache(range, signal))));
      },
    };
    return runParser(this.wasm, parser, cachedSource);
  }

  async #readAndCache({ offset, length }: ByteRange, signal: AbortSignal | undefined): Promise<Uint8Array> {
    const source = this.#source;
    const availableLength = Math.min(length, (source.size ?? Infinity) - offset);
    const isInFile = source.size !== undefined && availableLength > 0;
    const bytes = await (isInFile
      ? this.read({ offset, length: availableLength }, signal)
      : source.read(offset, length, signal));
    if (bytes.length < length) await source.findSize(signal);
    if (!source.isRemote) return bytes;
    let totalBytes = 0;
    this.#cachedChunks = [{ offset, bytes }, ...this.#cachedChunks.slice(0, MAX_CACHED_CHUNKS - 1)].filter((chunk) => {
      totalBytes += chunk.bytes.length;
      return totalBytes <= MAX_CACHED_BYTES;
    });
    return bytes;
  }
}
