// Classifies errors by their status and code. Nothing depends on the text of a message.
import { type Status, TensorspanError } from "tensorspan";

export const hasStatus = (error: unknown, ...statuses: Status[]): error is TensorspanError =>
  error instanceof TensorspanError && statuses.includes(error.status);

/** Returns the result of the first reader that accepts the file's content, or else throws the first reader's error. */
export async function tryReaders<T>(readers: (() => Promise<T>)[]): Promise<T> {
  let firstError: unknown;
  for (const read of readers) {
    try {
      return await read();
    } catch (error) {
      firstError ??= error;
      if (hasStatus(error, "InvalidArgument")) continue;
      // A failed read says nothing about the format, so it must not be reported as a file of the wrong format.
      throw hasStatus(error, "Unavailable") ? error : firstError;
    }
  }
  throw firstError;
}
