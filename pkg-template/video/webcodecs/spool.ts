/** Packets are concatenated into blobs of about this size. */
const BLOB_BYTES = 4 << 20;

/** Buffers a track's encoded packets until the file is muxed. It uses blobs, which the browser may move to disk. */
export class PacketSpool {
  readonly #blobs: { blob: Blob; packetSizes: number[] }[] = [];
  #pending: Uint8Array[] = [];
  #pendingBytes = 0;

  /** Takes ownership of `packet`. */
  add(packet: Uint8Array): void {
    this.#pending.push(packet);
    this.#pendingBytes += packet.length;
    if (this.#pendingBytes < BLOB_BYTES) return;
    const packetSizes = this.#pending.map(({ length }) => length);
    this.#blobs.push({ blob: new Blob(this.#pending as BlobPart[]), packetSizes });
    this.#pending = [];
    this.#pendingBytes = 0;
  }

  /** Removes and yields every packet, in order. */
  async *drain(): AsyncGenerator<Uint8Array, undefined> {
    for (let next = this.#blobs.shift(); next; next = this.#blobs.shift()) {
      let bytes = new Uint8Array(await next.blob.arrayBuffer());
      for (const size of next.packetSizes) {
        yield bytes.subarray(0, size);
        bytes = bytes.subarray(size);
      }
    }
    yield* this.#pending.splice(0);
  }

  clear(): void {
    this.#blobs.length = 0;
    this.#pending.length = 0;
  }
}
