// The messages between the page and its worker. The page holds plain descriptions; the worker holds the model.

/** A dropped or picked file, and its path relative to the dropped directory. */
export type LocalFile = [path: string, file: File];

/** What to open: an address or local files, and optionally which `file` among several models. */
export type OpenRequest = ({ address: string; hub: string } | { files: LocalFile[] }) & {
  file?: string;
};

/** The traffic for the open model. */
export interface ReadProgress {
  /** The bytes that were downloaded or read from disk, including those that were skipped or read before. */
  loadedBytes: number;
  /** The size of the files, as far as it is known. */
  totalBytes: number;
  /** Whether the server has answered a request for a later part of a file with the whole file. */
  ignoresRange?: boolean;
}

/** Each call has the current Hugging Face token, so that a retry uses a token that was entered after the model opened. */
export type WorkerRequest =
  { id: number; method: string; args: unknown[]; token: string | undefined } | { cancelId: number };

export type WorkerResponse =
  | { id: number; value: unknown }
  | { id: number; error: string; needsToken: boolean }
  | { id: number; fraction: number }
  | { id: number; partial: unknown }
  | { readProgress: ReadProgress };
