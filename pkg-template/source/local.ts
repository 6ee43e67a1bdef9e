// The backends that send no request: bytes, blobs, files, a `Response` and a `ByteSource`.
import { createArgumentError } from "../core/error.js";
import type { FileSystem } from "../host/file-system.js";
import { allocateBytes, concatenateBytes } from "../tensor/host/bytes.js";
import type { SourceContext } from "./context.js";
import { callHost } from "./host-error.js";
import { findPartitionPoint } from "./range-set.js";
import type { ByteSource, ReadJob, SourceBackend } from "./types.js";

/** Only small ranges share a local read, because each is then copied out of it. */
export const LOCAL_COALESCING = { maxGap: 4096, maxSpan: 1 << 20 };
const NO_COALESCING = { maxGap: 0, maxSpan: 0 };
/** A long read of a Blob is split into chunks of this size, so that it reports progress and can be aborted. */
const BLOB_CHUNK_BYTES = 64 << 20;
/**
 * A long read of a file is split into chunks of this size, of which several are read at once. Most of its time goes to
 * page faults, which different threads of the host handle in parallel.
 */
const FILE_CHUNK_BYTES = 8 << 20;
const MAX_CONCURRENT_FILE_CHUNKS = 4;
/** The length of each read in the search for the size of a `ByteSource`. */
const SIZE_PROBE_BYTES = 64 << 10;

type OpenSibling = SourceBackend["openSibling"];

export function createBytesBackend(bytes: Uint8Array, name: string): SourceBackend {
  const size = bytes.length;
  const read = async (offset: number, length: number, job: ReadJob) => {
    if (bytes.length < size) throw createArgumentError(`${name}: the buffer was transferred or shrunk after opening`);
    job.reportRange(offset, length);
    return bytes.subarray(offset, offset + length);
  };
  return { name, size, isBorrowed: true, coalescing: NO_COALESCING, read };
}

export function createBlobBackend(blob: Blob, name: string, openSibling?: OpenSibling): SourceBackend {
  const readSlice = async (offset: number, length: number, job: ReadJob) => {
    job.signal?.throwIfAborted();
    const bytes = new Uint8Array(await callHost(name, () => blob.slice(offset, offset + length).arrayBuffer()));
    job.reportRange(offset, bytes.length);
    return bytes;
  };
  const read = async (offset: number, length: number, job: ReadJob) => {
    if (length <= 4 * BLOB_CHUNK_BYTES) return readSlice(offset, length, job);
    const bytes = allocateBytes(length, name);
    for (let start = 0; start < length; start += BLOB_CHUNK_BYTES) {
      bytes.set(await readSlice(offset + start, Math.min(BLOB_CHUNK_BYTES, length - start), job), start);
    }
    return bytes;
  };
  return { name, size: blob.size, coalescing: LOCAL_COALESCING, read, openSibling };
}

export async function openFileBackend(fileSystem: FileSystem, path: string): Promise<SourceBackend> {
  const file = await callHost(path, () => fileSystem.open(path));
  const read = async (offset: number, length: number, job: ReadJob) => {
    const bytes = allocateBytes(length, path);
    let nextStart = 0;
    const readChunks = async () => {
      while (nextStart < length) {
        job.signal?.throwIfAborted();
        const start = nextStart;
        nextStart += FILE_CHUNK_BYTES;
        const chunk = bytes.subarray(start, nextStart);
        await callHost(path, () => file.readInto(chunk, offset + start));
        job.reportRange(offset + start, chunk.length);
      }
    };
    try {
      await Promise.all(Array.from({ length: MAX_CONCURRENT_FILE_CHUNKS }, readChunks));
    } finally {
      nextStart = length;
    }
    return bytes;
  };
  const openSibling = (segments: string[]) => openFileBackend(fileSystem, fileSystem.join(file.directory, ...segments));
  return { name: path, size: file.size, coalescing: LOCAL_COALESCING, read, openSibling };
}

