// Detects the replacement of a file whose server sends no validator, by comparing bytes that were read earlier.
import { TensorspanError } from "../core/error.js";
import { concatenateBytes } from "../tensor/host/bytes.js";
import type { FileChunk, SampleComparer } from "./types.js";

const SAMPLE_BYTES = 4 << 10;

/** Keeps copies of the first and the latest bytes that were read from a file. */
export class ContentSampler implements SampleComparer {
  readonly #fileName: string;
  #first: FileChunk | undefined;
  #latest: FileChunk | undefined;
  #pinned: FileChunk[] | undefined;
  /** Set at the first mismatch, after which the samples may be from either version. */
  #changeError: TensorspanError | undefined;

  constructor(fileName: string) {
    this.#fileName = fileName;
  }

  get latestOffset(): number | undefined {
    return this.#latest?.offset;
  }

  /**
   * Returns the samples to compare a new response with. Chunks that are recorded from now on may be from another version
   * of the file, so they replace these samples only after `confirmVersion`.
   */
  pinSamples(): FileChunk[] {
    if (this.#changeError) throw this.#changeError;
    if (!this.#first || !this.#latest) return [];
    this.#pinned ??= this.#first.offset === this.#latest.offset ? [this.#latest] : [this.#first, this.#latest];
    return this.#pinned;
  }

  compareChunk(sample: FileChunk, chunk: FileChunk): void {
    const end = Math.min(sample.offset + sample.bytes.length, chunk.offset + chunk.bytes.length);
    for (let offset = Math.max(sample.offset, chunk.offset); offset < end; offset++) {
      if (sample.bytes[offset - sample.offset] === chunk.bytes[offset - chunk.offset]) continue;
      const problem = `the file changed on the server while it was being read: byte ${offset} differs`;
      this.#changeError = new TensorspanError("FileChanged", `${this.#fileName}: ${problem}. Open it again`);
      throw this.#changeError;
    }
  }

  confirmVersion(): void {
    this.#pinned = undefined;
  }

  recordChunk({ offset, bytes }: FileChunk): void {
    const getPrecedingBytes = (sample: FileChunk | undefined) =>
      sample && sample.offset + sample.bytes.length === offset ? sample.bytes : undefined;
    const join = (parts: Uint8Array[]) => new Uint8Array(concatenateBytes(parts, "a content sample"));

    this.#first ??= { offset, bytes: new Uint8Array() };
    const firstBytes = getPrecedingBytes(this.#first);
    if (firstBytes && firstBytes.length < SAMPLE_BYTES) {
      const extended = join([firstBytes, bytes.subarray(0, SAMPLE_BYTES - firstBytes.length)]);
      this.#first = { offset: this.#first.offset, bytes: extended };
    }
    const precedingBytes = getPrecedingBytes(this.#latest) ?? new Uint8Array();
    const latestBytes = join([precedingBytes, bytes.subarray(-SAMPLE_BYTES)]).subarray(-SAMPLE_BYTES);
    this.#latest = { offset: offset + bytes.length - latestBytes.length, bytes: latestBytes };
  }
}
