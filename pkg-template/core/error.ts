import type { ErrorCode, Status } from "../wasm/tensor.js";

export type { ErrorCode, Status };

/** The status of each specific code. The type makes the table list every code that Rust defines. */
const STATUS_BY_CODE: Record<Exclude<ErrorCode, Status>, Status> = {
  TruncatedFile: "InvalidArgument",
  CorruptFile: "InvalidArgument",
  WrongFormat: "InvalidArgument",
  MissingInput: "InvalidArgument",
  ShapeMismatch: "InvalidArgument",
  DtypeMismatch: "InvalidArgument",
  ValueOutOfRange: "InvalidArgument",
  InvalidShader: "InvalidArgument",
  OutputIsInput: "InvalidArgument",
  SpeculationFailed: "InvalidArgument",
  Disposed: "InvalidArgument",
  UnsupportedOperator: "Unsupported",
  UnsupportedCodec: "Unsupported",
  UnsupportedHost: "Unsupported",
  MoreBytesNeeded: "Unavailable",
  NetworkError: "Unavailable",
  Timeout: "Unavailable",
  FileChanged: "Unavailable",
  WasmLoadFailed: "Unavailable",
  MissingSibling: "NotFound",
  LimitExceeded: "ResourceExhausted",
  OutOfMemory: "ResourceExhausted",
  WasmCrashed: "Internal",
};

/** The type of every error of this package. An abort rejects with the signal's reason instead. */
export class TensorspanError extends Error {
  /** The same for every error of this package. */
  override readonly name = "TensorspanError";
  /** The category of the error. */
  readonly status: Status;
  /** The stable cause, which is more specific than `status`. It equals `status` if there is no more specific cause. */
  readonly code: ErrorCode;
  /** For `MoreBytesNeeded`: the minimum prefix length with which a retry makes progress. */
  readonly neededBytes?: number;
  /** The status code of the HTTP response, if one of 400 or more caused the error. */
  declare readonly httpStatus?: number;

  /** Creates an error from a code or a status, for example in a `ByteSource` or a custom kernel. */
  constructor(code: ErrorCode, message: string, details: { cause?: unknown; neededBytes?: number } = {}) {
    super(message, "cause" in details ? { cause: details.cause } : undefined);
    this.status = STATUS_BY_CODE[code as keyof typeof STATUS_BY_CODE] ?? code;
    this.code = code;
    if (details.neededBytes !== undefined) this.neededBytes = details.neededBytes;
  }
}

/** Names the type of `value` for an error message, such as `"string"`, `"null"` or `"Float32Array"`. */
export function describeType(value: unknown): string {
  if (typeof value !== "object") return typeof value;
  return value === null ? "null" : (value.constructor?.name ?? "object");
}

/** Creates the error for an invalid argument that has no more specific code. */
export function createArgumentError(message: string): TensorspanError {
  return new TensorspanError("InvalidArgument", message);
}
