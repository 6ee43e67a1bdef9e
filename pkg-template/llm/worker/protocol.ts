// The messages between a page and the worker that holds its language model.
import { type ErrorCode, TensorspanError } from "../../core/error.js";
import type { LanguageModelLike } from "../model-interface.js";

/** The properties of a model that are constant and can be cloned. */
export type ModelProperties = Pick<
  LanguageModelLike,
  "architecture" | "task" | "embeddingSize" | "contextLength" | "device" | "fallbackReason"
>;

/** The last of a call's arguments is its options, to which the worker adds a signal. */
export type CallName = "load" | "generate" | "generateStream" | "computeLogits" | "embed" | "rerank";

export type RequestMessage = { id: number; name: CallName; args: unknown[] } | { id: number; name: "abort" };

/** Structured cloning drops an error's own properties, so `code` is passed separately. */
export interface SerializedError {
  code: ErrorCode;
  message: string;
}

/** A call has any number of items, which are progress reports or chunks, and then a result or an error. */
export type ResponseMessage = { id: number } & ({ item: unknown } | { result: unknown } | { error: SerializedError });

/** A float32 tensor. */
export interface SerializedTensor {
  data: Float32Array;
  shape: readonly number[];
}

export function serializeError(error: unknown): SerializedError {
  return error instanceof TensorspanError
    ? { code: error.code, message: error.message }
    : { code: "Internal", message: `the language model's worker failed: ${error}` };
}
