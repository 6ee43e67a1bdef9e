// Lists dropped and picked files, and saves output files.
import type { LocalFile } from "./protocol.js";

export const listPickedFiles = (files: FileList | null): LocalFile[] =>
  Array.from(files ?? [], (file) => [file.webkitRelativePath || file.name, file]);

async function listFilesRecursively(entry: FileSystemEntry): Promise<LocalFile[]> {
  if (entry.isFile) {
    const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
    return [[entry.fullPath.slice(1), file]];
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const batches: LocalFile[][] = [];
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return batches.flat();
    // The .git directory of a clone holds many files and no model.
    batches.push(...(await Promise.all(batch.filter(({ name }) => !name.startsWith(".")).map(listFilesRecursively))));
  }
}

/** Lists the files of a drop, including those in its directories. It must be called during the drop event. */
export async function listDroppedFiles(transfer: DataTransfer): Promise<LocalFile[]> {
  const entries = Array.from(transfer.items, (item) => item.webkitGetAsEntry()).filter((entry) => entry !== null);
  if (!entries.some((entry) => entry.isDirectory)) return listPickedFiles(transfer.files);
  return (await Promise.all(entries.map(listFilesRecursively))).flat();
}

type SavePicker = (options: { suggestedName: string }) => Promise<FileSystemFileHandle>;

/**
 * Calls `write` with a file that the user picks. In a browser without a save picker, `write` returns a Blob, which is
 * downloaded. Returns the file's name, or `undefined` if the user canceled the picker.
 */
export async function saveFile(fileName: string, write: (file?: FileSystemFileHandle) => Promise<Blob | undefined>) {
  const suggestedName = fileName
    .replace(/[^\w.-]+/g, "_")
    .replace(/^[._]+/, "")
    .slice(-200);
  let file: FileSystemFileHandle | undefined;
  try {
    file = await (window as { showSaveFilePicker?: SavePicker }).showSaveFilePicker?.({ suggestedName });
  } catch (error) {
    if ((error as Error).name === "AbortError") return undefined;
    throw error;
  }
  const blob = await write(file);
  if (blob) {
    const href = URL.createObjectURL(blob);
    Object.assign(document.createElement("a"), { href, download: suggestedName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return file?.name ?? suggestedName;
}
