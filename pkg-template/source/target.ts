import { fileSystem } from "#host";
import { createArgumentError, describeType, TensorspanError } from "../core/error.js";
import type { FileSink } from "../host/file-system.js";
import { callHost } from "./host-error.js";

/** An output file. A string is a path or, in a page, the file name of a download. */
export type Target = string | FileSystemFileHandle | WritableStream<Uint8Array>;

/** A file that is being written. Call `close` or `abort` exactly once; a failed `write` or `close` aborts it. */
export interface TargetWriter {
  /** The name in error messages. */
  readonly name: string;
  /** Appends `bytes`, which must not be modified afterwards. */
  write(bytes: Uint8Array): Promise<void>;
  /** Completes the file. An existing file is replaced only at this point. */
  close(): Promise<void>;
  /** Discards the bytes that were written. It never rejects. */
  abort(reason?: unknown): Promise<void>;
}

/** Returns the target's path or file name. A stream has none. */
export function getTargetName(target: Target): string | undefined {
  return typeof target === "string" ? target : (target as FileSystemFileHandle | undefined)?.name;
}

/** Returns the target's name for error messages. */
export function getTargetLabel(target: Target): string {
  return getTargetName(target) ?? "the output stream";
}

/** Returns the target's extension in lower case and without the dot, or "" if it has none. */
export function getTargetExtension(target: Target): string {
  return /[^/\\]\.([^./\\]+)$/.exec(getTargetName(target) ?? "")?.[1]?.toLowerCase() ?? "";
}

/** Returns the system's temporary directory. Throws `Unsupported` on a host without a file system. */
export function tempDirectoryPath(): string {
  if (!fileSystem) throw new TensorspanError("UnsupportedHost", "this host has no file system");
  return fileSystem.getTempDirectory();
}

function startDownload(blob: Blob, name: string): void {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  // No event signals that the browser has started to read the Blob.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function createDownloadSink(name: string): FileSink {
  if (typeof document === "undefined") {
    throw new TensorspanError(
      "UnsupportedHost",
      `${name}: this host has neither a file system nor a page. Write to a WritableStream`,
    );
  }
  // The browser may keep a Blob on disk, so a large file need not fit in memory.
  const parts: Blob[] = [];
  return {
    write: async (bytes) => void parts.push(new Blob([bytes as Uint8Array<ArrayBuffer>])),
    close: async () => startDownload(new Blob(parts, { type: "application/octet-stream" }), name),
    abort: async () => void parts.splice(0),
  };
}

async function openSink(target: Target): Promise<FileSink> {
  if (typeof target === "string" && target !== "") {
    if (/^https?:\/\//i.test(target)) throw new TensorspanError("Unsupported", "writing to a URL is not supported");
    return fileSystem ? fileSystem.create(fileSystem.toPath(target)) : createDownloadSink(target);
  }
  const { getWriter, createWritable } = Object(target) as Partial<WritableStream & FileSystemFileHandle>;
  if (getWriter) return (target as WritableStream<Uint8Array>).getWriter();
  if (createWritable) return (await (target as FileSystemFileHandle).createWritable()).getWriter();
  throw createArgumentError(
    `a target must be a path, a FileSystemFileHandle or a WritableStream, got ${describeType(target)}`,
  );
}

/** Starts writing to `target`. A path or file handle keeps its old content until `close` succeeds. */
export async function openTarget(target: Target): Promise<TargetWriter> {
  const name = getTargetLabel(target);
  const sink = await callHost(name, () => openSink(target));
  const abort = (reason?: unknown) => sink.abort(reason).catch(() => {});
  const runOrAbort = (work: () => Promise<void>) =>
    callHost(name, work).catch(async (error: unknown) => {
      await abort(error);
      throw error;
    });
  return {
    name,
    write: (bytes) => runOrAbort(() => sink.write(bytes)),
    close: () => runOrAbort(() => sink.close()),
    abort,
  };
}

/** Writes a complete file to `target`, from one array or from chunks that are produced on demand. */
export async function writeTarget(
  target: Target,
  content: Uint8Array | Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
  { signal }: { signal?: AbortSignal } = {},
): Promise<void> {
  signal?.throwIfAborted();
  const writer = await openTarget(target);
  try {
    for await (const chunk of ArrayBuffer.isView(content) ? [content] : content) {
      if (chunk.length > 0) await writer.write(chunk);
      signal?.throwIfAborted();
    }
  } catch (error) {
    await writer.abort(error);
    throw error;
  }
  await writer.close();
}
