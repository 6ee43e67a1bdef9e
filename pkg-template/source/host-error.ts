import { type ErrorCode, TensorspanError } from "../core/error.js";

/** Maps Node's error codes, and the names of `DOMException`s and of Deno's errors. */
const CODES_BY_HOST_ERROR: Record<string, ErrorCode> = {
  ENOENT: "NotFound",
  ENOTDIR: "NotFound",
  NotFoundError: "NotFound",
  // The File API reports this when the file behind a `File` was modified after it was selected.
  NotReadableError: "FileChanged",
  EACCES: "PermissionDenied",
  EPERM: "PermissionDenied",
  EROFS: "PermissionDenied",
  NotCapable: "PermissionDenied",
  NotAllowedError: "PermissionDenied",
  SecurityError: "PermissionDenied",
  ENOSPC: "ResourceExhausted",
  EDQUOT: "ResourceExhausted",
  EFBIG: "ResourceExhausted",
  EMFILE: "ResourceExhausted",
  QuotaExceededError: "ResourceExhausted",
  EISDIR: "InvalidArgument",
  ELOOP: "InvalidArgument",
  ENAMETOOLONG: "InvalidArgument",
  ERR_INVALID_ARG_VALUE: "InvalidArgument",
};

/** Runs `work`, and converts an exception of the host or of user code to a `TensorspanError` prefixed with `subject`. */
export async function callHost<T>(subject: string, work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (cause) {
    if (cause instanceof TensorspanError) throw cause;
    const { code, name, message } = Object(cause) as { code?: string; name?: string; message?: string };
    const errorCode = CODES_BY_HOST_ERROR[`${code}`] ?? CODES_BY_HOST_ERROR[`${name}`] ?? "Unavailable";
    throw new TensorspanError(errorCode, `${subject}: ${message ?? cause}`, { cause });
  }
}
