// The metadata of a tensor other than its layout.
import type { DType } from "./dtype.js";

/** The device that holds a tensor's storage. */
export type Device = "cpu" | "webgpu";

/** The role of an axis: batch, depth, height, width, channels, or none of these. */
export type Axis = "N" | "D" | "H" | "W" | "C" | "?";

/** The channel layout of an image. NV12 and I420 are planar. */
export type PixelFormat = "GRAY" | "GRAYA" | "RGB" | "BGR" | "RGBA" | "BGRA" | "NV12" | "I420";

/** The conversion between YUV and RGB values. */
export interface ColorSpace {
  /** The standard whose luma weights apply. */
  readonly matrix: "bt601" | "bt709" | "bt2020";
  /** Luma ranges from 16 to 235 if it is `limited`, and from 0 to 255 if it is `full`. */
  readonly range: "limited" | "full";
}

/** The interpretation of a tensor's values. */
export type Semantic =
  | { readonly kind: "image"; readonly pixelFormat?: PixelFormat; readonly colorSpace?: ColorSpace }
  | { readonly kind: "audio"; readonly sampleRate: number; readonly channels?: number }
  /** UTF-8 bytes. */
  | { readonly kind: "text" }
  /** The bytes of a file or a packet, such as `jpeg` or `h264`. */
  | { readonly kind: "encoded"; readonly format: string }
  /**
   * Integers that represent `(value - zeroPoint) * scale`. With `axis`, each index on it has its own scale and zero
   * point.
   */
  | {
      readonly kind: "quantized";
      readonly scale: number | readonly number[];
      readonly zeroPoint?: number | readonly number[];
      readonly axis?: number;
    }
  /** Tiled storage. The tiles, and the elements in each tile, are row-major. Edge tiles are padded to the full size. */
  | { readonly kind: "tiled"; readonly tile: readonly number[] };

/** The content of a plane: luma, interleaved chroma, or one chroma component. */
export type PlaneRole = "Y" | "UV" | "U" | "V";

/** The layout of one plane of an NV12 or I420 image in its storage. */
export interface Plane {
  /** The content of the plane. */
  readonly role: PlaneRole;
  /** The row and column counts. A `UV` plane has a third axis of size 2. */
  readonly shape: readonly number[];
  /** The stride of each axis in bytes. */
  readonly strides: readonly number[];
  /** The byte offset of the first row. */
  readonly byteOffset: number;
}

/** Identifies the model output that a tensor is. */
export interface Route {
  /** The output's name. */
  readonly name: string;
  /** The index of the output in the graph's outputs. */
  readonly index: number;
}

/** The metadata that can be attached when a tensor is created. */
export interface TensorLabels {
  /** One tag for each axis. */
  axes?: readonly Axis[];
  /** The interpretation of the values. */
  semantic?: Semantic;
  /** The model output that the tensor is. */
  route?: Route;
  /** Makes `write`, `clear` and write locks fail. */
  readOnly?: boolean;
}

/** Describes the layout and metadata of existing memory. */
export interface TensorOptions extends TensorLabels {
  /** The element type. It defaults to the type of the data. */
  dtype?: DType;
  /** The stride of each axis in bytes. The default is row-major. */
  strides?: readonly number[];
  /** The byte offset of the first element. */
  byteOffset?: number;
}

/** The type that a compiled graph requires of a tensor. A string or null in `shape` is a dynamic dimension. */
export interface TensorRequirements {
  /** The element type, if the model declares one. */
  dtype: DType | undefined;
  /** The dimensions, if the model declares the rank. */
  shape: readonly (number | string | null | undefined)[] | undefined;
  /** The device that the graph runs on. */
  device?: Device;
}

/** An element type and a shape. */
export interface TensorType {
  /** The element type. */
  dtype: DType;
  /** The size of each axis. */
  shape: readonly number[];
}
