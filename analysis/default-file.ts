// Opens a location whose default file may be unreadable.
import type { TensorspanError } from "tensorspan";
import { hasStatus } from "./errors.js";
import { isAuxiliaryFile } from "./gguf-names.js";
import type { ModelLocation } from "./location.js";

/** Bounds the requests for a repository in which every file is unreadable. */
const MAX_ALTERNATIVES = 4;

/**
 * Returns `open(location)`. If the file is the default one, is rejected for its content, and `canSkip` accepts the error,
 * the next models are tried, and `warnings` names the skipped file. If none opens, the first error is thrown.
 */
export async function openReadableFile<T>(
  location: ModelLocation,
  open: (location: ModelLocation) => Promise<T>,
  canSkip: (error: TensorspanError) => boolean = () => true,
): Promise<{ opened: T; warnings: string[] }> {
  const isSkippable = (error: unknown): error is TensorspanError =>
    hasStatus(error, "InvalidArgument", "Unsupported", "NotFound") && canSkip(error);
  try {
    return { opened: await open(location), warnings: [] };
  } catch (error) {
    if (!location.isDefault || !isSkippable(error)) throw error;
    const alternatives = location.modelPaths.filter((path) => path !== location.path && !isAuxiliaryFile(path));
    for (const path of alternatives.slice(0, MAX_ALTERNATIVES)) {
      try {
        const opened = await open({ ...location, path });
        return { opened, warnings: [`${error.message}. Opened ${path} instead`] };
      } catch (alternativeError) {
        if (!isSkippable(alternativeError)) break;
      }
    }
    throw error;
  }
}
