// The public tensor API.

export type { Mapping } from "./access.js";
export type { CastOptions, ResultOptions } from "./convert.js";
export type { ZerosOptions } from "./create.js";
export type {
  Axis,
  ColorSpace,
  Device,
  PixelFormat,
  Plane,
  PlaneRole,
  Route,
  Semantic,
  TensorLabels,
  TensorOptions,
  TensorRequirements,
  TensorType,
} from "./description.js";
export type { DenseDType, DType, QuantizedDType, TypedArray } from "./dtype.js";
export { gpuDevice } from "./gpu/device.js";
export type { TextureRegion } from "./gpu/texture.js";
export type { HostMemory } from "./host/bytes.js";
export type { ImageSource } from "./image-source.js";
export type { SliceRange } from "./layout.js";
export { type MemoryStats, memoryStats } from "./memory.js";
export type { TensorMessage, TensorTransfer } from "./message.js";
export type { PlanarImage, PlaneSource, RgbOptions } from "./planes.js";
export * from "./stats.js";
export type { LockMode } from "./storage.js";
export { Tensor } from "./tensor.js";
export type { Nested, Scalar } from "./values.js";
