// Reads the text files that accompany a model, such that a corrupt one hides no other.
import { TensorspanError } from "tensorspan";
import { getSiblingPath, type ModelLocation, readSiblingText } from "./location.js";
import { type JsonObject, parseJsonFile } from "./model.js";

export interface SideFile {
  name: string;
  text: string;
  /** The content of a `.json` file. */
  json?: JsonObject;
}

/** Returns a rejection handler that appends a `TensorspanError` to `errors`, and rethrows any other error. */
export const createErrorRecorder = (errors: TensorspanError[]) => (error: unknown) => {
  if (!(error instanceof TensorspanError)) throw error;
  errors.push(error);
  return undefined;
};

/** Reads the file `name` next to the model. If it exists and is corrupt or unreadable, its error goes to `errors`. */
export async function readSideFile(
  location: ModelLocation,
  name: string,
  errors: TensorspanError[],
): Promise<SideFile | undefined> {
  try {
    const text = await readSiblingText(location, name);
    if (text === undefined) return undefined;
    const isJson = name.endsWith(".json");
    return { name, text, json: isJson ? parseJsonFile(getSiblingPath(location.path, name), text) : undefined };
  } catch (error) {
    return createErrorRecorder(errors)(error);
  }
}
