// The exports that every entry point has.
/// <reference lib="esnext.disposable" preserve="true" />

export {
  type LoadReport,
  type ReadOptions,
  type Slot,
  type SubsetSpec,
  TensorsContainer,
} from "../checkpoint/container.js";
export type { Span } from "../checkpoint/spans.js";
export type { LoadPolicy, TensorEntry } from "../checkpoint/table.js";
export type { Named } from "../core/arguments.js";
export { type ErrorCode, type Status, TensorspanError } from "../core/error.js";
export {
  type CachedFile,
  type CacheOptions,
  clearCache,
  deleteCachedFiles,
  listCachedFiles,
} from "../source/cache/manage.js";
export { type Target, tempDirectoryPath } from "../source/target.js";
export type { ByteSource, IoOptions, Limits, Progress, RangeCache, Source } from "../source/types.js";
export * from "../tensor/index.js";
