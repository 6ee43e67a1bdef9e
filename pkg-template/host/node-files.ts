import { randomUUID } from "node:crypto";
import { constants, existsSync, type Stats } from "node:fs";
import fs from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { TensorspanError } from "../core/error.js";
import { sleep } from "../source/abort.js";
import type { FileSink, FileSystem, HostFile } from "./file-system.js";

/** The coarsest resolution of file timestamps on common systems: one timer tick on Windows. */
const TIMESTAMP_RESOLUTION_MS = 16;

/**
 * A copy that preserves the modification time still updates the status change time. So do `chmod`, `chown` and a new
 * hard link, which leave the content as it is.
 */
function isSameVersion(before: Stats, after: Stats): boolean {
  if (before.size !== after.size || before.mtimeMs !== after.mtimeMs || before.ino !== after.ino) return false;
  const hasNewAttributes = (["mode", "uid", "gid", "nlink"] as const).some((key) => before[key] !== after[key]);
  return before.ctimeMs === after.ctimeMs || hasNewAttributes;
}

/** Returns a status that any later write changes, which is not true during the timer tick of the latest write. */
async function statStableVersion(path: string): Promise<Stats> {
  const stats = await fs.stat(path);
  if (Math.abs(Date.now() - stats.ctimeMs) >= TIMESTAMP_RESOLUTION_MS) return stats;
  await sleep(TIMESTAMP_RESOLUTION_MS);
  return fs.stat(path);
}

/** Each read opens the file again, so an unreferenced checkpoint holds no file descriptor. */
async function open(inputPath: string): Promise<HostFile> {
  const path = resolve(inputPath);
  let version = await statStableVersion(path);
  if (!version.isFile()) throw new TensorspanError("InvalidArgument", `${inputPath} is not a regular file`);
  async function readInto(bytes: Uint8Array, offset: number): Promise<void> {
    const handle = await fs.open(path);
    try {
      let filledBytes = 0;
      while (filledBytes < bytes.length) {
        const { bytesRead } = await handle.read(bytes, filledBytes, bytes.length - filledBytes, offset + filledBytes);
        if (bytesRead === 0) break;
        filledBytes += bytesRead;
      }
      const current = await handle.stat();
      if (filledBytes < bytes.length || !isSameVersion(version, current)) {
        throw new TensorspanError("FileChanged", `${inputPath}: the file changed after it was opened. Open it again`);
      }
      if (current.ctimeMs > version.ctimeMs) version = current;
    } finally {
      await handle.close();
    }
  }
  return { size: version.size, directory: dirname(path), readInto };
}

async function create(inputPath: string): Promise<FileSink> {
  const existing = await fs.stat(inputPath).catch(() => undefined);
  if (existing && !existing.isFile()) {
    // A pipe or device cannot be replaced, and a directory fails to open.
    const handle = await fs.open(inputPath, "w");
    return { write: (bytes) => handle.writeFile(bytes), close: () => handle.close(), abort: () => handle.close() };
  }
  // The target of a symlink is replaced instead of the link, and it keeps its permissions.
  const path = existing ? await fs.realpath(inputPath) : resolve(inputPath);
  if (existing) await fs.access(path, constants.W_OK);
  const tempPath = join(dirname(path), `.tensorspan-${randomUUID()}.tmp`);
  const handle = await fs.open(tempPath, "wx", existing?.mode);
  return {
    write: (bytes) => handle.writeFile(bytes),
    async close() {
      if (existing) {
        await handle.chmod(existing.mode);
        // Otherwise a power failure could lose both the old and the new content.
        await handle.datasync();
      }
      await handle.close();
      await fs.rename(tempPath, path);
    },
    abort: () => handle.close().finally(() => fs.rm(tempPath, { force: true })),
  };
}

function getTempDirectory(): string {
  let path: string;
  try {
    path = tmpdir();
  } catch (cause) {
    // Deno without --allow-env.
    throw new TensorspanError("PermissionDenied", `cannot determine the temporary directory: ${cause}`, { cause });
  }
  // The trailing slash excludes a regular file.
  if (existsSync(`${path}/`)) return path;
  throw new TensorspanError("NotFound", `${path}: the temporary directory does not exist. Create it, or set TMPDIR`);
}

export const fileSystem: FileSystem | undefined = {
  toPath: (address) => (/^file:/i.test(address) ? fileURLToPath(address) : address),
  join,
  canonicalizePath: (path) =>
    fs
      .realpath(path)
      .catch(async () => join(await fs.realpath(dirname(path)), basename(path)))
      .catch(() => resolve(path)),
  list: async (path) => ((await fs.stat(path)).isDirectory() ? (await fs.readdir(path)).sort() : undefined),
  open,
  create,
  getTempDirectory,
};