/** A body can be read only once, so the backend keeps every chunk that it has received. */
export function createResponseBackend(
  response: Response,
  name: string,
  context: SourceContext,
  openSibling?: OpenSibling,
): SourceBackend {
  const body = response.body?.getReader();
  const chunks: Uint8Array[] = [];
  const chunkOffsets: number[] = [];
  let receivedBytes = 0;
  let reportedBytes = 0;
  let isFinished = !body;
  /** Shared by concurrent reads. It stays set after a failure, so that every later read fails too. */
  let pendingPull: Promise<void> | undefined;
  const pullChunk = async () => {
    const { value } = await callHost(name, () => (body as ReadableStreamDefaultReader<Uint8Array>).read());
    isFinished = !value;
    if (value) {
      chunks.push(value);
      chunkOffsets.push(receivedBytes);
      receivedBytes += value.length;
      await context.checkFileBytes(receivedBytes, name);
    }
    pendingPull = undefined;
  };
  const pullUntil = async (end: number, job: ReadJob) => {
    if (!response.headers.has("content-encoding")) job.estimateSize(Number(response.headers.get("content-length")));
    while (!isFinished && receivedBytes < end) {
      job.signal?.throwIfAborted();
      pendingPull ??= pullChunk();
      await pendingPull;
      const unreportedBytes = receivedBytes - reportedBytes;
      reportedBytes = receivedBytes;
      if (unreportedBytes > 0) job.reportRange(receivedBytes - unreportedBytes, unreportedBytes);
    }
    return receivedBytes;
  };
  return {
    name,
    get size() {
      return isFinished ? receivedBytes : undefined;
    },
    isBorrowed: true,
    coalescing: NO_COALESCING,
    openSibling,
    findSize: (job) => pullUntil(Infinity, job),
    close: () => void body?.cancel().catch(() => {}),
    async read(offset, length, job) {
      const end = offset + length;
      await pullUntil(end, job);
      const parts: Uint8Array[] = [];
      let index = Math.max(0, findPartitionPoint(chunkOffsets, (start) => start > offset) - 1);
      for (let start = chunkOffsets[index]; start !== undefined && start < end; start = chunkOffsets[++index]) {
        parts.push((chunks[index] as Uint8Array).subarray(Math.max(0, offset - start), end - start));
      }
      return concatenateBytes(parts, name);
    },
  };
}

export function createByteSourceBackend(source: ByteSource, name: string, openSibling?: OpenSibling): SourceBackend {
  let { size } = source;
  if (size !== undefined && !(Number.isSafeInteger(size) && size >= 0)) {
    throw createArgumentError(`${name}: expected ByteSource.size to be a non-negative integer, got ${size}`);
  }
  const readOnce = async (offset: number, length: number, job: ReadJob) => {
    job.signal?.throwIfAborted();
    const bytes = await callHost(name, () => source.read(offset, length, job.signal));
    if (!ArrayBuffer.isView(bytes) || bytes.byteLength > length) {
      const actual = ArrayBuffer.isView(bytes) ? `${bytes.byteLength} bytes` : Object.prototype.toString.call(bytes);
      throw createArgumentError(
        `${name}: expected read() to return a Uint8Array of at most ${length} bytes, got ${actual}`,
      );
    }
    job.reportRange(offset, bytes.byteLength);
    if (bytes.byteLength < length && (bytes.byteLength > 0 || offset === 0)) size ??= offset + bytes.byteLength;
    return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  };
  return {
    name,
    get size() {
      return size;
    },
    isBorrowed: true,
    coalescing: { maxGap: 64 << 10, maxSpan: 16 << 20 },
    openSibling,
    async read(offset, length, job) {
      const parts: Uint8Array[] = [];
      let receivedBytes = 0;
      do {
        parts.push(await readOnce(offset + receivedBytes, length - receivedBytes, job));
        receivedBytes += (parts.at(-1) as Uint8Array).length;
      } while (parts.at(-1)?.length && receivedBytes < length && offset + receivedBytes < (size ?? 0));
      return concatenateBytes(parts, name);
    },
    // An exponential search followed by a binary search for the last byte.
    async findSize(job) {
      let low = 0;
      let high = Infinity;
      while (size === undefined && low < high) {
        const offset = high === Infinity ? 2 * low : Math.floor((low + high) / 2);
        if (!Number.isSafeInteger(offset)) {
          throw createArgumentError(`${name}: read() returns bytes at every offset. Set ByteSource.size`);
        }
        const { length } = await readOnce(offset, SIZE_PROBE_BYTES, job);
        if (length > 0) low = offset + length;
        else high = offset;
      }
      size ??= low;
      return size;
    },
  };
}
